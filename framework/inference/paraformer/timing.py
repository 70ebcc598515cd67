"""When each token was said, from the weights of a CIF predictor."""

import numpy as np

_EDGE = 0.15  # of a token's weight at either end, which pauses may hold
_NEARLY = 1 - 1e-4  # a running total may stop just short of a whole number
_FIRING_DELAY, _LONGEST_TOKEN = 2, 12  # frames of the weights


def token_spans(weights: np.ndarray, count: int, predicts_end: bool) -> np.ndarray:
    """(T,) weights to the (count, 2) start and end of each token, in fractional frames.

    A token lasts while its weight builds up. But the published models, which predict an end token too, fire as a
    token begins. There it lasts until the next one fires.
    """
    totals = np.concatenate([[0], np.cumsum(weights, dtype=np.float64)])
    totals *= count / max(totals[-1], 1e-8)

    def reaching(levels: np.ndarray) -> np.ndarray:
        return np.interp(levels, totals, np.arange(len(totals)))

    tokens = np.arange(count)
    if not predicts_end:
        return np.stack([reaching(tokens + _EDGE), reaching(tokens + 1 - _EDGE)], axis=1)
    starts = (reaching((tokens + 1) * _NEARLY) - _FIRING_DELAY).clip(min=0)
    return np.stack([starts, np.minimum(np.append(starts[1:], len(weights)), starts + _LONGEST_TOKEN)], axis=1)
