"""Joining short training clips into stretches like those of a whole recording.

A model that has seen only single utterances learns to rely on their edges, and loses most words of anything longer.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from framework.data.augment import add_noise, coloured_noise, mean_power
from framework.text.codec import TextCodec
from framework.text.scripts import drop_idle_spaces
from framework.text.vocabulary import SPACE

Example = tuple[str, dict[str, Any]]

PAUSE_SHARE = 0.2  # of the speech's length
_GAIN_DB = 10
_NOISY_SHARE, _NOISE_DB = 0.5, (15, 45)
_SPEECHLESS_SHARE = 0.03  # of the stretches: noise alone, which a front end makes as loud as speech
_SPARE_FRAMES = 3  # for a space, and for what subsampling loses at the edges
_KEYS = {"speech", "text", "reference"}


@dataclass
class ClipJoiner:
    """Joins preprocessed clips, with pauses and often with noise. Randomness comes from NumPy's global stream."""

    max_seconds: float
    codec: TextCodec
    samples_per_frame: int

    joined_batches = 0.5  # their share

    def group_size(self, clips: int, seconds: float, fewest_groups: int, random: np.random.Generator) -> int:
        """How many to join at a time, of a batch's clips of about this length."""
        largest = min(int(self.max_seconds / (seconds * (1 + PAUSE_SHARE))), clips // fewest_groups)
        # A short last group would be padded to the others' length.
        sizes = [size for size in range(2, largest + 1) if -clips % size <= clips / 6]
        return int(random.choice(sizes)) if sizes and random.random() < self.joined_batches else 1

    def __call__(self, examples: Sequence[Example]) -> list[Example]:
        """One example, under its first clip's id, and then the clips that must stay by themselves."""
        chosen = self.choose_clips(examples)
        joinable = [example for example, is_chosen in zip(examples, chosen, strict=True) if is_chosen]
        others = [example for example, is_chosen in zip(examples, chosen, strict=True) if not is_chosen]
        if not joinable:
            return others
        clips = [data for _, data in joinable]
        speech, starts = _with_pauses([clip["speech"] for clip in clips])
        text, reference = self.joined_text(clips, starts), " ".join(clip["reference"] for clip in clips)
        if np.random.random() < _SPEECHLESS_SHARE:
            speech = coloured_noise(len(speech)) * np.float32(speech.std() * 10 ** np.random.uniform(-2, 0))
            text, reference = text[:0], ""
        elif np.random.random() < _NOISY_SHARE:
            speech = add_noise(speech, coloured_noise(len(speech)), np.random.uniform(*_NOISE_DB))
        return [(joinable[0][0], {"speech": speech, "text": text, "reference": reference}), *others]

    def choose_clips(self, examples: Sequence[Example]) -> list[bool]:
        """Which of them to join. A transcript that is too long for its audio is to be reported."""
        return [self.has_known_keys(data) and self._fits_its_frames(data) for _, data in examples]

    @staticmethod
    def has_known_keys(data: dict[str, Any]) -> bool:
        """Other keys, and several channels, have no known way to be joined."""
        return data.keys() == _KEYS and data["speech"].ndim == 1

    def _fits_its_frames(self, data: dict[str, Any]) -> bool:
        text = np.asarray(data["text"])
        frames_needed = len(text) + int(np.count_nonzero(text[1:] == text[:-1]))
        return frames_needed + _SPARE_FRAMES <= len(data["speech"]) // self.samples_per_frame

    def joined_text(self, clips: Sequence[dict[str, Any]], starts: Sequence[int]) -> np.ndarray:
        """The token ids of clips that start at these samples."""
        space, surfaces = self.codec.vocabulary.find(SPACE), self.codec.surfaces
        ids: list[int] = []
        for text in (list(clip["text"]) for clip in clips if len(clip["text"])):
            if ids and space is not None:
                junction = f"{surfaces[ids[-1]]} {surfaces[text[0]]}"
                if drop_idle_spaces(junction).count(" ") == 1:
                    ids.append(space)
            ids += text
        return np.array(ids, dtype=np.int64)


def _with_pauses(clips: Sequence[np.ndarray]) -> tuple[np.ndarray, list[int]]:
    """At about the first one's volume, with the sample at which each starts.

    The pauses vary but their sum does not, so a batch needs little padding.
    """
    pauses = np.random.dirichlet([0.5] * (len(clips) + 1)) * PAUSE_SHARE * sum(map(len, clips))
    silences = [np.zeros(int(samples), np.float32) for samples in pauses]
    parts, power = silences[:1], mean_power(clips[0])
    for clip, silence in zip(clips, silences[1:], strict=True):
        gain = (power / mean_power(clip)) ** 0.5 * 10 ** (np.random.uniform(-_GAIN_DB, _GAIN_DB) / 20)
        parts += [clip * np.float32(gain), silence]
    ends = np.cumsum([len(part) for part in parts])
    return np.concatenate(parts), ends[:-1:2].tolist()
