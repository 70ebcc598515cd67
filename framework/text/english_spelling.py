"""Pronunciation by analogy: an unknown word's letters sound as they do in the known words that are spelled like it."""

import functools
import itertools
import re
import zlib
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

_VOWEL_SOUNDS = "AA|AE|AH|AO|AW|AY|EH|ER|EY|IH|IY|OW|OY|UH|UW"
# What each letter can stand for, besides nothing.
_SOUNDS = {
    **dict(a=_VOWEL_SOUNDS, e=f"{_VOWEL_SOUNDS}|Y UW|Y", i=f"{_VOWEL_SOUNDS}|Y", o=f"{_VOWEL_SOUNDS}|W AH|W"),
    **dict(u=f"{_VOWEL_SOUNDS}|Y UW|Y AH|Y UH|Y ER|W", y=f"{_VOWEL_SOUNDS}|Y", b="B", c="K|S|CH|SH", d="D|T|JH"),
    **dict(f="F|V", g="G|JH|ZH|F", h="HH", j="JH|Y|HH|ZH", k="K", l="L|AH L", m="M|AH M", n="N|NG", p="P|F", q="K"),
    **dict(r="R|ER", s="S|Z|SH|ZH", t="T|TH|DH|SH|CH", v="V", w="W|V|F", x="K S|G Z|K SH|Z", z="Z|S|T S|ZH"),
}
_WIDEST_CONTEXT = 7  # letters
_EXAMPLES_A_CONTEXT = 10
_WEIGHT_A_LETTER = 3  # by which a longer likeness counts for more


class Analogy:
    def __init__(self, lexicon: Mapping[str, Sequence[Sequence[str]]]) -> None:
        self.lexicon = lexicon
        # In no particular order, so that the first words with some letters in them are a fair sample.
        words = sorted(filter(re.compile("[a-z]+").fullmatch, lexicon), key=lambda word: zlib.crc32(word.encode()))
        self._text = f" {' '.join(words)} "

    def guess(self, word: str) -> list[str]:
        """Phones without stress, for a word of the letters a to z."""
        padded, votes = f" {word} ", [Counter[str]() for _ in word]
        for size in range(2, _WIDEST_CONTEXT + 1):
            for start in range(len(padded) - size + 1):
                examples = list(itertools.islice(self._examples(padded[start : start + size]), _EXAMPLES_A_CONTEXT))
                for sounds, offset in itertools.product(examples, range(size)):
                    if padded[start + offset] != " ":
                        # A letter at the edge of the likeness may have a neighbour that changes its sound.
                        depth = 1 + min(offset, size - 1 - offset)
                        weight = _WEIGHT_A_LETTER**size * depth**2 * _EXAMPLES_A_CONTEXT // len(examples)
                        votes[start + offset - 1][sounds[offset]] += weight
        phones = [phone for own in votes for sound, _ in own.most_common(1) for phone in sound.split()]
        return [phone for phone, _ in itertools.groupby(phones)]

    def _examples(self, letters: str) -> Iterator[Sequence[str]]:
        """The sound of each of these letters, in the words that have them."""
        for match in re.finditer(letters, self._text):
            start = self._text.rindex(" ", 0, match.start() + 1)
            word = self._text[start + 1 : self._text.index(" ", start + 1)]
            if sounds := _align(word, " ".join(phone.rstrip("012") for phone in self.lexicon[word][0]) + " "):
                yield ("", *sounds, "")[match.start() - start : match.end() - start]


@functools.lru_cache(1 << 16)
def _align(letters: str, phones: str) -> tuple[str, ...] | None:
    """Each letter's share of the phones, which each end in a space. None where the spelling does not explain them."""
    if not letters:
        return None if phones else ()
    for sound in [*_SOUNDS[letters[0]].split("|"), ""]:
        taken = f"{sound} " if sound else ""
        if phones.startswith(taken) and (rest := _align(letters[1:], phones[len(taken) :])) is not None:
            return sound, *rest
    return None
