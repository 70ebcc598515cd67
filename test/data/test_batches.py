import os

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from framework.data import CommonCollateFn, CommonPreprocessor, durations
from framework.data.batching import BatchPlan
from framework.data.kaldi import read_data_dir
from helpers import tone_speech, write_tone_data, write_wav


def test_collate_pads_by_type_and_adds_lengths():
    ids, batch = CommonCollateFn(float_pad_value=0.0, int_pad_value=-1)(
        [
            ("a", {"speech": np.ones(3), "text": [], "label": 2, "note": "x"}),
            ("b", {"speech": np.ones(1), "text": np.array([5, 6], np.int32), "label": 0, "note": "y"}),
        ]
    )
    assert ids == ["a", "b"] and batch.pop("note") == ["x", "y"]
    assert {key: value.tolist() for key, value in batch.items()} == {
        "speech": [[1, 1, 1], [1, 0, 0]],
        "speech_lengths": [3, 1],
        "text": [[-1, -1], [5, 6]],
        "text_lengths": [0, 2],
        "label": [2, 0],
    }
    assert (batch["speech"].dtype, batch["text"].dtype) == (torch.float32, torch.int64)


@given(st.lists(st.floats(0.05, 30), min_size=1, max_size=80), st.integers(1, 9), st.floats(1, 60), st.integers(0, 5))
def test_an_epoch_has_every_clip_once_within_the_limits(seconds, max_clips, max_seconds, epoch):
    seconds = np.array(seconds)
    plan = BatchPlan(seconds, max_clips, max_seconds)
    batches = list(plan.shuffled(0, epoch))
    assert len(batches) == len(plan) and sorted(np.concatenate(batches)) == list(range(len(seconds)))
    for batch in batches:
        assert len(batch) <= max_clips and (len(batch) == 1 or len(batch) * seconds[batch].max() <= max_seconds + 1e-6)


def test_batches_change_between_epochs_and_hold_little_padding():
    seconds = np.random.default_rng(0).uniform(1, 15, 2000)
    first, second = (list(BatchPlan(seconds, 16, None).shuffled(0, epoch)) for epoch in (0, 1))
    assert len({frozenset(batch) for batch in first} & {frozenset(batch) for batch in second}) < 5
    assert sum(len(batch) * seconds[batch].max() for batch in first) < 1.05 * seconds.sum()


def test_lengths_are_read_once_and_again_when_a_file_changes(tmp_path, monkeypatch):
    clips, read = read_data_dir(write_tone_data(tmp_path / "d", 5, 0)), []
    real = durations.audio_duration
    monkeypatch.setattr(durations, "audio_duration", lambda audio: read.append(audio.location) or real(audio))

    def measure():
        return [seconds for _, seconds in durations.measure_durations(clips, tmp_path / "cache")]

    first = measure()
    assert measure() == first and len(read) == 5
    os.replace(write_wav(tmp_path / "new.wav", tone_speech("a" * 25)), clips[2].audio.location)
    assert measure() == [*first[:2], 5.0, *first[3:]] and len(read) == 6


def loudest_frequency(samples):
    return np.abs(np.fft.rfft(samples)).argmax() * 16000 / len(samples)


def test_resampling_speed_and_tokens():
    options = dict(token_list=["<blank>", "<unk>", "t", "w", "o"], language="en", speed_perturb=[1.25])
    data = {"speech": (tone_speech("aaaaa", rate=44100), 44100), "text": "2!", "other": "kept"}
    plain, fast = (CommonPreprocessor(train, **options)("u", data) for train in (False, True))
    assert (len(plain["speech"]), len(fast["speech"])) == (16000, 12800)
    assert (loudest_frequency(plain["speech"]), loudest_frequency(fast["speech"])) == (400, 500)
    assert plain["text"].tolist() == [2, 3, 4] and plain["other"] == "kept"


def test_gain_changes_the_volume_in_training_only():
    speech = tone_speech("a")
    for train, factor in ((True, 0.1), (False, 1)):
        result = CommonPreprocessor(train, gain_db_range=(-20, -20))("u", {"speech": speech})["speech"]
        np.testing.assert_allclose(result, factor * speech, rtol=1e-6)


@pytest.mark.parametrize("noise_samples", [3000, 80000])
def test_noise_is_added_at_the_ratio_asked_for(tmp_path, noise_samples):
    write_wav(tmp_path / "hiss.wav", np.random.default_rng(0).uniform(-0.5, 0.5, noise_samples), 8000)
    speech = tone_speech("abcab")
    augment = CommonPreprocessor(True, noise_scp=tmp_path, noise_apply_prob=1, noise_db_range=(12, 12))
    noise = augment("u", {"speech": speech})["speech"] - speech
    assert 10 * np.log10((speech**2).sum() / (noise**2).sum()) == pytest.approx(12, abs=0.01)


def test_reverberation_matches_direct_convolution_without_its_delay(tmp_path):
    response = np.zeros(900)
    response[[100, 800]] = 0.5, 0.25
    write_wav(tmp_path / "room.wav", response)
    speech = tone_speech("abc")
    wet = CommonPreprocessor(True, rir_scp=tmp_path, rir_apply_prob=1)("u", {"speech": speech})["speech"]
    expected = np.convolve(speech, response)[100 : 100 + len(speech)]
    np.testing.assert_allclose(wet, expected * np.sqrt((speech**2).sum() / (expected**2).sum()), atol=1e-5)
