"""Cutting cleaned text into characters, words or sentencepiece units."""

import io
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import sentencepiece

from framework.text.cleaner import TextCleaner
from framework.text.vocabulary import SPACE, escape, unescape
from framework.utils.errors import UserError, first_line
from framework.utils.lazy import import_object

if TYPE_CHECKING:
    from framework.text.phonology import Phonology

PHONOLOGIES = {"pinyin": "framework.text.mandarin:Mandarin", "arpabet": "framework.text.english:English"}


class Tokenizer(ABC):
    @abstractmethod
    def tokenize(self, text: str) -> list[str]: ...

    @abstractmethod
    def surface(self, token: str) -> str:
        """The text that a token stands for, with a space where it starts a word."""


class CharTokenizer(Tokenizer):
    def __init__(self, cleaner: TextCleaner) -> None:
        self.cleaner = cleaner

    def tokenize(self, text: str) -> list[str]:
        tokens: list[str] = []
        for position, part in enumerate(self.cleaner.split_at_symbols(text)):
            tokens += [escape(part)] if position % 2 else [SPACE if letter == " " else letter for letter in part]
        return tokens

    def surface(self, token: str) -> str:
        return " " if token == SPACE else unescape(token)


class WordTokenizer(Tokenizer):
    def tokenize(self, text: str) -> list[str]:
        return [escape(word) for word in text.split()]

    def surface(self, token: str) -> str:
        return " " + unescape(token)


class BpeTokenizer(Tokenizer):
    def __init__(self, path: Path) -> None:
        try:
            self.processor = sentencepiece.SentencePieceProcessor(model_file=str(path))
        except (OSError, RuntimeError) as error:
            raise UserError(f"cannot read the sentencepiece model {path}: {first_line(error)}") from None
        pieces = map(self.processor.id_to_piece, range(len(self.processor)))
        # As LibriSpeech's models are. Symbols such as <unk> and [noise] do not count.
        self.is_upper_case = "".join(piece for piece in pieces if piece[0] not in "<[\ufffd").isupper()

    def tokenize(self, text: str) -> list[str]:
        if self.is_upper_case:
            text = " ".join(word if word[0] in "<[" else word.upper() for word in text.split())
        return [escape(piece) for piece in self.processor.encode(text, out_type=str)]

    def surface(self, token: str) -> str:
        return unescape(token).replace("▁", " ")


def build_phonology(token_type: str) -> "Phonology":
    # Imported here, because the dictionaries are slow to load.
    return import_object(PHONOLOGIES[token_type])()


def build_tokenizer(token_type: str, cleaner: TextCleaner, bpemodel: str | Path | None) -> Tokenizer:
    if token_type in PHONOLOGIES:
        return build_phonology(token_type)
    if token_type == "char":
        return CharTokenizer(cleaner)
    if token_type == "word":
        return WordTokenizer()
    if token_type != "bpe":
        raise UserError(f"unknown token_type '{token_type}'. Choose from: char, word, bpe.")
    if bpemodel is None:
        raise UserError("token_type bpe needs a bpemodel")
    return BpeTokenizer(Path(bpemodel))


def train_bpe(texts: Iterable[str], size: int, symbols: Sequence[str]) -> bytes:
    """Return a sentencepiece model of at most ``size`` units that reproduces its text exactly."""
    model = io.BytesIO()
    try:
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=iter(sorted(filter(None, texts))),
            model_writer=model,
            model_type="bpe",
            vocab_size=size,
            hard_vocab_limit=False,
            character_coverage=1.0,
            normalization_rule_name="identity",
            user_defined_symbols=list(symbols),
            max_sentence_length=1 << 20,
            unk_piece="\ufffdunk",  # sentencepiece would cut a literal <unk> out of the text
            bos_id=-1,
            eos_id=-1,
            minloglevel=2,
        )
    except RuntimeError as error:
        raise UserError(f"cannot train {size} BPE units (--nbpe): {first_line(error).rpartition('] ')[2]}") from None
    return model.getvalue()
