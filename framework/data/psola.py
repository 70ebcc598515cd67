"""Changing the pitch and the pace of speech by pitch-synchronous overlap-add (Moulines and Charpentier, 1990)."""

import functools

import numpy as np

_UNVOICED_SECONDS = 0.005


def resynthesize(
    speech: np.ndarray, rate: int, hertz: np.ndarray, new_hertz: np.ndarray, stretch: float = 1.0
) -> np.ndarray:
    """Give the voiced stretches a new pitch, and make them ``stretch`` times as long. The rest is copied.

    hertz, new_hertz: (frames,), the pitch at every 10 ms from the first sample. ``hertz`` is 0 where there is none.
    """
    hop, step = rate // 100, round(_UNVOICED_SECONDS * rate)
    margin = rate // 20  # longer than any period
    padded = np.pad(speech, (margin, margin + hop))
    marks, periods = _pitch_marks(padded[margin:], hertz, rate)
    nearest = np.searchsorted((marks[1:] + marks[:-1]) / 2, np.arange(0, len(speech), step // 4)).tolist()
    result = np.zeros(round(len(speech) * max(stretch, 1)) + 3 * margin, np.float32)
    source, target, last_step = 0.0, 0.0, step
    while source < len(speech):
        frame = min(round(source / hop), len(hertz) - 1)
        if hertz[frame] and len(marks):
            mark, next_step = nearest[int(source) // (step // 4)], rate / new_hertz[frame]
            centre, pace = marks[mark], stretch
            before = after = int(min(periods[mark], 1.5 * next_step))
            gain = (next_step / before) ** 0.5
        else:
            centre, next_step, pace, gain = round(source), step, 1.0, 1.0
            before, after = min(int(last_step), 2 * step), step
        grain = padded[margin + centre - before : margin + centre + after] * _window(before, after)
        start = margin + round(target) - before
        result[start : start + len(grain)] += gain * grain
        source, target, last_step = source + next_step / pace, target + next_step, next_step
    return result[margin : margin + round(target - (source - len(speech)))]


def _pitch_marks(speech: np.ndarray, hertz: np.ndarray, rate: int) -> tuple[np.ndarray, np.ndarray]:
    """A sample in each period of the voiced stretches, and that period's length.

    A stretch is followed both ways from its highest peak. Each mark is where the waveform best repeats the last one's.
    """
    hop, found = rate // 100, {}
    for first, last in np.flatnonzero(np.diff(hertz > 0, prepend=False, append=False)).reshape(-1, 2):
        start, end = max(first * hop - hop // 2, 0), last * hop - hop // 2
        peak = start + int(np.abs(speech[start:end]).argmax())
        for direction in (1, -1):
            mark = peak
            while start <= mark < end:
                found[mark] = period = int(rate / hertz[(mark + hop // 2) // hop])
                half, slack, guess = period // 2, period // 8, mark + direction * period
                if min(mark, guess - slack) >= half and max(mark, guess + slack) + half <= len(speech):
                    around = speech[guess - slack - half : guess + slack + half]
                    guess += int(np.correlate(around, speech[mark - half : mark + half]).argmax()) - slack
                mark = guess
    marks = sorted(found)
    return np.array(marks, int), np.array([found[mark] for mark in marks], int)


@functools.lru_cache(maxsize=2048)
def _window(before: int, after: int) -> np.ndarray:
    """Hann's, with a rise and a fall of their own lengths."""
    angles = np.concatenate([np.arange(-before, 0) / before, np.arange(after) / after]) * np.pi
    return (0.5 + 0.5 * np.cos(angles)).astype(np.float32)
