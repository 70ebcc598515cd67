import base64
import csv
import io
import random
import re
from html.parser import HTMLParser

import jiwer
import numpy as np
import pytest
import soundfile
from hypothesis import given
from hypothesis import strategies as st
from rapidfuzz.distance import Levenshtein
from scipy.stats import permutation_test

from framework.metrics.comparison import against, paired_p_value
from framework.metrics.error_rate import align_units, count_errors, split_units
from framework.text.cleaner import TextCleaner, all_for_scoring
from helpers import run, tone_speech, write_files, write_wav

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


def test_json_gives_the_result_of_plain_lines(tmp_path):
    content = '\ufeff{"id": "[a]", "text": "one two", "words": []}\n{"id": 7, "text": "tree"}\n'
    expected = evaluate(tmp_path, "[a] one two\n7 three", "[a] one two\n7 tree").check().json()
    assert evaluate(tmp_path, "[a] one two\n7 three", content).check().json() == expected


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('{"audio": "a.wav", "text": "one"}', "hyp:1: expected a JSON object with 'id' and 'text'"),
        ('{"id": "a", "text": "one"}\n{"id": "a", "text": "two"}', "duplicate id 'a'"),
        ('{"id": "a", "text": "one"}\n{"id": "b", "te', "hyp:2: expected a JSON object"),
        ('# results\n{"id": "a", "text": "one"}', "hyp:1: expected a JSON object"),
        ('["one"]', "hyp:1: expected a JSON object"),
        ('[\n {"id": "a", "text": "one"}\n]', "hyp:1: expected a JSON object"),
        ('{"a": "one"}', "hyp:1: expected a JSON object"),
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
    assert {str(tmp_path / "text"), str(tmp_path / "hyp")} <= set(texts)


def test_the_report_rates_every_utterance_and_plays_segments(tmp_path, monkeypatch):
    monkeypatch.setattr("framework.metrics.report.SHOWN_UTTERANCES", 4)
    monkeypatch.setattr("framework.metrics.report.EMBEDDED_SECONDS", 0.5)
    write_wav(tmp_path / "my talk#1.wav", tone_speech("aabbcc"))
    segments = "a r 0 0.4\nb r 0.4 0.8\nc gone 0 1\nd pipe 0 1\ne r 0 1\n"
    write_files(tmp_path, wav_scp=f"r my talk#1.wav\ngone gone.wav\npipe touch {tmp_path}/ran |\n", segments=segments)
    references, hypotheses = "a x x\nb x y z\nc x y z w\nd x y z w v\ne x", "a x y\nb\nc x y z\nd x y z w\ne x"
    outcome = evaluate(tmp_path, references, hypotheses, "--report", tmp_path / "out/r.html").check()
    page = (tmp_path / "out/r.html").read_text()
    assert re.findall(r"<bdi>(.)</bdi> <span>(\S+)", page)[:2] == [("b", "100.00%"), ("a", "50.00%")]
    assert "<td>e</td><td>0.00%</td>" in page
    embedded, linked = re.findall('<audio .* src="(.*)"', page)
    samples, rate = soundfile.read(io.BytesIO(base64.b64decode(embedded.partition(",")[2])))
    assert len(samples) / rate == pytest.approx(0.4, abs=0.1)
    assert np.abs(np.fft.rfft(samples, rate)).argmax() == pytest.approx(900, abs=10)  # the pitch of b
    assert linked == "../my%20talk%231.wav#t=0.000,0.400"
    assert "cannot be read: c" in outcome.err and "wav.scp:3" in outcome.err and not (tmp_path / "ran").exists()


def test_rows_for_each_utterance(tmp_path):
    write_files(tmp_path, utt2spk="=a ann\n")
    files = tmp_path, '=a =1+1 "x", y\nb z', '=a =1+1 "x",\nb z w v'
    outcome = evaluate(*files, "--per_utterance", "--cleaner", "none").check()
    first, second = outcome.json()
    assert (first["speaker"], first["deletions"], second["error_rate"], second["hypothesis"]) == ("ann", 1, 2, "z w v")
    assert "WER 75.00% (3 / 4)" in outcome.err
    rows = list(csv.DictReader(io.StringIO(evaluate(*files, "--format", "csv", "--cleaner", "none").check().out)))
    assert list(rows[0]) == list(first) and (rows[0]["id"], rows[0]["reference"]) == ("'=a", '\'=1+1 "x", y')


@pytest.mark.parametrize("language", [None, "en", "zh", "ja", "tr", "vi", "th"])
@given(
    st.lists(
        st.lists(st.sampled_from([*"  \taIİΣl·'’,&_-2%好か\u3099\u0301ǂ\0Ａ", "Mr", "[n o]", "<unk>"])).map("".join)
    )
)
def test_cleaning_in_bulk_changes_nothing(language, texts):
    for cleaner in (TextCleaner(language=language), TextCleaner("default", language, ["[n o]"]), TextCleaner(None)):
        assert list(all_for_scoring(texts, cleaner)) == list(map(cleaner.for_scoring, texts))


@pytest.mark.parametrize("alphabet", ["abcdefgh", [chr(0x4E00 + number) for number in range(900)]])
@pytest.mark.parametrize("seed", range(6))
def test_a_long_text_is_aligned_in_short_pieces_with_the_fewest_errors(alphabet, seed, monkeypatch):
    monkeypatch.setattr("framework.metrics.error_rate._WINDOW", 512)
    draw, sizes, editops = random.Random(seed), [], Levenshtein.editops
    monkeypatch.setattr(Levenshtein, "editops", lambda a, b: sizes.append(len(a)) or editops(a, b))
    said = draw.choices(alphabet, k=20000) if seed else draw.choices(alphabet, k=100) * 200
    heard = [
        new for old in said for new in ([old] if draw.random() > 0.2 else draw.choices(alphabet, k=draw.randrange(3)))
    ]
    if seed % 2:  # a passage that is missed, and one that is made up
        heard[3000:3700], heard[9000:9000] = [], draw.choices(alphabet, k=900)
    counts = count_errors(said, heard)
    assert counts.errors == Levenshtein.distance(said, heard) and max(sizes) < 7000
    assert sum(ours != theirs for ours, theirs in align_units(said, heard)) == counts.errors


@pytest.mark.parametrize(("size", "shift"), [(3, 2), (12, 0), (12, 1), (300, 0.15), (300, 0.3)])
def test_the_paired_test_matches_scipy(size, shift):
    draw = np.random.default_rng(size)
    first, second = draw.poisson(2, size) / 977, draw.poisson(2 + shift, size) / 977
    expected = permutation_test(
        (first, second), lambda a, b, axis: (a - b).sum(axis), permutation_type="samples", vectorized=True, rng=draw
    )
    assert paired_p_value(second - first) == pytest.approx(expected.pvalue, abs=0.02, rel=0.03)


def test_a_small_but_steady_gain_is_significant_and_an_equal_model_is_not():
    errors = np.random.default_rng(0).poisson(5, 200) + 1.0
    theirs, ours = {"set": errors / 4000}, {"set": (errors - (np.arange(200) < 10)) / 4000}
    assert against("old", theirs, ours)["sets"]["set"]["p_value"] == pytest.approx(2 / 2**10, abs=0.001)
    assert against("old", theirs, theirs)["average"] == {"difference": 0, "p_value": 1, "significant": False}
