"""The CTC family's decoding."""

from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING

import numpy as np

from framework.data.audio_inputs import Audio
from framework.decoders.greedy import TokenSpan
from framework.inference.batching import Batcher, Clip, finish_each
from framework.inference.ctc.emissions import Emissions, Emitter
from framework.inference.ctc.search import Search
from framework.inference.decoding import AbsDecoding, LiveDecoder, Recognition
from framework.inference.levels import cover_sounds, letters_in_a_token
from framework.inference.options import SearchOptions
from framework.inference.results import Word
from framework.text.scripts import word_spans
from framework.utils.errors import ClipError

if TYPE_CHECKING:
    from framework.models.asr import ASRModel

_LONGEST_SEGMENT = 30  # seconds; the cost of a joint search grows with the square of this
_SHORTEST_WORD = 0.01  # seconds


class CTCDecoding(AbsDecoding):
    """Greedy and beam search over a CTC layer, with the attention decoder where there is one."""

    settings: tuple[str, ...] = (*Search.SETTINGS, "ctc_weight")
    emitter_class: type[Emitter] = Emitter
    model: "ASRModel"

    def __init__(self, model: "ASRModel", batcher: Batcher) -> None:
        super().__init__(model, batcher)
        if model.acoustic.runs_in_chunks:
            from framework.inference.ctc.streaming import StreamEmitter

            self.emitter: Emitter = StreamEmitter(model, batcher)
        else:
            self.emitter = self.emitter_class(model, batcher)

    def transcribe(self, audios: Iterable[Audio], options: SearchOptions) -> Iterator[Recognition | ClipError]:
        return self.search(self.emitter, audios, options)

    def search(
        self, emitter: Emitter, audios: Iterable[Audio], options: SearchOptions
    ) -> Iterator[Recognition | ClipError]:
        codec, decoder, windows = self.model.codec, self.model.decoder, emitter.windows
        options = options.for_model(has_decoder=decoder is not None)
        search = Search(codec, options, decoder)
        # A frame to spare, so that a clip of one window is never cut.
        segment_frames = min(windows.size, _LONGEST_SEGMENT * self.batcher.rate) // windows.stride + 1

        def finish(clip: Clip, emissions: Iterator[Emissions]) -> Recognition:
            spans, alternatives = search(emissions, segment_frames, clip)
            surfaces = codec.texts(span.token for span in spans)
            return Recognition(clip, "".join(surfaces), self._words(spans, surfaces, clip), alternatives)

        return finish_each(emitter(audios, options.needs_decoder, self.batcher.vad), finish)

    def ctc_emitter(self) -> Emitter:
        return self.emitter

    def open_stream(self) -> LiveDecoder:
        from framework.inference.ctc.streaming import GreedyStream

        return GreedyStream(self.model, self.batcher)

    def _words(self, spans: Sequence[TokenSpan], surfaces: Sequence[str], clip: Clip) -> list[Word]:
        """The words of these tokens, which cover their sound as in an alignment."""
        text, batcher = "".join(surfaces), self.batcher
        if not text.strip():
            return []
        is_said = np.array([not surface.isspace() for surface in surfaces])
        samples = np.array([(span.start, span.end) for span in spans])[is_said] * self.emitter.windows.stride
        spikes = (samples - len(batcher.padding)) / batcher.rate
        letters = letters_in_a_token(len(self.model.codec.surfaces))
        times = np.zeros((len(spans), 2))
        times[is_said] = cover_sounds(spikes, clip.meter.levels(), letters, clip.duration)
        owners = np.repeat(np.arange(len(spans)), list(map(len, surfaces)))  # each character's token
        words = []
        for left, right in word_spans(text):
            first, last = owners[left], owners[right - 1]
            # A word that was heard in the added silence still has a length.
            start = round(max(min(times[first, 0].item(), clip.duration - _SHORTEST_WORD), 0), 3)
            end = max(times[last, 1].item(), round(start + _SHORTEST_WORD, 3))
            confidence = sum(span.probability for span in spans[first : last + 1]) / int(last + 1 - first)
            words.append(Word(word=text[left:right], start=start, end=end, confidence=round(confidence, 3)))
        return words
