"""The object that ``framework.load`` returns."""

import logging
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, overload

import numpy as np

from framework.data.audio_inputs import Audio, Clips, as_recording, is_one_clip, named_clips
from framework.decoders.greedy import TokenSpan
from framework.decoders.viterbi import forced_align
from framework.inference.ctc.emissions import MIN_SECONDS, ClipEmissions, Emitter
from framework.inference.ctc.search import Search
from framework.inference.ctc.spelling import spell
from framework.inference.options import SearchOptions
from framework.inference.results import Transcript, Word
from framework.models.asr.ctc_attention import ASRModel
from framework.text.languages import check_language
from framework.text.scripts import word_spans
from framework.utils.errors import ClipError, UserError

logger = logging.getLogger(__name__)

_LONGEST_SEGMENT = 30  # seconds; the cost of a joint search grows with the square of this
_SHORTEST_WORD = 0.01  # seconds
_WILDCARD_COST = 0.5  # a frame; enough that silence goes to the blanks around an unknown word


class Recognizer:
    """Transcribes and aligns audio of any length. A clip's result never depends on its batch.

    A clip is a path, bytes, a binary file, ``(array, rate)`` or ``{"array", "sampling_rate"}``. A list or a generator
    of clips gives a list of results. ``audio_track`` chooses among a file's audio tracks, from 0.
    """

    def __init__(self, model: ASRModel, emitter: Emitter) -> None:
        self.model = model
        self.emitter = emitter
        self.codec = model.codec

    @overload
    def transcribe(self, audio: Audio, *, audio_track: int | None = None, **settings: Any) -> Transcript: ...

    @overload
    def transcribe(self, audio: Clips, *, audio_track: int | None = None, **settings: Any) -> list[Transcript]: ...

    def transcribe(
        self, audio: Audio | Clips, *, audio_track: int | None = None, **settings: Any
    ) -> Transcript | list[Transcript]:
        """Transcribe one clip, or many in batches. For the settings, see ``transcribe_each``."""
        results = []
        for result in self.transcribe_each(named_clips(audio, audio_track), **settings):
            if isinstance(result, ClipError):
                raise result
            results.append(result)
        return results[0] if is_one_clip(audio) else results

    def transcribe_each(
        self, clips: Iterable[tuple[str, Audio]], nbest: int | None = None, **settings: Any
    ) -> Iterator[Transcript | ClipError]:
        """For each (id, audio) in order, its transcript or what is wrong with it.

        ``nbest`` adds a list of that many best texts. The settings are the fields of ``SearchOptions``.
        """
        decoder, emitter = self.model.decoder, self.emitter
        options = SearchOptions.from_keywords(settings).for_model(has_decoder=decoder is not None)
        search = Search(self.codec, options, nbest, decoder)
        # A frame to spare, so that a clip of one window is never cut.
        segment_frames = min(emitter.window, _LONGEST_SEGMENT * emitter.rate) // emitter.stride + 1
        ids: deque[str] = deque()  # of the clips that the emitter has taken, which may come from a generator

        def recordings() -> Iterator[Audio]:
            for uid, audio in clips:
                ids.append(uid)
                yield as_recording(audio)

        for clip in emitter(recordings(), with_encoding=options.needs_decoder):
            uid = ids.popleft()
            try:
                spans, alternatives = search(clip, segment_frames)
            except ClipError as error:
                yield ClipError(f"{uid}: {error}")
                continue
            if not clip.has_sound:
                logger.warning("%s: the audio is %s", uid, "too short" if clip.duration < MIN_SECONDS else "silent")
            surfaces = [self.codec.surfaces[span.token] for span in spans]
            text = "".join(surfaces)
            owners = np.repeat(np.arange(len(spans)), list(map(len, surfaces)))  # each character's token
            words = [
                self._word(text[start:end], spans[owners[start] : owners[end - 1] + 1], clip)
                for start, end in word_spans(text)
            ]
            result = Transcript(id=uid, text=" ".join(text.split()), duration=round(clip.duration, 3), words=words)
            if nbest:
                result["nbest"] = alternatives
            yield result

    @overload
    def align(  # type: ignore[overload-overlap]  # a path and a pair are iterable too
        self, audio: Audio, text: str, language: str | None = None, *, audio_track: int | None = None
    ) -> Transcript: ...

    @overload
    def align(
        self, audio: Clips, text: str, language: str | None = None, *, audio_track: int | None = None
    ) -> list[Transcript]: ...

    def align(
        self, audio: Audio | Clips, text: str, language: str | None = None, *, audio_track: int | None = None
    ) -> Transcript | list[Transcript]:
        """Time each word of a known text. ``language``, by default the model's, lets numbers be spelled out."""
        if not isinstance(text, str):
            raise UserError("align takes the audio first, and then the text as a string")
        check_language(language)
        results = [self._align(uid, clip, text, language) for uid, clip in named_clips(audio, audio_track)]
        return results[0] if is_one_clip(audio) else results

    def _align(self, uid: str, audio: Audio, text: str, language: str | None) -> Transcript:
        tokens, spelled = spell(text, self.codec, language, wildcard=len(self.codec.vocabulary))
        clip = next(self.emitter([audio]))
        try:
            spans = forced_align(_with_wildcard(clip), tokens, self.codec.vocabulary.blank_id)
            if not clip.has_sound:
                raise ClipError("the audio is silent or too short")
        except ClipError as error:
            raise ClipError(f"{uid}: {error}") from None
        words = []
        for word in spelled:
            words.append(timed := self._word(word.written, spans[word.first : word.end], clip))
            timed["aligned"] = word.is_known
            if not word.is_known:
                timed["confidence"] = 0.0
        return Transcript(id=uid, text=" ".join(text.split()), duration=round(clip.duration, 3), words=words)

    def _word(self, text: str, spans: Sequence[TokenSpan], clip: ClipEmissions) -> Word:
        start, end = self.emitter.seconds(spans[0].start, clip), self.emitter.seconds(spans[-1].end, clip)
        # A word that was heard in the added silence still has a length.
        start = round(max(min(start, clip.duration - _SHORTEST_WORD), 0), 3)
        end = max(end, round(start + _SHORTEST_WORD, 3))
        confidence = sum(span.probability for span in spans) / len(spans)
        return Word(word=text, start=start, end=end, confidence=round(confidence, 3))


def _with_wildcard(blocks: Iterable[np.ndarray]) -> Iterator[np.ndarray]:
    """Add a column for a token that matches whatever was said."""
    for block in blocks:
        yield np.concatenate([block, block.max(axis=1, keepdims=True) - _WILDCARD_COST], axis=1)
