"""Token times from the alignment heads: where in the audio the decoder looked as it wrote each token."""

import math

import numpy as np
import torch
from torch import Tensor

from framework.inference.word_times import FRAME_SECONDS, attended_frames


def token_times(queries: Tensor, keys: Tensor, seconds: float) -> np.ndarray:
    """The (L,) seconds, in order, that the heads' (heads, L, size) queries find among (heads, T, size) keys.

    The weights are not normalised for each frame, which would spread the text over any speech that it leaves out.
    """
    frames = max(math.ceil(seconds / FRAME_SECONDS), 1)
    scale = keys.shape[2] ** -0.5
    heads = zip(queries.float(), keys[:, :frames].float(), strict=True)
    total = queries.new_zeros(queries.shape[1], min(frames, keys.shape[1]), dtype=torch.float32)
    for query, key in heads:  # one at a time, since a model that names none has hundreds
        total += (query @ key.T * scale).float().softmax(dim=1)
    return attended_frames(total.cpu().numpy()) * FRAME_SECONDS
