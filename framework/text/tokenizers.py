"""Cutting cleaned text into characters, words or subword pieces."""

import codecs
import functools
import io
import itertools
import math
import re
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import sentencepiece

from framework.text.cleaner import TextCleaner
from framework.text.scripts import HAN_KANA, word_spans
from framework.text.vocabulary import RESERVED, SPACE, UNKNOWN, WORD_START, escape, unescape
from framework.utils.errors import UserError, first_line
from framework.utils.files import read_lines
from framework.utils.lazy import import_object

if TYPE_CHECKING:
    from framework.text.phonology import Phonology

PHONOLOGIES = {"pinyin": "framework.text.mandarin:Mandarin", "arpabet": "framework.text.english:English"}
_RANK_OFFSET = 10
_UNKNOWN_COST = 1000.0
_CONTINUED = "@@"
_BYTE_PIECE = re.compile("<0x([0-9A-F]{2})>")
_HAN_KANA, _LONE_LETTER = re.compile(f"[{HAN_KANA}]"), re.compile("[A-Za-z] ")


class Tokenizer(ABC):
    @abstractmethod
    def tokenize(self, text: str) -> list[str]: ...

    @abstractmethod
    def surface(self, token: str) -> str:
        """The text that a token stands for, with a space where it starts a word."""

    def in_context(self, surfaces: list[str]) -> list[str]:
        """The surfaces of a run of tokens, for a tokenizer where their neighbours change them."""
        return surfaces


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


class SubwordTokenizer(Tokenizer):
    """Pieces of words, in which ``▁`` is a space. A character that no piece has is a token of its own."""

    def __init__(self, cleaner: TextCleaner) -> None:
        self.cleaner = cleaner

    def surface(self, token: str) -> str:
        return " " if token == SPACE else unescape(token).replace(WORD_START, " ")

    def in_context(self, surfaces: list[str]) -> list[str]:
        """With sentencepiece's byte fallback, a character goes to the last of its bytes, and a broken one is lost."""
        decoder = codecs.getincrementaldecoder("utf-8")(errors="ignore")
        matches = map(_BYTE_PIECE.fullmatch, surfaces)
        return [
            decoder.decode(bytes.fromhex(match[1]) if match else surface.encode())
            for surface, match in zip(surfaces, matches, strict=True)
        ]


class BpeTokenizer(SubwordTokenizer):
    """Cuts text as a sentencepiece model does."""

    def __init__(self, cleaner: TextCleaner, path: Path) -> None:
        super().__init__(cleaner)
        self.processor = read_sentencepiece(path)
        self.pieces = set(map(self.processor.id_to_piece, range(len(self.processor))))
        # As LibriSpeech's models are. Symbols such as <unk> and [noise] do not count.
        self.is_upper_case = "".join(piece for piece in self.pieces if piece[0] not in "<[\ufffd").isupper()

    def tokenize(self, text: str) -> list[str]:
        if self.pieces.issuperset(self.cleaner.symbols):
            return self._encode(text)
        tokens: list[str] = []  # the model was trained without these symbols, and would cut them up
        for position, part in enumerate(self.cleaner.split_at_symbols(text)):
            tokens += [WORD_START, escape(part)] if position % 2 else self._encode(part.strip())
        return tokens

    def _encode(self, text: str) -> list[str]:
        if self.is_upper_case:
            text = " ".join(word if word[0] in "<[" else word.upper() for word in text.split())
        tokens: list[str] = []
        for piece in self.processor.encode(text, out_type=str):
            # sentencepiece returns a whole run of unknown characters as one piece.
            tokens += [escape(piece)] if piece in self.pieces else list(piece)
        return tokens


class PieceTokenizer(SubwordTokenizer):
    """Cuts text into the pieces of a token list, for a model that came without its sentencepiece model.

    Such a list has the commonest pieces first, so a piece's rank stands in for its lost probability, by Zipf's law.
    """

    def __init__(self, cleaner: TextCleaner, tokens: Sequence[str]) -> None:
        super().__init__(cleaner)
        self._by_surface: dict[str, tuple[float, str]] = {}  # the cost and the token
        for rank, token in enumerate(tokens):
            if token == SPACE or token not in RESERVED:
                self._by_surface.setdefault(self.surface(token), (math.log(rank + _RANK_OFFSET), token))
        for surface, entry in list(self._by_surface.items()):
            self._by_surface.setdefault(surface.lower(), entry)  # cleaned text is in lower case
        self._longest = max(map(len, self._by_surface), default=1)

    def tokenize(self, text: str) -> list[str]:
        tokens: list[str] = []
        for position, part in enumerate(self.cleaner.split_at_symbols(" " + text if text else "")):
            tokens += [escape(part)] if position % 2 else self._cheapest_pieces(part)
        return tokens[1:] if tokens[:1] == [SPACE] else tokens  # unlike ▁, it stands only between words

    def _cheapest_pieces(self, text: str) -> list[str]:
        best = [(0.0, 0, "")]  # for each prefix: its cost, and the start and the token of its last piece
        for end, letter in enumerate(text, start=1):
            choices = [(best[end - 1][0] + _UNKNOWN_COST, end - 1, SPACE if letter == " " else letter)]
            for start in range(max(end - self._longest, 0), end):
                if entry := self._by_surface.get(text[start:end]):
                    choices.append((best[start][0] + entry[0], start, entry[1]))
            best.append(min(choices))
        pieces, end = [], len(text)
        while end:
            _, end, token = best[end]
            pieces.append(token)
        return pieces[::-1]


class SegDictTokenizer(Tokenizer):
    """Han characters, and pieces of other words, of which all but a word's last end in ``@@``.

    Args:
        dictionary: a file with a word and its pieces on each line. Other words are cut into their longest pieces.
    """

    def __init__(self, cleaner: TextCleaner, tokens: Sequence[str], dictionary: str | Path | None) -> None:
        self.cleaner, self.dictionary = cleaner, dictionary
        self._known = set(tokens) - set(RESERVED)
        self._longest = max(map(len, tokens))

    @functools.cached_property
    def _entries(self) -> dict[str, list[str]]:
        """Read only once a text is cut, since transcribing needs none of its many lines."""
        lines = (line.split() for _, line in read_lines(Path(self.dictionary))) if self.dictionary else ()
        return {word: pieces for word, *pieces in lines if self._known.issuperset(pieces)}

    def tokenize(self, text: str) -> list[str]:
        tokens: list[str] = []
        for position, part in enumerate(self.cleaner.split_at_symbols(text)):
            if position % 2:
                tokens.append(escape(part))
                continue
            for word in (part[start:end].lower() for start, end in word_spans(part)):
                tokens += self._entries.get(word) or self._longest_pieces(word)
        return tokens

    def _longest_pieces(self, word: str) -> list[str]:
        pieces = []
        while len(word) > 1 and word not in self._known:
            ends = range(min(len(word) - 1, self._longest), 1, -1)
            end = next((end for end in ends if word[:end] + _CONTINUED in self._known), 1)
            pieces.append(word[:end] + _CONTINUED)
            word = word[end:]
        return [*pieces, word]

    def surface(self, token: str) -> str:
        """Here the space comes after a word's last piece."""
        if token == UNKNOWN:
            return ""
        if token.endswith(_CONTINUED) or _HAN_KANA.match(token):
            return token.removesuffix(_CONTINUED)
        return unescape(token) + " "

    def in_context(self, surfaces: list[str]) -> list[str]:
        """No space stands before a Han character, and letters that are said one by one are an abbreviation."""
        texts = list(surfaces)
        places = [place for place, surface in enumerate(surfaces) if surface]
        starts_a_word = True
        for place, following in itertools.pairwise(places):
            this, that = surfaces[place], surfaces[following]
            if starts_a_word and _LONE_LETTER.fullmatch(this) and _LONE_LETTER.fullmatch(that):
                texts[place], texts[following] = this.strip().upper(), that.upper()
            elif _HAN_KANA.match(that):
                texts[place] = texts[place].rstrip()
            starts_a_word = this.endswith(" ") or bool(_HAN_KANA.match(this))
        return texts


def read_sentencepiece(path: Path) -> sentencepiece.SentencePieceProcessor:
    try:
        return sentencepiece.SentencePieceProcessor(model_file=str(path))
    except (OSError, RuntimeError) as error:
        raise UserError(f"cannot read the sentencepiece model {path}: {first_line(error)}") from None


def build_phonology(token_type: str) -> "Phonology":
    # Imported here, because the dictionaries are slow to load.
    return import_object(PHONOLOGIES[token_type])()


def build_tokenizer(
    token_type: str, cleaner: TextCleaner, bpemodel: str | Path | None, tokens: Sequence[str] = ()
) -> Tokenizer:
    if token_type in PHONOLOGIES:
        return build_phonology(token_type)
    if token_type == "char":
        return CharTokenizer(cleaner)
    if token_type == "word":
        return WordTokenizer()
    if token_type in ("piece", "seg_dict") and not tokens:
        raise UserError(f"token_type {token_type} needs a token_list. To learn pieces from the text, use bpe.")
    if token_type == "piece":
        return PieceTokenizer(cleaner, tokens)
    if token_type == "seg_dict":
        return SegDictTokenizer(cleaner, tokens, bpemodel)
    if token_type != "bpe":
        raise UserError(f"unknown token_type '{token_type}'. Choose from: char, word, bpe, piece, seg_dict.")
    if bpemodel is None:
        raise UserError("token_type bpe needs a bpemodel")
    return BpeTokenizer(cleaner, Path(bpemodel))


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
