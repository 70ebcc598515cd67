"""Make the demo recipe's synthetic speech with espeak-ng: short home commands, in many voices.

Each voice gets one Ogg Opus file, cut into clips by a Kaldi `segments` file. No voice is in two sets.
"""

import argparse
import random
import subprocess
from pathlib import Path

import numpy as np
import soundfile

from framework.data.audio import load_audio

RATE = 16000
ACCENTS = ["en-us", "en-gb", "en-gb-scotland", "en-gb-x-rp", "en-029", "en-us-nyc"]
VOICES = {
    "train": "m1 m2 m3 m4 m5 m6 f1 f2 f3 klatt klatt2 klatt3 Alex Andy Annie Denis Gene Hugo Jacky Lee adam anika "
    "belinda boris david edward john linda max paul quincy steph",
    "valid": "m7 f4 Michael iven",
    "test": "m8 f5 Alicia benjamin robert steph2",
}
CLIPS_PER_VOICE = {"train": 20, "valid": 12, "test": 12}
PATTERNS = [
    "turn on|off the kitchen|bedroom|garden|office light|fan|radio|heater",
    "open|close the kitchen|bedroom|garden|office door|window",
    "set a timer for two|three|four|five|six|seven|eight|nine|ten minutes|seconds|hours",
    "play|stop the music|news|radio",
    "call my mother|father|sister|doctor",
]


def speak(text: str, voice: str, choose: random.Random) -> np.ndarray:
    speed, pitch = choose.randint(150, 200), choose.randint(30, 70)
    command = ["espeak-ng", "--stdout", "-z", "-v", voice, "-s", str(speed), "-p", str(pitch), "-a", "70", text]
    return np.pad(load_audio(subprocess.run(command, capture_output=True, check=True).stdout, RATE), RATE // 20)


def make_set(name: str, folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    choose = random.Random(name)
    files = dict.fromkeys(("wav.scp", "segments", "text", "utt2spk"), "")
    for voice in sorted(VOICES[name].split(), key=str.lower):
        speaker, clips, position = voice.lower(), [], 0
        for number in range(CLIPS_PER_VOICE[name]):
            text = " ".join(choose.choice(slot.split("|")) for slot in choose.choice(PATTERNS).split())
            clips.append(speak(text, f"{choose.choice(ACCENTS)}+{voice}", choose))
            uid, start, position = f"{speaker}-{number:02d}", position, position + len(clips[-1])
            files["segments"] += f"{uid} {speaker} {start / RATE:.3f} {position / RATE:.3f}\n"
            files["text"] += f"{uid} {text}\n"
            files["utt2spk"] += f"{uid} {speaker}\n"
        files["wav.scp"] += f"{speaker} {speaker}.opus\n"
        audio = np.concatenate(clips)
        soundfile.write(folder / f"{speaker}.opus", audio, RATE, "OPUS", format="OGG", compression_level=0.982)
    for file, content in files.items():
        (folder / file).write_text(content)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--output_dir", type=Path, default=Path(__file__).parents[1] / "egs/demo/asr/synthetic_speech")
    output_dir = parser.parse_args().output_dir
    for set_name in VOICES:
        make_set(set_name, output_dir / set_name)
