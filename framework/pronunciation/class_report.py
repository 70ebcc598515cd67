"""Many recordings at a glance: a spreadsheet with a row for each, and one page for a class."""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from operator import attrgetter
from pathlib import Path
from typing import Any, NamedTuple

import jinja2
from pypinyin.contrib.tone_convert import to_tone

from framework.inference.tables import csv_table
from framework.pronunciation.findings import STATUS, MarkedWord, marked_words
from framework.pronunciation.results import Assessment

FAILED = "failed"
_COMMON_ERRORS = 10
_WORDS_AN_ERROR = 6

_PHONE_EXAMPLES = dict(
    re.findall(
        r"(\w+)=(\w+)",
        "AA=father AE=cat AH=cup AO=saw AW=now AY=my EH=bed ER=bird EY=day IH=sit IY=see OW=go OY=boy UH=book UW=too "
        "CH=chin DH=this HH=hat JH=joy NG=sing SH=she TH=thin Y=yes ZH=vision",
    )
)

Results = Mapping[str, Assessment | None]  # by id, and None for a recording that could not be assessed


class CommonError(NamedTuple):
    error: str
    recordings: list[str]  # their ids
    words: list[str]  # where it was made, the commonest first


def in_name_order(results: Results, files: Mapping[str, str]) -> Results:
    """As a teacher's list has them: whatever the case, and with pupil 2 before pupil 10."""

    def key(uid: str) -> list[str | int]:
        parts = re.split(r"(\d+)", files.get(uid, uid).casefold())
        return [int(part) if place % 2 else part for place, part in enumerate(parts)]

    return {uid: results[uid] for uid in sorted(results, key=key)}


def format_csv(results: Results, files: Mapping[str, str], causes: Mapping[str, str]) -> str:
    """``files`` has the path of each id that is a file of its own, since a folder may be what names the learner.

    ``causes`` says why each recording that has no result could not be assessed.
    """
    ratings = dict.fromkeys(name for result in results.values() if result for name in result["ratings"])
    columns = ["id", "status", "score", *ratings, "wrong_words", "unsure_words", "errors", "duration", "text", "file"]
    rows = {
        uid: _row(result) if result else {"status": FAILED, "errors": causes[uid]} for uid, result in results.items()
    }
    return csv_table(columns, (row | {"id": uid, "file": files.get(uid)} for uid, row in rows.items()))


def _row(result: Assessment) -> dict[str, Any]:
    """A recording that was not scored has no score, so that it does not pull a class's mean down."""
    row = {"status": result["status"], "duration": result["duration"], "text": result["text"]}
    if result["status"] != "ok":
        return row
    words = marked_words(result)
    counts = Counter(word.verdict for word in words)
    errors = "; ".join(f"{word.written} {', '.join(word.errors)}".strip() for word in words if word.errors)
    scored = {"score": result["score"], "wrong_words": counts["wrong"], "unsure_words": counts["unsure"]}
    return row | scored | result["ratings"] | {"errors": errors}


def common_errors(results: Sequence[Assessment]) -> list[CommonError]:
    """The errors, and after them the doubts that several recordings share."""
    doubts = [doubt for doubt in _ranked(results, attrgetter("doubts")) if len(doubt.recordings) > 1]
    return (_ranked(results, attrgetter("errors")) + doubts)[:_COMMON_ERRORS]


def _ranked(results: Sequence[Assessment], findings: Callable[[MarkedWord], list[str]]) -> list[CommonError]:
    """By how many recordings have each, so that one learner's habit does not outrank the class's."""
    recordings: dict[str, dict[str, None]] = defaultdict(dict)
    places: dict[str, Counter[str]] = defaultdict(Counter)
    for result in results:
        for word in marked_words(result):
            for error in findings(word):
                recordings[error][result["id"]] = None
                places[error].update([word.written] if word.written else [])
    return [
        CommonError(error, list(recordings[error]), [word for word, _ in places[error].most_common(_WORDS_AN_ERROR)])
        for error in sorted(recordings, key=lambda error: (-len(recordings[error]), -places[error].total()))
    ]


def _for_teachers(text: str) -> str:
    """Pinyin gets its tone marks, and a phone that is not spelled as it sounds gets an example."""
    text = re.sub("[a-z]+[1-5]", lambda token: to_tone(token[0]), text)
    phones = rf"\b(?:{'|'.join(_PHONE_EXAMPLES)})\b"
    return re.sub(phones, lambda phone: f"{phone[0]} ({_PHONE_EXAMPLES[phone[0]]})", text)


def format_html(
    results: Results, files: Mapping[str, str], causes: Mapping[str, str], audio: Mapping[str, str], language: str
) -> Iterator[str]:
    """One page that needs no other file and runs no script. ``audio`` has what ``playable`` gave for each id."""
    templates = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent), autoescape=True, trim_blocks=True, lstrip_blocks=True
    )
    templates.filters["readable"] = _for_teachers
    scored = [result for result in results.values() if result and result["status"] == "ok"]
    texts = {result["text"] for result in results.values() if result}
    return templates.get_template("class_report.html").generate(
        results=results,
        names={uid: os.path.splitext(files[uid])[0] if uid in files else uid for uid in results},
        causes=causes,
        audio=audio,
        scored=scored,
        text=texts.pop() if len(texts) == 1 else "",
        errors=common_errors(scored),
        language=language,
        statuses=STATUS,
        marked_words=marked_words,
    )
