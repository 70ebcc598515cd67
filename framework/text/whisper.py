"""Whisper's byte-level BPE, with its control and language tokens."""

import codecs
import re
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from tokenizers import AddedToken, Tokenizer, decoders, models, pre_tokenizers

from framework.text.cleaner import TextCleaner
from framework.text.codec import FileOrList, TextCodec, read_symbols
from framework.text.languages import primary_language
from framework.text.vocabulary import Vocabulary
from framework.utils.errors import UserError, first_line
from framework.utils.files import read_text

END_OF_TEXT, START_OF_TRANSCRIPT, NO_TIMESTAMPS = "<|endoftext|>", "<|startoftranscript|>", "<|notimestamps|>"
_CONTROL = re.compile(r"<\|.+\|>")
_LANGUAGE = re.compile(r"<\|([a-z]{2,3})\|>")
_TIMESTAMP_SECONDS, _TIMESTAMPS = 0.02, 1501
_TIMESTAMP = re.compile(r"<\|[\d.]+\|>")
# Standard codes, and the token that stands in where a model has none of that name.
_OTHER_CODES = {"jv": "jw", "he": "iw", "nb": "no", "fil": "tl", "cmn": "zh", "yue": "zh"}
_STANDARD_CODES = {"jw": "jv", "iw": "he"}
_UNSPACED_SAMPLES = dict(zh="字", cmn="字", yue="字", ja="字", th="ก", lo="ກ", my="က", km="ក", bo="ཀ")
# A byte-level token spells a printable byte as itself, and the others as the characters from U+0100 on.
_PRINTABLE = [*range(0x21, 0x7F), *range(0xA1, 0xAD), *range(0xAE, 0x100)]
_BYTE_OF_LETTER = {0x100 + rank: byte for rank, byte in enumerate(sorted(set(range(256)) - set(_PRINTABLE)))}


def tokenizer_json(pieces: Mapping[str, int], merges: Sequence[tuple[str, str]], added: Sequence[str]) -> str:
    """The content of a ``tokenizer.json``. The ``added`` tokens take the ids after the pieces."""
    tokenizer = Tokenizer(models.BPE(dict(pieces), list(merges)))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    special = {token for token in added if _CONTROL.fullmatch(token) and not _TIMESTAMP.fullmatch(token)}
    # In one call, since each builds the matcher of all added tokens again.
    tokenizer.add_tokens([AddedToken(token, special=token in special, normalized=False) for token in added])
    return tokenizer.to_str()


class WhisperCodec(TextCodec):
    """Turns a transcript into token ids and back, with its case and punctuation. The cleaner is for scoring only.

    Args:
        tokenizer: a ``tokenizer.json`` with one entry for each row of the model's embedding, or that file's lines.
        language: the model's own. With none, it is told from the speech.
    """

    writes_any_text = True

    def __init__(
        self,
        tokenizer: FileOrList,
        non_linguistic_symbols: FileOrList | None = None,
        cleaner: str | None = "default",
        language: str | None = None,
    ) -> None:
        self.cleaner = TextCleaner(cleaner, language, read_symbols(non_linguistic_symbols))
        content = read_text(Path(tokenizer)) if isinstance(tokenizer, str | Path) else "\n".join(tokenizer)
        try:
            self.bpe = Tokenizer.from_str(content)
        except Exception as error:  # the library raises nothing more specific
            raise UserError(f"the Whisper tokenizer cannot be read: {first_line(error)}") from None
        tokens = [self.bpe.id_to_token(index) or "" for index in range(self.bpe.get_vocab_size())]
        self.vocabulary = Vocabulary(tokens)
        self._added = {index: token.content for index, token in self.bpe.get_added_tokens_decoder().items()}
        # Whatever is not text: the tokens below, the languages and the timestamps.
        self.control_ids = sorted(index for index, token in self._added.items() if _CONTROL.fullmatch(token))
        self.end_id = self._control_id(END_OF_TEXT)
        self.start_id = self._control_id(START_OF_TRANSCRIPT)
        self.previous_id = self._control_id("<|startofprev|>")
        self.transcribe_id = self._control_id("<|transcribe|>")
        self.translate_id = self._control_id("<|translate|>")
        self.no_speech_id = self._control_id("<|nospeech|>", "<|nocaptions|>")
        self.no_timestamps_id = self._control_id(NO_TIMESTAMPS)
        first_timestamp = self.no_timestamps_id + 1
        self.timestamp_ids = range(first_timestamp, min(first_timestamp + _TIMESTAMPS, len(tokens)))
        codes = ((match[1], index) for index in self.control_ids if (match := _LANGUAGE.fullmatch(tokens[index])))
        self.language_ids = {_STANDARD_CODES.get(code, code): index for code, index in codes}

    def _control_id(self, *names: str) -> int:
        for name in names:
            if (index := self.bpe.token_to_id(name)) is not None:
                return index
        raise UserError(f"the Whisper tokenizer has no {names[0]}")

    def language_id(self, code: str) -> int | None:
        """The token for a code such as ``fa`` or ``zh-TW``, if there is one."""
        language = primary_language(code) or ""
        return self.language_ids.get(language, self.language_ids.get(_OTHER_CODES.get(language, "")))

    def encode(self, text: str) -> list[int]:
        """Text tokens only, with the space that Whisper writes before its first word."""
        text = "".join(f" {word}" for word in unicodedata.normalize("NFC", text).split())
        parts = re.split(r"(?<=<)(?=\|)", text)  # so that what looks like a control token stays text
        return [index for part in parts for index in self.bpe.encode(part, add_special_tokens=False).ids]

    def timed(self, ids: Iterable[int], start: float, end: float) -> list[int]:
        """A segment's tokens between the timestamps of these seconds."""
        last = len(self.timestamp_ids) - 1
        opening, closing = (self.timestamp_ids[min(round(time / _TIMESTAMP_SECONDS), last)] for time in (start, end))
        return [opening, *ids, closing]

    def texts(self, ids: Iterable[int]) -> list[str]:
        """The text that each token completes. A character of several tokens goes to the last; a broken one is lost."""
        decoder = codecs.getincrementaldecoder("utf-8")(errors="ignore")
        return [decoder.decode(self._bytes(index)) for index in ids]

    def script_sample(self) -> str:
        """The tokens cover every script, so only the language can tell."""
        return _UNSPACED_SAMPLES.get(self.cleaner.language or "", "a")

    def _bytes(self, index: int) -> bytes:
        token = self.vocabulary.tokens[index]
        if index in self._added:
            return b"" if _CONTROL.fullmatch(token) else token.encode()
        return token.translate(_BYTE_OF_LETTER).encode("latin-1", errors="ignore")
