"""What a benchmark needs before it starts: the peers' environment, the clips, and files that both sides share."""

import json
import math
import random
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path

import numpy as np
import soundfile

from framework.data.audio import load_audio
from framework.data.durations import measure_durations
from framework.data.kaldi import read_data_dir
from framework.data.utterance import AudioRef, Utterance
from framework.text.cleaner import TextCleaner
from framework.utils.errors import UserError
from tools.benchmarks import paraformer
from tools.benchmarks.works import ENGLISH_MODEL, LETTERS, LONGEST_TRAINING_CLIP, RATE, Clip, Work

# Their own pins would replace torch and NumPy, so these come without dependencies, and the next are what they need.
PINNED = ["espnet==202511", "funasr==1.4.16", "pyctcdecode==0.5.0", "torchaudio"]
OTHERS = ["transformers", "humanfriendly", "librosa", "kaldiio", "torch_complex", "omegaconf", "hydra-core"]
OTHERS += ["faster-whisper", "editdistance", "h5py", "opt_einsum", "einops", "pygtrie", "rapidfuzz", "six"]


def install_peers(folder: Path) -> str:
    """A venv of their own, which sees our torch, so that both sides run on one build of it."""
    python, stamp = folder / "bin/python", folder / "installed"
    if not stamp.exists() or stamp.read_text() != str(PINNED + OTHERS):
        print(f"Installing the peers into {folder}", file=sys.stderr)
        subprocess.run([sys.executable, "-m", "venv", folder], check=True)
        (next(folder.glob("lib/*/site-packages")) / "torch.pth").write_text(sysconfig.get_path("purelib"))
        for packages in (["--no-deps", *PINNED], OTHERS):
            subprocess.run([python, "-m", "pip", "install", "-q", "--no-warn-conflicts", *packages], check=True)
        stamp.write_text(str(PINNED + OTHERS))
    return str(python)


def by_length(data: Path, scratch: Path, longest: float = math.inf) -> list[Utterance]:
    measured = measure_durations(read_data_dir(data), scratch / "durations.sqlite")
    usable = [(seconds, clip) for clip, seconds in measured if isinstance(seconds, float) and clip.text]
    usable = [pair for pair in usable if pair[0] <= longest]
    return [clip for _, clip in sorted(usable, key=lambda pair: pair[0])]


def choose_clips(work: Work, source: Path) -> tuple[list[Utterance], list[Utterance]]:
    """Those that are timed, and those that score a training."""
    if work.data == "long_audio":
        return [long_recording(source)], []
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        if work.is_scored_training:
            train, count = by_length(source / "train", scratch, LONGEST_TRAINING_CLIP), work.batches * work.batch_size
            if len(train) < count:
                raise UserError(f"{source / 'train'} needs {count} clips with transcripts")
            return random.Random(0).sample(train, count), by_length(source / "test", scratch)
        if work.batches:
            return training_clips(by_length(source, scratch, LONGEST_TRAINING_CLIP), work), []
        return by_length(source / "test" if work.data == "tune_data" else source, scratch), []


def short_clip(data: Path, folder: Path) -> Clip:
    """The longest of up to five and a half seconds, as a file in ``folder``."""
    if not (clips := by_length(data, folder, longest=5.5)):
        raise UserError(f"{data} needs a clip with a transcript, of up to 5.5 s")
    return as_flac(clips[-1:], folder / "audio")[0]


def long_recording(path: Path) -> Utterance:
    if not (table := path.with_suffix(".tsv")).is_file():
        raise UserError(f"--long_audio needs its transcript in {table}, with the text in the last column")
    text = " ".join(line.split("\t")[-1] for line in table.read_text("utf-8").splitlines())
    return Utterance(path.stem, AudioRef(str(path)), text)


def training_clips(ordered: list[Utterance], work: Work) -> list[Utterance]:
    """Batches from evenly spaced places in the length order, with as little padding as the whole corpus would have."""
    if len(ordered) < (count := work.batches * work.batch_size):
        raise UserError(f"--train_data needs {count} clips with transcripts, of up to {LONGEST_TRAINING_CLIP} s")
    starts = (
        int((number + 0.5) / work.batches * len(ordered)) - work.batch_size // 2 for number in range(work.batches)
    )
    return [clip for start in starts for clip in ordered[start : start + work.batch_size]]


def as_flac(utterances: list[Utterance], folder: Path, as_written: bool = False) -> list[Clip]:
    """Unless they are to stay as written, the texts are cleaned as English."""
    folder.mkdir(exist_ok=True)
    clips, clean = [], TextCleaner("default", "en")
    for number, utterance in enumerate(utterances):
        soundfile.write(path := folder / f"{number}.flac", samples := load_audio(utterance.audio, RATE), RATE)
        text = utterance.text or ""
        if not as_written:
            text = "".join(letter for letter in clean(text) if letter in LETTERS or letter == " ")
        clips.append(Clip(str(path), text, len(samples) / RATE))
    return clips


def write_emissions(clips: list[Clip], folder: Path) -> None:
    from framework import load

    recognizer = load(ENGLISH_MODEL, "cpu")
    (folder / "tokens.json").write_text(json.dumps(recognizer.codec.vocabulary.tokens))
    for clip, (_, emissions) in zip(clips, recognizer.decoding.emitter(clip.path for clip in clips), strict=True):
        np.save(f"{clip.path}.npy", np.concatenate([run.log_probs for run in emissions]))


# By the name of our side's function.
PREPARATIONS = {"beam": write_emissions, "paraformer": paraformer.write_folder}
