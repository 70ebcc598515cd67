"""What the families' beam searches share: what the options ask of them, and the n best texts of a long recording."""

import heapq
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from framework.inference.arpa import open_arpa
from framework.inference.hotwords import Hotwords, letter_reward, read_hotwords, spell_hotwords
from framework.inference.ngram import NgramScorer
from framework.inference.options import SearchOptions
from framework.inference.results import Alternative
from framework.inference.scorers import Scorer, TokenScorer, alphabet_of
from framework.text.codec import TextCodec


class Hypothesis(NamedTuple):
    score: float  # a natural logarithm
    tokens: list[int]


class Pruning(NamedTuple):
    token: float  # how far below its frame's best token a token is still tried
    prefix: float  # how far below the best prefix a prefix is kept
    merge: bool  # whether prefixes that will go on alike give way to the best of them


NARROW = Pruning(5.0, 10.0, merge=True)
WITH_LM = Pruning(6.0, 9.0, merge=True)
WITH_HOTWORDS = Pruning(9.0, 12.0, merge=True)  # a hotword may be far from what the model would write
WIDE = Pruning(30.0, 50.0, merge=False)  # for when the runners-up are wanted


class SearchPlan:
    """The search that the options ask for, with their hotwords and language model. A greedy one has no beam size."""

    SETTINGS = ("search", "beam_size", "nbest", "hotwords", "hotword_weight", "lm", "lm_weight", "word_bonus")

    def __init__(self, codec: TextCodec, options: SearchOptions, usual_beam_size: int) -> None:
        self.codec = codec
        self.count = options.nbest or 1
        self.beam_size = options.beam(usual_beam_size)
        alphabet = alphabet_of(codec)
        scorers: list[Scorer] = []
        written = [] if options.hotwords is None else read_hotwords(options.hotwords)
        if phrases := spell_hotwords(written, codec, alphabet):
            scorers.append(Hotwords(phrases, letter_reward(options.hotword_weight, phrases)))
        if options.lm is not None:
            arpa = open_arpa(Path(options.lm))
            scorers.append(NgramScorer(arpa, alphabet, options.lm_weight, options.word_bonus, phrases))
        self.scorer = TokenScorer(alphabet.pieces, scorers)
        if options.needs_decoder or self.count > 1:
            self.pruning = WIDE
        else:
            self.pruning = WITH_HOTWORDS if phrases else WITH_LM if scorers else NARROW

    def best_texts(self, found: Iterable[Hypothesis]) -> list[Hypothesis]:
        """The first ``count`` that differ in their text, and not only in its pieces or spaces."""
        by_text: dict[str, Hypothesis] = {}
        for hypothesis in found:
            by_text.setdefault(self.codec.decode(hypothesis.tokens), hypothesis)
            if len(by_text) == self.count:
                break
        return list(by_text.values())


class BestTexts:
    """The best texts of a recording whose parts are searched one after another."""

    def __init__(self, count: int) -> None:
        self.count = count
        self._texts: list[tuple[float, Any]] = [(0.0, None)]  # nested (earlier, text) pairs share their beginnings

    def extend(self, endings: Sequence[tuple[float, str]]) -> None:
        """Take the next part's scores and texts."""
        longer = ((before + score, (earlier, text)) for before, earlier in self._texts for score, text in endings)
        self._texts = heapq.nlargest(self.count, longer, key=lambda entry: entry[0])

    def alternatives(self, join: Callable[[list[str]], str] = "".join) -> list[Alternative]:
        scores: dict[str, float] = {}
        for score, pairs in self._texts:
            scores.setdefault(" ".join(join(unroll(pairs)).split()), score)
        return [Alternative(text=text, score=round(score, 3)) for text, score in scores.items()]


def unroll(pairs: Any) -> list[Any]:
    """[a, b] from ((None, a), b)."""
    items = []
    while pairs is not None:
        pairs, item = pairs
        items.append(item)
    return items[::-1]
