import numpy as np
import pytest
import torch

from framework.data.augment import drift_gain, mean_power, synthetic_response
from framework.data.preprocessor import CommonPreprocessor
from framework.layers.specaug import SpecAug
from framework.tasks.acoustic import AugmentOptions

RATE = 8000
TONE = np.sin(np.arange(2 * RATE, dtype=np.float32))


def augmented(speech, seed, train=True, **options):
    np.random.seed(seed)
    return CommonPreprocessor(train, sample_rate=RATE, **options)("u", {"speech": speech})["speech"]


def decibels(ratio):
    return 10 * np.log10(ratio)


@pytest.mark.parametrize("name", ["synthetic_rir_prob", "synthetic_noise_prob", "gain_drift_db"])
@pytest.mark.parametrize("speech", [TONE, np.stack([TONE, TONE], axis=1)], ids=["mono", "stereo"])
def test_synthetic_augmentation_follows_the_seed_and_is_for_training_only(name, speech):
    first, again, other = (augmented(speech, seed, **{name: 1.0}) for seed in (0, 0, 1))
    assert (first.shape, first.dtype) == (speech.shape, np.float32)
    assert np.array_equal(first, again) and not np.allclose(first, other)
    assert np.array_equal(augmented(speech, 0, train=False, **{name: 1.0}), speech)
    assert AugmentOptions(**{name: 1.0}).never_repeats


def test_synthetic_noise_has_the_share_and_the_level_that_were_asked_for():
    noises = [augmented(TONE, seed, synthetic_noise_prob=0.25, noise_db_range=(12, 12)) - TONE for seed in range(100)]
    ratios = [decibels(mean_power(TONE) / mean_power(noise)) for noise in noises if noise.any()]
    assert 15 <= len(ratios) <= 35
    assert ratios == pytest.approx([12] * len(ratios), abs=0.01)


@pytest.mark.parametrize("seed", range(5))
def test_a_synthetic_room_starts_with_the_direct_sound_and_dies_away(seed):
    np.random.seed(seed)
    response = synthetic_response(RATE)
    assert np.abs(response).argmax() == 0 and 0.1 <= len(response) / RATE <= 0.601
    early, late = np.array_split(response[1:], 2)
    assert decibels(mean_power(early) / mean_power(late)) == pytest.approx(30, abs=3)


def test_the_volume_drifts_smoothly_within_its_limit():
    np.random.seed(0)
    gains = decibels(drift_gain(np.ones(30 * RATE, np.float32), RATE, 6) ** 2)
    assert -6 <= gains.min() < -5 and 5 < gains.max() <= 6
    assert np.abs(np.diff(gains)).max() < 0.01


def test_time_stretch_resamples_each_clip_whole_and_reads_no_padding():
    lengths = torch.tensor([200, 57, 1])
    ramp = torch.arange(200.0).expand(3, -1)
    x = torch.where(ramp < lengths[:, None], ramp, 1e6)[:, :, None]
    specaug = SpecAug(1, num_freq_mask=0, num_time_mask=0, time_stretch=1.5)
    torch.manual_seed(0)
    factors = []
    for _ in range(40):
        stretched, new_lengths = specaug(x, lengths)
        step = float(stretched[0, 1])
        factors.append(1 / step)
        for row, old, new in zip(stretched[:, :, 0], lengths, new_lengths, strict=True):
            torch.testing.assert_close(row[:new], torch.arange(new) * step)
            assert old - 1 - step <= row[new - 1] <= old - 1 and not row[new:].any()
    assert 1 / 1.5 <= min(factors) < 0.75 and 1.35 < max(factors) <= 1.5
    assert specaug.eval()(x, lengths)[0] is x


@pytest.mark.parametrize("factor", [0.3, 13])
def test_a_time_stretch_out_of_range_is_refused(factor):
    with pytest.raises(ValueError, match="time_stretch must be from 1"):
        SpecAug(1, time_stretch=factor)
