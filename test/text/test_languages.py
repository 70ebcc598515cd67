"""Language codes, and what each command does with a model's language and with numbers."""

import shutil

import pytest
import yaml

from framework import UserError, load
from framework.data.preprocessor import CommonPreprocessor
from framework.inference.alignment.spelling import spell
from framework.text.codec import TextCodec
from framework.text.languages import check_language
from helpers import RATE, read_log, run, tone_speech, train

LETTERS = ["<blank>", "<unk>", "<space>", *"abcdefghijklmnopqrstuvwxyz'"]


def edit_config(path, **changes):
    header = "".join(line for line in path.read_text().splitlines(keepends=True) if line.startswith("#"))
    path.write_text(header + yaml.dump(yaml.safe_load(path.read_text()) | changes))


def rewrite_transcripts(data, change):
    for path in data.glob("*/text"):
        lines = (line.partition(" ") for line in path.read_text().splitlines())
        path.write_text("".join(f"{uid} {change(text)}\n" for uid, _, text in lines))


def test_real_codes_pass():
    for code in ("en", "EN-gb", "fa", "sw", "zh-TW", "zh_CN", "zh-Hant-HK", "yue", "cmn", "no", "tl", "haw", "es-419"):
        check_language(code)


@pytest.mark.parametrize(
    ("code", "meant"), [("cn", "zh"), ("jp", "ja"), ("eng", "en"), ("kz", "kk"), ("Spanish", "es")]
)
def test_a_mistaken_code_gets_a_suggestion(code, meant):
    with pytest.raises(UserError, match=f"Did you mean '{meant}'"):
        check_language(code)


def test_every_command_refuses_an_unknown_code(tones, tone_model, tmp_path):
    valid = tones / "valid"
    for command in (
        ["evaluate", "--ref", valid, "--hyp", valid / "text"],
        ["compare", "--models", tone_model, "--data", valid],
        ["check", valid],
        ["align", "--model", tone_model, "--text", "ab", "a.wav"],
    ):
        run(*command, "--language", "cn").refused("Did you mean 'zh'")
    train(tones, tmp_path, "--language", "cn").refused("Did you mean 'zh'")
    with pytest.raises(UserError, match="such as en"):
        load(tone_model).align((tone_speech("ab"), RATE), "ab", language="xx")


def test_a_run_with_an_unknown_code_and_older_cleaning_opens_and_resumes(tones, tmp_path, monkeypatch):
    data, exp = shutil.copytree(tones, tmp_path / "data"), tmp_path / "exp"
    (data / "train/text").write_text((tones / "train/text").read_text().replace("s0_007 ", "s0_007 1:2 "))
    with monkeypatch.context() as earlier:  # which dropped the colon
        earlier.setattr("framework.text.cleaner.find_numerals", lambda text, language: [])
        train(data, exp, "--max_steps", 1).check()
    tokens = (exp / "model/tokens.txt").read_text()
    assert ":" not in tokens
    model = shutil.copytree(exp / "model", tmp_path / "model")
    for folder in (exp, model):
        edit_config(folder / "config.yaml", language="cn")
    assert load(model).align((tone_speech("ab"), RATE), "ab", verbatim=True)["words"]
    shutil.rmtree(exp / "cache")
    assert "Resuming after step 1" in train(data, exp, "--max_steps", 2, "--language", "cn").check().err
    assert (exp / "model/tokens.txt").read_text() == tokens


def test_compare_uses_each_models_language(tones, tone_model, tmp_path):
    english, data = shutil.copytree(tone_model / "model", tmp_path / "en"), shutil.copytree(tones, tmp_path / "data")
    edit_config(english / "config.yaml", language="en")
    rewrite_transcripts(data, lambda text: text + " 125")
    outcome = run("compare", "--models", tone_model, english, "--data", data / "valid", "--format", "json").check()
    plain, spelled = outcome.json()
    assert (plain["language"], spelled["language"]) == (None, "en")
    assert spelled["average"]["error_rate"] > plain["average"]["error_rate"]  # five words are missing, not one


@pytest.mark.parametrize(("letters", "criterion"), [("你好吗", "cer"), ("你好c", "mer")])
def test_the_best_model_is_chosen_by_the_scripts_error_rate(tones, tmp_path, letters, criterion):
    data = shutil.copytree(tones, tmp_path / "data")
    rewrite_transcripts(data, lambda text: text.translate(str.maketrans("abc", letters)))
    assert f"Chosen by {criterion}." in train(data, tmp_path / "exp", "--max_steps", 1).check().err
    assert criterion in read_log(tmp_path / "exp", "valid")[-1]


def test_a_number_that_the_tokens_cannot_write_is_no_training_target():
    training, validation = (CommonPreprocessor(mode, token_list=LETTERS, language="en") for mode in (True, False))
    assert training.codec.decode(training("u", {"text": "at 8:00"})["text"]) == "at eight o'clock"
    with pytest.raises(UserError, match="cannot write the number 3/5/2020"):
        training("u", {"text": "on 3/5/2020"})
    assert len(validation("u", {"text": "on 3/5/2020"})["text"]) == 11


def test_alignment_reads_numbers_in_their_sentence_and_flags_the_unsure():
    codec = TextCodec(LETTERS, language="en")
    tokens, words = spell("May 3 cost 25 % on 3/5/2020", codec, None)
    assert [word.written for word in words if not word.is_known] == ["3/5/2020"]
    said = [codec.decode(tokens[word.first : word.end]) for word in words[:-1]]
    assert said == ["may", "third", "cost", "twenty five", "percent", "on"]
