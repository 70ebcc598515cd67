"""How well assessments agree with experts' ratings."""

import json
from collections import defaultdict
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from framework.data.ratings import SENTENCE_RATINGS, WORD_RATINGS, parse_ratings
from framework.pronunciation.assessor import Assessor, Recording
from framework.pronunciation.results import Assessment
from framework.text.phonology import TargetWord, all_units
from framework.utils.errors import ClipError
from framework.utils.files import write_file


class Agreement:
    """Pearson correlations. A clip that was refused as no speech or a mismatch counts with all its scores at 0."""

    def __init__(self, assessor: Assessor) -> None:
        self.assessor = assessor
        self.pairs: dict[str, list[tuple[float, float]]] = defaultdict(list)  # (ours, the experts')
        self.flagged: list[bool] = []
        self.refused: list[bool] = []
        self.other_refused: list[bool] = []
        self._previous: list[TargetWord] = []

    def add(self, words: list[TargetWord], recording: Recording, result: Assessment, ratings: str) -> None:
        expected = parse_ratings(ratings, words)
        self.refused.append(result["status"] != "ok")
        units = [unit for word in result["words"] for unit in word["units"]]
        if units and len(units) != len(expected.phones):
            raise ClipError("its ratings are for other phones. Give them in the text, as in read[R EH1 D].")
        if self._previous and all_units(self._previous) != all_units(words):
            self.other_refused.append(self.assessor.is_mismatch(self._previous, recording))
        self._previous = words
        self.flagged += [bool(unit["errors"]) for unit in units] or [True] * len(expected.phones)
        self._pair("phone accuracy", [unit["score"] for unit in units], expected.phones)
        for column, name in enumerate(WORD_RATINGS):
            self._pair(
                f"word {name}", [word["ratings"].get(name, 0) for word in result["words"]], expected.words[:, column]
            )
        for column, name in enumerate(SENTENCE_RATINGS):
            self._pair(f"sentence {name}", [result["ratings"].get(name, 0)], expected.sentence[[column]])
        baseline = []
        with suppress(ClipError):  # more units than frames
            baseline = self.assessor.judge_units(all_units(words), recording.evidence, "frames")
        self._pair("phone accuracy by the frames baseline", [verdict.score for verdict in baseline], expected.phones)

    def summary(self) -> dict[str, Any]:
        experts, flagged = np.array(self.pairs["phone accuracy"]).reshape(-1, 2)[:, 1], np.array(self.flagged)
        return {
            "clips": len(self.refused),
            "units": len(flagged),
            "not_ok": sum(self.refused) / max(len(self.refused), 1),
            "other_text_refused": sum(self.other_refused) / max(len(self.other_refused), 1),
            "right_phones_flagged": float(flagged[experts == 1].mean()) if (experts == 1).any() else None,
            "wrong_phones_caught": float(flagged[experts < 0.25].mean()) if (experts < 0.25).any() else None,
            "correlations": {name: _correlation(pairs) for name, pairs in self.pairs.items() if pairs},
        }

    def write(self, folder: Path) -> None:
        write_file(folder / "metrics.json", json.dumps(self.summary(), indent=1) + "\n")

    def _pair(self, name: str, ours: list[float], experts: np.ndarray) -> None:
        self.pairs[name] += zip(ours or [0.0] * len(experts), experts.tolist(), strict=True)


def _correlation(pairs: list[tuple[float, float]]) -> float | None:
    values = np.array(pairs).T
    return float(np.corrcoef(values)[0, 1]) if np.ptp(values, axis=1).all() else None
