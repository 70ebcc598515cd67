"""Measuring a pronunciation model on a data directory."""

import json
import random
from collections import Counter, defaultdict
from contextlib import suppress
from pathlib import Path
from typing import Any

from framework.decoders.greedy import greedy_search
from framework.metrics import mandarin
from framework.metrics.error_rate import ErrorCounts, add_up, count_errors
from framework.models.pronunciation.ctc import METHODS
from framework.pronunciation.assessor import Assessor, Recording
from framework.pronunciation.audio_trials import retone_one
from framework.pronunciation.inventory import OMITTED
from framework.pronunciation.results import Assessment
from framework.pronunciation.trials import change_one
from framework.text.phonology import TargetWord, Unit, all_units
from framework.utils.errors import ClipError
from framework.utils.files import write_file

_TRIALS_PER_CLIP = 3


class Measurement:
    """Takes each clip to be a good reading of its text. A mistake is simulated by changing the audio or the text."""

    def __init__(self, assessor: Assessor) -> None:
        self.assessor = assessor
        self.is_tonal = "tone" in assessor.model.phonology.aspects
        self.choose = random.Random(0)
        self.statuses: Counter[str] = Counter()
        self.errors: list[ErrorCounts] = []
        self.pairs: list[mandarin.Pair] = []
        self.outcomes: dict[tuple[str, str], list[bool]] = defaultdict(list)  # by method and question
        self.retoned: dict[str, list[bool]] = {"wrong_tone_caught": [], "own_tone_flagged": []}
        self.other_refused: list[bool] = []
        self._previous: list[TargetWord] = []

    def add(self, words: list[TargetWord], recording: Recording, result: Assessment) -> None:
        assessor, evidence = self.assessor, recording.evidence
        units = all_units(words)
        self.statuses[result["status"]] += 1
        said = [unit.token for unit in units]
        heard = [
            assessor.inventory.tokens[span.token]
            for span in greedy_search([evidence.log_probs], evidence.inventory.blank)
        ]
        self.errors.append(count_errors(said, heard))
        self.pairs += mandarin.paired_syllables(said, heard) if self.is_tonal else []
        if self._previous and all_units(self._previous) != units:
            self.other_refused.append(assessor.is_mismatch(self._previous, recording))
        self._previous = words

        if self.is_tonal and result["status"] == "ok":
            self._add_retoned(units, recording)

        kinds = assessor.inventory.error_names * _TRIALS_PER_CLIP
        trials = [
            (kind, trial) for kind in kinds if (trial := change_one(units, kind, assessor.inventory, self.choose))
        ]
        for method in METHODS:
            with suppress(ClipError):  # more units than frames
                verdicts = assessor.judge_units(units, evidence, method)
                self.outcomes[method, "flagged"] += [verdict.label == "wrong" for verdict in verdicts]
                self.outcomes[method, "unsure"] += [verdict.label == "unsure" for verdict in verdicts]
                for kind, (changed, position) in trials:
                    verdicts = assessor.judge_units(changed, evidence, method)
                    self.outcomes[method, f"{kind}_caught"].append(kind in verdicts.pop(position).errors)
                    if kind == OMITTED:
                        neighbours = verdicts[max(position - 1, 0) : position + 1]
                        self.outcomes[method, "flagged_beside_omission"] += [bool(v.errors) for v in neighbours]

    def _add_retoned(self, units: list[Unit], recording: Recording) -> None:
        """Knowing the words helps a model when the text is wrong, and misleads it when the audio is."""
        assessor = self.assessor
        with suppress(ClipError):  # more units than frames
            for speech, position, is_right in retone_one(units, recording, assessor.emitter.windows.stride):
                evidence = assessor.listen((speech, recording.audio.rate)).evidence
                errors = assessor.judge_units(units, evidence, METHODS[0])[position].errors
                self.retoned["own_tone_flagged" if is_right else "wrong_tone_caught"].append("tone" in errors)

    def summary(self) -> dict[str, Any]:
        total = add_up(self.errors)
        summary: dict[str, Any] = {}
        if self.is_tonal:
            summary["audio_errors"] = {question: _share(outcomes) for question, outcomes in self.retoned.items()}
        summary |= {"clips": len(self.errors), "units": total.reference_length, "ter": total.error_rate}
        summary["not_ok"] = 1 - self.statuses["ok"] / max(len(self.errors), 1)
        summary["other_text_refused"] = _share(self.other_refused)
        if self.is_tonal:
            summary["tone_accuracy"] = _share([said[-1] == heard[-1] for said, heard in self.pairs])
            summary["tone_confusion"] = mandarin.tone_confusion(self.pairs)
            summary["groups"] = mandarin.group_confusion(self.pairs)
        for (method, question), outcomes in self.outcomes.items():
            summary.setdefault("methods", {}).setdefault(method, {})[question] = _share(outcomes)
        return summary

    def write(self, folder: Path) -> None:
        summary = self.summary()
        write_file(folder / "metrics.json", json.dumps(summary, indent=1) + "\n")
        if self.is_tonal:
            mandarin.draw_tone_confusion(summary["tone_confusion"], folder / "tone_confusion.png")


def _share(outcomes: list[bool]) -> float | None:
    return sum(outcomes) / len(outcomes) if outcomes else None
