"""Saying a training clip anew, as a learner might: other tones, order, pace and voice, with labels to match.

A model that hears only native sentences learns to tell a syllable from its neighbours, and so hears what was meant.
Randomness comes from NumPy's global stream, which the loader seeds for each clip.
"""

import json
from dataclasses import dataclass

import numpy as np

from framework.data.augment import change_speed
from framework.pronunciation.retoning import SHAPES, Voice, random_contour, random_step
from framework.pronunciation.segmentation import Syllable, moved, pieces

_SHUFFLED_SHARE, _RETONED_SHARE, _PACED_SHARE, _REVOICED_SHARE = 0.5, 0.7, 0.5, 0.55
_LONGEST_WORD = 3  # syllables
_STRETCH_RANGE, _QUICK_WORD_STRETCH_RANGE, _SLOW_WORD_STRETCH_RANGE = (0.8, 1.9), (1.0, 2.4), (0.55, 1.25)
_USUAL_SECONDS = 0.3  # of a syllable said alone
# The middle of a voice's range, in semitones: 95 to 270 Hz for adults, and up to 360 Hz for children.
_ADULT_RANGE, _CHILD_RANGE, _CHILD_SHARE = (-9, 9), (9, 14), 0.25
_MOST_SHIFT = 16
_FORMANT_SHARE_RANGE = 0.15, 0.35  # a voice that is an octave higher has formants about three semitones higher
_FADE_SECONDS, _LAST_FADE_SECONDS = 0.005, 0.06
_PAUSE_SECONDS, _MARGIN_SECONDS = 0.25, 0.25
# Recordings of single words are often trimmed to the sound, or stopped before its end.
_TRIMMED_SHARE, _TRIM_BELOW_PEAK_DB, _MOST_OF_A_SYLLABLE_LOST = 0.35, (22, 40), 0.45


@dataclass
class Alignment:
    """What a training clip needs to be varied."""

    syllables: list[Syllable]
    duration: float  # of the clip that they lie in
    seconds: float  # the length that its batch is planned for
    is_cut: bool = False  # out of a longer clip

    @property
    def is_word(self) -> bool:
        return len(self.syllables) <= _LONGEST_WORD

    def to_json(self) -> str:
        return json.dumps([self.syllables, self.duration, self.seconds, self.is_cut])

    @classmethod
    def from_json(cls, text: str, duration: float) -> "Alignment":
        """For the clip at a speed that gives it this duration."""
        rows, aligned_duration, seconds, is_cut = json.loads(text)
        scale = duration / aligned_duration
        syllables = [Syllable(token, start * scale, end * scale, *rest) for token, start, end, *rest in rows]
        return cls(syllables, duration, seconds * scale, is_cut)


def vary(speech: np.ndarray, alignment: str, rate: int, probability: float) -> tuple[np.ndarray, list[str]] | None:
    """New speech of about the planned length, with its tokens. None where the clip is to stay as it is."""
    clip = Alignment.from_json(alignment, len(speech) / rate)
    # Few speakers record single words, so those need other voices more than sentences do.
    chances = 3 if clip.is_word else 1
    if not clip.is_cut and np.random.random(chances).min() >= probability:
        return None
    stretch = _random_stretch(clip)
    speech, syllables = _rejoined(speech, rate, clip.syllables, clip.seconds / stretch)
    stretch = min(stretch, max(clip.seconds * rate / len(speech), 1))

    voice = Voice(speech, rate)
    middle = voice.middle([syllable[:3] for syllable in syllables])
    # Without its neighbours, the pitch of a syllable from a sentence hardly shows its tone.
    needs_tone = clip.is_cut and len(syllables) == 1
    share = 1 if needs_tone else np.random.uniform(0.1, 1.2) * (np.random.random() < _RETONED_SHARE)
    tokens = _retone(voice, syllables, middle, share)
    shift = _random_shift(middle)
    if share or shift or stretch != 1:
        formant_shift = np.random.uniform(*_FORMANT_SHARE_RANGE) * shift
        speed = 2 ** (formant_shift / 12)
        speech = change_speed(voice.render(shift - formant_shift, stretch * speed, np.random.uniform(0, 1)), speed)
    if np.random.random() < _TRIMMED_SHARE:
        return _trimmed(speech, len(tokens)), tokens
    return _with_margins(speech, rate, clip.seconds), tokens


def _random_stretch(clip: Alignment) -> float:
    is_quick = np.mean([syllable.end - syllable.start for syllable in clip.syllables]) < _USUAL_SECONDS
    if clip.is_cut and is_quick:
        return np.random.uniform(*_QUICK_WORD_STRETCH_RANGE)
    stretches = _SLOW_WORD_STRETCH_RANGE if clip.is_word and not is_quick else _STRETCH_RANGE
    return float(np.exp(np.random.uniform(*np.log(stretches)))) if np.random.random() < _PACED_SHARE else 1.0


def _random_shift(middle: float) -> float:
    """The semitones from this middle of a range to another voice's, or 0 to keep the voice."""
    if np.random.random() >= _REVOICED_SHARE:
        return 0.0
    target = np.random.uniform(*(_CHILD_RANGE if np.random.random() < _CHILD_SHARE else _ADULT_RANGE))
    return float(np.clip(target - middle, -_MOST_SHIFT, _MOST_SHIFT))


def _rejoined(
    speech: np.ndarray, rate: int, syllables: list[Syllable], seconds: float
) -> tuple[np.ndarray, list[Syllable]]:
    """As many of the clip's pieces as fit, often in another order and with pauses."""
    runs = pieces(syllables)
    if np.random.random() < _SHUFFLED_SHARE:
        runs = [runs[index] for index in np.random.permutation(len(runs))]
    pause_share = np.random.random() ** 2
    parts: list[np.ndarray] = []
    placed, length = [], 0
    for run in runs:
        part = speech[round(run[0].start * rate) : round(run[-1].end * rate)]
        pause = int(np.random.uniform(0, _PAUSE_SECONDS) * rate) if parts and np.random.random() < pause_share else 0
        if parts and length + pause + len(part) > seconds * rate:
            break
        parts += [np.zeros(pause, np.float32), _faded(part, _FADE_SECONDS * rate, _FADE_SECONDS * rate)]
        placed += moved(run, (length + pause) / rate - run[0].start)
        length += pause + len(part)
    return np.concatenate(parts), placed


def _retone(voice: Voice, syllables: list[Syllable], middle: float, share: float) -> list[str]:
    """Give that share of the syllables a random tone, which may be their own. So the treatment gives nothing away."""
    is_alone = len(syllables) == 1
    step, tokens = random_step(is_alone), []
    for token, start, end, *_ in syllables:
        if np.random.random() < share and voice.can_retone(start, end):
            token = token[:-1] + np.random.choice(list(SHAPES))
            voice.retone(start, end, middle + random_contour(token[-1], step, is_alone))
        tokens.append(token)
    return tokens


def _trimmed(speech: np.ndarray, syllables: int) -> np.ndarray:
    size = np.abs(speech)
    loud = np.flatnonzero(size >= size.max() * 10 ** (-np.random.uniform(*_TRIM_BELOW_PEAK_DB) / 20))
    lost = _MOST_OF_A_SYLLABLE_LOST * np.random.random() ** 2 * (loud[-1] - loud[0]) / syllables
    return speech[loud[0] : loud[-1] + 1 - int(lost)]


def _with_margins(speech: np.ndarray, rate: int, seconds: float) -> np.ndarray:
    spare = np.clip(seconds * rate - len(speech), 0, 2 * _MARGIN_SECONDS * rate)
    before = int(np.random.uniform(0, spare))
    return np.pad(_faded(speech, 1, np.random.uniform(0, _LAST_FADE_SECONDS) * rate + 1), (before, int(spare) - before))


def _faded(speech: np.ndarray, rise: float, fall: float) -> np.ndarray:
    """With linear ramps of so many samples."""
    steps = np.arange(1, len(speech) + 1, dtype=np.float32)
    return speech * np.minimum(np.minimum(steps / np.float32(rise), steps[::-1] / np.float32(fall)), 1)
