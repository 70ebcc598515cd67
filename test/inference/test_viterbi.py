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


def test_a_narrow_band_and_a_short_history_find_the_exact_path(monkeypatch):
    monkeypatch.setattr(viterbi, "BAND", 256)
    monkeypatch.setattr(viterbi, "HISTORY_BYTES", 200_000)
    random = np.random.default_rng(0)
    tokens = random.integers(1, 20, 1500).tolist()
    frames = [
        label for token in tokens for label in [token] * random.integers(1, 3) + [0] * random.choice([1, 2, 4, 60])
    ]
    log_probs = log_softmax(random.standard_normal((len(frames), 20)) + 6 * np.eye(20)[frames])
    spans = viterbi.forced_align(np.array_split(log_probs, 9), tokens, 0)
    assert [span[:3] for span in spans] == oracle(log_probs, tokens, 0)
    with pytest.raises(ClipError, match="do not seem to match"):
        viterbi.forced_align([log_probs[:5000]], tokens, 0)
