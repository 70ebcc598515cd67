"""Spelling a written text in a model's tokens, word by word, for alignment."""

import re
import unicodedata
from dataclasses import dataclass

from framework.text.cleaner import TextCleaner, without_accents
from framework.text.codec import TextCodec
from framework.text.phonology import Phonology
from framework.text.scripts import UNSPACED, drop_idle_spaces, word_spans
from framework.text.vocabulary import SPACE
from framework.utils.errors import UserError


@dataclass
class SpelledWord:
    written: str
    first: int  # its range in the token sequence
    end: int
    is_known: bool


def spell(text: str, codec: TextCodec, cleaner: TextCleaner, wildcard: int) -> tuple[list[int], list[SpelledWord]]:
    """Return the tokens, with ``wildcard`` for whatever the model cannot spell, and the words as written."""
    tokens: list[int] = []
    words: list[SpelledWord] = []
    space, previous, opening, last_end = codec.vocabulary.find(SPACE), "", "", 0
    in_context = _read_in_context(text, codec)
    for start, end in word_spans(text):
        written, is_apart = text[start:end], start > last_end
        last_end = end
        spoken = cleaner(written)
        if not spoken and not any(unicodedata.category(letter)[0] == "S" or letter in "&%@#" for letter in written):
            # Punctuation is not said. It stays with the word beside it.
            if words:
                words[-1].written += " " * is_apart + written
            else:
                opening += written
            continue
        if space is not None and words and is_apart and " " in drop_idle_spaces(f"{previous[-1:]} {spoken[:1]}"):
            tokens.append(space)
        first = len(tokens)
        for index in _token_ids(in_context.get(start) or codec.tokenizer.tokenize(spoken), codec) or [None]:
            if index is not None or tokens[first:][-1:] != [wildcard]:
                tokens.append(wildcard if index is None else index)
        words.append(SpelledWord(opening + written, first, len(tokens), wildcard not in tokens[first:]))
        previous, opening = spoken, ""
    if not words:
        raise UserError("the text has no words to align")
    return tokens, words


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


def _token_ids(tokens: list[str], codec: TextCodec) -> list[int | None]:
    ids = []
    for token in tokens:
        index = codec.vocabulary.find(token)
        if index is None:  # an English model can still place "café"
            index = codec.vocabulary.find(without_accents(token))
        if index is not None or token not in ("'", SPACE):
            ids.append(index)
    return ids
