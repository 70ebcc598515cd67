"""Spelling a written text in a model's tokens, word by word, for alignment."""

import re
import unicodedata
from collections import deque
from dataclasses import dataclass

from framework.text.cleaner import TextCleaner, without_accents
from framework.text.codec import TextCodec
from framework.text.numbers import spell_words
from framework.text.phonology import Phonology
from framework.text.scripts import UNSPACED, drop_idle_spaces, word_spans
from framework.text.tokenizers import SubwordTokenizer
from framework.text.vocabulary import SPACE, WORD_START
from framework.utils.errors import ClipError, UserError


@dataclass
class SpelledWord:
    written: str
    first: int  # its range in the token sequence
    end: int
    is_known: bool


def spell(text: str, codec: TextCodec, language: str | None, wildcard: int) -> tuple[list[int], list[SpelledWord]]:
    """Return the tokens, with ``wildcard`` for whatever the model cannot spell, and the words as written."""
    tokens: list[int] = []
    words: list[SpelledWord] = []
    space, previous, opening, last_end = codec.vocabulary.find(SPACE), "", "", 0
    in_context = _read_in_context(text, codec)
    spoken_words = _spoken_words(text, codec, language)
    pieces_in_context, inside_a_piece = _cut_in_context(spoken_words, codec)
    for (start, end), spoken in spoken_words.items():
        written, is_apart = text[start:end], start > last_end
        last_end = end
        if not spoken and not any(unicodedata.category(letter)[0] == "S" or letter in "&%@#" for letter in written):
            # Punctuation is not said. It stays with the word beside it.
            if words:
                words[-1].written += " " * is_apart + written
            else:
                opening += written
            continue
        if (units := pieces_in_context.get(start)) is None:
            units = in_context.get(start) or _tokenize(spoken, codec)
        if units[:1] == [WORD_START]:  # a space, which a model may emit long before the word
            separator, units = codec.vocabulary.find(WORD_START), units[1:]
        elif is_apart and " " in drop_idle_spaces(f"{previous[-1:]} {spoken[:1]}"):
            separator = space
        else:
            separator = None
        if separator is not None and words:
            tokens.append(separator)
        first = len(tokens) - 1 if start in inside_a_piece else len(tokens)
        for index in _token_ids(units, codec):
            if index is not None or tokens[first:][-1:] != [wildcard]:
                tokens.append(wildcard if index is None else index)
        if first == len(tokens):
            tokens.append(wildcard)
        words.append(SpelledWord(opening + written, first, len(tokens), wildcard not in tokens[first:]))
        previous, opening = spoken, ""
    if not words:
        raise UserError("the text has no words to align")
    return tokens, words


def _spoken_words(text: str, codec: TextCodec, language: str | None) -> dict[tuple[int, int], str]:
    """Each word's cleaned form by its range in the text. Numbers are read in their sentence."""
    language = language or (codec.tokenizer.language if isinstance(codec.tokenizer, Phonology) else codec.cleaner.code)
    cleaner, spans = TextCleaner("default", language, codec.cleaner.symbols, spells_numbers=False), word_spans(text)
    return {
        (start, end): cleaner(text[start:end] if text[start:end] in cleaner.symbols else said)
        for (start, end), said in zip(spans, spell_words(text, spans, language), strict=True)
    }


def _tokenize(spoken: str, codec: TextCodec) -> list[str]:
    try:
        return codec.tokenizer.tokenize(spoken)
    except ClipError:  # no pronunciation is known
        return []


def _read_in_context(text: str, codec: TextCodec) -> dict[int, list[str]]:
    """Each Hanzi's syllable by its place in the text, since its neighbours decide how it is said."""
    readings = {}
    if isinstance(codec.tokenizer, Phonology):
        for run in re.finditer(f"[{UNSPACED}]+", text):
            place = run.start()
            for word in codec.tokenizer.read(run[0]):
                if (found := text.find(word.written, place, run.end())) >= 0:
                    readings[found], place = [unit.token for unit in word.units], found + len(word.written)
    return readings


def _cut_in_context(
    spoken_words: dict[tuple[int, int], str], codec: TextCodec
) -> tuple[dict[int, list[str]], set[int]]:
    """Cut unspaced text into subword pieces as a whole, since one piece may cover several of its words.

    ``spoken_words`` has each word's cleaned form by its range in the text.
    Returns the pieces that begin in each word, by the word's place, and the places that lie inside a piece.
    """
    tokenizer = codec.tokenizer
    pieces_by_place: dict[int, list[str]] = {}
    inside_a_piece: set[int] = set()
    if not isinstance(tokenizer, SubwordTokenizer):
        return pieces_by_place, inside_a_piece

    def letters(pieces: list[str]) -> int:
        return sum(len(tokenizer.surface(piece).strip()) for piece in pieces)

    runs: list[dict[int, str]] = []  # of words with no space between them
    last_end = -1
    for (start, end), spoken in spoken_words.items():
        if start > last_end:
            runs.append({})
        if spoken:
            runs[-1][start] = spoken
        last_end = end
    for words in (run for run in runs if len(run) > 1):
        pieces = deque(tokenizer.tokenize("".join(words.values())))
        spare_letters = 0  # of the last piece, beyond the words so far
        for place, spoken in words.items():
            if spare_letters > 0:
                inside_a_piece.add(place)
            spare_letters -= letters(tokenizer.tokenize(spoken))
            pieces_by_place[place] = []
            while spare_letters < 0 and pieces:
                spare_letters += letters([pieces[0]])
                pieces_by_place[place].append(pieces.popleft())
    return pieces_by_place, inside_a_piece


def _token_ids(tokens: list[str], codec: TextCodec) -> list[int | None]:
    ids = []
    for token in tokens:
        index = codec.vocabulary.find(token)
        if index is None:  # an English model can still place "café"
            index = codec.vocabulary.find(without_accents(token))
        if index is not None or token not in ("'", SPACE):
            ids.append(index)
    return ids
