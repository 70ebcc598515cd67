import queue
import tracemalloc

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from framework import UserError, load
from framework.data.audio import load_audio
from framework.inference.batching import Batcher
from framework.inference.ctc.emissions import Emissions
from framework.inference.ctc.streaming import EmissionStream
from framework.inference.live import LiveRecognizer
from framework.inference.options import InferenceOptions
from framework.inference.recognizer import Recognizer
from framework.inference.streaming import Stream
from framework.models.storage import StoredModel, write_model_folder
from framework.tasks import ASRTask
from framework.text.codec import TextCodec
from helpers import RATE, data_flags, run, run_doc_example, tone_speech, tone_text, write_wav

BATCHER = Batcher(RATE, InferenceOptions("cpu", window_seconds=6))
SMALL = "{output_size: 32, linear_units: 48, num_blocks: 2}"
STACKED = ["--frontend", "kaldi_fbank", "--frontend_conf", "{n_mels: 20, stack_frames: 7, stack_stride: 6}"]
FRONTENDS = [STACKED, ["--frontend", "kaldi_fbank"], ["--postencoder", "linear"], ["--frontend_conf", "classic=true"]]


def small_args(*flags, encoder="sanm_chunk_opt"):
    args = ASRTask.parse_args(["--encoder", encoder, "--encoder_conf", SMALL, *flags])
    args.token_list = ["<blank>", "<space>", *"abc"]
    return args


def untrained(*flags, encoder="sanm_chunk_opt"):
    torch.manual_seed(0)
    return ASRTask.build_model(small_args(*flags, encoder=encoder)).eval()


def streamed(model, samples, pieces):
    stream = EmissionStream(model, BATCHER)
    blocks = [stream.push(piece) for piece in np.split(samples, np.cumsum(pieces))]
    return Emissions.concatenate([*blocks, stream.push(samples[:0], is_last=True)]).log_probs


def whole(model, samples):
    with torch.no_grad():
        return model.logits(torch.from_numpy(samples)[None], torch.tensor([len(samples)]))[0][0].log_softmax(1).numpy()


def noise(count):
    return np.random.default_rng(count).normal(0, 0.1, count).astype(np.float32)


@pytest.fixture(scope="module")
def exp(tones, tmp_path_factory):
    exp = tmp_path_factory.mktemp("streaming")
    model = ["--encoder", "sanm_chunk_opt", "--encoder_conf", SMALL, *STACKED, "--specaug", "none"]
    steps = ["--max_steps", 120, "--valid_interval", 120, "--batch_size", 8, "--optim_conf", "lr=5e-3"]
    steps += ["--gain_db_range", 0, 0, "--precision", "fp32", "--optim", "adamw", "--speed_perturb", 1]
    steps += ["--join_seconds", 0, "--regularization_warmup", 0]
    run("train", "asr", *data_flags(tones, exp), *model, *steps, "--use_tensorboard", "false").check()
    return exp


@pytest.fixture(scope="module")
def recognizer(exp):
    return load(exp, "cpu")


@settings(max_examples=30)
@given(
    frontend=st.sampled_from(FRONTENDS),
    shape=st.tuples(st.integers(1, 9), st.integers(0, 12), st.integers(0, 5)),
    pieces=st.lists(st.sampled_from([0, 1, 159, 400, 961, 5000, 20000]), min_size=1, max_size=12),
)
def test_frames_equal_the_whole_clips_however_it_is_cut(frontend, shape, pieces):
    model = untrained(*frontend, "--encoder_conf", "{{chunk_size: {}, history: {}, look_ahead: {}}}".format(*shape))
    samples = noise(sum(pieces) + 1)
    np.testing.assert_allclose(streamed(model, samples, pieces), whole(model, samples), atol=1e-4)


@settings(max_examples=25)
@given(
    frontend=st.sampled_from(FRONTENDS),
    input_layer=st.sampled_from(["conv2d", "conv2d2", "conv2d6", "conv2d8", "linear"]),
    positions=st.sampled_from(["rotary", "relative"]),
    shape=st.tuples(st.integers(1, 9), st.integers(1, 6), st.sampled_from([1, 3, 9])),
    pieces=st.lists(st.sampled_from([0, 1, 159, 640, 961, 5000, 20000]), min_size=1, max_size=10),
)
def test_a_conformers_frames_equal_the_whole_clips_at_any_chunk_size(frontend, input_layer, positions, shape, pieces):
    chunk_size, window, kernel = shape
    conf = f"{{input_layer: {input_layer}, positions: {positions}, attention_window: {window}, "
    conf += f"cnn_module_kernel: {kernel}, subsampling_channels: 4}}"
    model = untrained(*frontend, "--encoder_conf", conf, encoder="streaming_conformer")
    model.acoustic.encoder.use_chunks(chunk_size)
    samples = noise(sum(pieces) + 1)
    np.testing.assert_allclose(streamed(model, samples, pieces), whole(model, samples), atol=1e-4)


@pytest.mark.parametrize(
    ("encoder", "flags", "frame", "latency", "chunks"),
    [("sanm_chunk_opt", STACKED, 960, 0.715, 5), ("streaming_conformer", [], 640, 0.326, 9)],
)
def test_the_stated_latency_is_the_longest_wait(encoder, flags, frame, latency, chunks):
    model = untrained(*flags, encoder=encoder)
    stream, done, waits = EmissionStream(model, BATCHER), 0, []
    for index, piece in enumerate(noise(3 * RATE).reshape(-1, 16), start=1):
        if count := len(stream.push(piece)):
            waits.append(index * 16 - done * frame)
            done += count
    assert waits == [latency * RATE] * chunks
    assert Stream(Recognizer(model, BATCHER), RATE).latency == latency


def test_one_conformer_serves_offline_and_at_the_latency_that_is_asked_for(tmp_path):
    plain = untrained("--frontend_conf", "dynamic_range=none", encoder="conformer")
    samples = tone_speech("abc cab bca " * 2)
    plain.ctc.output.bias.data -= torch.from_numpy(whole(plain, samples).mean(axis=0))  # so that every token comes
    config = ASRTask.model_config(small_args(encoder="streaming_conformer"))
    write_model_folder(tmp_path, StoredModel(config, plain.state_dict()))
    offline = load(tmp_path, "cpu")
    np.testing.assert_array_equal(whole(offline.model, samples), whole(plain, samples))
    assert offline.transcribe((samples, RATE))["text"] == Recognizer(plain, BATCHER).transcribe((samples, RATE))["text"]

    audio, texts = write_wav(tmp_path / "a.wav", samples), set()
    for asked, given_latency in [(0.046, 0.046), (0.2, 0.166), (0.406, 0.406)]:
        stream = Stream(load(tmp_path, "cpu", latency=asked), RATE)
        assert stream.latency == given_latency
        for piece in np.array_split(load_audio(audio, RATE), 9):
            stream.feed(piece)
        texts.add(stream.finish())
        for window in (1, 30):  # as a long file, and as a short one
            flags = ["--latency", asked, "--window_seconds", window, "--format", "json"]
            assert run("transcribe", "--model", tmp_path, audio, *flags).check().json()[0]["text"] == stream.text
    assert len(texts) == 3
    run("transcribe", "--model", tmp_path, audio, "--latency", 0.04).refused("at least 0.046 s")
    run("transcribe", "--model", tmp_path, audio, "--latency", 400).refused("in seconds")


def test_a_latency_is_refused_where_it_cannot_be_kept(recognizer, tone_model):
    with pytest.raises(UserError, match="at least 0.715 s"):
        recognizer.model.acoustic.limit_latency(0.4)
    with pytest.raises(UserError, match="streaming_conformer"):
        load(tone_model, latency=0.4)


def test_a_conformer_trains_on_whole_clips_and_on_chunks_of_every_size():
    conf = "{dropout_rate: 0, max_chunk_size: 3, chunk_prob: 0.6}"
    encoder = untrained("--encoder_conf", conf, encoder="streaming_conformer").acoustic.encoder
    x, lengths = torch.randn(1, 48, 80).expand(100, -1, -1), torch.full((100,), 48)
    trained, counts = encoder.train()(x, lengths)[0], []
    for chunk_size in (12, 1, 2, 3):
        encoder.eval().use_chunks(chunk_size)
        counts.append(int(((trained - encoder(x[:1], lengths[:1])[0]).abs().amax(dim=(1, 2)) < 1e-4).sum()))
    assert sum(counts) == 100 and counts == pytest.approx([40, 20, 20, 20], abs=12)


def test_a_conformer_holds_a_fixed_history():
    stream = EmissionStream(untrained(encoder="streaming_conformer"), BATCHER)
    for _ in range(3):
        stream.push(noise(5 * RATE))
        held = [tensor.untyped_storage().nbytes() // 4 for tensor in stream.state.history.values()]
        assert held == [4 * 80, 7 * 32, 7 * 32] and len(stream.samples) < 1000 and stream.features[0].shape[1] < 32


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


def test_the_example_in_the_docs_runs(exp, tmp_path):
    names = {"exp/streaming": exp, "talk.wav": write_wav(tmp_path / "talk.wav", tone_speech("abc ca b"))}
    first, *partials, final = run_doc_example("encoders.md", "Stream(", names).splitlines()
    assert (first, final) == ("", "abc ca b") and len(set(partials)) > 2


def test_live_partials_come_from_the_stream_and_each_utterance_is_decoded_whole_only_once(recognizer, monkeypatch):
    live, pieces, decoded = LiveRecognizer(recognizer, RATE), queue.Queue(), []
    run_model = live.run_model
    monkeypatch.setattr(live, "run_model", lambda *args: decoded.append(args[-1]) or run_model(*args))
    results = live.transcribe(pieces.get(timeout=60) for _ in range(4))
    for text in ("abc ab", "cab ca"):
        pieces.put(tone_speech(f"..{text}"))
        partial = next(results)
        assert partial["type"] == "partial" and partial["text"][:2] == text[:2] and text.startswith(partial["text"])
        pieces.put(tone_speech("......"))
        assert next(results)["text"] == text
    assert list(results) == [] and decoded == [None, None]


def test_a_character_waits_for_all_its_byte_tokens(monkeypatch):
    model, pieces = untrained(), ["▁a", "<0xE4>", "<0xBD>", "<0xA0>", "<0xE5>", "▁b"]
    model.codec = TextCodec(["<blank>", *pieces], "piece")
    stream, tokens = Stream(Recognizer(model, BATCHER), RATE), iter(range(1, 7))
    monkeypatch.setattr(stream._decoder, "push", lambda *_: [next(tokens)])
    assert [stream.feed(noise(RATE)) for _ in pieces] == ["a", "a", "a", "a你", "a你", "a你 b"]
    assert model.codec.decode(range(1, 7)) == stream.text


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
