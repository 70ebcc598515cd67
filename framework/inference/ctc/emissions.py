"""From recordings to streams of CTC log-probabilities."""

import functools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from framework.data.audio import Audio
from framework.decoders.greedy import runs
from framework.inference.batching import NOT_FINITE, Batcher, Clip, Piece
from framework.inference.vad import SPEECH_MARGIN_SECONDS, Span, SpeechDetector
from framework.inference.windows import Windows, join_windows
from framework.text.vocabulary import Vocabulary
from framework.utils.errors import ClipError

if TYPE_CHECKING:
    from torch import Tensor

    from framework.models.asr import ASRModel

NEVER = -1e4
NEIGHBOURHOOD = 12  # frames on either side of a cut in which two windows should agree
# The mean probability that tokens need where no speech was detected, at a doubtful sound without voice, and with it.
_SURE, _LIKELY, _PLAUSIBLE = 0.9, 0.85, 0.55
_FEWEST_SURE_TOKENS = 3  # a model is often sure of one letter in a bark or a click


@dataclass(frozen=True)
class Emissions:
    """A run of frames, which is sliced by frame like an array."""

    log_probs: np.ndarray  # (T, tokens)
    frames: np.ndarray | None = None  # (T, D): the encoder's output, where a decoder or a rater needs it

    def __len__(self) -> int:
        return len(self.log_probs)

    def __getitem__(self, rows: slice) -> "Emissions":
        return Emissions(self.log_probs[rows], None if self.frames is None else self.frames[rows])

    @classmethod
    def concatenate(cls, runs: Iterable["Emissions"]) -> "Emissions":
        runs = list(runs)
        frames = [run.frames for run in runs if run.frames is not None]
        return cls(np.concatenate([run.log_probs for run in runs]), np.concatenate(frames) if frames else None)

    def new_labels(self, previous: int) -> list[int]:
        """The frames' best tokens without repeats, after a frame whose best was ``previous``. Blanks stay."""
        labels = self.log_probs.argmax(axis=1)
        return labels[np.diff(labels, prepend=previous) != 0].tolist()

    def silence(self, blank: int) -> None:
        """Make every frame a sure blank."""
        self.log_probs[:] = NEVER
        self.log_probs[:, blank] = 0


def emit(model: "ASRModel", frames: "Tensor", lengths: "Tensor", with_frames: bool) -> list[Emissions]:
    """The encoder's (B, T, D) output and its (B,) lengths to each row's emissions."""
    logits = model.ctc(frames).float().cpu().numpy()
    kept = frames.float().cpu().numpy() if with_frames else [None] * len(frames)
    return [
        Emissions(_log_probs(logits[row, :count], model.codec.vocabulary), kept[row])[:count]
        for row, count in enumerate(lengths.tolist())
    ]


def _log_probs(logits: np.ndarray, vocabulary: Vocabulary) -> np.ndarray:
    """From one clip's (T, tokens) logits."""
    logits = logits.copy()
    # Some imported models use <s> as their blank, whatever their config says, so all silent tokens are one. The blank
    # takes the best of their logits, not their sum, so that no frame's best token changes.
    silence = logits[:, vocabulary.silent_ids].max(axis=1)
    logits[:, vocabulary.silent_ids] = NEVER
    logits[:, vocabulary.blank_id] = silence
    with np.errstate(invalid="ignore"):  # the caller reports what is not finite
        logits -= logits.max(axis=1, keepdims=True)
        logits -= np.log(np.exp(logits).sum(axis=1, keepdims=True))
    return logits


class Emitter:
    """Runs audio of any length through a CTC model, in overlapping windows."""

    def __init__(self, model: "ASRModel", batcher: Batcher) -> None:
        self.model = model
        self.batcher = batcher
        self.windows = Windows(batcher.window_seconds, batcher.rate, model.acoustic.samples_per_frame())
        self.speech_margin = round(SPEECH_MARGIN_SECONDS * batcher.rate)
        self._is_space = np.array([not surface.strip() for surface in model.codec.surfaces])  # the blank too

    def __call__(
        self, audios: Iterable[Audio], with_frames: bool = False, vad: bool = False
    ) -> Iterator[tuple[Clip, Iterator[Emissions]]]:
        """Each clip with its emissions, whose iterator raises the clip's ClipError. Read them in order."""
        cut, compute = functools.partial(self.cut, vad), functools.partial(self.compute, with_frames)
        for clip, pieces in self.batcher(audios, cut, compute):
            yield clip, self._emissions(clip, pieces, with_frames, vad)

    def cut(self, vad: bool, blocks: Iterator[np.ndarray]) -> Iterator[tuple[int, np.ndarray, list[Span] | None]]:
        """Each window's start, its samples and, with ``vad``, its speech."""
        detector = SpeechDetector(self.batcher.rate) if vad else None
        for start, samples in self.windows.cut(detector.listen(blocks) if detector else blocks):
            speech = detector.between(start, start + len(samples), self.speech_margin) if detector else None
            yield start, samples, speech

    def _emissions(self, clip: Clip, pieces: Iterator[Piece], with_frames: bool, vad: bool) -> Iterator[Emissions]:
        return self.join(piece.result for piece in pieces)

    def encode(self, pieces: Sequence[Piece]) -> "tuple[Tensor, Tensor]":
        """Their (B, T, D) frames and (B,) lengths."""
        return self.model.acoustic(*self.batcher.pad(pieces))

    def compute(self, with_frames: bool, pieces: Sequence[Piece]) -> list[Emissions | ClipError]:
        rows = self._emit(pieces, with_frames)
        for piece, emissions in zip(pieces, rows, strict=True):
            if piece.is_silent:
                emissions.silence(self.model.blank_id)
            elif piece.speech is not None and np.isfinite(emissions.log_probs).all():
                self.keep_to_speech(emissions, piece.speech)
        return [row if np.isfinite(row.log_probs).all() else ClipError(NOT_FINITE) for row in rows]

    def _emit(self, pieces: Sequence[Piece], with_frames: bool) -> list[Emissions]:
        if clip_logits := getattr(self.model, "clip_logits", None):  # an export, which runs without PyTorch
            return [Emissions(_log_probs(clip_logits(piece.samples), self.model.codec.vocabulary)) for piece in pieces]
        from framework.layers.onednn import onednn_products

        with onednn_products():
            return emit(self.model, *self.encode(pieces), with_frames)

    def keep_to_speech(self, emissions: Emissions, speech: Sequence[Span]) -> None:
        """Remove the text where nobody speaks. The less sure the detector is of speech, the surer the model must be."""
        self._clear_between(emissions, speech, _SURE, _FEWEST_SURE_TOKENS)
        self._clear_between(emissions, [span for span in speech if span.is_voiced], _LIKELY, 1)
        self._clear_between(emissions, [span for span in speech if span.is_certain], _PLAUSIBLE, 1)

    def _clear_between(self, emissions: Emissions, speech: Sequence[Span], probability: float, tokens: int) -> None:
        """Leave only blanks and spaces in each stretch between these spans, unless it has so many tokens so likely."""
        stride = self.windows.stride
        starts = [0, *(span.end // stride + 1 for span in speech)]
        ends = [*(span.start // stride for span in speech), len(emissions)]
        for start, end in zip(starts, ends, strict=True):
            if not len(log_probs := emissions.log_probs[start:end]):
                continue
            labels = log_probs.argmax(axis=1)
            written = [run.probability for run in runs(labels, log_probs.max(axis=1)) if not self._is_space[run.token]]
            if len(written) < tokens or np.mean(written) < probability:
                log_probs[:] = NEVER
                log_probs[np.arange(len(labels)), np.where(self._is_space[labels], labels, self.model.blank_id)] = 0

    def join(self, windows: Iterable[Emissions]) -> Iterator[Emissions]:
        return join_windows(windows, self.windows.hop_frames, functools.partial(best_cut, blank=self.model.blank_id))


def best_cut(left: Emissions, right: Emissions, blank: int) -> int:
    """Where to change from one window's frames to the next one's.

    Two windows may put the same token a few frames apart, and a cut between the two places would lose or double
    it. So cut where they agree for some way on both sides, preferably on a blank, and away from either's edge.
    """
    count = len(left)
    if count < 4:
        return count // 2
    first, second = np.exp(left.log_probs), np.exp(right.log_probs)
    kernel = np.bartlett(2 * NEIGHBOURHOOD + 3)
    disagreement = np.convolve(np.abs(first - second).sum(axis=1), kernel)[NEIGHBOURHOOD + 1 :][:count]
    off_centre = np.abs(np.arange(count) / count - 0.5)
    cost = disagreement + 0.1 * (2 - first[:, blank] - second[:, blank]) + 0.1 * off_centre
    return int(np.argmin(np.where(off_centre <= 0.3, cost, np.inf)))
