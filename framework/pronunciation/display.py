"""An assessment for a terminal. Every verdict has a sign and words as well as a colour."""

from framework.pronunciation.findings import STATUS, MarkedWord, marked_words
from framework.pronunciation.results import Assessment
from framework.text.scripts import display_width
from framework.utils.console import printable

_COLOURS = {"good": "32", "unsure": "33", "wrong": "31", "added": "31", "unknown": "2"}


def format_assessment(result: Assessment, colour: bool) -> str:
    name = printable(result["id"])
    if result["status"] != "ok":
        return f"{name}: {STATUS[result['status']]} ({result['status']})"
    ratings = ", ".join(f"{kind} {value:.1f}" for kind, value in result["ratings"].items() if kind != "total")
    lines = [f"{name}: {result['score']:.0f}/100" + (f" (out of 10: {ratings})" if ratings else "")]
    rows = [(word, _cells(word)) for word in marked_words(result)]
    widths = [max(display_width(cells[column]) for _, cells in rows) for column in range(2)]
    for word, (written, expected, score, note) in rows:
        padded = (
            text + " " * (width - display_width(text)) for text, width in zip((written, expected), widths, strict=True)
        )
        line = f"  {word.sign} {'  '.join(padded)}  {score:>3}  {note}".rstrip()
        lines.append(f"\x1b[{_COLOURS[word.verdict]}m{line}\x1b[0m" if colour else line)
    return "\n".join(lines)


def _cells(word: MarkedWord) -> tuple[str, str, str, str]:
    return word.written, word.expected, "" if word.score is None else f"{word.score:.0f}", word.note
