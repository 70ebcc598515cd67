"""Spelling a written text in a model's tokens, word by word, for alignment."""

import itertools
import re
import unicodedata
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass

from framework.inference.word_times import word_boundary
from framework.text.cleaner import TextCleaner, without_accents
from framework.text.codec import TextCodec
from framework.text.numbers import spell_words
from framework.text.phonology import Phonology
from framework.text.scripts import UNSPACED, drop_idle_spaces, word_spans
from framework.text.tokenizers import SubwordTokenizer
from framework.text.vocabulary import SPACE, WORD_START
from framework.utils.errors import ClipError

WILDCARD = -1  # the token for whatever the model cannot spell, which matches any sound

_BREAK = re.compile(r"[^\w\s'’-]|[\r\n]")  # between two words


@dataclass(slots=True)
class SpelledWord:
    written: str  # with its punctuation
    spoken: str  # cleaned, with its numbers spelled out
    start: int  # its range in the text, without punctuation that stands apart
    stop: int
    follows_break: bool  # punctuation or a line's end
    first: int = 0  # its range in the token sequence
    end: int = 0
    is_known: bool = True


def read_words(text: str, language: str | None, symbols: Sequence[str] = ()) -> list[SpelledWord]:
    """The words of a text, with no tokens yet. Numbers are read in their sentence."""
    cleaner, spans = TextCleaner("default", language, symbols, spells_numbers=False), word_spans(text)
    said = []
    for (start, stop), spelled in zip(spans, spell_words(text, spans, language), strict=True):
        written = text[start:stop]
        spoken = cleaner(written if written in cleaner.symbols else spelled)
        if spoken or any(unicodedata.category(letter)[0] == "S" or letter in "&%@#" for letter in written):
            said.append((spoken, start, stop))
    # Punctuation is not said. It stays with the word beside it.
    cuts = [0, *(word_boundary(text, stop, start) for (*_, stop), (_, start, _) in itertools.pairwise(said)), len(text)]
    words: list[SpelledWord] = []
    for (spoken, start, stop), (left, right) in zip(said, itertools.pairwise(cuts), strict=False):
        follows_break = not words or bool(_BREAK.search(text, words[-1].stop - 1, start + 1))
        words.append(SpelledWord(" ".join(text[left:right].split()), spoken, start, stop, follows_break))
    return words


def spell(text: str, codec: TextCodec, language: str | None) -> tuple[list[int], list[SpelledWord]]:
    """A text's tokens and its words."""
    language = language or (codec.tokenizer.language if isinstance(codec.tokenizer, Phonology) else codec.cleaner.code)
    words = read_words(text, language, codec.cleaner.symbols)
    in_context = _read_in_context(text, codec)
    pieces_in_context, inside_a_piece = _cut_in_context(text, words, codec)
    tokens: list[int] = []
    space = codec.vocabulary.find(SPACE)
    for previous, word in zip([None, *words], words, strict=False):
        if (units := pieces_in_context.get(word.start)) is None:
            units = in_context.get(word.start) or _tokenize(word.spoken, codec)
        separator = None
        if units[:1] == [WORD_START]:  # a space, which a model may emit long before the word
            separator, units = codec.vocabulary.find(WORD_START), units[1:]
        elif previous and _are_spaced(previous, word):
            separator = space
        if separator is not None and previous:
            tokens.append(separator)
        word.first = len(tokens) - 1 if word.start in inside_a_piece else len(tokens)
        for index in _token_ids(units, codec):
            if index is not None or tokens[word.first :][-1:] != [WILDCARD]:
                tokens.append(WILDCARD if index is None else index)
        if word.first == len(tokens):
            tokens.append(WILDCARD)
        word.end, word.is_known = len(tokens), WILDCARD not in tokens[word.first :]
    return tokens, words


def _are_spaced(previous: SpelledWord, word: SpelledWord) -> bool:
    return " " in drop_idle_spaces(f"{previous.spoken[-1:]} {word.spoken[:1]}")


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


def _cut_in_context(text: str, words: list[SpelledWord], codec: TextCodec) -> tuple[dict[int, list[str]], set[int]]:
    """Cut unspaced text into subword pieces as a whole, since one piece may cover several of its words.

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
    for previous, word in zip([None, *words], words, strict=False):
        if not previous or _are_spaced(previous, word) or any(map(str.isspace, text[previous.stop : word.start])):
            runs.append({})
        if word.spoken:
            runs[-1][word.start] = word.spoken
    for run in (run for run in runs if len(run) > 1):
        pieces = deque(tokenizer.tokenize("".join(run.values())))
        spare_letters = 0  # of the last piece, beyond the words so far
        for place, spoken in run.items():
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
