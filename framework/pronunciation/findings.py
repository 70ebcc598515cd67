"""An assessment in words, as the terminal, the spreadsheet and the class's page all give it."""

from dataclasses import dataclass, field

from framework.pronunciation.results import Assessment, UnitResult, WordResult
from framework.text.pinyin import split_syllable

STATUS = {"no_speech": "no speech was heard", "mismatch": "this does not sound like the text"}
_SIGNS = {"good": "✓", "unsure": "?", "wrong": "✗", "added": "+", "unknown": "·"}
_TONES = {"1": "1 (level)", "2": "2 (rising)", "3": "3 (low)", "4": "4 (falling)", "5": "5 (neutral)"}
_PART_NAMES = _TONES | {"iou": "iu", "uei": "ui", "uen": "un", "-i": "i (buzzed)", "": "none"}
_ASPECTS = ("initial", "final", "tone")


@dataclass
class MarkedWord:
    """A word of the text, or with nothing written what was added between two."""

    written: str
    expected: str
    score: float | None
    verdict: str  # a unit's, or added or unknown
    note: str
    errors: list[str] = field(default_factory=list)  # each in words that are the same wherever it is made
    doubts: list[str] = field(default_factory=list)  # likewise, of the units that are unsure

    @property
    def sign(self) -> str:
        return _SIGNS[self.verdict]


def marked_words(result: Assessment) -> list[MarkedWord]:
    marked = []
    for place in range(len(result["words"]) + 1):
        if added := " ".join(unit["heard"] for unit in result["added"] if unit["before_word"] == place):
            marked.append(MarkedWord("", added, None, "added", "added: not in the text", [f"{added} added"]))
        marked += map(_marked, result["words"][place : place + 1])
    return marked


def _marked(word: WordResult) -> MarkedWord:
    written, units = "".join(letter for letter in word["word"] if letter.isprintable()), word["units"]
    if word["score"] is None:
        return MarkedWord(written, "", None, "unknown", "not scored: its pronunciation is not known")
    verdict = next((label for label in ("wrong", "unsure") if any(u["verdict"] == label for u in units)), "good")
    notes = [_note(unit) for unit in units if unit["verdict"] != "good"]
    errors = [error for unit in units for error in _errors(unit)]
    if len(units) > 1 and all(unit["heard"] is None for unit in units):
        notes, errors = ["omitted"], ["word omitted"]
    if word["guessed"]:
        notes.append("pronunciation guessed")
    expected = " ".join(unit["expected"] + "r" * unit["erhua"] for unit in units)
    doubts = [_note(unit) for unit in units if unit["verdict"] == "unsure" and unit["heard"] != unit["expected"]]
    return MarkedWord(written, expected, word["score"], verdict, "; ".join(notes), errors, doubts)


def _note(unit: UnitResult) -> str:
    expected, heard = unit["expected"], unit["heard"]
    if heard and not unit["errors"]:
        return f"unsure of {expected}" + (f", perhaps {heard}" if heard != expected else "")
    is_syllable = set(unit["errors"]) <= set(_ASPECTS)
    return (f"heard {heard}: " if is_syllable else "") + ", ".join(_errors(unit))


def _errors(unit: UnitResult) -> list[str]:
    expected, heard = unit["expected"], unit["heard"]
    if heard is None:
        return [f"{expected} omitted"]
    if unit["other_word"]:
        return ["another word"]
    if unit["errors"] == ["substituted"]:
        return [f"{expected} heard as {heard}"]
    errors = []
    for name in unit["errors"]:
        parts = (split_syllable(token)[_ASPECTS.index(name)] for token in (expected, heard))
        wanted, said = (_PART_NAMES.get(part, part.replace("v", "ü")) for part in parts)
        errors.append(f"{name} {wanted} heard as {said}")
    return errors
