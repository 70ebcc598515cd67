"""From audio to a stream of CTC log-probabilities, batched across clips and windows."""

import itertools
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np
import torch

from framework.data.audio import Audio, is_silent, stream_audio
from framework.data.batching import cheapest_batches
from framework.data.collate import pad_clips
from framework.inference.ctc.token_scores import NEVER, token_scores
from framework.inference.windows import cut_windows, join_windows
from framework.inference.workers import run_in_lanes
from framework.models.asr.ctc_attention import ASRModel
from framework.utils.console import progress
from framework.utils.errors import ClipError, UserError

MIN_SECONDS = 0.05
_POOL_SECONDS_PER_ROW = 12  # how much audio is read ahead to sort into batches, for each row of a batch
_BATCH_SECONDS_PER_ROW = 5  # so that long windows go in smaller batches
_CPU_PADDING_SECONDS = 0.5  # there, more padding than this costs more than another pass


@dataclass(eq=False)
class ClipEmissions:
    """One clip. Iterating gives its (frames, tokens) log-probabilities in order, or raises its ClipError."""

    blocks: Iterable[np.ndarray] = ()
    # These two are complete once the blocks have been read.
    duration: float = 0.0
    has_sound: bool = False

    def __iter__(self) -> Iterator[np.ndarray]:
        return iter(self.blocks)


@dataclass
class _Window:
    clip: ClipEmissions
    content: np.ndarray | ClipError  # samples, and then their log-probabilities


class Emitter:
    """Args:
    window_seconds: longer audio is run in overlapping windows of this length.
    pad_seconds: silence to add at both ends of each clip.
    """

    def __init__(self, model: ASRModel, window_seconds: float, pad_seconds: float = 0.0, batch_size: int = 8) -> None:
        if not (1 <= window_seconds <= 600 and 0 <= pad_seconds <= 60 and batch_size >= 1):
            raise UserError("the window must be 1 to 600 s, the silence 0 to 60 s, and the batch size at least 1")
        self.model = model
        self.batch_size = batch_size
        self.rate = model.acoustic.sample_rate
        self.mono = not getattr(model.acoustic, "takes_channels", False)
        self.stride = model.acoustic.samples_per_frame()
        self.padding = np.zeros(round(pad_seconds * self.rate), np.float32)
        overlap_seconds = min(window_seconds / 2, max(window_seconds / 6, 2.0))
        # Whole frames, so that all windows' frames fall on one grid.
        self.window, self.overlap = (
            int(np.ceil(seconds * self.rate / self.stride)) * self.stride
            for seconds in (window_seconds, overlap_seconds)
        )
        self.hop_frames = (self.window - self.overlap) // self.stride

    def seconds(self, frame: int, clip: ClipEmissions) -> float:
        """When a frame starts in the original audio."""
        return round(min(max((frame * self.stride - len(self.padding)) / self.rate, 0.0), clip.duration), 3)

    def __call__(self, audios: Iterable[Audio], with_encoding: bool = False) -> Iterator[ClipEmissions]:
        """One result for each audio, in order. Read each before asking for the next.

        ``with_encoding`` puts the encoder's output, which an attention decoder needs, in columns after the tokens'.
        """
        vocabulary = self.model.codec.vocabulary
        windows = self._scored((window for audio in audios for window in self._read(audio)), with_encoding)
        for clip, own in itertools.groupby(windows, key=lambda window: window.clip):
            clip.blocks = join_windows(map(_content, own), self.hop_frames, vocabulary.blank_id, len(vocabulary))
            yield clip

    def _read(self, audio: Audio) -> Iterator[_Window]:
        clip = ClipEmissions()

        def blocks() -> Iterator[np.ndarray]:
            samples, padding = 0, None
            for block in stream_audio(audio, self.rate, self.mono):
                if padding is None:
                    yield (padding := np.zeros((len(self.padding), *block.shape[1:]), np.float32))
                samples += len(block)
                yield block
            clip.duration = samples / self.rate
            assert padding is not None
            yield padding

        try:
            for samples in cut_windows(blocks(), self.window, self.overlap):
                yield _Window(clip, samples)
        except ClipError as error:
            yield _Window(clip, error)

    def _scored(self, windows: Iterable[_Window], with_encoding: bool) -> Iterator[_Window]:
        pool, pooled = [], 0
        with progress(None, "Audio done", unit="s", position=1) as bar:
            for window in itertools.chain(windows, [None]):
                if window is not None:
                    pool.append(window)
                    pooled += max(len(window.content) if isinstance(window.content, np.ndarray) else 0, self.rate)
                if window is None or pooled >= self.batch_size * _POOL_SECONDS_PER_ROW * self.rate:
                    try:
                        self._score(pool, with_encoding)
                    except torch.OutOfMemoryError:
                        raise UserError("the GPU is out of memory. Lower --batch_size, or --window_seconds.") from None
                    bar.update(pooled // self.rate)
                    yield from pool
                    pool, pooled = [], 0

    def _score(self, pool: list[_Window], with_encoding: bool) -> None:
        """Replace each window's samples by their log-probabilities."""
        ready = [window for window in pool if isinstance(window.content, np.ndarray)]
        device = next(self.model.parameters()).device
        durations = np.array([len(_content(window)) / self.rate for window in ready])
        limits = self.batch_size, self.batch_size * _BATCH_SECONDS_PER_ROW
        plan = cheapest_batches(durations, *limits, _CPU_PADDING_SECONDS if device.type == "cpu" else np.inf)
        plan.sort(key=lambda rows: -durations[rows].sum())  # so that the lanes end together
        batches = [[ready[row] for row in rows] for rows in plan]
        lanes = self.batch_size if device.type == "cpu" else 1
        run_in_lanes(lambda batch: self._score_batch(batch, device, with_encoding), batches, lanes)

    @torch.inference_mode()
    def _score_batch(self, batch: list[_Window], device: torch.device, with_encoding: bool) -> None:
        vocabulary, clips = self.model.codec.vocabulary, list(map(_content, batch))
        lengths = torch.tensor(list(map(len, clips)), device=device)
        padded = pad_clips(list(map(torch.from_numpy, clips))).to(device)
        if with_encoding:
            encoding, frames = self.model.acoustic(padded, lengths)
            log_probs = torch.cat([token_scores(self.model.ctc(encoding), vocabulary), encoding.float()], dim=-1)
        else:
            logits, frames = self.model.logits(padded, lengths)
            log_probs = token_scores(logits, vocabulary)
        for window, samples, scores, count in zip(batch, clips, log_probs.cpu().numpy(), frames.tolist(), strict=True):
            window.content = scores[:count]
            if is_silent(samples) or 0 < window.clip.duration < MIN_SECONDS:
                scores[:, : len(vocabulary)] = NEVER
                scores[:, vocabulary.blank_id] = 0
            elif not np.isfinite(window.content).all():
                window.content = ClipError("the model's output for it is not finite")
            else:
                window.clip.has_sound = True


def _content(window: _Window) -> np.ndarray:
    if isinstance(window.content, ClipError):
        raise window.content
    return window.content
