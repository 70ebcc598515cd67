"""Live recognition: from audio that is still arriving to partial and final text, with any model."""

import threading
import time
from collections import Counter, deque
from collections.abc import Generator, Iterable, Mapping
from contextlib import nullcontext, suppress
from typing import Any

from framework.inference.batching import GuessedAudio
from framework.inference.endpointing import Endpointer, Utterance
from framework.inference.options import DETECT_LANGUAGE, LiveOptions
from framework.inference.predictor import one_or_all
from framework.inference.recognizer import Recognizer
from framework.inference.results import LiveResult, Transcript
from framework.inference.streaming import PieceReader, Stream
from framework.inference.vad import find_speech
from framework.utils.errors import UserError
from framework.utils.interruption import Interrupted, Interruption

_MOST_WAITING = 3  # utterances; the source is not read further until the model has caught up
_PARTIAL_SECONDS = 0.5  # the least new audio for which an utterance is decoded again
_PARTIAL_SHARE = 0.5  # of the time, at most, goes to that
_LANGUAGE_LEAD_SECONDS = 10  # of speech, by which a language must be ahead to become that of the stream


class LiveRecognizer:
    """Recognises one live source, an utterance at a time.

    An utterance's final text is what ``transcribe`` gives for it. Until then, a model that streams gives partial text
    chunk by chunk. Any other decodes the utterance so far again and again, and breaks off when a final may be due.

    Args:
        recognizer: what ``framework.load`` returns.
        sample_rate: of the pieces.
        pause_seconds: the silence that ends an utterance.
        partials: whether to give partial results.
        settings: keywords of ``transcribe``, such as ``language``.
    """

    def __init__(
        self,
        recognizer: Recognizer,
        sample_rate: int,
        *,
        pause_seconds: float = LiveOptions.pause_seconds,
        partials: bool = LiveOptions.partials,
        **settings: Any,
    ) -> None:
        recognizer.require("transcribe")
        self.options = LiveOptions(pause_seconds, partials)
        if settings.get("nbest"):
            raise UserError("--nbest does not apply to live recognition")
        list(recognizer.transcribe_each([], **settings))  # which refuses a setting that does not suit the model
        sample_rate = round(sample_rate)  # audio libraries often give a float
        self.recognizer, self.sample_rate, self.settings = recognizer, sample_rate, settings
        self._reader = PieceReader(sample_rate)
        self._stream: Stream | None = None
        with suppress(UserError):  # the model cannot stream
            self._stream = Stream(recognizer, sample_rate)
        self._streamed = 0  # samples of the current utterance
        self._language_seconds: Counter[str] = Counter()
        self._shown: LiveResult | None = None  # the current utterance's latest partial
        self._tried: Utterance | None = None  # the latest that was taken for a partial
        self._draft: tuple[Utterance, Transcript | None] | None = None  # the latest that was decoded to its end
        self._draft_seconds = 0.0

        # One thread reads the source and finds the utterances, and the caller's decodes them. They share these.
        self._changed = threading.Condition()
        self._endpointer = Endpointer(sample_rate, pause_seconds, recognizer.batcher.vad)
        self._ended: deque[Utterance] = deque()
        self._interruption = Interruption()  # of the work on ``_tried``
        self._is_started = self._is_stopped = False
        self._error: BaseException | None = None

    def transcribe(self, pieces: Iterable[Any]) -> Generator[LiveResult, None, None]:
        """Yield results until the pieces end or ``stop`` is called. Another thread reads the pieces meanwhile.

        A piece is a (samples,) or (samples, channels) array of any length, float or int16. If reading fails, the
        exception comes after the text of what was heard until then.
        """
        if self._is_started:
            raise UserError("a LiveRecognizer takes one source. Make a new one for the next.")
        self._is_started = True
        threading.Thread(target=self._listen, args=[pieces], name="live audio", daemon=True).start()
        try:
            while task := self._next_task():
                utterance, has_ended = task
                if result := self._final(utterance) if has_ended else self._partial(utterance):
                    yield result
        finally:
            self.stop()
            self._stream = None  # see Endpointer.finish
        if self._error:
            raise self._error

    def stop(self) -> None:
        """Hear no more, from any thread. The utterance that is going on still gets its final result."""
        with self._changed:
            if not self._is_stopped:
                self._is_stopped = True
                self._add(self._endpointer.finish())

    def run_model(
        self, audio: GuessedAudio, settings: Mapping[str, Any], interruption: Interruption | None
    ) -> Transcript:
        """Transcribe an utterance. One that has not ended comes with an interruption. The server overrides this."""
        with interruption or nullcontext():
            return one_or_all(audio, self.recognizer.transcribe_each([("", audio)], **settings))

    def _listen(self, pieces: Iterable[Any]) -> None:
        try:
            for piece in pieces:
                for samples in self._reader.read(piece):
                    with self._changed:
                        self._changed.wait_for(lambda: len(self._ended) < _MOST_WAITING or self._is_stopped)
                        if not self._is_stopped:
                            self._add(self._endpointer.push(samples))
                if self._is_stopped:
                    break
        except BaseException as error:
            if not self._is_stopped:
                self._error = error
        self.stop()

    def _add(self, ended: list[Utterance]) -> None:
        self._ended += ended
        due = self._ended[0] if self._ended else self._endpointer.ending
        if due and due != self._tried:
            self._interruption.set()
        self._changed.notify_all()

    def _next_task(self) -> tuple[Utterance, bool] | None:
        """Wait for an utterance to work on, and say whether it has ended. None follows the last."""
        with self._changed:
            self._changed.wait_for(lambda: self._ended or self._is_stopped or self._unfinished())
            if self._ended:
                self._changed.notify_all()
                return self._ended.popleft(), True
            if self._is_stopped or (utterance := self._unfinished()) is None:
                return None
            self._tried, self._interruption = utterance, Interruption()
            return utterance, False

    def _unfinished(self) -> Utterance | None:
        """The current utterance, if it is time to decode it."""
        if not self._stream and (ending := self._endpointer.ending):
            # A head start: if the pause goes on, this is the final text.
            return None if ending == self._tried else ending
        current = self._endpointer.current
        if not (self.options.partials and current and current.is_certain):
            return None
        wait = 0 if self._stream else max(_PARTIAL_SECONDS, self._draft_seconds / _PARTIAL_SHARE)
        since = max(self._tried.end if self._tried else 0, current.speech_start)
        return current if current.end > since + wait * self.sample_rate else None

    def _partial(self, utterance: Utterance) -> LiveResult | None:
        if self._stream:
            text = self._stream.feed(utterance.samples[self._streamed :])
            self._streamed = len(utterance.samples)
        else:
            began = time.monotonic()
            try:
                transcript = self._decode(utterance, self._interruption)
            except Interrupted:
                return None
            self._draft, self._draft_seconds = (utterance, transcript), time.monotonic() - began
            text = transcript["text"] if transcript and self.options.partials else ""
        if not text or (self._shown and text == self._shown["text"]):
            return None
        start, end = (round(sample / self.sample_rate, 3) for sample in (utterance.speech_start, utterance.end))
        self._shown = LiveResult(type="partial", text=text, start=start, end=end)
        return self._shown.copy()

    def _final(self, utterance: Utterance) -> LiveResult | None:
        transcript = self._draft[1] if self._draft and self._draft[0] == utterance else self._decode(utterance, None)
        shown, self._shown, self._draft = self._shown, None, None
        if self._streamed:
            self._stream, self._streamed = Stream(self.recognizer, self.sample_rate), 0
        if not (transcript and (words := transcript["words"])):
            # Partial text that turned out to be noise is taken back.
            return shown and LiveResult(
                type="final", text="", start=shown["start"], end=shown["end"], words=[], language=None
            )
        offset = utterance.start / self.sample_rate
        for word in words:
            word["start"], word["end"] = round(offset + word["start"], 3), round(offset + word["end"], 3)
        start, end, language = words[0]["start"], words[-1]["end"], transcript["language"]
        self._count_language(language, end - start)
        return LiveResult(type="final", text=transcript["text"], start=start, end=end, words=words, language=language)

    def _decode(self, utterance: Utterance, interruption: Interruption | None) -> Transcript | None:
        """None for a sound that is no speech, which the detector for recordings tells better, by hearing it whole."""
        if self.recognizer.batcher.vad and not (
            utterance.is_certain or find_speech(utterance.samples, self.sample_rate)
        ):
            return None
        guess = self._draft[1]["text"] if self._draft and self._draft[1] else ""
        return self.run_model(GuessedAudio(utterance.samples, self.sample_rate, guess), self.settings, interruption)

    def _count_language(self, language: str | None, seconds: float) -> None:
        """A word or two seldom show their language, so the stream keeps to one as soon as that is clear."""
        named = self.settings.get("language") or self.recognizer.language or self.recognizer.codec.cleaner.code
        if language and named in (None, DETECT_LANGUAGE) and self.recognizer.decoding.takes_language:
            self._language_seconds[language] += round(seconds)
            if 2 * self._language_seconds[language] - self._language_seconds.total() >= _LANGUAGE_LEAD_SECONDS:
                self.settings = self.settings | {"language": language}
