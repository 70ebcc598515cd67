"""From recordings to batches of audio, and back to results in the recordings' order. It knows no model."""

import functools
import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from framework.data.audio import Audio, is_silent, stream_audio
from framework.data.batching import cheapest_batches
from framework.data.decoding.arrays import SampleArray
from framework.data.utterance import AudioRef
from framework.inference.levels import LevelMeter
from framework.inference.options import InferenceOptions
from framework.inference.vad import Span
from framework.inference.workers import count_workers, run_on_workers
from framework.text.scripts import join_texts
from framework.utils.console import audio_progress
from framework.utils.errors import ClipError, UserError
from framework.utils.threads import is_torch_in_use

if TYPE_CHECKING:
    import torch
    from torch import Tensor

Parts = TypeVar("Parts")
Result = TypeVar("Result")

MIN_SECONDS = 0.05
NOT_FINITE = "the model's output for it is not finite"
_ABANDONED = "nobody is waiting for its result"
_GPU_ROWS_PER_GIGABYTE, _FEWEST_GPU_ROWS, _MOST_GPU_ROWS = 4, 8, 256
_LARGEST_POOL_SECONDS = 3600


@dataclass(frozen=True)
class BatchLimits:
    """Which batches suit a family. The defaults are for a model that is one pass over its audio."""

    cpu_rows: int = 8  # unless the user gives a batch size
    seconds_per_row: float = 5  # so that long pieces go in smaller batches
    pool_seconds_per_row: float = 12  # how much audio is read ahead to sort into batches
    cpu_padding_seconds: float = 0.5  # there, more padding than this costs more than another pass
    least_seconds: float = 0  # what a shorter piece counts for in that reading ahead
    prefers_workers: bool = False  # on a CPU, a smaller batch for each worker beats all the threads on one


_ONE_PASS = BatchLimits()


@dataclass(eq=False)
class Watch:
    """Lets another thread follow the work on a recording, and call it off."""

    on_text: Callable[[str], None] | None = None  # is told the text so far, which only grows
    is_abandoned: bool = False


@dataclass(frozen=True)
class WatchedAudio(AudioRef):
    """A recording that a server's client is waiting for."""

    watch: Watch = field(default_factory=Watch)


class GuessedAudio(SampleArray):
    """Samples with a guess at their text, which a family may use to come to the same result sooner."""

    def __init__(self, samples: np.ndarray, rate: int, guess: str) -> None:
        super().__init__(samples, rate)
        self.guess = guess


@dataclass(eq=False)
class Clip:
    """One recording. Its duration and what it holds are known once all its pieces have been read."""

    audio: Audio
    duration: float = 0.0
    has_sound: bool = False
    has_speech: bool = False  # False only if speech was looked for, and none was found for certain
    meter: LevelMeter = field(init=False, repr=False)

    @property
    def watch(self) -> Watch:
        return self.audio.watch if isinstance(self.audio, WatchedAudio) else Watch()

    @property
    def guess(self) -> str:
        return self.audio.guess if isinstance(self.audio, GuessedAudio) else ""

    @property
    def is_followed(self) -> bool:
        """Whether someone wants its text as it comes."""
        return self.watch.on_text is not None

    def tell(self, texts: Iterable[str]) -> None:
        """A family calls this with the texts of the pieces so far. They are read only if the clip is followed."""
        if on_text := self.watch.on_text:
            on_text(" ".join(join_texts(texts).split()))


@dataclass(eq=False)
class Piece:
    """A stretch of a clip that goes through the model at once, and then what the model made of it."""

    clip: Clip
    start: int  # samples, counted from the beginning of any added silence
    samples: np.ndarray
    speech: list[Span] | None = None  # where it may hold speech, from its own start; None if that was not looked for
    prepared: Any = None  # what the family knows of it beforehand, such as its recording's language
    result: Any = None
    overlap: int = 0  # samples that the piece before it has too

    @property
    def is_silent(self) -> bool:
        return is_silent(self.samples) or 0 < self.clip.duration < MIN_SECONDS


@dataclass
class _End:
    """Follows a clip's last piece."""

    clip: Clip
    error: ClipError | None = None


# From a clip's blocks of samples to the start and the samples of each piece, and perhaps its speech.
Cut = Callable[[Iterator[np.ndarray]], Iterable[tuple[int, np.ndarray] | tuple[int, np.ndarray, list[Span] | None]]]
# From a batch to a result for each piece, or the ClipError that spoils its clip.
Compute = Callable[[Sequence[Piece]], Sequence[Any]]
# Sees one clip's pieces in order, before they go to different batches, and passes on those that are to be computed.
Prepare = Callable[[Iterator[Piece]], Iterable[Piece]]


class Batcher:
    """Reads recordings at ``rate``, and runs pieces of a similar length together, whichever clips they are from.

    On the device ``cpu``, it imports PyTorch only when it is asked for tensors.
    """

    def __init__(self, rate: int, options: InferenceOptions, mono: bool = True) -> None:
        self.rate, self.mono = rate, mono
        self._options = options
        self.on_cpu = options.device == "cpu" or self.device.type == "cpu"
        self.window_seconds = options.window_seconds or InferenceOptions.WINDOW_RANGE[1]
        self.vad = bool(options.vad)
        self.padding = np.zeros(round(options.pad_seconds * rate), np.float32)

    @functools.cached_property
    def device(self) -> "torch.device":
        from framework.utils.devices import choose_device

        return choose_device(self._options.device)

    @functools.cached_property
    def dtype(self) -> "torch.dtype":
        from framework.utils.devices import choose_dtype

        return choose_dtype(self._options.precision, self.device)

    def __call__(
        self,
        audios: Iterable[Audio],
        cut: Cut,
        compute: Compute,
        limits: BatchLimits = _ONE_PASS,
        prepare: Prepare = iter,
    ) -> Iterator[tuple[Clip, Iterator[Piece]]]:
        """Each clip with its computed pieces, whose iterator raises the clip's ClipError. Read them in order."""
        read = (item for audio in audios for item in self._read(Clip(audio), cut, prepare))
        items = self._computed(read, compute, limits)
        for clip, own in itertools.groupby(items, key=lambda item: item.clip):
            yield clip, _pieces(own)

    def batch_size(self, limits: BatchLimits = _ONE_PASS) -> int:
        """The user's, or else what suits the family on a CPU, or what fills a GPU."""
        if self._options.batch_size or self.on_cpu:
            return self._options.batch_size or limits.cpu_rows
        from framework.utils.devices import gpu_gibibytes

        return min(max(_GPU_ROWS_PER_GIGABYTE * gpu_gibibytes(self.device), _FEWEST_GPU_ROWS), _MOST_GPU_ROWS)

    def run(self, pieces: Sequence[Piece], compute: Compute, limits: BatchLimits = _ONE_PASS) -> None:
        """Give each of these pieces its result."""
        on_cpu, size = self.on_cpu, self.batch_size(limits)
        durations = np.array([len(piece.samples) / self.rate for piece in pieces])
        most_padding = limits.cpu_padding_seconds if on_cpu else np.inf
        most_workers, most_rows, batches_each = size if on_cpu else 1, size, 2
        if limits.prefers_workers and pieces:
            most_rows, batches_each = min(size, math.ceil(len(pieces) / count_workers(most_workers))), 1
        plan = cheapest_batches(durations, most_rows, size * limits.seconds_per_row, most_padding)
        plan.sort(key=lambda rows: -durations[rows].sum())  # so that the workers end together
        batches = [[pieces[row] for row in rows] for rows in plan]
        run_on_workers(lambda batch: self._run_batch(batch, compute), batches, most_workers, batches_each)

    def pad(self, pieces: Sequence[Piece]) -> "tuple[Tensor, Tensor]":
        """(B, samples) or (B, samples, channels), and the (B,) lengths, on the device."""
        return self.pad_samples([piece.samples for piece in pieces])

    def pad_samples(self, clips: Sequence[np.ndarray]) -> "tuple[Tensor, Tensor]":
        import torch

        from framework.data.collate import pad_clips

        speech = pad_clips([torch.from_numpy(clip) for clip in clips])
        return speech.to(self.device), torch.tensor([len(clip) for clip in clips], device=self.device)

    def seconds(self, sample: float, clip: Clip) -> float:
        """When a sample, counted like a piece's start, lies in the original recording."""
        return round(min(max((sample - len(self.padding)) / self.rate, 0.0), clip.duration), 3)

    @contextmanager
    def running(self) -> Iterator[None]:
        """How a model is called: with no gradients, in the chosen precision. Each thread must enter it itself."""
        if not is_torch_in_use():
            yield
            return
        import torch

        is_half = self.dtype is not torch.float32
        with torch.inference_mode(), torch.autocast(self.device.type, self.dtype if is_half else None, is_half):
            yield

    def blocks(self, clip: Clip) -> Iterator[np.ndarray]:
        """The clip's samples, with the added silence at both ends."""
        count, padding, has_sound = 0, None, False
        clip.meter = LevelMeter(self.rate)
        for block in stream_audio(clip.audio, self.rate, self.mono):
            if clip.watch.is_abandoned:
                raise ClipError(_ABANDONED)
            if padding is None:
                yield (padding := np.zeros((len(self.padding), *block.shape[1:]), np.float32))
            count += len(block)
            clip.meter.add(block)
            has_sound = has_sound or not is_silent(block)
            yield block
        clip.duration = count / self.rate
        clip.has_sound = has_sound and clip.duration >= MIN_SECONDS
        assert padding is not None
        yield padding

    def _read(self, clip: Clip, cut: Cut, prepare: Prepare) -> Iterator[Piece | _End]:
        def pieces() -> Iterator[Piece]:
            end = 0
            for fields in cut(self.blocks(clip)):
                piece = Piece(clip, *fields)
                piece.overlap, end = max(end - piece.start, 0), piece.start + len(piece.samples)
                clip.has_speech |= piece.speech is None or any(span.is_certain for span in piece.speech)
                yield piece

        try:
            yield from prepare(pieces())
        except ClipError as error:
            yield _End(clip, error)
        else:
            yield _End(clip)

    def _computed(self, items: Iterable[Piece | _End], compute: Compute, limits: BatchLimits) -> Iterator[Piece | _End]:
        with audio_progress() as bar:

            def compute_and_count(batch: Sequence[Piece]) -> Sequence[Any]:
                results = compute(batch)
                bar.update(sum(len(piece.samples) - piece.overlap for piece in batch) / self.rate)
                return results

            for pool in self._pools(items, limits):
                self.run([item for item in pool if isinstance(item, Piece)], compute_and_count, limits)
                yield from pool

    def _pools(self, items: Iterable[Piece | _End], limits: BatchLimits) -> Iterator[list[Piece | _End]]:
        size = self.batch_size(limits)
        pool_seconds = max(
            min(size * limits.pool_seconds_per_row, _LARGEST_POOL_SECONDS), size * limits.seconds_per_row
        )
        pool, seconds, done = [], 0.0, 0.0
        for item in items:
            pool.append(item)
            # A clip counts for a second, so that the pool stays small where the clips are tiny or unreadable.
            seconds += max(len(item.samples) / self.rate, limits.least_seconds) if isinstance(item, Piece) else 1
            # Where a recording's text is shown as it comes, the pools start small and then double.
            if seconds >= pool_seconds or (item.clip.is_followed and seconds > done):
                yield pool
                pool, seconds, done = [], 0.0, done + seconds
        yield pool

    def _run_batch(self, batch: Sequence[Piece], compute: Compute) -> None:
        if all(piece.clip.watch.is_abandoned for piece in batch):
            for piece in batch:
                piece.result = ClipError(_ABANDONED)
            return
        try:
            with self.running():
                results = compute(batch)
        except RuntimeError as error:
            if not _is_out_of_memory(error):
                raise
            if len(batch) == 1:
                raise UserError("the GPU is out of memory, even for one clip. Lower --window_seconds.") from None
            results = None  # the halves run outside this block, whose traceback holds on to the memory
        if results is None:
            self._run_batch(batch[: len(batch) // 2], compute)
            self._run_batch(batch[len(batch) // 2 :], compute)
            return
        for piece, result in zip(batch, results, strict=True):
            piece.result = result


def finish_each(
    clips: Iterable[tuple[Clip, Parts]], finish: Callable[[Clip, Parts], Result]
) -> Iterator[Result | ClipError]:
    """What ``finish`` makes of each clip's computed parts, or the ClipError that they raise."""
    for clip, parts in clips:
        try:
            yield finish(clip, parts)
        except ClipError as error:
            yield error


def _is_out_of_memory(error: RuntimeError) -> bool:
    import torch

    return isinstance(error, torch.OutOfMemoryError)


def _pieces(items: Iterable[Piece | _End]) -> Iterator[Piece]:
    for item in items:
        if isinstance(item, _End):
            if item.error:
                raise item.error
        elif isinstance(item.result, ClipError):
            raise item.result
        else:
            yield item
