"""Estimating an n-gram model with interpolated modified Kneser-Ney smoothing, and writing it in the ARPA format.

The method is Chen and Goodman's (1998). Every order is a few flat arrays, so no Python object is made for an n-gram.
"""

import itertools
from array import array
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from framework.utils.console import progress

RESERVED_WORDS = ("<unk>", "<s>", "</s>")
_START, _END = 1, 2
_NEVER = -99.0  # ARPA's log-probability for <s>
_FALLBACK_DISCOUNTS = (0.5, 1.0, 1.5)
_LINES_AT_ONCE = 100_000


@dataclass
class _Order:
    """The different n-grams of one length. Each array has an entry for each of them."""

    context: np.ndarray  # the n-gram less its last word, as an index into the order below
    suffix: np.ndarray  # the n-gram less its first word, likewise
    word: np.ndarray  # its last word
    count: np.ndarray
    opens_sentence: np.ndarray


class KneserNeyModel:
    """A model of sentences, each a list of words without white space that are not among ``RESERVED_WORDS``."""

    def __init__(self, sentences: Iterable[Sequence[str]], order: int = 3) -> None:
        self.vocabulary, tokens = _number_words(sentences)
        self.sentences = int(np.count_nonzero(tokens == _END))
        self.words = len(tokens) - 2 * self.sentences
        self._orders = _count_ngrams(tokens, len(self.vocabulary), order)

    @property
    def sizes(self) -> list[int]:
        """How many n-grams each order has."""
        return [len(order.word) for order in self._orders]

    def arpa(self) -> Iterator[bytes]:
        """The file's content, in pieces."""
        yield ("\\data\\\n" + "".join(f"ngram {n}={size}\n" for n, size in enumerate(self.sizes, start=1))).encode()
        spellings = np.array([word.encode() for word in self.vocabulary], dtype=object)
        with progress(None, "Writing", total=sum(self.sizes), unit=" n-grams", unit_scale=True) as bar:
            for length, (probabilities, backoffs) in enumerate(self._estimates(), start=1):
                yield b"\n\\%d-grams:\n" % length
                for start in range(0, len(probabilities), _LINES_AT_ONCE):
                    rows = np.arange(start, min(start + _LINES_AT_ONCE, len(probabilities)))
                    columns = [_log10(probabilities[rows]), *(spellings[ids] for ids in self._words_of(rows, length))]
                    line = b"%.5f\t" + b" ".join([b"%b"] * length)
                    if backoffs is not None:
                        columns, line = [*columns, _log10(backoffs[rows])], line + b"\t%.5f"
                    yield (line + b"\n") * len(rows) % tuple(np.stack(columns, axis=1).ravel())
                    bar.update(len(rows))
        yield b"\n\\end\\\n"

    def _words_of(self, rows: np.ndarray, length: int) -> list[np.ndarray]:
        """The first words of some n-grams, their second words, and so on."""
        columns = []
        for order in reversed(self._orders[:length]):
            columns.append(order.word[rows])
            rows = order.context[rows]
        return columns[::-1]

    def _estimates(self) -> Iterator[tuple[np.ndarray, np.ndarray | None]]:
        """Each order's probabilities and back-off weights. The highest has no weights."""
        lower = np.array([1 / (len(self.vocabulary) - 1)])  # below the unigrams, every word but <s> is as likely
        for index, order in enumerate(self._orders):
            counts = self._adjusted_counts(index)
            discounts = _discounts(counts)[np.minimum(counts, 3)]
            totals = np.bincount(order.context, counts, len(lower))
            freed = np.bincount(order.context, discounts, len(lower))
            backoffs = np.divide(freed, totals, out=np.ones(len(lower)), where=totals > 0)
            if index:
                yield lower, backoffs
            lower = (counts - discounts + freed[order.context] * lower[order.suffix]) / totals[order.context]
            if not index:
                lower[_START] = 0
        yield lower, None

    def _adjusted_counts(self, index: int) -> np.ndarray:
        """Below the highest order, an n-gram counts the different words before it, unless there can be none."""
        order = self._orders[index]
        if index + 1 == len(self._orders):
            return order.count
        continuations = np.bincount(self._orders[index + 1].suffix, minlength=len(order.count))
        return np.where(order.opens_sentence, order.count, continuations)


def _number_words(sentences: Iterable[Sequence[str]]) -> tuple[list[str], np.ndarray]:
    """The vocabulary, and all the text as indices into it, with <s> and </s> around each sentence."""
    numbers = defaultdict(itertools.count(len(RESERVED_WORDS)).__next__, zip(RESERVED_WORDS, itertools.count()))
    tokens = array("i")
    for words in sentences:
        tokens.extend([_START, *map(numbers.__getitem__, words), _END])
    return list(numbers), np.frombuffer(tokens, np.intc)


def _count_ngrams(tokens: np.ndarray, vocabulary_size: int, highest: int) -> list[_Order]:
    """Every order up to the highest, or to the length of the longest sentence."""
    words = np.arange(vocabulary_size, dtype=np.int32)
    counts = np.bincount(tokens[tokens != _START], minlength=vocabulary_size)
    orders = [_Order(np.zeros_like(words), np.zeros_like(words), words, counts, words == _START)]
    starting = tokens  # the n-gram that starts at each place, or -1 where the sentence ends too soon
    for length in progress(range(2, highest + 1), "Counting", unit="order"):
        fits = (starting[:-1] >= 0) & (tokens[length - 2 : -1] != _END)
        if not fits.any():
            break
        # An n-gram is a shorter one and a word, so one integer holds it whatever its length.
        keys = starting[:-1][fits].astype(np.int64) * vocabulary_size + tokens[length - 1 :][fits]
        keys, numbers, counts = _unique(keys)
        context, word = (keys // vocabulary_size).astype(np.int32), (keys % vocabulary_size).astype(np.int32)
        suffix = np.empty_like(word)
        suffix[numbers] = starting[1:][fits]
        orders.append(_Order(context, suffix, word, counts, orders[-1].opens_sentence[context]))
        starting = np.full(len(fits), -1, np.int32)
        starting[fits] = numbers
    return orders


def _unique(keys: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The different keys, each key's index among them, and their counts. Half-size integers save memory."""
    different, numbers, counts = np.unique(keys, return_inverse=True, return_counts=True)
    return different, numbers.astype(np.int32), counts.astype(np.int32)


def _discounts(counts: np.ndarray) -> np.ndarray:
    """What is taken from a count of 0, 1, 2, and 3 or more. A small or artificial text gives no usable estimate."""
    times_seen = np.arange(1, 4)
    seen = np.bincount(np.minimum(counts, 5), minlength=6)[1:5]  # how many n-grams have a count of 1 to 4
    if seen.all():
        estimates = times_seen - (times_seen + 1) * seen[0] / (seen[0] + 2 * seen[1]) * seen[1:] / seen[:3]
        if (estimates > 0).all():
            return np.array([0, *estimates])
    return np.array([0, *_FALLBACK_DISCOUNTS])


def _log10(values: np.ndarray) -> np.ndarray:
    """Of probabilities, which rounding can take just above 1."""
    return np.log10(values.clip(10**_NEVER, 1))
