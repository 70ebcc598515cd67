"""Padding examples into a batch."""

from collections.abc import Collection, Sequence
from typing import Any

import numpy as np
import torch
from torch.nn.utils.rnn import pad_sequence

from framework.text.vocabulary import Vocabulary
from framework.utils.errors import UserError


class CommonCollateFn:
    """Pads each key along its first axis and adds ``KEY_lengths``.

    Strings are passed on as a list. Single numbers, and the keys in ``not_sequence``, are stacked and get no lengths.
    """

    def __init__(
        self, float_pad_value: float = 0.0, int_pad_value: int = -1, not_sequence: Collection[str] = ()
    ) -> None:
        self.float_pad_value = float_pad_value
        self.int_pad_value = int_pad_value
        self.not_sequence = set(not_sequence)

    def __call__(self, examples: Sequence[tuple[str, dict[str, Any]]]) -> tuple[list[str], dict[str, Any]]:
        first_id, first = examples[0]
        for uid, data in examples:
            if data.keys() != first.keys():
                raise UserError(f"{uid} has the keys {sorted(data)}, but {first_id} has {sorted(first)}")
        batch: dict[str, Any] = {}
        for key in first:
            values = [data[key] for _, data in examples]
            if isinstance(values[0], str):
                batch[key] = values
                continue
            tensors = [_as_tensor(value) for value in values]
            if tensors[0].ndim == 0 or key in self.not_sequence:
                batch[key] = torch.stack(tensors)
                continue
            # An empty list has no type of its own.
            dtype = max(tensors, key=len).dtype
            padding = self.float_pad_value if dtype.is_floating_point else self.int_pad_value
            batch[key] = pad_clips([tensor.to(dtype) for tensor in tensors], padding)
            batch[f"{key}_lengths"] = torch.tensor([len(tensor) for tensor in tensors])
        return [uid for uid, _ in examples], batch


class TokenIdCollateFn(CommonCollateFn):
    """For data that no preprocessor has seen, whose ``text`` is token ids such as ``7 12 3``."""

    def __init__(self, vocabulary: Vocabulary) -> None:
        super().__init__()
        self.labels = {str(index) for index in range(len(vocabulary)) if index != vocabulary.blank_id}

    def __call__(self, examples: Sequence[tuple[str, dict[str, Any]]]) -> tuple[list[str], dict[str, Any]]:
        return super().__call__([(uid, {**data, "text": self._ids(uid, data["text"])}) for uid, data in examples])

    def _ids(self, uid: str, text: str) -> np.ndarray:
        for label in text.split():
            if label not in self.labels:
                raise UserError(f"{uid}: '{label}' is no label: ids run up to {len(self.labels)}, without the blank's")
        return np.array(text.split(), dtype=np.int64)


def pad_clips(clips: Sequence[torch.Tensor], value: float = 0.0) -> torch.Tensor:
    """Stack along a new first axis, padding the length and, of (length, channels), the channels too."""
    if len({clip.shape[1:] for clip in clips}) > 1 and all(clip.ndim == 2 for clip in clips):
        channels = max(clip.shape[1] for clip in clips)
        clips = [torch.nn.functional.pad(clip, (0, channels - clip.shape[1]), value=value) for clip in clips]
    return pad_sequence(list(clips), True, value)


def _as_tensor(value: Any) -> torch.Tensor:
    tensor = value if isinstance(value, torch.Tensor) else torch.from_numpy(np.array(value))
    return tensor.float() if tensor.is_floating_point() else tensor.long()
