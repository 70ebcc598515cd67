"""The searches against the enumeration of every alignment."""

import itertools
import math
from collections import defaultdict

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from framework.decoders.abs_decoder import AbsDecoder
from framework.decoders.transformer import TransformerDecoder
from framework.inference.attention.search import AttentionSearch
from framework.inference.beams import NARROW, Pruning
from framework.inference.ctc.emissions import Emissions
from framework.inference.ctc.prefix_search import prefix_search
from framework.inference.ctc.search import Search
from framework.inference.ctc.segments import cut_segments
from framework.inference.hotwords import Hotwords
from framework.inference.options import SearchOptions
from framework.inference.scorers import TokenScorer
from framework.text.codec import TextCodec
from framework.text.vocabulary import Vocabulary

EVERYTHING = Pruning(math.inf, math.inf, merge=False)
SEEDS = st.integers(0, 10**6)


def random_frames(seed, frames, tokens, sharpness=2.0):
    return (
        torch.tensor(sharpness * np.random.default_rng(seed).standard_normal((frames, tokens))).log_softmax(1).numpy()
    )


def every_text(log_probs, blank):
    totals = defaultdict(float)
    for path in itertools.product(range(log_probs.shape[1]), repeat=len(log_probs)):
        text = tuple(label for label, _ in itertools.groupby(path) if label != blank)
        totals[text] += math.exp(sum(row[label] for row, label in zip(log_probs, path, strict=True)))
    return {text: math.log(total) for text, total in totals.items()}


def as_dict(found):
    assert [score for score, _ in found] == sorted((score for score, _ in found), reverse=True)
    assert len({tuple(tokens) for _, tokens in found}) == len(found)
    return {tuple(tokens): score for score, tokens in found}


def reward(text, phrases):
    words = text.split()
    runs = [" ".join(words[start:end]) for start, end in itertools.combinations(range(len(words) + 1), 2)]
    return sum(len(run.replace(" ", "")) for run in runs if run in phrases)


@given(SEEDS, st.integers(1, 5), st.integers(0, 3), st.sampled_from([(), ("ab", "b a", "a")]))
def test_an_unpruned_prefix_search_finds_every_text_and_its_score(seed, frames, blank, phrases):
    pieces = ["a", "b", " "]
    pieces.insert(blank, "")
    log_probs, scorer = random_frames(seed, frames, 4), TokenScorer(pieces, [Hotwords(phrases, 0.7)] if phrases else [])
    expected = {
        text: score + 0.7 * reward("".join(pieces[token] for token in text), phrases)
        for text, score in every_text(log_probs, blank).items()
    }
    assert as_dict(prefix_search(log_probs, blank, 1000, scorer, EVERYTHING)) == pytest.approx(expected)


def test_default_pruning_finds_the_best_text_where_greedy_does_not():
    greedy_misses = 0
    for seed in range(40):
        log_probs = random_frames(seed, 6, 3, sharpness=1 + seed % 4)
        texts = every_text(log_probs, 0)
        best = max(texts, key=texts.get)
        assert tuple(prefix_search(log_probs, 0, 32, TokenScorer(()), NARROW)[0].tokens) == best
        greedy_misses += tuple(label for label, _ in itertools.groupby(log_probs.argmax(1)) if label) != best
    assert greedy_misses >= 5


@given(st.text("ab ", max_size=14), st.sets(st.sampled_from(["a", "ab", "a b", "b a", "a b a", "a a", "ab ab b"])))
def test_hotwords_earn_for_whole_phrases_only(text, phrases):
    pieces = [text[start : start + 3] for start in range(0, len(text), 3)]
    assert TokenScorer(pieces, [Hotwords(phrases, 1.0)]).total(range(len(pieces))) == pytest.approx(
        reward(text, phrases)
    )


class Uncached(TransformerDecoder):
    step = AbsDecoder.step


@pytest.mark.parametrize("tokens", [["<blank>", "a", "b", " "], ["a", "<blank>", "b", " ", "<sos/eos>"]])
@pytest.mark.parametrize(("seed", "ctc_weight", "phrases"), [(0, 0.3, ()), (1, 0.7, ("ab", "b a")), (2, 0.0, ())])
@pytest.mark.parametrize("decoder_class", [TransformerDecoder, Uncached])
@torch.no_grad()
def test_rescoring_and_joint_search_rank_as_enumeration_does(tokens, seed, ctc_weight, phrases, decoder_class):
    torch.manual_seed(seed)
    vocabulary, decoder = Vocabulary(tokens), decoder_class(len(tokens), 8, 2, 16, 2).eval()
    blank, edge = vocabulary.blank_id, vocabulary.edge_id
    spoken, encoding = random_frames(seed, 4, 4), torch.randn(4, 8)
    log_probs = np.pad(spoken, [(0, 0), (0, len(tokens) - 4)], constant_values=-1e4)
    expected = {}
    for text, ctc in every_text(spoken, blank).items():
        logits = decoder(encoding[None], torch.tensor([4]), torch.tensor([[edge, *text]]))[0]
        attention = -torch.nn.functional.cross_entropy(logits, torch.tensor([*text, edge]), reduction="sum").item()
        gain = reward("".join(tokens[token] for token in text), phrases)
        expected[text] = ctc_weight * ctc + (1 - ctc_weight) * attention + gain

    search = AttentionSearch(decoder, vocabulary, ctc_weight)
    scorer = TokenScorer(tokens, [Hotwords(phrases, 1.0)] if phrases else [])
    emissions = Emissions(log_probs, encoding.numpy())
    rescored = search.rescore(prefix_search(log_probs, blank, 1000, scorer, EVERYTHING), emissions, scorer)
    assert as_dict(rescored) == pytest.approx(expected, abs=1e-4)
    for count in (1, 5, len(expected)):
        best = dict(sorted(expected.items(), key=lambda entry: -entry[1])[:count])
        assert as_dict(search.joint(emissions, scorer, 100, count)) == pytest.approx(best, abs=1e-4)


CODEC = TextCodec(["<blank>", "a", "b", "<space>"])


def frames_of(labels):
    return np.log(np.eye(4, dtype=np.float32)[[".ab ".index(label) for label in labels]] + 1e-9)


@given(st.text(".ab ", min_size=1, max_size=60), st.integers(3, 20), st.integers(1, 5))
def test_segments_lose_and_double_nothing(labels, limit, pieces):
    labels = "".join(
        label * min(len(list(run)), 2 if label in "ab" else 99) for label, run in itertools.groupby(labels)
    )
    blocks = list(map(Emissions, np.array_split(frames_of(labels), pieces)))
    sizes = [len(segment.emissions) for segment in cut_segments(blocks, limit, 0, CODEC.surfaces)]
    assert sum(sizes) == len(labels) and 0 < min(sizes) <= max(sizes) <= limit
    spans, (best,) = Search(CODEC, SearchOptions(search="beam"))(blocks, limit)
    expected = " ".join("".join(label for label, _ in itertools.groupby(labels)).replace(".", "").split())
    assert best["text"] == CODEC.decode(span.token for span in spans) == expected
    assert all(labels[span.start] == ".ab "[span.token] for span in spans if span.token != 3)


def test_the_n_best_of_a_long_clip_combine_those_of_its_segments():
    log_probs = frames_of("a.. ...a.. ...a.")
    for frame, doubt in ((0, 0.1), (7, 0.4), (14, 0.3)):
        log_probs[frame, 1:3] = np.log([1 - doubt, doubt])
    search = Search(CODEC, SearchOptions(nbest=4))
    (_, whole), (_, cut) = search([Emissions(log_probs)], 100), search([Emissions(log_probs)], 7)
    assert whole == cut and [entry["text"] for entry in cut] == ["a a a", "a b a", "a a b", "a b b"]
    assert cut[1]["score"] == pytest.approx(math.log(0.9 * 0.4 * 0.7), abs=1e-3)
