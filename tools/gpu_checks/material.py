"""Speech to train on and to time, from the demo's synthetic voices."""

import json
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import soundfile

from framework.data.audio import load_audio
from framework.data.kaldi import read_data_dir
from framework.data.ratings import RATINGS_FILE, SENTENCE_RATINGS, WORD_RATINGS
from framework.text.english import English
from tools.benchmarks.works import RATE, Clip

SPEECH = Path(__file__).parents[2] / "egs/demo/asr/synthetic_speech"
_SYLLABLES = ("ma1", "lai2", "shui3", "qu4", "zhong1")

Sentence = tuple[np.ndarray, str]


def read_sentences(name: str, count: int) -> list[Sentence]:
    return [(load_audio(clip.audio, RATE), clip.text or "") for clip in read_data_dir(SPEECH / name)[:count]]


def write_corpora(folder: Path, train_clips: int, valid_clips: int) -> None:
    """``english`` and ``pinyin``, each with ``train`` and ``valid``. The pinyin and the ratings are made up."""
    english = English()
    for name, count in (("train", train_clips), ("valid", valid_clips)):
        paths, texts = [], []
        for number, (samples, text) in enumerate(read_sentences(name, count)):
            paths.append(folder / f"{name}{number}.flac")
            two_microphones = np.stack([samples, np.roll(samples, 3) / 2], axis=1)
            soundfile.write(paths[-1], two_microphones, RATE)
            texts.append(text)
        pinyin = [" ".join(_SYLLABLES[len(word) % len(_SYLLABLES)] for word in text.split()) for text in texts]
        ratings = [_made_up_ratings(english, text, number) for number, text in enumerate(texts)]
        _write_table(folder / "english" / name / RATINGS_FILE, ratings)
        for corpus, labels in (("english", texts), ("pinyin", pinyin)):
            _write_table(folder / corpus / name / "wav.scp", paths)
            _write_table(folder / corpus / name / "text", labels)


def _write_table(path: Path, values: Sequence[object]) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(f"{path.parent.name}{number} {value}\n" for number, value in enumerate(values)))


def _made_up_ratings(english: English, text: str, number: int) -> str:
    score = 6 + number % 5
    words = [
        dict.fromkeys(WORD_RATINGS, score) | {"phones": [score / 5] * len(word.units)} for word in english.read(text)
    ]
    return json.dumps(dict.fromkeys(SENTENCE_RATINGS, score) | {"words": words})


def write_benchmark_clips(folder: Path, count: int) -> list[Clip]:
    """Two to five sentences each, or 3 to 9 s, from the shortest to the longest."""
    sentences, random, clips = read_sentences("train", min(count, 40)), np.random.default_rng(0), []
    for number in range(count):
        chosen = [sentences[index] for index in random.integers(len(sentences), size=random.integers(2, 6))]
        samples, path = np.concatenate([samples for samples, _ in chosen]), folder / f"{number}.flac"
        soundfile.write(path, samples, RATE)
        clips.append(Clip(str(path), " ".join(text for _, text in chosen), len(samples) / RATE))
    return sorted(clips, key=lambda clip: clip.seconds)
