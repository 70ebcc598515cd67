"""Many recordings at a glance: a spreadsheet with a row for each, and one page for a class."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import jinja2
from pypinyin.contrib.tone_convert import to_tone

from framework.inference.tables import csv_table
from framework.pronunciation.findings import STATUS, marked_words
from framework.pronunciation.results import Assessment

FAILED = "failed"
_COMMON_ERRORS = 10
_WORDS_AN_ERROR = 6

Results = Mapping[str, Assessment | None]  # by id, and None for a recording that could not be assessed


class CommonError(NamedTuple):
    error: str
    recordings: int
    words: list[str]  # where it was made, the commonest first


def format_csv(results: Results) -> str:
    ratings = dict.fromkeys(name for result in results.values() if result for name in result["ratings"])
    columns = ["id", "status", "score", *ratings, "wrong_words", "unsure_words", "errors", "duration", "text"]
    return csv_table(columns, (_row(uid, result) for uid, result in results.items()))


def _row(uid: str, result: Assessment | None) -> dict[str, Any]:
    """A recording that was not scored has no score, so that it does not pull a class's mean down."""
    if result is None:
        return {"id": uid, "status": FAILED}
    row = {"id": uid, "status": result["status"], "duration": result["duration"], "text": result["text"]}
    if result["status"] != "ok":
        return row
    words = marked_words(result)
    counts = Counter(word.verdict for word in words)
    errors = "; ".join(f"{word.written} {', '.join(word.errors)}".strip() for word in words if word.errors)
    scored = {"score": result["score"], "wrong_words": counts["wrong"], "unsure_words": counts["unsure"]}
    return row | scored | result["ratings"] | {"errors": errors}


def common_errors(results: Sequence[Assessment]) -> list[CommonError]:
    """Ranked by how many recordings have each, so that one learner's habit does not outrank the class's."""
    recordings: Counter[str] = Counter()
    places: dict[str, Counter[str]] = defaultdict(Counter)
    for result in results:
        found = [(error, word.written) for word in marked_words(result) for error in word.errors]
        recordings.update(dict.fromkeys((error for error, _ in found), 1))
        for error, written in found:
            places[error].update([written] if written else [])
    ranked = sorted(recordings, key=lambda error: (-recordings[error], -places[error].total()))
    return [
        CommonError(error, recordings[error], [word for word, _ in places[error].most_common(_WORDS_AN_ERROR)])
        for error in ranked[:_COMMON_ERRORS]
    ]


def _with_tone_marks(text: str) -> str:
    return re.sub("[a-z]+[1-5]", lambda token: to_tone(token[0]), text)


def format_html(results: Results, audio: Mapping[str, str], language: str) -> Iterator[str]:
    """One page that needs no other file and runs no script. ``audio`` has what ``playable`` gave for each id."""
    templates = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent), autoescape=True, trim_blocks=True, lstrip_blocks=True
    )
    templates.filters["pinyin"] = _with_tone_marks
    scored = [result for result in results.values() if result and result["status"] == "ok"]
    texts = {result["text"] for result in results.values() if result}
    return templates.get_template("class_report.html").generate(
        results=results,
        audio=audio,
        scored=scored,
        text=texts.pop() if len(texts) == 1 else "",
        errors=common_errors(scored),
        language=language,
        statuses=STATUS,
        marked_words=marked_words,
    )
