from html.parser import HTMLParser

import jiwer
import pytest
from hypothesis import given
from hypothesis import strategies as st

from framework.metrics.error_rate import align_units, count_errors, split_units
from helpers import run, write_files

SENTENCES = st.lists(st.sampled_from(["a", "b", "cd", "e"]), min_size=1, max_size=12).map(" ".join)


def evaluate(folder, ref, hyp, *flags):
    write_files(folder, text=ref, hyp=hyp)
    return run("evaluate", "--ref", folder / "text", "--hyp", folder / "hyp", "--format", "json", *flags)


@given(SENTENCES, SENTENCES)
def test_counts_match_jiwer(reference, hypothesis):
    for unit, oracle in (("word", jiwer.process_words), ("char", jiwer.process_characters)):
        said, heard, expected = (
            split_units(reference, unit),
            split_units(hypothesis, unit),
            oracle(reference, hypothesis),
        )
        counts, pairs = count_errors(said, heard), align_units(said, heard)
        assert counts[:3] == (expected.substitutions, expected.deletions, expected.insertions)
        assert sum(a != b for a, b in pairs) == counts.errors and [a for a, _ in pairs if a] == said


def test_one_substitution_in_three_words(tmp_path):
    (result,) = evaluate(tmp_path, "u Él está saliendo", "u él ESTÁ saltando.").check().json()
    assert result["error_rate"] == pytest.approx(1 / 3)
    assert [result[key] for key in ("substitutions", "deletions", "insertions", "reference_length")] == [1, 0, 0, 3]


def test_missing_and_empty_hypotheses_are_deletions(tmp_path):
    outcome = evaluate(tmp_path, "a one two\nb three\nc four\n", "b\nc four\nd five\n").check()
    assert (outcome.json()[0]["deletions"], outcome.json()[0]["error_rate"]) == (3, 0.75)
    assert "no hypothesis" in outcome.err and "no reference" in outcome.err


def test_an_unknown_token_is_one_wrong_character(tmp_path):
    assert evaluate(tmp_path, "u niño", "u ni<unk>o", "--unit", "char").check().json()[0]["error_rate"] == 0.25


def test_nothing_to_score_is_an_error(tmp_path):
    evaluate(tmp_path, "a one", "b one").refused("no id is in both")
    evaluate(tmp_path, "a", "a one").refused("every reference is empty")


def test_japanese_is_scored_by_characters_after_normalising(tmp_path):
    (result,) = evaluate(tmp_path, "u ２０個、買った。", "u 二十個 勝った", "--language", "ja").check().json()
    assert (result["unit"], result["substitutions"], result["reference_length"]) == ("char", 1, 6)


@pytest.mark.parametrize("flags", [[], ["--language", "zh"]])
@pytest.mark.parametrize(
    ("ref", "hyp", "summary"),
    [
        ("今天天气很好", "今天 天汽 很好", "CER 16.67% (1 / 6)"),
        ("我用computer工作", "我用 phone 工作", "MER 20.00% (1 / 5)"),
        ("ราคา", "ราดา", "CER 25.00% (1 / 4)"),
        ("오늘 날씨", "오늘 날시", "WER 50.00% (1 / 2)"),
    ],
)
def test_the_unit_follows_the_script_and_is_named(tmp_path, ref, hyp, summary, flags):
    assert evaluate(tmp_path, f"u {ref}", f"u {hyp}", "--format", "text", *flags).check().out.startswith(summary)


def test_numbers_that_stay_as_written_are_reported(tmp_path):
    outcome = evaluate(tmp_path, "u am 3.5.2020", "u am 3,5 2020", "--language", "de").check()
    assert outcome.json()[0]["error_rate"] > 0 and "compared as written: 3.5.2020" in outcome.err


@pytest.mark.parametrize(
    "content",
    [
        '{"id": "a", "text": "one two", "words": []}\n{"id": 7, "text": "tree"}\n',
        '[\n {"id": "a", "text": "one two"},\n {"id": "7", "text": "tree"}\n]',
        '\ufeff{"a":"one two","7":"tree"}',
    ],
)
def test_json_gives_the_result_of_plain_lines(tmp_path, content):
    expected = evaluate(tmp_path, "a one two\n7 three", "a one two\n7 tree").check().json()
    assert evaluate(tmp_path, "a one two\n7 three", content).check().json() == expected


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('{"audio": "a.wav", "text": "one"}', "has no 'id'"),
        ('{"id": "a", "text": "one"}\n{"id": "a", "text": "two"}', "duplicate id 'a'"),
        ('{"id": "a", "text": "one"}\n{"id": "b", "te', "hyp:2: the JSON is not valid"),
        ('# results\n{"id": "a", "text": "one"}', "hyp:1: the JSON is not valid"),
        ('["one"]', "has no 'id'"),
    ],
)
def test_other_json_is_explained(tmp_path, content, message):
    evaluate(tmp_path, "a one", content).refused(message)


def test_the_report_has_its_sections_and_text_stays_text(tmp_path):
    write_files(tmp_path, utt2spk="<i>u <b>ann\nv bob\n")
    flags = ["--cleaner", "none", "--report", tmp_path / "r.html"]
    evaluate(tmp_path, "<i>u x <script>alert(1)</script>\nv y z", "<i>u x <img>\nv y z", *flags).check()
    tags, texts, parser = set(), [], HTMLParser()
    parser.handle_starttag, parser.handle_data = lambda tag, attributes: tags.add(tag), texts.append
    parser.feed((tmp_path / "r.html").read_text())
    assert not tags & {"script", "img", "b", "i", "link"}
    assert texts[texts.index("<b>ann") + 1] == "50.00%" and texts[texts.index("bob") + 1] == "0.00%"
    assert texts.count("<script>alert(1)</script>") == 2  # as a confusion, and in the worst utterance
