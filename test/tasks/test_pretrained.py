"""``--pretrained`` continues a whole model."""

import shutil

import pytest
import torch

from framework import load
from framework.config.yaml_io import dump_yaml, read_yaml_mapping
from framework.models.storage import read_model_folder
from framework.text.vocabulary import Vocabulary
from helpers import RATE, assert_same_weights, data_flags, read_log, run, tone_speech, train

TOKEN_WEIGHTS = ["ctc.output.weight", "ctc.output.bias", "decoder.embedding.weight", "decoder.output.weight"]


def continue_from(source, data, exp, *flags, task="asr"):
    """Train for one step that learns nothing."""
    still = ["--max_steps", 1, "--optim_conf", "lr=0", "--batch_size", 2, "--use_tensorboard", "false"]
    return run("train", task, "--pretrained", source, *data_flags(data, exp), *still, "--device", "cpu", *flags).check()


def with_text(tones, folder, text):
    shutil.copytree(tones, folder)
    for split in ("train", "valid"):
        ids = [line.split()[0] for line in (folder / split / "wav.scp").read_text().splitlines()]
        (folder / split / "text").write_text("".join(f"{uid} {text}\n" for uid in ids))
    return folder


def tokens_of(exp):
    return Vocabulary.read(exp / "model/tokens.txt").tokens


def assert_rows_kept(source, exp, tokens):
    before, after = read_model_folder(source).weights, read_model_folder(exp).weights
    old, new = ([tokens_of(folder).index(token) for token in tokens] for folder in (source, exp))
    for name in TOKEN_WEIGHTS:
        assert torch.equal(after[name][new], before[name][old])
    assert torch.equal(after["decoder.norm.weight"], before["decoder.norm.weight"])


@pytest.fixture(scope="module")
def source(tones, tmp_path_factory):
    folder = tmp_path_factory.mktemp("source")
    (folder / "symbols").write_text("[noise]\n")
    flags = ["--decoder", "transformer", "--decoder_conf", "{num_blocks: 2, linear_units: 16}", "--max_steps", 2]
    flags += ["--model_conf", "{ctc_weight: 0.4, lsm_weight: 0.2}", "--ctc_conf", "dropout_rate=0.1"]
    flags += ["--token_type", "bpe", "--nbpe", 12, "--language", "es", "--non_linguistic_symbols", folder / "symbols"]
    train(tones, folder / "exp", *flags).check()
    return folder / "exp"


def test_zero_learning_gives_the_same_model_and_the_run_resumes(source, tones, tmp_path):
    data, exp = with_text(tones, tmp_path / "data", "a"), tmp_path / "exp"
    log = continue_from(source, data, exp).err
    assert "Not carried over" not in log and "from scratch" not in log
    before, after = read_model_folder(source), read_model_folder(exp)
    assert_same_weights(after.weights, before.weights)
    for name in ("config.yaml", "tokens.txt", "bpe.model", "symbols.txt"):
        assert (exp / "model" / name).read_bytes() == (source / "model" / name).read_bytes()
    assert "Resuming after step 1" in continue_from(source, data, exp, "--max_steps", 2).err
    assert "Resuming after step 2" in run("train", "asr", "--config", exp / "config.yaml", "--max_steps", 3).check().err
    first, second = (load(folder).transcribe((tone_speech("ab c"), RATE), search="joint") for folder in (source, exp))
    assert first == second


def test_another_script_adds_tokens_and_keeps_the_known_rows(source, tones, tmp_path):
    (tmp_path / "symbols").write_text("[cough]\n")
    data, exp = with_text(tones, tmp_path / "data", "да [cough] a"), tmp_path / "exp"
    log = continue_from(source, data, exp, "--non_linguistic_symbols", tmp_path / "symbols").err
    assert "lacks: [cough], а, д" in log and "give --language" in log
    assert tokens_of(exp)[: len(tokens_of(source))] == tokens_of(source)
    assert_rows_kept(source, exp, tokens_of(source))
    codec = load(exp).codec
    assert codec.decode(codec.encode("да [cough] ад a")) == "да [cough] ад a"


@pytest.mark.parametrize(
    ("flags", "settings", "phrase"),
    [
        (["--decoder", "none"], {"decoder": None}, "Not carried over: decoder."),
        (["--decoder_conf", "num_blocks=3"], {}, "Starting from scratch: decoder.layers.2."),
        (["--encoder_conf", "num_blocks=1"], {}, "Not carried over: encoder.layers.1."),
        (["--language", "none"], {"language": None}, "language is none, where"),
        (["--token_type", "char"], {"token_type": "char", "bpemodel": None}, "token_type is char, where"),
        (["--nbpe", 7], {"token_type": "bpe"}, "A new BPE model"),
        (["--keep_tokens", "false"], {"token_type": "bpe"}, "A new BPE model"),
    ],
)
def test_the_users_flags_win_and_the_log_says_what_changed(source, tones, tmp_path, flags, settings, phrase):
    assert phrase in continue_from(source, tones, tmp_path, *flags).err
    config = read_model_folder(tmp_path).config
    expected = {"decoder": "transformer", "language": "es"} | settings
    assert {key: config[key] for key in expected} == expected
    assert (tokens_of(tmp_path) == tokens_of(source)) == ("token_type" not in settings)
    if config["decoder"]:
        assert_rows_kept(source, tmp_path, sorted(set(tokens_of(source)) & set(tokens_of(tmp_path))))


def test_a_list_of_the_same_length_in_another_order(source, tones, tmp_path):
    (tmp_path / "tokens").write_text("\n".join(reversed(tokens_of(source))))
    continue_from(source, tones, tmp_path / "exp", "--token_list", tmp_path / "tokens")
    assert_rows_kept(source, tmp_path / "exp", tokens_of(source))


def test_a_decoder_can_be_added(tones, tmp_path):
    train(tones, tmp_path / "ctc", "--max_steps", 1, "--model_conf", "ctc_weight=1").check()
    flags = ["--decoder", "transformer", "--decoder_conf", "num_blocks=1"]
    assert "from scratch: decoder." in continue_from(tmp_path / "ctc", tones, tmp_path / "exp", *flags).err
    assert read_log(tmp_path / "exp", "valid")[-1]["loss_att"] > 0


def test_a_transducer_keeps_a_ctc_weight_of_1(tones, tmp_path):
    train(tones, tmp_path / "first", "--max_steps", 1, "--model", "transducer", "--model_conf", "ctc_weight=1").check()
    continue_from(tmp_path / "first", tones, tmp_path / "exp")
    assert read_model_folder(tmp_path / "exp").config["model_conf"]["ctc_weight"] == 1


def test_a_run_that_began_before_tokens_were_kept_resumes_with_its_own(tones, tmp_path):
    data, exp = with_text(tones, tmp_path / "data", "b"), tmp_path / "exp"
    train(tones, tmp_path / "source", "--max_steps", 1).check()
    continue_from(tmp_path / "source", data, exp, "--keep_tokens", "false")
    header, config = (exp / "config.yaml").read_text().partition("\n")[0], read_yaml_mapping(exp / "config.yaml")
    del config["keep_tokens"]
    (exp / "config.yaml").write_text(f"{header}\n{dump_yaml(config)}")
    assert "Resuming" in continue_from(tmp_path / "source", data, exp, "--max_steps", 2).err
    assert tokens_of(exp) == ["<blank>", "<unk>", "<space>", "b"]


def test_a_pronunciation_model_continues_with_its_units(tones, tmp_path):
    (tmp_path / "tokens").write_text("<blank>\n<unk>\nni3\nma1\n")
    first = tmp_path / "first"
    flags = ["--encoder_conf", "{output_size: 32, num_blocks: 1}", "--token_list", tmp_path / "tokens"]
    flags += ["--model_conf", "loss_reduction=mean", "--max_steps", 1, "--batch_size", 2, "--use_tensorboard", "false"]
    known, more = with_text(tones, tmp_path / "known", "ma1"), with_text(tones, tmp_path / "more", "ba4")
    run("train", "pronunciation", *data_flags(known, first), *flags).check()

    continue_from(first, known, tmp_path / "same", task="pronunciation")
    assert_same_weights(read_model_folder(tmp_path / "same").weights, read_model_folder(first).weights)
    assert read_model_folder(tmp_path / "same").config["model_conf"] == {"loss_reduction": "mean"}

    continue_from(first, more, tmp_path / "wider", task="pronunciation")
    assert tokens_of(tmp_path / "wider") == [*tokens_of(first), "ba4"]
    old, new = (load(folder).model for folder in (first, tmp_path / "wider"))
    frames = torch.randn(1, 3, old.acoustic.output_size())
    old_scores, new_scores = (model.ctc.experts(frames)["encoder"][..., :4].log_softmax(-1) for model in (old, new))
    torch.testing.assert_close(new_scores, old_scores)
    assert_same_weights(new.ctc.tone_network.state_dict(), old.ctc.tone_network.state_dict())

    english = with_text(tones, tmp_path / "words", "a")
    log = continue_from(first, english, tmp_path / "english", "--token_type", "arpabet", task="pronunciation").err
    assert read_model_folder(tmp_path / "english").config["ctc"] == "linear"
    assert "Not carried over: calibration, ctc" in log


def test_a_trained_model_given_as_the_family_is_sent_to_pretrained():
    run("train", "asr", "--model", "openai/whisper-tiny").refused("unknown model", "--pretrained")
