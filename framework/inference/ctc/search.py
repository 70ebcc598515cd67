"""From a clip's frames to its timed tokens and its n best texts, by the search that the options ask for."""

import heapq
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from framework.decoders.abs_decoder import AbsDecoder
from framework.decoders.greedy import TokenSpan, greedy_search
from framework.decoders.viterbi import forced_align
from framework.inference.arpa import open_arpa
from framework.inference.attention.search import AttentionSearch
from framework.inference.ctc.emissions import Emissions
from framework.inference.ctc.prefix_search import (
    NARROW,
    WIDE,
    WITH_HOTWORDS,
    WITH_LM,
    Hypothesis,
    prefix_search,
    unroll,
)
from framework.inference.ctc.segments import cut_segments
from framework.inference.hotwords import Hotwords, letter_reward, read_hotwords, spell_hotwords
from framework.inference.ngram import NgramScorer
from framework.inference.options import NO_DECODER, SearchOptions
from framework.inference.results import Alternative
from framework.inference.scorers import Scorer, TokenScorer, alphabet_of
from framework.text.codec import TextCodec
from framework.utils.errors import UserError


class Search:
    """The search that the options ask for, with their hotwords and language model."""

    def __init__(self, codec: TextCodec, options: SearchOptions, decoder: AbsDecoder | None = None) -> None:
        self.codec = codec
        self.options = options
        self.count = options.nbest or 1
        self.beam_size = options.beam()
        self.attention = None
        if options.needs_decoder:
            if decoder is None:
                raise UserError(f"the model {NO_DECODER}")
            self.attention = AttentionSearch(decoder, codec.vocabulary, options.ctc_weight)
        alphabet = alphabet_of(codec)
        scorers: list[Scorer] = []
        written = [] if options.hotwords is None else read_hotwords(options.hotwords)
        if phrases := spell_hotwords(written, codec, alphabet):
            scorers.append(Hotwords(phrases, letter_reward(options.hotword_weight, phrases)))
        if options.lm is not None:
            arpa = open_arpa(Path(options.lm))
            scorers.append(NgramScorer(arpa, alphabet, options.lm_weight, options.word_bonus, phrases))
        self.scorer = TokenScorer(alphabet.pieces, scorers)
        if self.attention or self.count > 1:
            self.pruning = WIDE
        else:
            self.pruning = WITH_HOTWORDS if phrases else WITH_LM if scorers else NARROW

    def __call__(self, blocks: Iterable[Emissions], segment_frames: int) -> tuple[list[TokenSpan], list[Alternative]]:
        """Search a stream of frames, at most ``segment_frames`` at a time."""
        blank, surfaces = self.codec.vocabulary.blank_id, self.codec.surfaces
        if self.beam_size is None:
            return greedy_search((block.log_probs for block in blocks), blank), []
        spans: list[TokenSpan] = []
        texts: list[tuple[float, Any]] = [(0.0, None)]  # nested (earlier, text) pairs share their beginnings
        for start, emissions, space in cut_segments(blocks, segment_frames, blank, surfaces):
            found = self.hypotheses(emissions)
            if space is not None:
                spans.append(TokenSpan(space, start, start, 1.0))
            if tokens := found[0].tokens:
                timed = forced_align([emissions.log_probs], tokens, blank)
                spans += [span._replace(start=start + span.start, end=start + span.end) for span in timed]
            endings = [(score, " " * (space is not None) + "".join(surfaces[t] for t in ids)) for score, ids in found]
            longer = ((before + score, (earlier, text)) for before, earlier in texts for score, text in endings)
            texts = heapq.nlargest(self.count, longer, key=lambda entry: entry[0])
        scores: dict[str, float] = {}
        for score, pairs in texts:
            scores.setdefault(" ".join("".join(unroll(pairs)).split()), score)
        return spans, [Alternative(text=text, score=round(score, 3)) for text, score in scores.items()]

    def hypotheses(self, emissions: Emissions) -> list[Hypothesis]:
        """The best hypotheses with different texts for one segment."""
        size, vocabulary, scorer = self.beam_size or 1, self.codec.vocabulary, self.scorer
        if self.attention and self.options.search == "joint":
            # Some will turn out to be one text, in other pieces or with other spaces.
            found = self.attention.joint(emissions, scorer, size, 2 * self.count - 1)
        else:
            found = prefix_search(emissions.log_probs, vocabulary.blank_id, size, scorer, self.pruning)
            if self.attention:
                found = self.attention.rescore(found, emissions, scorer)
        by_text: dict[str, Hypothesis] = {}
        for hypothesis in found:
            by_text.setdefault(self.codec.decode(hypothesis.tokens), hypothesis)
            if len(by_text) == self.count:
                break
        return list(by_text.values())
