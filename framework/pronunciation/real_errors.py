"""How many of the errors that listeners marked in Mandarin speech a model names too."""

import json
from collections import defaultdict
from pathlib import Path
from typing import Any

from framework.pronunciation.assessor import Assessor
from framework.pronunciation.results import Assessment
from framework.text.phonology import TargetWord, Unit, all_units
from framework.text.pinyin import parse_pinyin
from framework.utils.errors import ClipError
from framework.utils.files import write_file

TONES_FILE, SAID_FILE = "tone_correct", "pinyin_as_said"
_FEWEST_SUBSTITUTIONS = 10  # to be listed


class RealErrors:
    """Counts by aspect. In a clip that was refused, no error is caught and every right syllable is flagged."""

    def __init__(self, assessor: Assessor) -> None:
        self.assessor = assessor
        self.clips = self.units = self.refused = 0
        self.outcomes: dict[str, list[bool]] = defaultdict(list)
        self.substitutions: dict[str, list[bool]] = defaultdict(list)

    def add(self, words: list[TargetWord], result: Assessment, name: str, line: str) -> None:
        """``line`` is the clip's in the file ``name``, and has a field for each syllable."""
        units, fields = all_units(words), line.split()
        if len(fields) != len(units):
            raise ClipError(f"its text has {len(units)} syllables, and its line in {name} {len(fields)}")
        read = _marked_tone if name == TONES_FILE else self._differences
        marks = [read(unit, field) for unit, field in zip(units, fields, strict=True)]
        named = [unit["errors"] for word in result["words"] for unit in word["units"]]
        self.clips, self.units, self.refused = self.clips + 1, self.units + len(units), self.refused + (not named)
        for position, mark in enumerate(marks):
            for aspect, error in mark.items():
                is_named = aspect in named[position] if named else not error
                self.outcomes[f"wrong_{aspect}s_caught" if error else f"right_{aspect}s_flagged"].append(is_named)
                if error and name == SAID_FILE:
                    self.substitutions[error].append(is_named)

    def summary(self) -> dict[str, Any]:
        common = sorted(self.substitutions.items(), key=lambda item: -len(item[1]))
        return {
            "real_errors": {question: _counts(own) for question, own in sorted(self.outcomes.items(), reverse=True)},
            "substitutions_caught": {name: _counts(own) for name, own in common if len(own) >= _FEWEST_SUBSTITUTIONS},
            "clips": self.clips,
            "units": self.units,
            "not_ok": self.refused / max(self.clips, 1),
        }

    def write(self, folder: Path) -> None:
        write_file(folder / "metrics.json", json.dumps(self.summary(), indent=1) + "\n")

    def _differences(self, unit: Unit, field: str) -> dict[str, str]:
        """For each aspect, an error such as ``zh as z``, or an empty string."""
        syllables, phonology = parse_pinyin(field) or [], self.assessor.model.phonology
        if len(syllables) != 1:
            raise ClipError(f"'{field}' in {SAID_FILE} is not one pinyin syllable")
        accepted = zip(*map(phonology.parts, (unit.token, *unit.also_right)), strict=True)
        return {
            aspect: "" if said in right else f"{right[0] or 'none'} as {said or 'none'}"
            for aspect, right, said in zip(phonology.aspects, accepted, phonology.parts(syllables[0][1]), strict=True)
        }


def _marked_tone(unit: Unit, field: str) -> dict[str, str]:
    if field not in ("0", "1"):
        raise ClipError(f"{TONES_FILE} takes 1 for a right tone and 0 for a wrong one, not '{field}'")
    return {"tone": "" if field == "1" else "wrong"}


def _counts(outcomes: list[bool]) -> dict[str, float]:
    return {"count": sum(outcomes), "of": len(outcomes), "share": sum(outcomes) / len(outcomes)}
