"""A folder of recordings as a spreadsheet and as a page."""

import base64
import csv
import io
from html.parser import HTMLParser

import numpy as np
import pytest
import soundfile

from framework.pronunciation.class_report import common_errors, format_csv, format_html
from helpers import RATE, run, write_wav

MARKUP = '<img src=x onerror="alert(1)">'


def result(uid, *said):
    """Of 妈妈."""
    words = []
    for heard in said:
        errors = [] if heard == "ma1" else ["tone"] if heard.startswith("ma") else ["initial"]
        unit = dict(expected="ma1", heard=heard, errors=errors, verdict="wrong" if errors else "good")
        units = [unit | dict(erhua=False, other_word=False)]
        words.append(dict(word="妈", score=0 if errors else 100, units=units, guessed=False))
    score = np.mean([word["score"] for word in words])
    return dict(id=uid, status="ok", score=score, text="妈妈", duration=1, words=words, added=[], ratings={})


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(html)

    def handle_starttag(self, tag, attrs):
        self.tags.append((tag, dict(attrs)))

    def handle_data(self, data):
        self.text += data


def test_an_error_of_many_outranks_one_learners_habit():
    results = [result("a", "na1", "na1", "na1"), result("b", "ma4", "ma1"), result("c", "ma1", "ma4")]
    assert common_errors(results) == [
        ("tone 1 (level) heard as 4 (falling)", ["b", "c"], ["妈"]),
        ("initial m heard as n", ["a"], ["妈"]),
    ]


def test_a_doubt_counts_after_the_errors_and_only_if_several_share_it():
    results = [result("a", "ma2", "na1"), result("b", "ma2", "ma1"), result("c", "ma3", "ma1")]
    for each in results:
        each["words"][0]["units"][0].update(errors=[], verdict="unsure")
    assert [common[:2] for common in common_errors(results)] == [
        ("initial m heard as n", ["a"]),
        ("unsure of ma1, perhaps ma2", ["a", "b"]),
    ]


def test_users_text_stays_text():
    hostile = result("=1+1", "ma4", "ma1") | {"text": "@" + MARKUP}
    hostile["words"][0]["word"] = "-" + MARKUP
    (row,) = csv.DictReader(io.StringIO(format_csv({"=1+1": hostile}, {}, {})))
    assert (row["id"], row["text"], row["score"], row["wrong_words"]) == ("'=1+1", "'@" + MARKUP, "50.0", "1")
    assert row["errors"] == f"'-{MARKUP} tone 1 (level) heard as 4 (falling)"
    page = Page("".join(format_html({MARKUP: hostile | {"id": MARKUP}}, {}, {}, {MARKUP: "AAAA"}, "zh")))
    assert "heard mà: tone 1" in page.text
    assert page.text.count(MARKUP) == 7 and not any(tag == "img" or "onerror" in own for tag, own in page.tags)


@pytest.fixture
def assess(tmp_path):
    (folder := tmp_path / "class").mkdir()
    write_wav(folder / "小明.wav", np.random.default_rng(0).normal(0, 0.1, 2 * RATE))
    (folder / "zoe.wav").write_text("not audio")
    return lambda *flags: run("assess", "--model", "mandarin-tutor", "--text", "你好", folder, *flags)


def test_every_recording_has_a_row_that_excel_can_read(assess, tmp_path):
    assess("--output_file", path := tmp_path / "class.csv").refused("zoe", status=1)
    mark, table = path.read_bytes()[:3], path.read_bytes()[3:].decode()
    rows = [(row["id"], row["status"], row["score"], row["errors"]) for row in csv.DictReader(io.StringIO(table))]
    assert mark == b"\xef\xbb\xbf"
    assert rows == [("zoe", "failed", "", "not an audio file, or a damaged one"), ("小明", "no_speech", "", "")]
    assert assess("--format", "csv").out == table


def test_the_page_holds_its_audio_and_names_every_recording(assess):
    page = Page(assess("--format", "html").out)
    (source,) = [own[name] for _, own in page.tags for name in ("src", "href") if own.get(name, "#")[0] != "#"]
    samples, rate = soundfile.read(io.BytesIO(base64.b64decode(source.removeprefix("data:audio/mpeg;base64,"))))
    assert len(samples) / rate == pytest.approx(2, abs=0.15) and samples.std() == pytest.approx(0.1, abs=0.03)
    assert all(words in page.text for words in ("zoe", "not an audio file", "小明", "no speech was heard"))


def test_a_cause_does_not_show_where_the_recordings_are(assess, tmp_path):
    outcome = assess(tmp_path / "absent.wav", "--format", "html")
    assert str(tmp_path) in outcome.err and str(tmp_path) not in outcome.out
    assert "cannot read absent.wav" in Page(outcome.out).text


def test_learners_who_each_have_a_folder_keep_their_names(tmp_path):
    for name in ("Anna Müller/recording.wav", "Ben/homework.wav"):
        write_wav(tmp_path / name, np.zeros(RATE))
    command = ["assess", "--model", "mandarin-tutor", tmp_path]
    run(*command).refused("give --text")
    command += ["--text", "你好", "--format"]
    rows = csv.DictReader(io.StringIO(run(*command, "csv").check().out))
    assert [row["file"] for row in rows] == ["Anna Müller/recording.wav", "Ben/homework.wav"]
    assert "Anna Müller/recording" in Page(run(*command, "html").check().out).text


def test_learners_are_listed_as_a_teacher_would(tmp_path):
    names = ["2", "10", "anna", "Ben", "pupil2", "Pupil10"]
    for name in names:
        write_wav(tmp_path / f"{name}.wav", np.zeros(RATE))
    table = run("assess", "--model", "mandarin-tutor", "--text", "你好", "--format", "csv", tmp_path).check().out
    assert [row["id"] for row in csv.DictReader(io.StringIO(table))] == names
