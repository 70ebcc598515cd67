"""Make data directories from speechocean762, with each word's phones in the text and the experts' ratings."""

import argparse
import json
from pathlib import Path
from typing import Any

from framework.data.kaldi import read_data_dir
from framework.data.prepare import write_data_dirs
from framework.data.ratings import RATINGS_FILE, WORD_RATINGS
from framework.data.splits import split_off
from framework.utils.console import show_logs
from framework.utils.errors import exit_on_error
from framework.utils.files import read_text

VALID_SHARE = 0.12


def text_with_phones(scores: dict[str, Any]) -> str:
    """The corpus gives a word's phones as a list or as one string."""
    phones = (
        word["phones"] if isinstance(word["phones"], str) else " ".join(word["phones"]) for word in scores["words"]
    )
    return " ".join(f"{word['text']}[{own}]" for word, own in zip(scores["words"], phones, strict=True))


def ratings(scores: dict[str, Any], completeness_scale: float) -> str:
    record = {name: scores[name] for name in ("accuracy", "fluency", "total")}
    record |= {"prosody": scores["prosodic"], "completeness": scores["completeness"] * completeness_scale}
    words = [
        {name: word[name] for name in WORD_RATINGS} | {"phones": word["phones-accuracy"]} for word in scores["words"]
    ]
    return json.dumps(record | {"words": words})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path)
    parser.add_argument("data", type=Path)
    args = parser.parse_args()

    root = args.corpus / "speechocean762" if (args.corpus / "speechocean762").is_dir() else args.corpus
    scores = json.loads(read_text(root / "resource/scores.json"))
    # The corpus's description has completeness from 0 to 1, and its files from 0 to 10.
    completeness_scale = 10 if max(entry["completeness"] for entry in scores.values()) <= 1 else 1
    train, valid = split_off(read_data_dir(root / "train"), VALID_SHARE)
    sets = {args.data / "train": train, args.data / "valid": valid, args.data / "test": read_data_dir(root / "test")}
    for clips in sets.values():
        for clip in clips:
            clip.text = text_with_phones(scores[clip.id])
            clip.extra[RATINGS_FILE] = ratings(scores[clip.id], completeness_scale)
    write_data_dirs(sets, overwrite=True)


if __name__ == "__main__":
    show_logs()
    with exit_on_error():
        main()
