"""Make the Mandarin tutor's data directories, and the noise that teaches it what is not speech."""

import argparse
import logging
from pathlib import Path

import numpy as np
import soundfile

from framework.data.audio import is_silent, load_audio
from framework.data.audio_files import list_audio_files
from framework.data.prepare import gather, write_data_dirs
from framework.data.splits import split_off
from framework.data.utterance import AudioRef, Utterance
from framework.text.mandarin import Mandarin
from framework.text.pinyin import parse_pinyin
from framework.utils.console import show_logs
from framework.utils.errors import ClipError, exit_on_error

logger = logging.getLogger("framework.recipe")

RATE = 16000
NOISE_CLIPS = 150
ALONE_SECONDS = 2  # of a recorded noise that is trained on by itself


def readable(clips: list[Utterance]) -> list[Utterance]:
    """Leave out sentences with foreign words, which have no labels."""
    mandarin, kept = Mandarin(), []
    for clip in clips:
        try:
            kept += [clip] if mandarin.tokenize(clip.text or "") else []
        except ClipError:
            continue
    logger.info("%d of %d clips can be read as Mandarin", len(kept), len(clips))
    return kept


def read_audio_cmn(root: Path) -> list[Utterance]:
    clips = []
    for path in list_audio_files((root / "syllables").absolute()):
        if parse_pinyin(name := path.stem.removeprefix("cmn-")):
            clips.append(Utterance(f"syllable-{name}", AudioRef(str(path)), name))
    if (root / "words/line_index.tsv").exists():
        return clips + gather([root / "words"])[0]
    # The project's own release names each word's file after it.
    for path in list_audio_files((root / "hsk").absolute()):
        clips.append(Utterance(f"word-{path.stem}", AudioRef(str(path)), path.stem.removeprefix("cmn-")))
    return clips


def synthetic_noise(random: np.random.Generator) -> np.ndarray:
    """Coloured noise, sometimes with hum or a beep, and steady, swelling or in bursts."""
    time = np.arange(int(random.uniform(1, 4) * RATE)) / RATE
    spectrum = np.fft.rfft(random.standard_normal(len(time)))
    noise = np.fft.irfft(spectrum / np.arange(20, len(spectrum) + 20) ** random.uniform(-0.2, 1.2), len(time))
    noise /= noise.std()
    if random.random() < 0.4:
        pitch = random.choice([50, 60, random.uniform(100, 2000)])
        tone = sum(np.sin(2 * np.pi * pitch * k * time) / k**2 for k in range(1, random.integers(2, 5)))
        noise = noise * random.uniform(0, 0.5) + tone
    phase = time * random.uniform(0.5, 6) % 1
    envelopes = [np.ones_like(time), np.sin(np.pi * phase) ** 2, phase < 0.4, np.exp(-phase * random.uniform(5, 60))]
    noise = noise * (envelopes[random.choice(4, p=[0.55, 0.15, 0.15, 0.15])] + 0.003)
    return noise / np.abs(noise).max() * 10 ** random.uniform(-2, -0.3)


def write_noise(folder: Path, recorded: Path | None) -> list[Utterance]:
    """Synthetic and recorded noises to mix in, as WAV, which is quick to read. Returns some to train on alone."""
    folder.mkdir(parents=True, exist_ok=True)
    random, clips = np.random.default_rng(0), []
    for number in range(NOISE_CLIPS):
        soundfile.write(path := folder.absolute() / f"noise-{number:03d}.wav", synthetic_noise(random), RATE)
        clips.append(Utterance(path.stem, AudioRef(str(path)), ""))
    for number, source in enumerate(list_audio_files(recorded) if recorded else []):
        noise = load_audio(source, RATE)
        soundfile.write(path := folder.absolute() / f"recorded-{number:05d}.wav", noise, RATE)
        if number % 2 == 0 and not is_silent(noise[: ALONE_SECONDS * RATE]):
            clips.append(Utterance(path.stem, AudioRef(str(path), 0, min(len(noise) / RATE, ALONE_SECONDS)), ""))
    return clips


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path)
    parser.add_argument("data", type=Path)
    parser.add_argument("--audio_cmn", type=Path)
    parser.add_argument("--noise", type=Path)
    args = parser.parse_args()

    names = {"train": "train", "valid": "dev", "test": "test"}
    sets = {ours: readable(gather([args.corpus / f"{theirs}.tsv"])[0]) for ours, theirs in names.items()}
    if (more := args.corpus / "train_more.tsv").exists():
        sets["train"] += readable(gather([more])[0])
    sets["train"] += write_noise(args.data / "noise", args.noise)
    if args.audio_cmn:
        kept, sets["test_words"] = split_off(readable(read_audio_cmn(args.audio_cmn)), 0.05)
        sets["train"] += kept
    write_data_dirs({args.data / name: clips for name, clips in sets.items()}, overwrite=True)


if __name__ == "__main__":
    show_logs()
    with exit_on_error():
        main()
