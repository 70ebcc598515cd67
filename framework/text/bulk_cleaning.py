"""Cleaning many texts at once, several times as fast as one by one."""

import itertools
from collections.abc import Iterable, Iterator

from framework.text.cleaner import TextCleaner
from framework.text.numbers import has_numerals
from framework.text.vocabulary import UNKNOWN

_TEXTS_AT_ONCE = 5000
_MOST_KNOWN_WORDS = 500_000  # in a script without spaces, each sentence is a new "word"
_SEPARATOR = "\u01c2"  # a letter without case, which cleaning leaves alone
_NEEDS_CONTEXT = "\0"  # which cleaning never leaves in a word


def clean_plain_texts(texts: Iterable[str], cleaner: TextCleaner) -> Iterator[tuple[str, str | None]]:
    """Each text with its cleaned form, or with None where it needs the cleaner itself, for a number or a symbol.

    In any other text, a word is cleaned alike wherever it stands. So each is cleaned once, and many in one call.
    """
    remaining, known = iter(texts), dict[str, str]()
    while batch := list(itertools.islice(remaining, _TEXTS_AT_ONCE)):
        if len(known) > _MOST_KNOWN_WORDS:
            known.clear()
        if cleaner.enabled:
            known |= _cleaned_words(set(" ".join(batch).split()).difference(known), cleaner)
        for text in batch:
            if not cleaner.enabled or (cleaner.symbols and len(cleaner.split_at_symbols(text)) > 1):
                yield text, None
                continue
            cleaned = cleaner.join_words(filter(None, map(known.__getitem__, text.split())))
            yield text, None if _NEEDS_CONTEXT in cleaned else cleaned


def all_for_scoring(texts: Iterable[str], cleaner: TextCleaner) -> Iterator[str]:
    """What ``cleaner.for_scoring`` gives for each text."""
    return (cleaner.for_scoring(text) if plain is None else plain for text, plain in clean_plain_texts(texts, cleaner))


def _cleaned_words(words: set[str], cleaner: TextCleaner) -> dict[str, str]:
    plain = [word for word in words if not (has_numerals(word) or UNKNOWN in word or _SEPARATOR in word)]
    cleaned = TextCleaner(language=cleaner.code)(f" {_SEPARATOR} ".join(plain)).split(_SEPARATOR)
    return dict.fromkeys(words, _NEEDS_CONTEXT) | dict(zip(plain, map(str.strip, cleaned), strict=False))
