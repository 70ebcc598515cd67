"""Measure the aligner on LibriSpeech chapters whose text lacks a fifth of the utterances and has unsaid ones put in.

A chapter's utterances are joined into one recording. The unsaid sentences come from the other chapters.
"""

import argparse
import itertools
import random
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

import framework
from framework.data.audio import load_audio
from framework.data.silence import frame_levels
from framework.inference.alignment.matching import match
from framework.inference.alignment.spelling import spell
from framework.inference.alignment.timing import Timeline
from framework.inference.ctc.emissions import Emissions, Emitter
from framework.inference.levels import LEVELS_A_SECOND
from framework.inference.recognizer import Recognizer
from framework.inference.results import Span, Word
from framework.utils.console import show_logs
from framework.utils.errors import ClipError, exit_on_error
from framework.utils.files import atomic_path, read_lines

MODEL, RATE, FRAME_SECONDS = "facebook/wav2vec2-base-960h", 16000, 0.02
SHARE = 0.2  # of the utterances are left out, and as many are put in
TOLERANCE = 0.1  # seconds
SINGLE_WORDS = slice(3, None, 12)  # those that are left out alone


class Chapter(NamedTuple):
    sentences: list[str]
    log_probs: np.ndarray
    levels: np.ndarray


def read_chapters(recognizer: Recognizer, args: argparse.Namespace) -> Iterator[Chapter]:
    """The model runs once, and its output is kept."""
    for listing in sorted(args.corpus.glob("*/*/*.trans.txt"))[:: args.every][: args.chapters]:
        rows = [line.split(maxsplit=1) for _, line in read_lines(listing)][: args.utterances]
        path = args.work_dir / f"{listing.stem}.{len(rows)}.npz"
        if not path.exists():
            samples = np.concatenate([load_audio(next(listing.parent.glob(f"{uid}.*")), RATE) for uid, _ in rows])
            _, blocks = next(Emitter(recognizer.model, recognizer.batcher)([(samples, RATE)]))
            with atomic_path(path) as partial:
                np.savez(partial, Emissions.concatenate(blocks).log_probs, frame_levels(samples, RATE))
        yield Chapter([text for _, text in rows], *np.load(path).values())


def align(recognizer: Recognizer, chapter: Chapter, text: str, verbatim: bool = False) -> tuple[list[Word], list[Span]]:
    """The words, and the speech that the text lacks."""
    tokens, words = spell(text, recognizer.codec, None)
    matching = match([chapter.log_probs], tokens, words, recognizer.model.blank_id, verbatim)
    timeline = Timeline(matching, FRAME_SECONDS, 0.0, chapter.levels, len(chapter.levels) / LEVELS_A_SECOND)
    return timeline.words(words), timeline.skipped


def spoil(sentences: list[str], others: list[str], draws: random.Random) -> list[tuple[str, int | None]]:
    """The words of an imperfect text, each with its number in the true text, or None if it is not said."""
    numbers = itertools.count()
    said: list[list[tuple[str, int | None]]] = [[(word, next(numbers)) for word in text.split()] for text in sentences]
    count = round(SHARE * len(said))
    for _ in range(count):
        del said[draws.randrange(len(said))]
    for text in draws.sample(others, count):
        said.insert(draws.randint(0, len(said)), [(word, None) for word in text.split()])
    return [word for sentence in said for word in sentence]


def measure(recognizer: Recognizer, chapters: list[Chapter], trials: int) -> None:
    """The texts have no punctuation and no line breaks, which would show the aligner where sentences end."""
    outcomes: dict[str, list[bool]] = defaultdict(list)
    draws = random.Random(0)

    def is_near(word: Word, reference: Word) -> bool:
        return word["aligned"] and abs(word["start"] - reference["start"]) <= TOLERANCE + 1e-6

    for chapter in chapters:
        forced, clean = (align(recognizer, chapter, " ".join(chapter.sentences), flag)[0] for flag in (True, False))
        outcomes["words of the true text that start as with --verbatim"] += map(is_near, clean, forced)
        others = [text for other in chapters if other is not chapter for text in other.sentences]
        for _ in range(trials):
            written = spoil(chapter.sentences, others, draws)
            timed, _ = align(recognizer, chapter, " ".join(word for word, _ in written))
            for (_, number), word in zip(written, timed, strict=True):
                if number is None:
                    outcomes["unsaid words that are marked"].append(not word["aligned"])
                else:
                    outcomes["said words that start as in the true text"].append(is_near(word, forced[number]))
        kept = [word["word"] for word in forced]
        del kept[SINGLE_WORDS]
        _, skipped = align(recognizer, chapter, " ".join(kept))
        outcomes["single missing words that are skipped"] += [
            any(span["start"] < word["end"] and word["start"] < span["end"] for span in skipped)
            for word in forced[SINGLE_WORDS]
        ]
        try:
            align(recognizer, chapter, " ".join(draws.sample(others, len(chapter.sentences))))
            outcomes["unrelated texts that are refused"].append(False)
        except ClipError:
            outcomes["unrelated texts that are refused"].append(True)
    for name, results in outcomes.items():
        print(f"{100 * np.mean(results):6.2f}% of {len(results):6,} {name}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path, help="one set of LibriSpeech, such as test-clean")
    parser.add_argument("work_dir", type=Path, help="for the model's outputs")
    parser.add_argument("--every", type=int, default=1, metavar="N", help="take every Nth chapter")
    parser.add_argument("--chapters", type=int, metavar="N", help="take the first N of those")
    parser.add_argument("--utterances", type=int, metavar="N", help="take the first N of each chapter")
    parser.add_argument("--trials", type=int, default=3, metavar="N", help="imperfect texts for each chapter")
    show_logs()
    with exit_on_error():
        arguments, model = parser.parse_args(), framework.load(MODEL)
        chosen = list(read_chapters(model, arguments))
        print(f"{len(chosen)} chapters, {sum(len(each.log_probs) for each in chosen) * FRAME_SECONDS / 60:.0f} minutes")
        measure(model, chosen, arguments.trials)
