"""``train asr --pretrained`` with the whole of a Whisper model, and its export."""

import numpy as np
import pytest
import torch
import transformers

from framework import load
from framework.config.yaml_io import read_yaml_mapping
from framework.data import CommonCollateFn
from framework.interop.sources import open_config, open_model
from framework.tasks import ASRTask
from framework.tasks.pretrained_whisper import whisper_settings
from helpers import (
    RATE,
    assert_same_weights,
    data_flags,
    read_log,
    run,
    tone_speech,
    whisper_features,
    write_files,
    write_wav,
    write_whisper,
)

TEXTS = {"a": "A.", "b": "b, 7!", "c": "«é»"}  # of a clip that has only this tone
QUIET = ["--use_tensorboard", "false", "--device", "cpu", "--precision", "fp32"]


def write_clips(folder, clips):
    for number, (uid, (tones, _)) in enumerate(clips.items()):
        write_wav(folder / f"{uid}.wav", tone_speech(tones, number + 100 * len(clips)))
    lines = {"wav_scp": "{0} {0}.wav\n", "text": "{0} {1}\n"}
    files = {name: "".join(line.format(uid, text) for uid, (_, text) in clips.items()) for name, line in lines.items()}
    write_files(folder, **files)


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    root = tmp_path_factory.mktemp("letters")
    clips = {f"{tone}{n}": (tone * (2 + n % 2), text) for tone, text in TEXTS.items() for n in range(8)}
    write_clips(root / "train", clips | {"long": ("a" * 16, "A."), "wordy": ("ab", "x" * 36)})
    write_clips(root / "valid", {f"valid_{tone}": (f"{tone * 2}..", text) for tone, text in TEXTS.items()})
    return root


@pytest.fixture(scope="module")
def small(tmp_path_factory):
    write_whisper(folder := tmp_path_factory.mktemp("whisper"), init_std=0.1)
    return folder


def train(source, data, exp, *flags):
    return run("train", "asr", "--pretrained", source, *data_flags(data, exp), *QUIET, *flags)


@pytest.fixture(scope="module")
def tuned(small, data, tmp_path_factory):
    """Taught Basque, which the model lacks."""
    exp = tmp_path_factory.mktemp("tuned")
    flags = ["--max_steps", 150, "--valid_interval", 150, "--batch_size", 9, "--optim_conf", "lr=1e-2"]
    train(
        small, data, exp, "--language", "eu", "--specaug", "none", "--model_conf", "freeze_embedding=false", *flags
    ).check()
    return exp


def batch_of(*examples):
    return CommonCollateFn()([("", {"speech": speech, "text": np.array(ids, int)}) for speech, ids in examples])[1]


def model_of(folder, language="fa", **conf):
    stored = open_model(folder)
    stored.config |= {"language": language, "model_conf": stored.config["model_conf"] | conf}
    return ASRTask.restore_model(stored, folder)


def test_it_learns_case_and_punctuation_and_names_what_is_too_long(tuned):
    recognizer, batch = load(tuned, vad=False), batch_of((tone_speech("aa"), [1]))
    assert recognizer.model.encode(batch["speech"], batch["speech_lengths"])[0].shape[1] == 21  # no padding
    for tone, text in TEXTS.items():
        heard = recognizer.transcribe((tone_speech(tone * 2), RATE))
        assert (heard["text"], heard["language"], len(heard["words"])) == (text, "eu", len(text.split()))
    assert read_log(tuned, "valid")[-1]["cer"] == 0
    dropped = dict(line.split(maxsplit=1) for line in (tuned / "dropped_train.txt").read_text().splitlines())
    assert dropped.keys() == {"long", "wordy"} and "37 tokens" in dropped["wordy"]


def test_the_export_writes_the_same_in_transformers_which_pads(tuned, tmp_path):
    assert "language 'en'" in run("export", "--model", tuned, "--format", "hf", "--output_dir", tmp_path).check().err
    theirs, loading = transformers.WhisperForConditionalGeneration.from_pretrained(tmp_path, output_loading_info=True)
    assert not any(loading.values())
    processor = transformers.AutoProcessor.from_pretrained(tmp_path)
    features = processor([tone_speech(tone * 2) for tone in TEXTS], sampling_rate=RATE, return_tensors="pt")
    for with_times in (False, True):
        ids = theirs.generate(features.input_features, return_timestamps=with_times)
        assert [text.strip() for text in processor.batch_decode(ids, skip_special_tokens=True)] == [*TEXTS.values()]


@pytest.mark.parametrize("shape", [{}, dict(languages=(), tie_word_embeddings=False, num_mel_bins=128)])
def test_an_untrained_export_is_the_checkpoint_that_was_read(tmp_path, shape):
    theirs = write_whisper(tmp_path / "theirs", **shape)
    run("export", "--model", tmp_path / "theirs", "--format", "hf", "--output_dir", tmp_path / "ours").check()
    ours = transformers.WhisperForConditionalGeneration.from_pretrained(tmp_path / "ours")
    assert_same_weights(ours.state_dict(), theirs.state_dict())
    assert open_config(tmp_path / "ours") == open_config(tmp_path / "theirs")


def test_validation_decodes_as_transformers_does(tmp_path):
    theirs, clips = write_whisper(tmp_path), [tone_speech("ab"), tone_speech("cab c")]
    expected = theirs.generate(whisper_features(theirs, clips), language="fa", max_new_tokens=12).tolist()
    ours, batch = model_of(tmp_path), batch_of(*((clip, [1]) for clip in clips))
    heard = ours.greedy_tokens(*ours.encode(batch["speech"], batch["speech_lengths"]), ours.prefix("fa"), [5, 12])
    assert heard == [expected[0][:5], expected[1]]


def test_the_sample_of_the_padding_acts_like_all_of_it(small, monkeypatch):
    """Exactly so where the padding's frames are all alike."""
    monkeypatch.setattr("framework.models.asr.whisper._TIMED_SHARE", 0)
    batch, losses = batch_of((tone_speech("ab"), [1, 2]), (tone_speech("cab"), [4])), []
    for conf in (dict(), dict(pad_input=False, padded_share=1), dict(pad_input=False, padded_share=0)):
        model = model_of(small, **conf).train()
        model.acoustic.specaug = None
        model.acoustic.encoder.positions[34:149] = model.acoustic.encoder.positions[34]
        losses.append(model(**batch)[0].item())
    padded, imitated, unpadded = losses
    assert abs(imitated - padded) < 1e-5 < 1e-3 < abs(unpadded - padded)


@pytest.mark.parametrize("languages", [("en", "fa"), ()])
def test_labels_have_one_start_token_and_at_times_timestamps(tmp_path, languages):
    write_whisper(tmp_path, languages)
    model, seen = model_of(tmp_path, pad_input=False), set()
    model.decoder.embedding.register_forward_pre_hook(lambda _, inputs: seen.add(tuple(inputs[0][0].tolist())))
    torch.manual_seed(0)
    for _ in range(20):
        model.train()(**batch_of((tone_speech("a")[:1600], model.codec.encode("a"))))
    start = "<|startoftranscript|>" + "<|fa|><|transcribe|>" * bool(languages)
    assert {"".join(model.codec.vocabulary.tokens[index] for index in ids) for ids in seen} == {
        f"{start}<|notimestamps|>Ġa",
        f"{start}<|0.00|>Ġa<|0.10|>",
    }


@pytest.mark.parametrize("seed", range(5))
def test_joined_clips_fit_the_window_and_the_decoder_and_none_is_lost(small, seed):
    np.random.seed(seed)
    model = model_of(small)
    sizes = np.random.randint(1, [6, 20], (6, 2))
    clips = [dict(speech=tone_speech("a" * n), text=np.full(count, 9), reference="x") for n, count in sizes]
    examples = [clip for _, clip in model.build_clip_joiner(60)([(str(n), clip) for n, clip in enumerate(clips)])]
    assert len(examples) < 6 and all(len(clip["speech"]) <= 3 * RATE and len(clip["text"]) <= 36 for clip in examples)
    assert sum(np.count_nonzero(clip["text"] == 9) for clip in examples) == sizes[:, 1].sum()
    times = [token for token in examples[0]["text"] if token != 9]
    assert times == sorted(times) and len(times) == 2 * (7 - len(examples))


@pytest.mark.parametrize(
    ("flags", "model"),
    [
        ([], "whisper"),
        (["--model_conf", "lsm_weight=0.1", "--decoder_conf", "dropout_rate=0.1"], "whisper"),
        (["--model", "whisper", "--token_type", "char"], "whisper"),
        (["--model", "ctc_attention"], "ctc_attention"),
        (["--token_type", "char"], "ctc_attention"),
        (["--ctc_conf", "dropout_rate=0.1"], "ctc_attention"),
        (["--decoder", "none"], "ctc_attention"),
        (["--decoder", "transformer"], "ctc_attention"),
        (["--model_conf", "ctc_weight=1"], "ctc_attention"),
    ],
)
def test_flags_for_ctc_mean_the_encoder_alone(small, flags, model):
    args = ASRTask.parse_args(["--pretrained", small, "--language", "fa", *flags])
    assert (args.model, args.encoder, args.decoder == "whisper") == (model, "whisper", model == "whisper")


def test_a_run_with_ctc_resumes_as_one_without_its_flag(small, tones, tmp_path):
    train(small, tones, tmp_path).refused("--language", "--model ctc_attention")
    train(small, tones, tmp_path, "--max_steps", 1, "--model", "ctc_attention").check()
    assert "Resuming" in train(small, tones, tmp_path, "--max_steps", 2).check().err
    assert (tmp_path / "model/tokens.txt").exists() and not (tmp_path / "model/tokenizer.json").exists()
    run("export", "--model", tmp_path, "--format", "hf", "--output_dir", tmp_path / "hf").refused("decoder whisper")


def test_a_fine_tuned_model_goes_on_in_its_language_and_resumes_exactly(tuned, data, tmp_path):
    flags = ["--batch_size", 8, "--scheduler", "none", "--valid_interval", 2, "--model_conf", "freeze_embedding=true"]
    for name, steps in (("whole", 4), ("parts", 2), ("parts", 4)):
        train(tuned, data, tmp_path / name, *flags, "--max_steps", steps).check()
    assert_same_weights(*(open_model(tmp_path / name).weights for name in ("whole", "parts")))
    config = read_yaml_mapping(tmp_path / "parts/model/config.yaml")
    assert (config["language"], config["model_conf"]["language_token"]) == ("eu", "en")
    assert ASRTask.parse_args(["--pretrained", tuned, "--language", "fa"]).model_conf["language_token"] is None


def test_a_new_language_borrows_the_token_of_one_in_its_script(hub_model):
    config = open_config(hub_model("openai/whisper-tiny"))
    for language, expected in {"ky": "ru", "ckb": "ar", "gsw": "de", "rm-sursilv": "de", "sv-SE": None}.items():
        settings = whisper_settings(ASRTask.parse_args(["--language", language]), config)
        assert settings["model_conf"]["language_token"] == expected
