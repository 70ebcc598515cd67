import functools
import itertools

import numpy as np
import pytest
import torch
import torchaudio
from hypothesis import given
from hypothesis import strategies as st

from framework.decoders import viterbi
from framework.utils.errors import ClipError


def oracle(log_probs, tokens, blank):
    path, scores = torchaudio.functional.forced_align(
        torch.from_numpy(log_probs)[None], torch.tensor([tokens]), blank=blank
    )
    return [
        (span.token, span.start, span.end) for span in torchaudio.functional.merge_tokens(path[0], scores[0], blank)
    ]


def log_softmax(logits):
    return torch.from_numpy(logits).float().log_softmax(-1).numpy()


@given(
    st.lists(st.integers(1, 3), min_size=1, max_size=10),
    st.integers(0, 20),
    st.sampled_from([0, 4]),
    st.integers(0, 999),
)
def test_spans_match_torchaudio(tokens, spare_frames, blank, seed):
    log_probs = log_softmax(np.random.default_rng(seed).standard_normal((2 * len(tokens) + spare_frames, 5)) * 3)
    spans = viterbi.forced_align(np.array_split(log_probs, 3), tokens, blank)
    assert [span[:3] for span in spans] == oracle(log_probs, tokens, blank)


def test_a_repeat_needs_a_frame_for_the_blank_between():
    with pytest.raises(ClipError, match="needs 3 frames and there are 2"):
        viterbi.forced_align([log_softmax(np.zeros((2, 2)))], [1, 1], 0)
    assert [span[:3] for span in viterbi.forced_align([log_softmax(np.zeros((3, 2)))], [1, 1], 0)] == [
        (1, 0, 1),
        (1, 2, 3),
    ]


@given(st.lists(st.lists(st.integers(1, 2), min_size=1, max_size=2), min_size=1, max_size=3), st.integers(0, 999))
def test_the_path_with_gaps_is_the_best_of_all(words, seed):
    """The oracle tries each way to lay passages of the text on the frames, with torchaudio's path in each."""
    random, count = np.random.default_rng(seed), 7
    log_probs = log_softmax(random.standard_normal((count, 3)) * 3)
    tokens, places = sum(words, []), np.cumsum([0, *map(len, words)])
    edges, frame_costs = random.uniform(0, 2, len(places)), random.uniform(0, 2, count)

    def passage(first, last, start, end):
        """A passage begins and ends with a token where it meets a gap."""
        own, scores = tokens[places[first] : places[last]], log_probs[start:end].copy()
        if start:
            scores[0, 0] = -1e4
        if end < count:
            scores[-1, 0] = -1e4
        if viterbi.frames_for(own) > end - start:
            return -np.inf
        return torchaudio.functional.forced_align(torch.from_numpy(scores)[None], torch.tensor([own]))[1].sum().item()

    @functools.cache
    def from_words(first, start):
        stops = itertools.product(range(first + 1, len(places)), range(start + 1, count))
        options = [passage(first, last, start, end) + from_gap(last, end) for last, end in stops]
        return max([*options, passage(first, len(words), start, count)])

    @functools.cache
    def from_gap(first, start):
        options = []
        for last, end in itertools.product(range(first, len(places)), range(start + 1, count + 1)):
            cost = edges[first] + edges[last] + 0.7 * (places[last] - places[first]) + frame_costs[start:end].sum()
            if (last == len(words)) == (end == count):
                options.append(-cost + (0 if end == count else from_words(last, end)))
        return max(options)

    labels = viterbi.state_labels(tokens, 0)
    states = viterbi.best_path([log_probs], labels, viterbi.Gaps(places, places, edges, 0.7, frame_costs))
    in_gap = states == viterbi.IN_GAP
    score = np.where(in_gap, -frame_costs, log_probs[np.arange(count), labels[states]]).sum()
    for start, end in np.flatnonzero(np.diff(in_gap, prepend=False, append=False)).reshape(-1, 2):
        left, rejoined = (states[start - 1] + 1) // 2 if start else 0, states[end] // 2 if end < count else len(tokens)
        score -= edges[np.searchsorted(places, [left, rejoined])].sum() + 0.7 * (rejoined - left)
    assert score == pytest.approx(max(from_words(0, 0), from_gap(0, 0)), abs=1e-3)
