"""What ``framework.load`` returns for a recognition model of any family."""

import itertools
import logging
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import TYPE_CHECKING, Any, overload

from framework.data.audio_inputs import Audio, Clips, named_clips
from framework.inference import decoding_choices
from framework.inference.alignment.aligner import Aligner, check_text
from framework.inference.batching import MIN_SECONDS, Batcher
from framework.inference.decoding import AbsDecoding, Recognition
from framework.inference.options import DEFAULT_MODEL, DETECT_LANGUAGE, SearchOptions
from framework.inference.predictor import Predictor, one_or_all, with_ids
from framework.inference.results import Transcript
from framework.text.languages import check_language, primary_language
from framework.utils.errors import ClipError, UserError

if TYPE_CHECKING:
    from framework.models.asr import AbsASRModel

logger = logging.getLogger(__name__)


class Recognizer(Predictor):
    """Transcribes and aligns audio of any length, with the decoding that the model names."""

    def __init__(self, model: "AbsASRModel", batcher: Batcher) -> None:
        super().__init__(model, batcher)
        self.codec = model.codec
        self.decoding: AbsDecoding = decoding_choices.get_class(model.decoding)(model, batcher)
        self.language: str | None = None  # for the calls that name none

    @overload
    def transcribe(self, audio: Audio, *, audio_track: int | None = None, **settings: Any) -> Transcript: ...

    @overload
    def transcribe(self, audio: Clips, *, audio_track: int | None = None, **settings: Any) -> list[Transcript]: ...

    def transcribe(
        self, audio: Audio | Clips, *, audio_track: int | None = None, **settings: Any
    ) -> Transcript | list[Transcript]:
        """Transcribe one clip, or many in batches. The settings are the fields of ``SearchOptions``."""
        return one_or_all(audio, self.transcribe_each(named_clips(audio, audio_track), **settings))

    def transcribe_each(self, clips: Iterable[tuple[str, Audio]], **settings: Any) -> Iterator[Transcript | ClipError]:
        """For each (id, audio) in order, its transcript or what is wrong with it. An empty id gets no warnings."""
        options = SearchOptions.from_keywords(settings)
        options = replace(options, language=options.language or self.language)
        options.refuse_all_but((*self.decoding.settings, "language"))
        language = self._own_language(options)
        for uid, result in with_ids(clips, lambda audios: self.decoding.transcribe(audios, options)):
            if isinstance(result, ClipError):
                yield result
                continue
            if uid and not result.clip.has_sound:
                reason = "too short" if result.clip.duration < MIN_SECONDS else "silent"
                logger.warning("%s: the audio is %s", uid, reason)
            elif uid and not (result.clip.has_speech or result.words):
                logger.warning("%s: no speech was found. To transcribe it all the same, add --vad false.", uid)
            transcript = _transcript(uid, result)
            transcript["language"] = result.language or language
            transcript.update(result.tags)  # type: ignore[typeddict-item]
            if options.nbest:
                transcript["nbest"] = result.nbest
            yield transcript

    @overload
    def align(  # type: ignore[overload-overlap]  # a path and a pair are iterable too
        self,
        audio: Audio,
        text: str,
        language: str | None = None,
        *,
        audio_track: int | None = None,
        verbatim: bool = False,
    ) -> Transcript: ...

    @overload
    def align(
        self,
        audio: Clips,
        text: str,
        language: str | None = None,
        *,
        audio_track: int | None = None,
        verbatim: bool = False,
    ) -> list[Transcript]: ...

    def align(
        self,
        audio: Audio | Clips,
        text: str,
        language: str | None = None,
        *,
        audio_track: int | None = None,
        verbatim: bool = False,
    ) -> Transcript | list[Transcript]:
        """Time each word of a known text. ``language``, by default the model's, lets numbers be spelled out.

        Speech that the text lacks is skipped, and words that are not said are marked, unless the text is ``verbatim``.
        """
        if not isinstance(text, str):
            raise UserError("align takes the audio first, and then the text as a string")
        check_text(text)
        clips = ((uid, clip, text) for uid, clip in named_clips(audio, audio_track))
        return one_or_all(audio, self.align_each(clips, language, verbatim))

    def align_each(
        self, clips: Iterable[tuple[str, Audio, str]], language: str | None = None, verbatim: bool = False
    ) -> Iterator[Transcript | ClipError]:
        """For each (id, audio, text) in order, its alignment or what is wrong with it."""
        check_language(language)
        named, texts = itertools.tee(clips)
        aligner = Aligner(self.decoding, language or self.language, verbatim)
        pairs = ((uid, audio) for uid, audio, _ in named)
        for uid, result in with_ids(pairs, lambda audios: aligner(audios, (text for *_, text in texts))):
            yield result if isinstance(result, ClipError) else {**_transcript(uid, result), "skipped": result.skipped}

    def _own_language(self, options: SearchOptions) -> str | None:
        """That of a model which cannot be told one. Naming it is harmless, as is any name if it records none."""
        own = self.codec.cleaner.language
        if self.decoding.takes_language or options.language in (None, DETECT_LANGUAGE):
            return own
        if own not in (None, given := primary_language(options.language)):
            raise UserError(
                f"this model only transcribes '{own}'. For '{given}', use one such as {DEFAULT_MODEL}, "
                "or if it has adapters for each language, give the language when you load it."
            )
        return given


def _transcript(uid: str, result: Recognition) -> Transcript:
    text, duration = " ".join(result.text.split()), round(result.clip.duration, 3)
    return Transcript(id=uid, text=text, duration=duration, words=result.words)
