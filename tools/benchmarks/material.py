"""What a benchmark needs before it starts: the peers' environment, the clips, and files that both sides share."""

import json
import math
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
from framework.data.utterance import Utterance
from framework.text.cleaner import TextCleaner
from framework.utils.errors import UserError
from tools.benchmarks.works import ENGLISH_MODEL, LETTERS, LONGEST_TRAINING_CLIP, RATE, Clip, Work

# Their own pins would replace torch and NumPy, so these come without dependencies, and the next are what they need.
PINNED = ["espnet==202511", "funasr==1.4.16", "pyctcdecode==0.5.0"]
OTHERS = ["transformers", "humanfriendly", "librosa", "kaldiio", "torch_complex", "omegaconf", "hydra-core"]
OTHERS += ["editdistance", "h5py", "opt_einsum", "einops", "pygtrie"]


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


def choose_clips(works: dict[str, Work], train_data: Path, test_data: Path) -> dict[str, list[Utterance]]:
    """Each work's, so that too little data is refused before anything is timed."""
    with tempfile.TemporaryDirectory() as scratch:
        return {
            name: training_clips(by_length(train_data, Path(scratch), LONGEST_TRAINING_CLIP), work)
            if work.batches
            else by_length(test_data, Path(scratch))
            for name, work in works.items()
        }


def training_clips(ordered: list[Utterance], work: Work) -> list[Utterance]:
    """Batches from evenly spaced places in the length order, with as little padding as the whole corpus would have."""
    if len(ordered) < (count := work.batches * work.batch_size):
        raise UserError(f"--train_data needs {count} clips with transcripts, of up to {LONGEST_TRAINING_CLIP} s")
    starts = (
        int((number + 0.5) / work.batches * len(ordered)) - work.batch_size // 2 for number in range(work.batches)
    )
    return [clip for start in starts for clip in ordered[start : start + work.batch_size]]


def as_flac(utterances: list[Utterance], folder: Path) -> list[Clip]:
    folder.mkdir(exist_ok=True)
    clips, clean = [], TextCleaner("default", "en")
    for number, utterance in enumerate(utterances):
        soundfile.write(path := folder / f"{number}.flac", samples := load_audio(utterance.audio, RATE), RATE)
        text = "".join(letter for letter in clean(utterance.text or "") if letter in LETTERS or letter == " ")
        clips.append(Clip(str(path), text, len(samples) / RATE))
    return clips


def export_int8(clips: list[Clip], folder: Path) -> None:
    words = ["export", "--model", ENGLISH_MODEL, "--format", "onnx", "--int8", "--output_dir", str(folder / "int8")]
    subprocess.run([sys.executable, "-m", "framework", *words], check=True)


def write_emissions(clips: list[Clip], folder: Path) -> None:
    from framework import load

    recognizer = load(ENGLISH_MODEL, "cpu")
    (folder / "tokens.json").write_text(json.dumps(recognizer.codec.vocabulary.tokens))
    for clip, (_, emissions) in zip(clips, recognizer.decoding.emitter(clip.path for clip in clips), strict=True):
        np.save(f"{clip.path}.npy", np.concatenate([run.log_probs for run in emissions]))


# By the name of our side's function.
PREPARATIONS = {"int8": export_int8, "beam": write_emissions}
