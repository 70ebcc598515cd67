"""The transducer family's decoding."""

from collections.abc import Iterable, Iterator

import numpy as np
import torch
from torch import Tensor

from framework.decoders.greedy import TokenSpan
from framework.inference.batching import Batcher, Clip, Piece
from framework.inference.beams import Hypothesis, SearchPlan
from framework.inference.ctc.decoding import CTCDecoding
from framework.inference.ctc.emissions import Emitter
from framework.inference.decoding import Heard, LiveDecoder, Recognition
from framework.inference.frame_stream import FrameStream, only_window, streamed_blocks
from framework.inference.token_decoding import Found, TokenDecoding
from framework.inference.transducer.beam_search import BeamSearch
from framework.inference.vad import SPEECH_MARGIN_SECONDS, Span, SpeechDetector
from framework.inference.windows import cut_windows
from framework.inference.word_times import find_sounds
from framework.models.asr.transducer import TransducerModel

_SOUNDS_WINDOW_SECONDS = 30  # over which a stream's loudness is compared to find its pauses


class _Search:
    """The search of a plan, on some clips whose frames may come in parts."""

    def __init__(self, model: TransducerModel, clips: int, plan: SearchPlan) -> None:
        self.spans: list[list[TokenSpan]] = [[] for _ in range(clips)]
        self.greedy = model.greedy_search(clips)
        self.beam = None
        if plan.beam_size is not None:
            self.beam = BeamSearch(model.transducer, clips, plan.beam_size, plan.scorer, plan.pruning)

    def advance(self, frames: Tensor, lengths: list[int]) -> None:
        if self.beam is not None:
            self.beam.advance(frames, lengths)
            return
        for spans, added in zip(self.spans, self.greedy.advance(frames, lengths), strict=True):
            spans += added

    def results(self) -> list[Found]:
        ranked = [[(0.0, spans)] for spans in self.spans] if self.beam is None else self.beam.results()
        found = []
        for texts in ranked:
            hypotheses = [Hypothesis(score, [span.token for span in spans]) for score, spans in texts]
            _, best = texts[0]
            found.append(Found(hypotheses, [span.start for span in best], [span.probability for span in best]))
        return found


class TransducerDecoding(TokenDecoding):
    """Greedy and beam search. Where the encoder runs in chunks, a long recording is searched whole, as a stream is."""

    settings = SearchPlan.SETTINGS
    model: TransducerModel

    def search(self, frames: Tensor, lengths: Tensor, plan: SearchPlan) -> list[Found]:
        search = _Search(self.model, len(frames), plan)
        search.advance(frames, lengths.tolist())
        return search.results()

    def cut(self, blocks: Iterator[np.ndarray]) -> Iterator[tuple[int, np.ndarray, list[Span]]]:
        """In chunks, only a short clip that needs no cut is batched. Any other has no piece, and is streamed."""
        if not self.model.acoustic.runs_in_chunks:
            yield from super().cut(blocks)
        elif (samples := only_window(blocks, round(self.window_seconds * self.batcher.rate))) is not None:
            yield from (piece for piece in super().cut(iter([samples])) if len(piece[1]) == len(samples))

    def ctc_emitter(self) -> Emitter | None:
        if not self.model.ctc_weight:
            return None
        return CTCDecoding(self.model, self.batcher).emitter  # type: ignore[arg-type]  # which asks for no decoder

    def open_stream(self) -> LiveDecoder:
        return _GreedyStream(self.model, self.batcher)

    def _finish(self, plan: SearchPlan, clip: Clip, pieces: Iterable[Piece]) -> Recognition:
        if self.model.acoustic.runs_in_chunks and not (pieces := list(pieces)):
            whole = Piece(clip, 0, np.zeros(0, np.float32), result=self._streamed(clip, plan))
            pieces = [whole] if clip.has_sound else []
        return super()._finish(plan, clip, pieces)

    def _streamed(self, clip: Clip, plan: SearchPlan) -> Heard:
        """The result for a whole recording. Frames far from any speech are not searched."""
        rate, stream = self.batcher.rate, FrameStream(self.model.acoustic, self.batcher)
        detector = SpeechDetector(rate) if self.batcher.vad else None
        sounds = [np.zeros((0, 2))]

        def encoded() -> Iterator[Tensor]:
            blocks = streamed_blocks(self.batcher, clip, detector)
            for number, block in enumerate(filter(len, cut_windows(blocks, _SOUNDS_WINDOW_SECONDS * rate, overlap=0))):
                sounds.append(find_sounds(block, rate) + number * _SOUNDS_WINDOW_SECONDS)
                yield stream.encode(block)
            yield stream.encode(np.zeros(0, np.float32), is_last=True)

        with self.batcher.running():
            search = _Search(self.model, 1, plan)
        searched, first = [], 0  # the numbers of the frames that the search has seen
        for frames in encoded():
            kept = self._near_speech(detector, first, frames.shape[1])
            with self.batcher.running():
                search.advance(frames[:, torch.from_numpy(kept)], [len(kept)])
            searched.append(first + kept)
            first += frames.shape[1]
        (found,) = search.results()
        token_frames = np.concatenate(searched)[np.array(found.frames, int)]
        return self._heard(plan, found._replace(frames=token_frames.tolist()), np.concatenate(sounds))

    def _near_speech(self, detector: SpeechDetector | None, first: int, count: int) -> np.ndarray:
        """Which of ``count`` frames from ``first`` on, counted from there."""
        if detector is None:
            return np.arange(count)
        stride, margin = self.samples_per_frame, round(SPEECH_MARGIN_SECONDS * self.batcher.rate)
        is_near = np.zeros(count, bool)
        for span in detector.between(first * stride, (first + count) * stride, margin):
            is_near[span.start // stride : span.end // stride + 1] = True
        return np.flatnonzero(is_near)


class _GreedyStream:
    def __init__(self, model: TransducerModel, batcher: Batcher) -> None:
        self.frames = FrameStream(model.acoustic, batcher)
        self.batcher = batcher
        with batcher.running():
            self.search = model.greedy_search(1)

    def push(self, samples: np.ndarray, is_last: bool) -> list[int]:
        frames = self.frames.encode(samples, is_last)
        if not frames.shape[1]:
            return []
        with self.batcher.running():
            (spans,) = self.search.advance(frames, [frames.shape[1]])
        return [span.token for span in spans]
