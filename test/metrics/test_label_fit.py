import csv
import io
import random
import shutil
from types import SimpleNamespace

import pytest

from framework.data.kaldi import read_data_dir, read_values
from framework.data.utterance import AudioRef, Utterance
from framework.inference.label_check import check_labels
from framework.metrics.label_fit import judge_labels
from framework.text.cleaner import TextCleaner
from helpers import run, tone_speech, write_files, write_wav

LATIN, HANZI = "eeettaaoinshrdlucmf", [chr(0x4E00 + number) for number in range(500)]


def corpus(alphabet, error_rate, count=200):
    """Labels, and what a model with that character error rate hears."""
    draw = random.Random(0)
    space, longest = (" ", 7) if alphabet is LATIN else ("", 2)
    words = ["".join(draw.choices(alphabet, k=draw.randint(2, longest))) for _ in range(500)]
    labels = [space.join(draw.choices(words, k=draw.randint(7, 20))) for _ in range(count)]

    def heard(letter):
        return letter if draw.random() > error_rate else "".join(draw.choices(alphabet, k=draw.choice([0, 1, 1, 1, 2])))

    return labels, ["".join(map(heard, label)) for label in labels]


def flagged(labels, heard):
    return {row: verdict.reason for row, verdict in enumerate(judge_labels(labels, heard)[0]) if verdict.is_flagged}


@pytest.mark.parametrize("alphabet", [LATIN, HANZI], ids=["latin", "hanzi"])
@pytest.mark.parametrize("error_rate", [0, 0.05, 0.35])
def test_wrong_labels_are_told_from_a_models_errors(alphabet, error_rate):
    labels, heard = corpus(alphabet, error_rate)
    labels[10], labels[90] = labels[90], labels[10]
    labels[30:33] = labels[31:34]
    labels[50], labels[60] = labels[50][: len(labels[50]) // 2], ""
    reasons = flagged(labels, heard)
    assert {10, 90, 30, 31, 32, 50, 60} <= reasons.keys() and len(reasons) <= 7 + 3
    assert (reasons[31], reasons[60]) == ("the label fits the next clip", "the label is empty")


def test_a_good_model_finds_a_single_word_and_says_where():
    labels, heard = corpus(LATIN, 0.01)
    heard[1], heard[2], labels[3] = f"{labels[1]} it", f"so {labels[2]}", f"{heard[3]} again"
    heard[4] = labels[4].replace(" ", " by the way ", 1)
    labels[5], heard[6] = labels[99], f"a {labels[6]}"
    assert {row: reason for row, reason in flagged(labels, heard).items() if row < 9} == {
        1: "the label lacks the end of the speech",
        2: "the label lacks the start of the speech",
        3: "the end of the label is not said",
        4: "the label lacks some of the speech",
        5: "the label does not match the speech",
        6: "the label lacks the start of the speech",
    }
    verdicts, _ = judge_labels(labels, heard)
    assert max(verdicts) == verdicts[5]


def test_wrong_labels_do_not_set_the_standard_where_they_are_many():
    labels, heard = corpus(LATIN, 0.05)
    assert flagged(labels[:20] + labels[21:], heard[:-1]).keys() >= set(range(20, 199))
    assert flagged(labels[:80][::-1] + labels[80:], heard).keys() >= set(range(80))


def test_a_sentence_that_everyone_reads_is_not_flagged():
    assert flagged(["good morning"] * 9, ["good morning"] * 7 + ["could morning", "thank you"]).keys() == {8}


def test_numbers_are_read_in_the_detected_language_and_a_mistaken_language_gets_a_second_try():
    said = {"a": ("Tengo 25.", "es"), "b": ("Buenos días", "es"), "c": ("ありがとう", "ja"), "d": ("Хола", "ru")}
    as_spanish = {"c": "Harry gato", "d": "¡Hola!"}

    def transcribe_each(clips, language):
        for uid, _ in clips:
            yield {"text": as_spanish[uid]} if language == "es" else {"text": said[uid][0], "language": said[uid][1]}

    model = SimpleNamespace(decoding=SimpleNamespace(takes_language=True), transcribe_each=transcribe_each)
    labels = {"a": "tengo veinticinco", "b": "buenos días", "c": "ありがとう", "d": "hola"}
    judged, _ = check_labels(model, [Utterance(uid, AudioRef(""), text) for uid, text in labels.items()], TextCleaner())
    assert [row.verdict.misfit for row in judged] == [0] * 4


def test_chinese_is_compared_by_its_sounds():
    labels = {"a": "今天天气很好", "b": "我们去学校", "c": "我在北京", "d": "謝謝你", "e": "请坐"}
    heard = labels | {"c": "窝再背景", "d": "谢谢你", "e": "明天见"}
    model = SimpleNamespace(
        decoding=SimpleNamespace(takes_language=False),
        transcribe_each=lambda clips, language: ({"text": heard[uid]} for uid, _ in clips),
    )
    judged, _ = check_labels(model, [Utterance(uid, AudioRef(""), text) for uid, text in labels.items()], TextCleaner())
    assert [row.clip.id for row in judged if row.verdict.misfit] == ["e"]


def test_the_command_ranks_flags_and_writes_the_rest(tones, tone_model, tmp_path):
    data = shutil.copytree(tones / "valid", tmp_path / "data")
    write_wav(data / "long.wav", tone_speech("abc cab bba ac"))
    scp = (data / "wav.scp").read_text() + "cut long.wav\nwrong long.wav\nlost lost.wav\n"
    right = read_values(data / "text")
    text = (data / "text").read_text() + "cut abc cab\nwrong =xyz yx zzy\nlost a\n"
    write_files(data, wav_scp=scp, text=text, utt2lang="s1_000 tones\ncut tones")
    outcome = run("check", data, "--model", tone_model, "--output_dir", tmp_path / "clean")
    assert outcome.status == 1 and outcome.out.endswith("1 problems, 2 labels flagged\n")
    assert f"{data / 'text'}:9: cut: the label lacks the end of the speech" in outcome.out
    assert {clip.id: clip.text for clip in read_data_dir(tmp_path / "clean")} == right
    assert read_values(tmp_path / "clean/utt2lang") == {"s1_000": "tones"}
    run("check", tmp_path / "clean", "--model", tone_model).check()

    rows = list(csv.DictReader(io.StringIO(run("check", data, "--model", tone_model, "--format", "csv").out)))
    assert [(row["id"], row["flagged"]) for row in rows[:3]] == [
        ("wrong", "True"),
        ("cut", "True"),
        ("s1_000", "False"),
    ]
    assert len(rows) == 10 and rows[0]["label"].startswith("'=")
    run("check", data, "--model", tone_model, "--output_dir", data, "--overwrite").refused("one of the inputs")


def test_a_model_of_another_script_is_refused_and_nothing_is_written(tones, tone_model, tmp_path):
    data = shutil.copytree(tones / "valid", tmp_path / "data")
    write_files(data, text="".join(f"{uid} привет\n" for uid in read_values(data / "text")))
    run("check", data, "--model", tone_model, "--output_dir", tmp_path / "clean").refused("unrelated to most labels")
    assert not (tmp_path / "clean").exists()
