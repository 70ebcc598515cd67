"""An assessment for a terminal. Every verdict has a sign and words as well as a colour."""

from framework.pronunciation.results import Assessment, UnitResult, WordResult
from framework.text.pinyin import split_syllable
from framework.text.scripts import display_width
from framework.utils.console import printable

_LOOKS = {"good": ("✓", "32"), "unsure": ("?", "33"), "wrong": ("✗", "31"), "unknown": ("·", "2")}
_STATUS = {"no_speech": "no speech was heard", "mismatch": "this does not sound like the text"}
_TONES = {"1": "1 (level)", "2": "2 (rising)", "3": "3 (low)", "4": "4 (falling)", "5": "5 (neutral)"}


def format_assessment(result: Assessment, colour: bool) -> str:
    name = printable(result["id"])
    if result["status"] != "ok":
        return f"{name}: {_STATUS[result['status']]} ({result['status']})"
    ratings = ", ".join(f"{kind} {value:.1f}" for kind, value in result["ratings"].items() if kind != "total")
    lines = [f"{name}: {result['score']:.0f}/100" + (f" (out of 10: {ratings})" if ratings else "")]
    rows = [_cells(word) for word in result["words"]]
    widths = [max(display_width(cells[column]) for _, cells in rows) for column in range(2)]
    for verdict, (written, expected, score, note) in rows:
        sign, code = _LOOKS[verdict]
        padded = (
            text + " " * (width - display_width(text)) for text, width in zip((written, expected), widths, strict=True)
        )
        line = f"  {sign} {'  '.join(padded)}  {score:>3}  {note}".rstrip()
        lines.append(f"\x1b[{code}m{line}\x1b[0m" if colour else line)
    return "\n".join(lines)


def _cells(word: WordResult) -> tuple[str, tuple[str, str, str, str]]:
    written = "".join(letter for letter in word["word"] if letter.isprintable())
    if word["score"] is None:
        return "unknown", (written, "", "", "not scored: its pronunciation is not known")
    units = word["units"]
    verdict = next((label for label in ("wrong", "unsure") if any(u["verdict"] == label for u in units)), "good")
    notes = "; ".join(_note(unit) for unit in units if unit["verdict"] != "good")
    if len(units) > 1 and all(unit["heard"] is None for unit in units):
        notes = "omitted"
    return verdict, (written, " ".join(unit["expected"] for unit in units), f"{word['score']:.0f}", notes)


def _note(unit: UnitResult) -> str:
    expected, heard = unit["expected"], unit["heard"]
    if heard is None:
        return f"{expected} omitted"
    if not unit["errors"]:
        return f"unsure of {expected}" + (f", perhaps {heard}" if heard != expected else "")
    if unit["errors"] == ["substituted"]:
        return f"{expected} heard as {heard}"
    pairs = dict(
        zip(
            ("initial", "final", "tone"), zip(split_syllable(expected), split_syllable(heard), strict=True), strict=True
        )
    )
    details = (
        "{} {} heard as {}".format(name, *(_TONES.get(part, part or "none") for part in pairs[name]))
        for name in unit["errors"]
    )
    return f"heard {heard}: " + ", ".join(details)
