"""Tracking and changing pitch, the CTC layer that reads it, and training speech that is varied with it."""

import json

import numpy as np
import pytest
import soundfile
import torch

from framework import load
from framework.data.augment import change_speed, narrow_band
from framework.data.corpus import Corpus
from framework.data.psola import resynthesize
from framework.data.silence import Squeezed
from framework.decoders.greedy import TokenSpan
from framework.decoders.pitch_ctc import PitchCTC
from framework.layers.pitch import REFERENCE_HZ, PitchTracker
from framework.pronunciation import aligned_corpus
from framework.pronunciation.real_errors import SAID_FILE, TONES_FILE, RealErrors
from framework.pronunciation.segmentation import Syllable, around_spikes, pieces
from framework.pronunciation.variation import Alignment, vary
from framework.text.vocabulary import Vocabulary
from framework.utils.errors import ClipError
from helpers import RATE, TINY, data_flags, run, write_files, write_wav


def buzz(*hertz, seconds=0.4, first_harmonic=1):
    """A voice whose pitch glides through these values."""
    pitch = np.interp(np.linspace(0, len(hertz) - 1, int(seconds * RATE)), range(len(hertz)), hertz)
    phase = 2 * np.pi * np.cumsum(pitch) / RATE
    return (0.1 * sum(np.cos(k * phase) / k for k in range(first_harmonic, 12))).astype(np.float32)


def hiss(seconds):
    return np.diff(np.random.default_rng(0).normal(0, 0.01, int(seconds * RATE) + 2), 2).astype(np.float32)


def hertz_at(speech, share):
    """By plain autocorrelation, which has nothing in common with the tracker."""
    part = speech[max(int(share * len(speech)) - 400, 0) :][:800]
    likeness = np.correlate(part, part, "full")[len(part) + 24 :][:280]
    return RATE / (25 + likeness.argmax())


def track(speech):
    return PitchTracker(RATE)(torch.from_numpy(speech)[None], torch.tensor([len(speech)]))


@pytest.mark.parametrize("first_harmonic", [1, 2])
@pytest.mark.parametrize(("start", "end"), [(80, 120), (240, 130), (300, 480)])
def test_the_tracker_follows_a_glide_even_without_its_fundamental(start, end, first_harmonic):
    found = track(np.concatenate([buzz(start, end, first_harmonic=first_harmonic), hiss(0.3)]))
    expected = 12 * np.log2(np.linspace(start, end, 41) / REFERENCE_HZ)
    np.testing.assert_allclose(found.semitones[0, 3:38], expected[3:38], atol=0.3)
    assert found.voicing[0, 3:38].min() > 0.5 and found.voicing[0, 45:].max() < 0.1


def test_pitch_features_depend_on_neither_the_volume_nor_the_batch():
    speech, tracker = torch.from_numpy(buzz(110, 190, seconds=0.333)), PitchTracker(RATE)
    alone = tracker.features(speech[None], torch.tensor([len(speech)]))[0]
    batch = torch.randn(2, RATE)
    batch[0, : len(speech)] = speech / 50
    together = tracker.features(batch, torch.tensor([len(speech), RATE]))[0]
    torch.testing.assert_close(together[: len(alone)], alone, atol=1e-3, rtol=0)
    assert not together[len(alone) :].any()


@pytest.mark.parametrize(("start", "end", "stretch"), [(100, 200, 1), (260, 140, 1.8), (150, 150, 0.8)])
def test_overlap_add_gives_the_pitch_and_the_length_asked_for(start, end, stretch):
    changed = resynthesize(buzz(150, 150), RATE, np.full(41, 150.0), np.linspace(start, end, 41), stretch)
    assert len(changed) == pytest.approx(0.4 * stretch * RATE, rel=0.02)
    for share in (0.2, 0.5, 0.8):
        assert hertz_at(changed, share) == pytest.approx(start + share * (end - start), rel=0.03)


def test_overlap_add_copies_what_is_not_voiced():
    copy = resynthesize(hiss(0.2), RATE, np.zeros(21), np.zeros(21), stretch=2)
    np.testing.assert_allclose(copy[:-80], hiss(0.2)[:-80], atol=1e-6)  # the last 5 ms fade out


def test_a_narrow_band_keeps_the_middle_alone():
    np.random.seed(0)
    noise = np.random.standard_normal(RATE).astype(np.float32)
    before, after = (np.abs(np.fft.rfft(x)) for x in (noise, narrow_band(noise, RATE)))
    assert after[1500:3000].mean() == pytest.approx(before[1500:3000].mean(), rel=0.06)
    assert after[7600:].mean() < 0.02 * before.mean() and after[:10].mean() < 0.2 * before.mean()


def test_syllables_are_cut_before_a_consonant_and_not_within_a_voiced_stretch():
    speech = np.concatenate([hiss(0.12), buzz(120, 150, seconds=0.48), hiss(0.12), buzz(150, 100), 0 * hiss(0.3)])
    spikes = [TokenSpan(1, frame, frame + 1, 1.0) for frame in (3, 9, 18)]
    syllables = around_spikes(spikes, ["sa1", "ma2", "si4"], Squeezed(speech, np.arange(len(speech)), RATE), 640)
    assert [[syllable.token for syllable in piece] for piece in pieces(syllables)] == [["sa1", "ma2"], ["si4"]]
    np.testing.assert_allclose([each[1:3] for each in syllables], [(0, 0.31), (0.31, 0.6), (0.6, 1.12)], atol=0.03)


def test_a_cut_syllable_gets_every_tone_and_is_labelled_with_it():
    slopes = {}
    for seed in range(40):
        np.random.seed(seed)
        alignment = Alignment([Syllable("ma1", 0, 0.25)], 0.25, 0.6, is_cut=True).to_json()
        speech, (token,) = vary(buzz(150, 150, seconds=0.25), alignment, RATE, probability=0)
        voiced = np.trim_zeros(speech)
        slopes.setdefault(token, []).append(12 * np.log2(hertz_at(voiced, 0.85) / hertz_at(voiced, 0.2)))
        assert len(speech) <= 0.62 * RATE
    assert slopes.keys() == {"ma1", "ma2", "ma3", "ma4"}
    assert np.median(slopes["ma2"]) > 1.5 > abs(np.median(slopes["ma1"])) and np.median(slopes["ma4"]) < -2.5


@pytest.mark.parametrize("speed", [1, 0.8])
def test_labels_follow_their_syllables_into_another_order_at_any_speed(speed):
    levels = {"sa5": 1, "si5": 4, "su5": 16}  # they have no voice, so only their order can change
    speech = change_speed(np.concatenate([level * hiss(0.2) for level in levels.values()]), speed)
    syllables = [Syllable(token, 0.2 * index, 0.2 * index + 0.2) for index, token in enumerate(levels)]
    alignment, orders = Alignment(syllables, 0.6, 3).to_json(), set()
    assert vary(speech, alignment, RATE, probability=0) is None
    for seed in range(10):
        np.random.seed(seed)
        varied, tokens = vary(speech, alignment, RATE, probability=1)
        heard = [part.std() for part in np.array_split(varied[np.abs(varied) > 1e-4], 3)]
        assert [tokens[index] for index in np.argsort(heard)] == list(levels)
        orders.add(tuple(tokens))
    assert len(orders) > 2


def test_the_encoder_cannot_outvote_a_clear_pitch_and_decides_where_there_is_none():
    vocabulary = Vocabulary(["<blank>", "<unk>", *(f"ma{tone}" for tone in "12345")])
    ctc, frames = PitchCTC(vocabulary, 12, pitch_size=4), torch.ones(1, 5, 12)
    with torch.no_grad():
        ctc.parts.bias[ctc.part_ids[vocabulary.find("ma1"), 2]] = 40
        ctc.tone_network.output.weight.zero_()
        for bias, expected in (([0, 0, 0, 0, 0], "ma1"), ([0, 0, 0, 9, 0], "ma4")):
            ctc.tone_network.output.bias.copy_(torch.tensor(bias))
            assert vocabulary.tokens[ctc(frames)[0, 2].argmax()] == expected
            torch.testing.assert_close(ctc(frames).exp().sum(dim=2), torch.ones(1, 5))
    ctc.experts(frames)["pitch"][0, :, 3].sum().backward()
    assert ctc.parts.weight.grad is None and ctc.tone_network.output.bias.grad.any()


def test_a_recogniser_refuses_the_pitch_layer(tones, tmp_path):
    run("train", "asr", *data_flags(tones, tmp_path), *TINY, "--ctc", "pitch").refused("for the pronunciation task")


@pytest.fixture(scope="module")
def tutor():
    return load("mandarin-tutor")


def test_the_bundled_model_gives_a_clip_the_same_in_any_batch(tutor):
    speech = torch.from_numpy(np.concatenate([hiss(0.1), buzz(220, 120, seconds=0.433)]))
    batch = torch.randn(2, RATE)
    batch[0, : len(speech)] = speech
    with torch.no_grad():
        (alone,), _ = tutor.model.logits(speech[None], torch.tensor([len(speech)]))
        (together, _), _ = tutor.model.logits(batch, torch.tensor([len(speech), RATE]))
    torch.testing.assert_close(together[: len(alone)], alone, atol=2e-3, rtol=0)


def test_errors_that_listeners_marked_are_counted_by_aspect(tutor):
    def result(*errors):
        return {"words": [{"units": [{"errors": own}]} for own in errors]}

    counter, words = RealErrors(tutor), tutor.read("知道了")
    for _ in range(10):
        counter.add(words, result(["initial"], ["tone"], []), SAID_FILE, "zi1 dao4 le5")
    counter.add(words, result(["tone"], [], []), TONES_FILE, "0 0 1")
    counter.add(words, result(), TONES_FILE, "0 1 1")
    summary = counter.summary()
    counts = {question: (row["count"], row["of"]) for question, row in summary["real_errors"].items()}
    assert counts == {
        "wrong_tones_caught": (1, 3),
        "wrong_initials_caught": (10, 10),
        "right_tones_flagged": (12, 33),
        "right_initials_flagged": (0, 20),
        "right_finals_flagged": (0, 30),
    }
    assert list(summary["substitutions_caught"]) == ["zh as z"]
    for name, line in ((TONES_FILE, "1 1"), (TONES_FILE, "1 1 yes"), (SAID_FILE, "zi1 dao4 xyz")):
        with pytest.raises(ClipError, match=name):
            counter.add(words, result(), name, line)


@pytest.fixture
def words(corpora, tmp_path):
    """Data directories of real syllables, joined into words."""
    for name, texts in {"train": ["ta1 xue2 zhong1", "shi4 ge4"], "valid": ["ke4 tang2"]}.items():
        for number, text in enumerate(texts):
            parts = [soundfile.read(corpora / f"audio-cmn/syllables/{token}.opus")[0] for token in text.split()]
            write_wav(tmp_path / f"data/{name}/{number}.wav", np.concatenate(parts))
        write_files(
            tmp_path / "data" / name,
            wav_scp="".join(f"{name}{number} {number}.wav\n" for number in range(len(texts))),
            text="".join(f"{name}{number} {text}\n" for number, text in enumerate(texts)),
        )
    return tmp_path / "data"


def test_training_cuts_words_out_of_its_clips_and_aligns_once(words, tmp_path, monkeypatch):
    command = ["train", "pronunciation", *data_flags(words, tmp_path / "exp"), *TINY]
    outcome = run(*command, "--max_steps", 1).check()
    assert "Cut 4 words" in outcome.err and "loss_pitch" in outcome.err
    clips = Corpus(tmp_path / "exp/cache/aligned_data.clips", 0, 0, 0, 0, None, {}).utterances
    for word in (clip for clip in clips if clip.audio.is_segment):
        assert load("mandarin-tutor").assess(word.audio, word.text)["score"] > 50
    monkeypatch.delattr(aligned_corpus, "_clips_and_words")
    assert "Resuming" in run(*command, "--max_steps", 2).check().err


def test_the_report_leads_with_errors_in_the_audio_or_with_real_ones(words, tmp_path):
    def report(name):
        run("assess", "--model", "mandarin-tutor", words / "train", "--report_dir", tmp_path / name).check()
        return next(iter(json.loads((tmp_path / name / "metrics.json").read_text()).items()))

    assert report("simulated") == ("audio_errors", {"wrong_tone_caught": 1, "own_tone_flagged": 0})
    write_files(words / "train", text="train0 ta1 xue4 zhong1\ntrain1 shi4 ge4\n", tone_correct="train0 1 0 1\n")
    name, figures = report("real")
    assert name == "real_errors" and [(row["count"], row["of"]) for row in figures.values()] == [(1, 1), (0, 2)]
