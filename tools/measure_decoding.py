"""Measure what hotwords and a language model do to the word error rate on speechocean762 or FSDD.

For speechocean762, both are made from the training prompts, without those that the dev or test set also has.
"""

import argparse
from collections import Counter
from pathlib import Path

import numpy as np

import framework
from framework.data.kaldi import read_data_dir
from framework.data.utterance import AudioRef, Utterance
from framework.inference.ctc.emissions import Emissions, Emitter
from framework.inference.ctc.search import Search
from framework.inference.options import SearchOptions
from framework.inference.recognizer import Recognizer
from framework.metrics.error_rate import evaluate
from framework.text.cleaner import TextCleaner
from framework.text.kneser_ney import KneserNeyModel
from framework.utils.console import show_logs
from framework.utils.errors import exit_on_error
from framework.utils.files import atomic_path, write_file

MODEL = "facebook/wav2vec2-base-960h"
SHORTEST_HOTWORD = 5

Corpus = tuple[dict[str, list[Utterance]], list[str], list[str]]  # sets by name, sentences for the model, hotwords
clean = TextCleaner(language="en")


def emissions(recognizer: Recognizer, clips: list[Utterance], path: Path) -> dict[str, np.ndarray]:
    """The model runs once; all the searches then take seconds."""
    if not path.exists():
        emitter = Emitter(recognizer.model, recognizer.batcher)
        outputs = (Emissions.concatenate(blocks).log_probs for _, blocks in emitter(clip.audio for clip in clips))
        with atomic_path(path) as partial:
            np.savez(partial, *outputs)
    return dict(zip((clip.id for clip in clips), np.load(path).values(), strict=True))


def speechocean762(folder: Path) -> Corpus:
    train, test = (read_data_dir(folder / name) for name in ("train", "test"))
    dev_speakers = sorted({clip.speaker or "" for clip in train})[::8]
    dev = [clip for clip in train if clip.speaker in dev_speakers]
    prompts = sorted({clean(clip.text or "") for clip in train} - {clean(clip.text or "") for clip in dev + test})
    hotwords = {word for prompt in prompts for word in prompt.split() if len(word) >= SHORTEST_HOTWORD}
    return {"dev": dev[::2], "test": test[::5]}, prompts, sorted(hotwords)


def fsdd(folder: Path) -> Corpus:
    """Files are named DIGIT_SPEAKER_TAKE, and takes 0 to 4 are the test set. The text is the digits' names."""

    def takes(pattern: str) -> list[Utterance]:
        paths = sorted(folder.glob(f"recordings/*_{pattern}.*"))
        return [Utterance(path.stem, AudioRef(str(path)), clean(path.name[0])) for path in paths]

    digits = [clean(str(digit)) for digit in range(10)]
    return {"dev": takes("[56]"), "test": takes("[0-4]")}, digits, digits


def measure(args: argparse.Namespace) -> None:
    sets, prompts, hotwords = (fsdd if (args.corpus / "recordings").is_dir() else speechocean762)(args.corpus)
    write_file(lm := args.work_dir / "prompts.arpa", b"".join(KneserNeyModel(map(str.split, prompts)).arpa()))
    write_file(listed := args.work_dir / "hotwords.txt", "".join(f"{word}\n" for word in hotwords))

    clips, recognizer = sets[args.set], framework.load(MODEL)
    frames, codec = (
        emissions(recognizer, clips, args.work_dir / f"{args.corpus.resolve().name}-{args.set}.npz"),
        recognizer.codec,
    )
    references = {clip.id: clip.text or "" for clip in clips}
    print(f"{len(prompts)} prompts, {len(hotwords)} hotwords, {len(clips)} {args.set} clips")
    with_hotwords = {"hotwords": listed, "hotword_weight": args.hotword_weight}
    with_lm = {"lm": lm, "lm_weight": args.lm_weight, "word_bonus": args.word_bonus}
    rows = {"greedy": {}, "beam": {"search": "beam"}, "hotwords": with_hotwords, "lm": with_lm}
    for name, settings in (rows | {"both": with_hotwords | with_lm}).items():
        search = Search(codec, SearchOptions(**settings))
        texts = {
            uid: codec.decode(span.token for span in search([Emissions(own)], len(own))[0])
            for uid, own in frames.items()
        }
        total = evaluate(references, texts, clean, "word").total
        said, written = (
            Counter((uid, word) for uid, text in own.items() for word in clean(text).split() if word in hotwords)
            for own in (references, texts)
        )
        print(
            f"{name:10} WER {100 * total.error_rate:.2f}% of {total.reference_length} words; "
            f"hotwords: {(said & written).total()} of {said.total()} found, {(written - said).total()} wrongly written"
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path, help="speechocean762 (with train and test) or FSDD (with recordings)")
    parser.add_argument("work_dir", type=Path, help="for the list, the language model and the model's outputs")
    parser.add_argument("--set", choices=("dev", "test"), default="test", help="try other weights on dev")
    for weight in ("hotword_weight", "lm_weight", "word_bonus"):
        parser.add_argument(f"--{weight}", type=float, default=getattr(SearchOptions, weight))
    show_logs()
    with exit_on_error():
        measure(parser.parse_args())
