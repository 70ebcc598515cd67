"""Make FSDD's data directories: single digits, and strings joined from one speaker's takes."""

import argparse
import random
import re
from collections import defaultdict
from dataclasses import replace
from pathlib import Path

import numpy as np
import soundfile

from framework.data.audio import load_audio
from framework.data.audio_files import list_audio_files
from framework.data.augment import add_noise
from framework.data.prepare import write_data_dirs
from framework.data.utterance import AudioRef, Utterance
from framework.utils.console import show_logs
from framework.utils.errors import UserError, exit_on_error, suggest

RATE = 8000
DIGITS = ["zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine"]
TEST_TAKES, VALID_TAKES = range(5), range(5, 8)  # the first is the official split
TRAINING_PASSES = 3  # how many different strings each training take is part of
LABELLED_TAKE, LABELLED_PASSES = 8, 20  # after pretraining, one take of each digit by each speaker is labelled
MAX_DELAY, MICROPHONE_SNR_DB = RATE // 200, (-5, 5)


def read_takes(corpus: Path) -> list[tuple[int, Utterance]]:
    takes = []
    for path in list_audio_files(corpus.absolute()):
        if match := re.fullmatch(r"(\d)_([a-z]+)_(\d+)", path.stem):
            takes.append((int(match[3]), Utterance(path.stem, AudioRef(str(path)), DIGITS[int(match[1])], match[2])))
    if not takes:
        raise UserError(f"{corpus} holds no recordings named DIGIT_SPEAKER_TAKE")
    return takes


def join_into_strings(clips: list[Utterance], folder: Path, passes: int) -> list[Utterance]:
    """Use every clip once a pass, in strings of one to seven digits with pauses of up to 0.2 s."""
    folder.mkdir(parents=True, exist_ok=True)
    choose, by_speaker = random.Random(folder.name), defaultdict(list)
    for clip in clips:
        by_speaker[clip.speaker].append((clip.text or "", load_audio(clip.audio, RATE)))
    strings: list[Utterance] = []
    for speaker, takes in by_speaker.items():
        queue = [take for _ in range(passes) for take in choose.sample(takes, len(takes))]
        while queue:
            count = choose.randint(1, 7)
            chosen, queue = queue[:count], queue[count:]
            pauses = [0, *(choose.randrange(RATE // 5) for _ in chosen[1:])]
            audio = np.concatenate([np.pad(take, (pause, 0)) for (_, take), pause in zip(chosen, pauses, strict=True)])
            path = folder.absolute() / f"{speaker}_{folder.name}_{len(strings):05d}.wav"
            soundfile.write(path, audio, RATE)
            strings.append(Utterance(path.stem, AudioRef(str(path)), " ".join(word for word, _ in chosen), speaker))
    return strings


def through_microphones(clips: list[Utterance], folder: Path, most: int, kept: int) -> list[Utterance]:
    """Simulate 2 to ``most`` microphones, each with its own delay of up to 5 ms and its own noise, and keep some."""
    folder.mkdir(parents=True, exist_ok=True)
    recorded = []
    for clip in clips:
        draw, speech = np.random.default_rng(list(clip.id.encode())), load_audio(clip.audio, RATE)
        channels = []
        for _ in range(draw.integers(2, most + 1)):
            delayed = np.pad(speech, (delay := draw.integers(MAX_DELAY), MAX_DELAY - delay))
            channels.append(add_noise(delayed, draw.standard_normal(len(delayed)), draw.uniform(*MICROPHONE_SNR_DB)))
        path = folder.absolute() / f"{clip.id}.wav"
        soundfile.write(path, np.stack(channels[:kept], axis=1) * 0.05 / np.std(channels[0]), RATE)
        recorded.append(replace(clip, audio=AudioRef(str(path))))
    return recorded


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path)
    parser.add_argument("data", type=Path)
    parser.add_argument("--held_out", help="train without this speaker, and test on all of their takes")
    parser.add_argument("--for_pretraining", action="store_true", help="leave all but one training take unlabelled")
    parser.add_argument("--microphones", type=int, help="simulate up to this many noisy microphones")
    parser.add_argument("--channels", type=int, help="of which to keep only the first so many")
    args = parser.parse_args()
    if args.microphones is not None and not (2 <= args.microphones <= 64 and (args.channels or 1) >= 1):
        raise UserError("--microphones must be from 2 to 64, and --channels at least 1")

    takes = read_takes(args.corpus)
    speakers = {clip.speaker or "" for _, clip in takes}
    if args.held_out and args.held_out not in speakers:
        raise UserError(f"there is no speaker '{args.held_out}'. {suggest(args.held_out, speakers)}")
    seen = [(take, clip) for take, clip in takes if clip.speaker != args.held_out]
    train = [clip for take, clip in seen if take not in TEST_TAKES and take not in VALID_TAKES]
    valid = [clip for take, clip in seen if take in VALID_TAKES]
    test = [clip for take, clip in takes if (clip.speaker == args.held_out if args.held_out else take in TEST_TAKES)]
    audio = args.data / "audio"
    sets = {
        "train": join_into_strings(train, audio / "train", TRAINING_PASSES),
        "valid": valid + join_into_strings(valid, audio / "valid", 1),
        "test_digits": test,
        "test_strings": join_into_strings(test, audio / "test", 1),
    }
    if args.for_pretraining:
        few = [clip for take, clip in seen if take == LABELLED_TAKE]
        sets["labelled"] = join_into_strings(few, audio / "labelled", LABELLED_PASSES)
        sets["train"] = [replace(clip, text=None) for clip in sets["train"]]
    for name in sets if args.microphones else ():
        sets[name] = through_microphones(sets[name], audio / f"{name}_noisy", args.microphones, args.channels or 64)
    write_data_dirs({args.data / name: clips for name, clips in sets.items()}, overwrite=True)


if __name__ == "__main__":
    show_logs()
    with exit_on_error():
        main()
