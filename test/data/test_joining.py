import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from framework.data.joining import ClipJoiner
from framework.text.codec import TextCodec
from helpers import RATE, tone_speech, train, write_files, write_wav

CODEC = TextCodec(["<blank>", "<unk>", "<space>", "a", "b", "你", "好"])
JOINER = ClipJoiner(12, CODEC, samples_per_frame=640)


def example(text, seconds=1.0, **more):
    speech = np.random.default_rng(0).standard_normal(int(seconds * RATE)).astype(np.float32)
    return text, {"speech": speech, "text": np.array(CODEC.encode(text)), "reference": text, **more}


@pytest.mark.parametrize(
    ("texts", "expected"), [(["ab", "b a"], "ab b a"), (["你", "好", "你好"], "你好你好"), (["a", "", "b"], "a b")]
)
def test_texts_are_joined_as_their_script_is_written(texts, expected):
    np.random.seed(0)
    ((_, joined),) = JOINER([example(text) for text in texts])
    assert joined["text"].tolist() == CODEC.encode(expected)
    assert len(joined["speech"]) == pytest.approx(1.2 * RATE * len(texts), abs=4)
    assert joined["speech"].dtype == np.float32


def test_what_cannot_be_joined_keeps_its_id():
    examples = [example("a"), example("aaaa", seconds=0.2), example("b"), example("ab", speaker=np.array(1))]
    assert [uid for uid, _ in JOINER(examples)] == ["a", "aaaa", "ab"]


@given(st.integers(1, 200), st.floats(0.05, 30), st.integers(1, 8), st.integers(0, 1000))
def test_a_stretch_keeps_to_its_length_and_takes_no_ranks_work(clips, seconds, ranks, seed):
    size = JOINER.group_size(clips, seconds, ranks, np.random.default_rng(seed))
    assert size == 1 or (size * seconds <= 12 and clips // size >= ranks)


def test_a_corpus_of_single_words_gets_a_space(tmp_path):
    for seed, name in enumerate(("train", "valid")):
        write_wav(tmp_path / name / "w.wav", tone_speech("abc"[seed:], seed))
        write_files(tmp_path / name, wav_scp=f"{name} w.wav\n", text=f"{name} {'abc'[seed:]}\n")
    train(tmp_path, tmp_path / "exp", "--max_steps", 1).check()
    assert "<space>" in (tmp_path / "exp/model/tokens.txt").read_text()
