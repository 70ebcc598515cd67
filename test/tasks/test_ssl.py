"""`speechtask train ssl`, and what is done with its result."""

import shutil

import numpy as np
import pytest
import torch
import transformers

from framework.data import loader
from framework.models.ssl.wav2vec2 import Wav2Vec2
from framework.models.storage import read_weights
from framework.tasks import SSLTask
from helpers import (
    TINY,
    TINY_WAV2VEC2,
    assert_same_weights,
    data_flags,
    last_checkpoint,
    read_log,
    run,
    tone_speech,
    torchrun,
    write_files,
    write_wav,
)

QUIET = ["--batch_size", 4, "--use_tensorboard", "false", "--device", "cpu"]


def words(data, exp, *flags):
    return ["train", "ssl", *data_flags(data, exp), "--model_conf", "mask_length=3", *flags]


def weights_of(exp):
    return read_weights(exp / "model/model.safetensors")


@pytest.mark.parametrize(
    ("objective", "health"), [("wav2vec2", "codebook_perplexity"), ("data2vec", "target_variance")]
)
@pytest.mark.curves
def test_it_learns_without_transcripts_and_one_flag_starts_fine_tuning(tones, tmp_path, objective, health):
    data = shutil.copytree(tones, tmp_path / "data")
    (data / "train/text").unlink()
    (data / "valid/text").write_text("")  # one that exists is not read
    flags = ["--model", objective, "--max_steps", 60, "--valid_interval", 30, "--log_interval", 10]
    run(*words(data, tmp_path / "ssl", *TINY, *flags, "--optim_conf", "lr=3e-3")).check()
    log = read_log(tmp_path / "ssl", "train")
    assert log[-1]["loss"] < log[0]["loss"] - 0.1 and log[-1][health] > 0 and (tmp_path / "ssl/curves.png").exists()
    assert_same_weights(SSLTask.load_model(tmp_path / "ssl").state_dict(), last_checkpoint(tmp_path / "ssl")["model"])
    run("transcribe", "--model", tmp_path / "ssl", data / "valid").refused("Fine-tune it with --pretrained")

    for name in ("train", "valid"):
        ids = [line.split()[0] for line in (data / name / "wav.scp").read_text().splitlines()]
        (data / name / "text").write_text("".join(f"{uid} ma1\n" for uid in ids))
    for task, more in (("asr", ["--postencoder", "linear"]), ("pronunciation", [])):
        flags = ["--pretrained", tmp_path / "ssl", "--freeze_param", "encoder", "--max_steps", 1, *QUIET, *more]
        run("train", task, *data_flags(data, tmp_path / task), *flags).check()
        pretrained = {name: t for name, t in weights_of(tmp_path / "ssl").items() if name.startswith("acoustic.")}
        assert_same_weights({name: weights_of(tmp_path / task)[name] for name in pretrained}, pretrained)
        assert "specaug: specaug" in (tmp_path / task / "config.yaml").read_text()


def test_a_long_file_gives_fresh_crops_and_only_they_are_read(tones, tmp_path, monkeypatch):
    write_wav(tmp_path / "train/long.wav", np.tile(tone_speech("abc cab"), 50))  # 70 s
    write_files(tmp_path / "train", wav_scp="long long.wav\n")
    shutil.copytree(tones / "valid", tmp_path / "valid")
    spans, real = [], loader.load_audio
    monkeypatch.setattr(loader, "load_audio", lambda audio, *rest: spans.append(audio) or real(audio, *rest))
    run(*words(tmp_path, tmp_path / "exp", *TINY, "--crop_seconds", 5, "--max_epoch", 2, "--normalize", "none")).check()
    crops = [audio for audio in spans if audio.location.endswith("long.wav")]
    assert len({audio.start for audio in crops}) == len(crops) == 2 * 14
    assert all(audio.end - audio.start == pytest.approx(5) and audio.end <= 70 for audio in crops)


def test_a_collapsed_codebook_raises_an_alarm_and_is_never_best(tones, tmp_path, monkeypatch):
    def collapse(self, step, total_steps):
        self.quantizer.scores.bias.data[[0, 320]] += 1e4 * (step == 3)

    monkeypatch.setattr(Wav2Vec2, "after_step", collapse)
    flags = ["--max_steps", 4, "--valid_interval", 2, "--best_model_criterion", "loss", "--keep_nbest_models", 2]
    outcome = run(*words(tones, tmp_path, *TINY, *flags)).check()
    healthy, collapsed = read_log(tmp_path, "valid")
    assert collapsed["loss_contrastive"] == 0 and collapsed["loss"] < healthy["loss"]
    assert "warning: since step 4, the codebook has collapsed" in outcome.err and "The model is step 2." in outcome.err


SAVE_EACH_RANK = """
import torch
from framework.tasks import SSLTask
from framework.train.trainer import Trainer
real = Trainer._finish

def finish(self):
    torch.save(self.model.state_dict(), self.experiment.folder / f"rank{self.world.rank}.pt")
    real(self)

Trainer._finish = finish
SSLTask.main()
"""


def test_the_teacher_stays_equal_across_ranks_and_resumes_exactly(tones, tmp_path):
    (tmp_path / "script.py").write_text(SAVE_EACH_RANK)
    flags = [*TINY, "--model", "data2vec", "--model_conf", "{ema_decay: 0.5, ema_anneal_end_step: 9}"]
    flags += ["--max_steps", 5, "--save_interval", 3, "--accum_grad", 2, "--encoder_conf", "layer_drop_rate=0.3"]
    flags += ["--encoder_conf", "cnn_module_norm=batch"]  # whose statistics come from each rank's own clips
    exp, ends = tmp_path / "exp", []
    for _ in range(2):
        torchrun(tmp_path / "script.py", *words(tones, exp, *flags)[2:]).check()
        ends += [torch.load(exp / f"rank{rank}.pt") for rank in (0, 1)]
        (exp / "checkpoints/step_00000005.pt").unlink()
    for other in ends[1:]:
        assert_same_weights(other, ends[0])
    teacher, student = (ends[0][f"{part}.input_norm.bias"] for part in ("teacher", "acoustic.encoder"))
    assert teacher.any() and not torch.equal(teacher, student)


def test_continuing_from_hugging_face_and_going_back(tones, small_xlsr, tmp_path):
    flags = ["--pretrained", small_xlsr, "--max_steps", 2, "--optim_conf", "lr=1e-3", *QUIET]
    assert "with its pretraining heads" in run(*words(tones, tmp_path / "exp", *flags)).check().err
    run("export", "--model", tmp_path / "exp", "--format", "hf", "--output_dir", tmp_path / "hf").check()
    after, report = transformers.Wav2Vec2ForPreTraining.from_pretrained(tmp_path / "hf", output_loading_info=True)
    assert not any(report.values())
    before = transformers.Wav2Vec2ForPreTraining.from_pretrained(small_xlsr).state_dict()
    for name in ("quantizer.codevectors", "project_q.weight", "wav2vec2.feature_extractor.conv_layers.0.conv.weight"):
        assert 0 < (after.state_dict()[name] - before[name]).abs().max() < 5e-3


@pytest.mark.parametrize("objective", ["wav2vec2", "data2vec"])
def test_a_new_wav2vec2_encoder_loads_for_ctc_in_transformers(tones, tmp_path, objective):
    flags = ["--model", objective, "--encoder", "wav2vec2", "--encoder_conf", TINY_WAV2VEC2, "--max_steps", 2, *QUIET]
    run(*words(tones, tmp_path / "exp", *flags)).check()
    run("export", "--model", tmp_path / "exp", "--format", "hf", "--output_dir", tmp_path / "hf").check()
    theirs, report = transformers.Wav2Vec2ForCTC.from_pretrained(tmp_path / "hf", output_loading_info=True)
    assert set(report["missing_keys"]) == {"lm_head.weight", "lm_head.bias"}
    speech = tone_speech("abc")
    inputs = transformers.AutoFeatureExtractor.from_pretrained(tmp_path / "hf")(speech, sampling_rate=16000)
    expected = theirs.wav2vec2(torch.tensor(inputs.input_values[0])[None]).last_hidden_state
    ours = SSLTask.load_model(tmp_path / "exp").acoustic(torch.from_numpy(speech)[None], torch.tensor([len(speech)]))
    torch.testing.assert_close(ours[0], expected, rtol=0, atol=1e-4)


def test_pretraining_continues_with_the_other_objective(tones, small_xlsr, tmp_path):
    flags = ["--max_steps", 1, "--batch_size", 2, "--use_tensorboard", "false", "--device", "cpu"]
    start = small_xlsr
    for model in ("data2vec", "wav2vec2"):
        words = [*data_flags(tones, tmp_path / model), *flags, "--pretrained", start, "--model", model]
        assert "with new pretraining heads" in run("train", "ssl", *words).check().err
        start = tmp_path / model
