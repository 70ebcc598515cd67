import tracemalloc

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from framework import UserError, load
from framework.inference.batching import Batcher
from framework.inference.ctc.emissions import Emissions
from framework.inference.ctc.streaming import FrameStream
from framework.inference.options import InferenceOptions
from framework.inference.recognizer import Recognizer
from framework.inference.streaming import Stream
from framework.tasks import ASRTask
from helpers import RATE, data_flags, run, tone_speech, tone_text

BATCHER = Batcher(RATE, InferenceOptions("cpu", window_seconds=6))
SMALL = "{output_size: 32, linear_units: 48, num_blocks: 2}"
STACKED = ["--frontend", "kaldi_fbank", "--frontend_conf", "{n_mels: 20, stack_frames: 7, stack_stride: 6}"]
FRONTENDS = [STACKED, ["--frontend", "kaldi_fbank"], ["--postencoder", "linear"], ["--frontend_conf", "classic=true"]]


def untrained(*flags):
    torch.manual_seed(0)
    args = ASRTask.parse_args(["--encoder", "sanm_chunk_opt", "--encoder_conf", SMALL, *flags])
    args.token_list = ["<blank>", "<space>", *"abc"]
    return ASRTask.build_model(args).eval()


def whole(model, samples):
    with torch.no_grad():
        return model.logits(torch.from_numpy(samples)[None], torch.tensor([len(samples)]))[0][0].log_softmax(1).numpy()


def noise(count):
    return np.random.default_rng(count).normal(0, 0.1, count).astype(np.float32)


@pytest.fixture(scope="module")
def recognizer(tones, tmp_path_factory):
    exp = tmp_path_factory.mktemp("streaming")
    model = ["--encoder", "sanm_chunk_opt", "--encoder_conf", SMALL, *STACKED, "--specaug", "none"]
    steps = ["--max_steps", 120, "--valid_interval", 120, "--batch_size", 8, "--optim_conf", "lr=5e-3"]
    steps += ["--gain_db_range", 0, 0, "--precision", "fp32", "--optim", "adamw", "--speed_perturb", 1]
    steps += ["--join_seconds", 0, "--regularization_warmup", 0]
    run("train", "asr", *data_flags(tones, exp), *model, *steps, "--use_tensorboard", "false").check()
    return load(exp, "cpu")


@settings(max_examples=30)
@given(
    frontend=st.sampled_from(FRONTENDS),
    shape=st.tuples(st.integers(1, 9), st.integers(0, 12), st.integers(0, 5)),
    pieces=st.lists(st.sampled_from([0, 1, 159, 400, 961, 5000, 20000]), min_size=1, max_size=12),
)
def test_frames_equal_the_whole_clips_however_it_is_cut(frontend, shape, pieces):
    model = untrained(*frontend, "--encoder_conf", "{{chunk_size: {}, history: {}, look_ahead: {}}}".format(*shape))
    samples, stream = noise(sum(pieces) + 1), FrameStream(model, BATCHER)
    blocks = [stream.push(piece) for piece in np.split(samples, np.cumsum(pieces))]
    streamed = Emissions.concatenate([*blocks, stream.push(samples[:0], is_last=True)]).log_probs
    np.testing.assert_allclose(streamed, whole(model, samples), atol=1e-4)


def test_the_stated_latency_is_the_longest_wait():
    model = untrained(*STACKED)
    stream, done, waits = FrameStream(model, BATCHER), 0, []
    for index, piece in enumerate(noise(3 * RATE).reshape(-1, 80), start=1):
        if count := len(stream.push(piece)):
            waits.append(index * 80 - done * 960)
            done += count
    assert set(waits) == {stream.latency()} and len(waits) == 5
    assert Stream(Recognizer(model, BATCHER), RATE).latency == 0.715


def test_a_chunk_does_not_hear_past_its_look_ahead_at_any_depth():
    encoder = untrained("--encoder_conf", "num_blocks=4").acoustic.encoder
    x = torch.randn(1, 40, 80, requires_grad=True)
    encoder(x, torch.tensor([40]))[0][0, 8:16, 0].sum().backward()
    assert x.grad[0].any(dim=1).tolist() == [True] * 20 + [False] * 20


@pytest.mark.parametrize("rate", [RATE, 8000, 44100])
def test_partial_text_grows_into_the_whole_files_at_any_rate(recognizer, rate):
    text = tone_text(np.random.default_rng(0), 25)  # about three windows
    samples = tone_speech(text, rate=rate)
    stream = Stream(recognizer, rate)
    partials = [stream.feed(piece) for piece in np.array_split(samples, 150)]
    final = stream.finish()
    assert final == recognizer.transcribe((samples, rate))["text"] and (rate != RATE or final == text)
    assert all(final.startswith(partial) for partial in partials) and len(set(partials)) > 20


def test_a_piece_may_have_fewer_samples_than_channels(recognizer):
    stream, samples = Stream(recognizer, RATE), np.stack([tone_speech("abc")] * 8, axis=1)
    for piece in np.array_split(samples, len(samples) // 6):
        stream.feed(piece)
    assert stream.finish() == "abc"


def test_long_files_are_not_cut_into_windows(recognizer):
    model = recognizer.model
    clips = [noise(count) for count in (RATE, 20 * RATE + 7, 2 * RATE, 6 * RATE + 1)]
    for samples, (clip, runs) in zip(
        clips, recognizer.decoding.emitter((samples, RATE) for samples in clips), strict=True
    ):
        np.testing.assert_allclose(Emissions.concatenate(runs).log_probs, whole(model, samples), atol=1e-4)
        assert clip.duration == len(samples) / RATE and clip.has_sound


def test_digital_silence_has_no_text_whatever_the_model_makes_of_it():
    model, silence = untrained(*STACKED), np.zeros(8 * RATE, np.float32)
    recognizer = Recognizer(model, BATCHER)
    stream = Stream(recognizer, RATE)
    model.ctc.output.bias.data[2] = 100
    assert stream.feed(silence) == stream.finish() == recognizer.transcribe((silence, RATE))["text"] == ""


def test_memory_does_not_grow(recognizer):
    stream, piece = Stream(recognizer, 48000), tone_speech("." * 24, rate=48000)  # ten whole chunks

    def held_after(pieces):
        for _ in range(pieces):
            stream.feed(piece)
        frames = stream._decoder.frames
        tensors = [*frames.features, *frames.state.history.values()]
        return tracemalloc.get_traced_memory()[0] + sum(tensor.untyped_storage().nbytes() for tensor in tensors)

    tracemalloc.start()
    early, late = held_after(5), held_after(50)
    tracemalloc.stop()
    assert late - early < 100_000  # the audio in between is 15 MB at the model's rate


def test_mistakes_are_named(recognizer):
    causes = {"--encoder=sanm": "sanm_chunk_opt", "--frontend=whisper": "log_mel", "--normalize=utterance_mvn": "whole"}
    for flag, cause in causes.items():
        model = untrained(flag)
        with pytest.raises(UserError, match=cause):
            Stream(Recognizer(model, BATCHER), RATE)
    stream = Stream(recognizer, RATE)
    with pytest.raises(UserError, match="NaN"):
        stream.feed(np.full(100, np.nan))
    with pytest.raises(UserError, match="array of samples"):
        stream.feed(b"\0\1")
    stream.feed(np.stack([tone_speech("abc") * 2**15] * 2, axis=1).astype(np.int16))
    assert stream.finish() == "abc"
    with pytest.raises(UserError, match="finished"):
        stream.feed(np.zeros(100))
