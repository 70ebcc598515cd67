import gzip
import math
import random
import shutil
from collections import Counter, defaultdict

import pytest

from framework.text.kneser_ney import KneserNeyModel
from helpers import run, write_files

kenlm = pytest.importorskip("kenlm")


def zipf_sentences(count, seed):
    draw, words = random.Random(seed), [f"w{rank}" for rank in range(3000)]
    weights = [(rank + 1) ** -1.3 for rank in range(len(words))]
    return [draw.choices(words, weights, k=draw.randint(1, 9)) for _ in range(count)]


def by_the_book(sentences, order):
    """Chen and Goodman's equations, as a function from an n-gram to its last word's probability."""
    padded = [("<s>", *words, "</s>") for words in sentences]
    raw = Counter(s[i : i + n] for s in padded for n in range(1, order + 1) for i in range(len(s) - n + 1))
    before = Counter(gram[1:] for gram in raw)
    counts = {g: c if len(g) == order or g[0] == "<s>" else before[g] for g, c in raw.items() if g != ("<s>",)}
    following, seen = defaultdict(list), Counter((len(gram), count) for gram, count in counts.items())
    for gram, count in counts.items():
        following[gram[:-1]].append(count)

    def discount(n, count):
        k, y = min(count, 3), seen[n, 1] / (seen[n, 1] + 2 * seen[n, 2])
        return k and k - (k + 1) * y * seen[n, k + 1] / seen[n, k]

    def probability(gram):
        if not gram:
            return 1 / (len(following[()]) + 1)
        others, count, n = following[gram[:-1]], counts.get(gram, 0), len(gram)
        freed = sum(discount(n, other) for other in others) * probability(gram[1:])
        return (count - discount(n, count) + freed) / sum(others) if others else probability(gram[1:])

    return probability


def load(sentences, order, folder):
    (folder / "lm.arpa").write_bytes(b"".join(KneserNeyModel(sentences, order).arpa()))
    return kenlm.Model(str(folder / "lm.arpa"))


@pytest.mark.parametrize("order", [2, 3, 4])
def test_kenlm_reads_the_probabilities_of_the_equations(tmp_path, order):
    sentences = zipf_sentences(1500, seed=0)
    model, probability = load(sentences, order, tmp_path), by_the_book(sentences, order)
    for words in sentences[:10] + zipf_sentences(20, seed=1):
        padded = ("<s>", *words, "</s>")
        expected = [math.log10(probability(padded[max(end - order, 0) : end])) for end in range(2, len(padded) + 1)]
        assert [score for score, _, _ in model.full_scores(" ".join(words))] == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("order", [2, 3, 6])
@pytest.mark.parametrize("sentences", [[["a"]], [["a", "b"]] * 9, [["yes"], ["no"]], zipf_sentences(60, seed=2)])
def test_probabilities_add_up_to_one_however_small_the_text(tmp_path, sentences, order):
    model, vocabulary = load(sentences, order, tmp_path), {"</s>", "<unk>"}.union(*sentences)
    model.BeginSentenceWrite(state := kenlm.State())
    for word in [*sentences[0], "unheard", *sentences[-1]]:
        assert sum(10 ** model.BaseScore(state, other, kenlm.State()) for other in vocabulary) == pytest.approx(1, 1e-3)
        model.BaseScore(state, word, state := kenlm.State())


def unigrams(folder, *inputs):
    run("lm", *inputs, "--output_file", folder / "lm.arpa.gz").check()
    section = gzip.decompress((folder / "lm.arpa.gz").read_bytes()).decode().split("\n\n")[1]
    return {line.split()[1] for line in section.splitlines()[4:]}


def test_text_is_cleaned_and_split_as_the_search_reads_it(tmp_path, tone_model):
    write_files(
        tmp_path,
        prose="\ufeff<s> Hello, 2 <UNK> cats! </s>\r\n\r\n...\r\n",
        hanzi="我用 iPhone。\nน้ำ",
        noises="[cough]",
    )
    data = write_files(tmp_path / "data", wav_scp="u1 a.wav", text="u1 [cough] Read[R EH1 D]")
    flags = ["--language", "en", "--non_linguistic_symbols", tmp_path / "noises"]
    assert unigrams(tmp_path, tmp_path / "prose", data, data / "text", *flags) == {"hello", "two", "cats", "read"}
    assert unigrams(tmp_path, tmp_path / "hanzi") == {*"我用น้ำ", "iphone"}
    config = shutil.copytree(tone_model / "model", tmp_path / "spanish") / "config.yaml"
    config.write_text(config.read_text().replace("language: null", "language: es"))
    assert unigrams(tmp_path, tmp_path / "prose", "--model", config.parent) == {"hello", "dos", "cats"}


def test_transcribe_takes_the_result(tmp_path, tones, tone_model):
    run("lm", tones / "train", "--model", tone_model, "--output_file", tmp_path / "lm.arpa").check()
    outcome = run("transcribe", "--model", tone_model, tones / "valid", "--lm", tmp_path / "lm.arpa").check()
    assert outcome.out == (tones / "valid/text").read_text()


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.txt", "...\n", "no words"),
        ("a.txt", "u1 a\nu2 b\nu3 c", "begins with an id"),
        ("a.csv", "a,b", "plain text"),
    ],
)
def test_other_input_is_explained(tmp_path, name, content, message):
    write_files(tmp_path, **{name: content})
    run("lm", tmp_path / name, "--output_file", tmp_path / "lm.arpa").refused(message)
    assert not (tmp_path / "lm.arpa").exists()


def test_the_text_is_never_replaced(tmp_path):
    write_files(tmp_path, text="u one")
    run("lm", tmp_path, "--output_file", tmp_path / "text", "--overwrite").refused("one of the inputs")
