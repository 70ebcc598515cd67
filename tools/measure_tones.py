"""Measure a Mandarin model on wrong tones that training's own vocoder did not make, and on single syllables.

  measure_tones.py praat DATA_DIR    sentences with one syllable given another tone's pitch; needs praat-parselmouth
  measure_tones.py gcin OGG_DIR      the syllables of Debian's gcin-voice, in /usr/share/gcin-voice/ogg

Praat is under the GPL, and the package itself does not use it.
"""

import argparse
import json
import random
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from pypinyin.style.bopomofo import converter

import framework
from framework.data.audio import load_audio
from framework.data.kaldi import read_data_dir
from framework.pronunciation.assessor import Assessor
from framework.pronunciation.results import Assessment, UnitResult
from framework.text.phonology import all_units
from framework.text.pinyin import NEUTRAL, toneless_syllables
from framework.utils.console import progress

RATE = 16000
STEP_SECONDS = 0.01
# The textbook's tones on Chao's scale, whose 1 and 5 are taken to be these percentiles of the sentence's pitch.
CONTOURS = {"1": (5, 5), "2": (3, 5), "3": (2, 1, 1), "4": (5, 1)}
PERCENTILES = 5, 95
FEWEST_VOICED_FRAMES = 8

Outcomes = dict[str, list[bool]]


class Sentence:
    """A recording with its pitch, as Praat tracks it."""

    def __init__(self, speech: np.ndarray) -> None:
        import parselmouth

        self.sound = parselmouth.Sound(speech.astype(np.float64), RATE)
        pitch = self.sound.to_pitch(STEP_SECONDS, 60, 500)
        self.times, self.hertz = pitch.xs(), pitch.selected_array["frequency"]
        self._manipulation: Any = None

    def voiced_in(self, unit: UnitResult) -> np.ndarray:
        return np.flatnonzero((self.times >= unit["start"]) & (self.times < unit["end"]) & (self.hertz > 0))

    def with_tone(self, unit: UnitResult, tone: str) -> np.ndarray:
        """The pitch track, with the tone's contour on that syllable."""
        low, high = np.log(np.percentile(self.hertz[self.hertz > 0], PERCENTILES))
        frames, hertz = self.voiced_in(unit), self.hertz.copy()
        levels = np.interp(frames, np.linspace(frames[0], frames[-1], len(CONTOURS[tone])), CONTOURS[tone])
        hertz[frames] = np.exp(low + (high - low) * (levels - 1) / 4)
        return hertz

    def resynthesize(self, hertz: np.ndarray) -> np.ndarray:
        from parselmouth.praat import call

        self._manipulation = self._manipulation or call(self.sound, "To Manipulation", STEP_SECONDS, 60, 500)
        tier = call("Create PitchTier", "pitch", 0, self.sound.duration)
        for time, value in zip(self.times[hertz > 0], hertz[hertz > 0], strict=True):
            call(tier, "Add point", time, value)
        call([tier, self._manipulation], "Replace pitch tier")
        return call(self._manipulation, "Get resynthesis (overlap-add)").values[0].astype(np.float32)


def units_of(result: Assessment) -> list[UnitResult]:
    return [unit for word in result["words"] for unit in word["units"]]


def retoned(assessor: Assessor, folder: Path, trials: int) -> Iterator[tuple[np.ndarray, str, int, str, bool]]:
    """The changed speech, its text, the syllable's position and new tone, and whether that is the right one."""
    for clip in progress(read_data_dir(folder), "Changing tones", unit="clip"):
        speech, text, choose = load_audio(clip.audio, RATE), clip.text or "", random.Random(clip.id)
        sentence, expected = Sentence(speech), all_units(assessor.read(text))
        found = units_of(assessor.assess((speech, RATE), text))
        order = choose.sample(range(len(found)), len(found))
        usable = [
            position
            for position in order
            if found[position]["expected"][-1] != NEUTRAL
            and len(sentence.voiced_in(found[position])) >= FEWEST_VOICED_FRAMES
        ]
        for position in usable[:trials]:
            own = expected[position].token[-1]
            wrong = sorted(CONTOURS.keys() - {own, *(token[-1] for token in expected[position].also_right)})
            for tone in (own, *choose.sample(wrong, min(len(wrong), 1))):
                changed = sentence.resynthesize(sentence.with_tone(found[position], tone))
                yield changed, text, position, tone, tone == own


def measure_sentences(assessor: Assessor, folder: Path, trials: int) -> Outcomes:
    outcomes: Outcomes = defaultdict(list)
    for speech, text, position, tone, is_right in retoned(assessor, folder, trials):
        units = units_of(assessor.assess((speech, RATE), text))
        if is_right:
            outcomes["own tone: flagged"].append(not units or "tone" in units[position]["errors"])
        else:
            for question in ("another tone: caught", f"another tone, {tone}: caught"):
                outcomes[question].append(bool(units) and "tone" in units[position]["errors"])
    return outcomes


def gcin_syllables(folder: Path) -> Iterator[tuple[Path, str]]:
    """Its folders are named in zhuyin, where no digit is tone 1, and 1 is the neutral tone, which is left out."""
    syllables = sorted(toneless_syllables() - {"wong"})  # a rare spelling of weng
    spellings = {converter.to_bopomofo(f"{syllable}1"): syllable for syllable in syllables}
    for path in sorted(folder.glob("*/*.ogg")):
        zhuyin = path.parent.name.rstrip("234")
        if zhuyin in spellings:
            yield path, spellings[zhuyin] + (path.parent.name.removeprefix(zhuyin) or "1")


def measure_syllables(assessor: Assessor, folder: Path, every: int) -> Outcomes:
    outcomes: Outcomes = defaultdict(list)
    for path, token in progress(list(gcin_syllables(folder))[::every], "Assessing", unit="clip"):
        recording, voice = assessor.listen(path), f"voice {path.stem}"
        for tone in CONTOURS:
            text = token[:-1] + tone
            units = units_of(assessor.report(path.name, text, assessor.read(text), recording, "alignments"))
            errors = units[0]["errors"] if units else ["omitted"]
            if text == token:
                outcomes[f"{voice}: called wrong, or not heard"].append(bool(errors))
                for name in assessor.inventory.error_names:
                    outcomes[f"{voice}: flagged as {name}"].append(name in errors)
            else:
                outcomes[f"{voice}: against a wrong tone, caught"].append("tone" in errors)
    return outcomes


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("test", choices=("praat", "gcin"))
    parser.add_argument("folder", type=Path)
    parser.add_argument("--model", default="mandarin-tutor")
    parser.add_argument("--trials", type=int, default=1, help="syllables to change in each sentence, one at a time")
    parser.add_argument("--every", type=int, default=1, help="take only every Nth of gcin's recordings")
    args = parser.parse_args()
    assessor = framework.load(args.model)
    if args.test == "gcin":
        outcomes = measure_syllables(assessor, args.folder, args.every)
    else:
        outcomes = measure_sentences(assessor, args.folder, args.trials)
    figures = {key: f"{sum(own)} of {len(own)}, {np.mean(own):.1%}" for key, own in sorted(outcomes.items())}
    print(json.dumps(figures, indent=1))


if __name__ == "__main__":
    main()
