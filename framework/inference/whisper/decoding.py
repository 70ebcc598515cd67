"""The Whisper family's decoding."""

import functools
import itertools
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

import numpy as np
from torch import Tensor

from framework.data.audio_inputs import Audio
from framework.inference.batching import NOT_FINITE, Batcher, BatchLimits, Clip, Piece, finish_each
from framework.inference.decoding import Heard, PieceDecoding, Recognition
from framework.inference.options import DEFAULT_MODEL, DETECT_LANGUAGE, SearchOptions
from framework.inference.whisper.passages import Passage, PassageReader
from framework.inference.whisper.prompts import prompt_tokens
from framework.layers.onednn import onednn_products
from framework.models.asr.whisper import WhisperModel
from framework.text.languages import primary_language
from framework.utils.errors import ClipError, UserError

_BEAM_SIZE, _MAX_BEAM = 5, 64
_LANGUAGE_LEAD, _MOST_VOTERS = 10.0, 8  # the seconds of speech by which a language wins, and the pieces that vote
_LIGHT_CACHE = 6000  # a decoder's layers times its width, up to which a piece's keys and values take under 75 MB


class WhisperDecoding(PieceDecoding):
    """Decodes each piece on its own, so that pieces can be batched and no mistake carries over to the next."""

    settings = ("search", "beam_size", "hotwords", "language", "translate", "prompt")
    model: WhisperModel

    def __init__(self, model: WhisperModel, batcher: Batcher) -> None:
        super().__init__(model, batcher)
        self.window_seconds = min(batcher.window_seconds, model.window_seconds)
        self.prefers_one_batch = not model.decoder.prefers_workers

    def transcribe(self, audios: Iterable[Audio], options: SearchOptions) -> Iterator[Recognition | ClipError]:
        language = self._language(options)
        prompt, beam_size = prompt_tokens(self.model, options), _beam_size(options)
        reader = PassageReader(self.model, self._encode, prompt, options.translate, beam_size, self.batcher.vad)
        compute, prepare = functools.partial(_compute, reader), functools.partial(self._with_passages, reader, language)

        def finish(clip: Clip, pieces: Iterator[Piece]) -> Recognition:
            result = self.join(clip, pieces)
            result.language = primary_language(language or result.language)
            return result

        return finish_each(self.batcher(audios, self.cut, compute, _batch_limits(self.model), prepare), finish)

    def _language(self, options: SearchOptions) -> str | None:
        """The one to decode in, or None if it is to be told from the speech."""
        model = self.model
        if not model.multilingual:
            (own,) = model.languages
            if options.translate or primary_language(options.language) not in (None, DETECT_LANGUAGE, own):
                raise UserError(f"this model only transcribes '{own}'. Use one such as {DEFAULT_MODEL}.")
            return own
        language = options.language or model.codec.cleaner.code
        if language is None or language == DETECT_LANGUAGE:
            return None
        model.prefix(language)  # which refuses a language that the model lacks, before any audio is read
        return language

    def _with_passages(self, reader: PassageReader, language: str | None, pieces: Iterator[Piece]) -> Iterator[Piece]:
        """Give a recording's pieces their passages, all in one language. A lone piece's is told as it is decoded."""
        pieces = map(_with_passage, self.with_sound(pieces))
        ahead = list(itertools.islice(pieces, 2))
        pieces = itertools.chain(ahead, pieces)
        if language is None and len(ahead) > 1:
            language, voters = self._vote(reader, pieces)
            pieces = itertools.chain(voters, pieces)
        for piece in pieces:
            piece.prepared.language = language
            yield piece

    def _vote(self, reader: PassageReader, pieces: Iterator[Piece]) -> tuple[str, list[Piece]]:
        """A recording's language, and as many of its first pieces as it took to tell that."""
        seconds: Counter[str] = Counter()
        voters = []
        for piece in itertools.islice(pieces, _MOST_VOTERS):
            voters.append(piece)
            with self.batcher.running(), onednn_products():
                seconds.update(reader.seconds_by_language(piece.prepared))
            if 2 * max(seconds.values()) - seconds.total() >= _LANGUAGE_LEAD:
                break
        return max(seconds, key=seconds.__getitem__), voters

    def _encode(self, clips: list[np.ndarray]) -> list[Tensor]:
        """Each clip's (T, D) frames. A CPU is quickest with one at a time, which needs no padding and less memory."""
        encoded = []
        for batch in [[clip] for clip in clips] if self.batcher.on_cpu else [clips]:
            frames, lengths = self.model.encode(*self.batcher.pad_samples(batch))
            encoded += [row[:length] for row, length in zip(frames, lengths.tolist(), strict=True)]
        return encoded


def _with_passage(piece: Piece) -> Piece:
    piece.prepared = Passage(piece.samples, piece.speech or [], guess=piece.clip.guess)
    return piece


def _compute(reader: PassageReader, pieces: Sequence[Piece]) -> list[Heard | ClipError]:
    with onednn_products():
        results = reader([piece.prepared for piece in pieces])
    for piece in pieces:
        piece.prepared = None  # its frames are larger than its audio
    return [result or ClipError(NOT_FINITE) for result in results]


def _batch_limits(model: WhisperModel) -> BatchLimits:
    """A step of the decoder reads all its weights however few rows there are, so pieces of any length go together."""
    is_light = model.decoder.depth * model.decoder.size <= _LIGHT_CACHE
    rows, seconds = 16 if is_light else 8, model.window_seconds
    if not model.pad_input:  # the same memory holds more short clips
        rows, seconds = 4 * rows, seconds / 4
    return BatchLimits(
        cpu_rows=rows,
        seconds_per_row=seconds,
        pool_seconds_per_row=4 * seconds,
        cpu_padding_seconds=np.inf,
        least_seconds=seconds,
        prefers_workers=model.decoder.prefers_workers,
    )


def _beam_size(options: SearchOptions) -> int:
    if options.needs_decoder:
        raise UserError(f"--search {options.search} needs a CTC layer. Whisper has greedy and beam.")
    size = options.beam(_BEAM_SIZE, for_hotwords=False) or 1
    if size > _MAX_BEAM:
        raise UserError(f"--beam_size must be at most {_MAX_BEAM} for Whisper")
    return size
