import sys
from concurrent.futures import ThreadPoolExecutor
from importlib.metadata import distribution

import numpy as np
import pytest
import soxr
import torch
import yaml
from hypothesis import given
from hypothesis import strategies as st

from framework import UserError, load
from framework.data.audio import load_audio
from framework.data.kaldi import read_data_dir
from framework.inference import pauses, vad
from framework.inference.batching import Batcher
from framework.inference.ctc.emissions import Emissions
from framework.inference.decoding import UtteranceDecoding
from framework.inference.options import InferenceOptions, SearchOptions
from framework.inference.silero import CONTEXT, FRAME, load_silero
from framework.inference.vad import Span, SpeechDetector
from helpers import RATE, ROOT, run, run_process, tone_speech, train, write_wav

DEMO = ROOT / "egs/demo/asr/synthetic_speech"


@pytest.fixture(scope="module")
def sentence():
    return load_audio(read_data_dir(DEMO / "test")[0].audio, RATE)


def noise(seconds, level=0.01):
    return (level * np.random.default_rng(0).standard_normal(round(seconds * RATE))).astype(np.float32)


def with_speech_at(starts, sentence, seconds):
    samples = noise(seconds, 0.001)
    for start in starts:
        samples[start * RATE :][: len(sentence)] += sentence
    return samples


def detect(samples, rate=RATE, blocks=1):
    detector = SpeechDetector(rate)
    np.testing.assert_array_equal(np.concatenate(list(detector.listen(np.array_split(samples, blocks)))), samples)
    return np.array([span[:2] for span in detector.between(0, len(samples))]) / rate


@pytest.mark.filterwarnings("ignore:.*torch.jit.load")
def test_the_network_equals_sileros_own(sentence):
    theirs = torch.jit.load(distribution("silero-vad").locate_file("silero_vad/data/silero_vad.jit"))
    samples = torch.from_numpy(sentence[: 30 * FRAME])
    frames = torch.nn.functional.pad(samples, (CONTEXT, 0)).unfold(0, CONTEXT + FRAME, FRAME)
    expected = theirs.audio_forward(samples, RATE)[0].detach()
    np.testing.assert_allclose(load_silero()(frames.numpy()), expected, atol=1e-4, rtol=0)


@pytest.mark.parametrize("speaker", ["*", "jackson", "lucas"])
def test_no_stretch_of_a_long_run_of_digits_is_missed(corpora, speaker):
    recordings = sorted((corpora / "fsdd/recordings").glob(f"*_{speaker}_*"))
    files = np.random.default_rng(0).choice(recordings, 120, replace=False)
    samples = np.concatenate([np.pad(load_audio(file, 8000), (1200, 0)) for file in files])
    found = detect(samples, 8000)
    assert (np.append(found[:, 0], len(samples) / 8000) - np.append(0, found[:, 1])).max() < 2


def test_the_process_keeps_its_threads_and_random_numbers():
    code = (
        "import torch, numpy; torch.set_num_threads(2); state = torch.get_rng_state()\n"
        "from framework.inference.vad import find_speech\n"
        "find_speech(numpy.arange(9000, dtype='float32'), 16000)\n"
        "print(torch.get_num_threads(), torch.equal(state, torch.get_rng_state()))"
    )
    assert run_process(sys.executable, "-c", code).check().out == "2 True\n"


def test_speech_is_found_at_any_volume_rate_and_block_size_and_in_threads(sentence):
    starts = [3, 53, 59]  # the last two lie where the detector's windows overlap
    samples = with_speech_at(starts, sentence, 70)
    found = detect(samples)
    for start in starts:
        own = found[(found[:, 0] > start - 0.3) & (found[:, 1] < start + len(sentence) / RATE + 0.4)]
        assert np.diff(own).sum() > 0.5 * len(sentence) / RATE
    assert np.diff(found).sum() < 3 * (len(sentence) / RATE + 0.5)
    variants = [
        (samples * 10 ** (-30 / 20), RATE, 1),
        (samples, RATE, 333),
        (np.stack([samples, -samples], axis=1), RATE, 1),
        (soxr.resample(samples, RATE, 22050), 22050, 1),
    ]
    with ThreadPoolExecutor(4) as pool:
        for other in pool.map(lambda variant: detect(*variant), variants):
            np.testing.assert_allclose(other, found, atol=0.04)


def test_silence_noise_and_a_chord_are_not_speech():
    chord = sum(np.sin(2 * np.pi * pitch * np.arange(5 * RATE) / RATE) for pitch in (262, 330, 392))
    for samples in (np.zeros(RATE, np.float32), noise(5), noise(5, 0.3), chord.astype(np.float32) / 4):
        assert not len(detect(samples))


@given(st.lists(st.tuples(st.integers(20, 1500), st.integers(5, 1500)), max_size=12), st.integers(100, 1000))
def test_pieces_hold_all_the_speech_once_and_end_in_pauses(lengths, limit):
    rate, edges = 100, np.cumsum([0, *np.ravel(lengths)], dtype=int).tolist()
    spans = [Span(start, end) for start, end in zip(edges[1::2], edges[2::2], strict=True)]
    samples = np.arange(edges[-1] + 30, dtype=np.float32)

    class Known(SpeechDetector):
        def listen(self, blocks):
            self._spans = spans
            return blocks

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(pauses, "SpeechDetector", Known)
        pieces = list(pauses.cut_at_pauses(np.array_split(samples, 7), limit, rate, vad=True))
    heard = [start + at for start, _, speech in pieces for span in speech for at in range(span.start, span.end)]
    assert heard == [at for span in spans for at in range(span.start, span.end)]
    for start, piece, speech in pieces:
        assert speech and len(piece) <= limit and piece.tolist() == list(range(start, start + len(piece)))
        assert speech[0].start <= 4 * rate and len(piece) - speech[-1].end <= 4 * rate
        assert all(span.end - span.start > limit // 2 - 20 for span in spans if span.start < start < span.end)


class OneWordAPiece(UtteranceDecoding):
    def decode(self, speech, lengths, options):
        return [[dict(word="w", start=0.0, end=length / RATE, confidence=1.0)] for length in lengths.tolist()]


def test_utterances_are_packed_and_their_words_leave_pauses_out(sentence):
    audios = [(with_speech_at([40, 50, 60, 100], sentence, 110), RATE), (noise(8), RATE)]
    decoding = OneWordAPiece(None, Batcher(RATE, InferenceOptions("cpu", vad=True)))
    spoken, noisy = decoding.transcribe(audios, SearchOptions())
    assert spoken.text == "w w" and all(w["end"] - w["start"] < len(sentence) / RATE + 0.5 for w in spoken.words)
    assert spoken.words[1]["start"] > 99.7
    assert (noisy.text, noisy.clip.has_sound, noisy.clip.has_speech) == ("", True, False)
    decoding = OneWordAPiece(None, Batcher(RATE, InferenceOptions("cpu", vad=False)))
    assert next(decoding.transcribe(audios[1:], SearchOptions())).text == "w"


def test_a_model_of_beeps_is_not_gated_and_keeps_what_it_is_sure_of(tone_model):
    audio = tone_speech("." * 10 + "abc cba" + "." * 10), RATE
    assert not load(tone_model).batcher.vad and not len(detect(audio[0]))
    assert load(tone_model, vad=True).transcribe(audio)["text"] == "abc cba"
    with pytest.raises(UserError, match="vad is True"):
        load(tone_model, vad="false")


@pytest.mark.parametrize("encoder", ["conformer", "sanm_chunk_opt"])
def test_a_model_trained_on_speech_writes_only_near_speech(sentence, tmp_path, encoder):
    for split, count in (("train", 4), ("valid", 1)):
        clips = read_data_dir(DEMO / ("train" if split == "train" else "test"))[:count]
        for clip in clips:
            write_wav(tmp_path / split / f"{clip.id}.wav", load_audio(clip.audio, RATE))
        (tmp_path / split / "wav.scp").write_text("".join(f"{clip.id} {clip.id}.wav\n" for clip in clips))
        (tmp_path / split / "text").write_text("".join(f"{clip.id} {clip.text}\n" for clip in clips))
    exp, flags = tmp_path / "exp", ["--encoder", encoder, "--max_steps", 1]
    if encoder == "conformer":
        train(tmp_path, exp, *flags).check()
    else:
        data = ["--train_data", tmp_path / "train", "--valid_data", tmp_path / "valid", "--output_dir", exp]
        run("train", "asr", *data, *flags, "--encoder_conf", "{output_size: 32, num_blocks: 1}").check()

    path = write_wav(tmp_path / "hiss.wav", noise(8))
    outcome = run("transcribe", "--model", exp, path).check()
    assert outcome.out == "hiss\n" and "no speech" in outcome.err
    babble = run("transcribe", "--model", exp, path, "--vad", "false").check().out  # it has learnt nothing yet
    assert babble != "hiss\n"
    words = load(exp).transcribe((with_speech_at([20], sentence, 40), RATE))["words"]
    assert words and words[0]["start"] > 18 and words[-1]["end"] < 23 + len(sentence) / RATE

    config = yaml.safe_load((exp / "model/config.yaml").read_text())
    assert config.pop("trained_on_speech")  # which earlier versions did not record
    (exp / "model/config.yaml").write_text(yaml.safe_dump(config))
    assert run("transcribe", "--model", exp, path).check().out == babble


def test_a_burst_of_noise_is_less_periodic_than_a_spoken_sentence(sentence):
    assert vad._periodicity(vad._frames(noise(0.5))) < 0.4
    assert vad._periodicity(vad._frames(sentence)) > vad._VOICED


@pytest.mark.parametrize(("is_voiced", "probability", "kept"), [(True, 0.7, 1), (False, 0.7, 0), (False, 0.95, 1)])
def test_a_doubtful_sound_without_voice_needs_a_surer_model(tone_model, is_voiced, probability, kept):
    emitter = load(tone_model).decoding.emitter
    blank, tokens = emitter.model.blank_id, len(emitter.model.codec.vocabulary)
    letter = emitter.model.codec.surfaces.index("a")
    probabilities = np.full((50, tokens), 1e-4)
    probabilities[:, blank] = 1
    probabilities[25, [letter, blank]] = probability, 1 - probability
    emissions = Emissions(np.log(probabilities))
    emitter.keep_to_speech(emissions, [Span(0, 50 * emitter.windows.stride, False, is_voiced)])
    assert (emissions.log_probs.argmax(axis=1) == letter).sum() == kept


def test_real_short_words_are_speech(corpora):
    for path in sorted((corpora / "audio-cmn/syllables").glob("*.opus"))[::40]:
        assert len(detect(load_audio(path, RATE))), path
