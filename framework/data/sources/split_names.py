"""The names that corpora give their own splits."""

import re
from collections.abc import Sequence
from pathlib import PurePath

TRAIN, VALID, TEST = "train", "valid", "test"
_SPLITS = {
    **dict.fromkeys(("train", "training", "trainset"), TRAIN),
    **dict.fromkeys(("valid", "validation", "val", "dev", "devel", "development", "devset", "validset"), VALID),
    **dict.fromkeys(("test", "testing", "testset", "eval", "evaluation", "evalset", "holdout", "heldout"), TEST),
}
_LHOTSE_PREFIX = re.compile(r"^.*(cuts|recordings|supervisions)[_-](?=.*\.jsonl?(\.gz)?$)")
_ENDING = re.compile(r"\.(csv|tsv|jsonl?|ndjson|tar|xlsx|scp)(\.gz)?$|(-\d+-of-\d+.*)?\.(parquet|arrow)$")


def split_order(name: str) -> tuple[bool, bool, bool, str]:
    """A sort key: train, valid, test, and then any others."""
    return name != TRAIN, name != VALID, name != TEST, name


def _exact_split(name: str) -> str | None:
    return _SPLITS.get(name.strip().lower())


def split_in_name(name: str) -> str | None:
    """The split that a name begins or ends with, as ``train-clean-100``, ``eval92`` and ``cv-valid-test.csv`` do."""
    name = _LHOTSE_PREFIX.sub("", name.lower())
    words = re.findall(r"[^\W\d_]+", _ENDING.sub("", name))
    if not words:
        return None
    # The last word first: Kaldi's train_dev is for validation.
    return _SPLITS.get(words[-1]) or _SPLITS.get(words[0])


def splits_of_folders(folders: Sequence[str]) -> list[str | None]:
    """For each relative path of a folder, the split that its outermost such part is named for.

    A name that only hints at one, such as ``dev_kumar``, counts only beside the folder of another split.
    """
    for read in (split_in_name, _exact_split):
        splits = {folder: next(filter(None, map(read, PurePath(folder).parts)), None) for folder in set(folders)}
        if len(set(splits.values()) - {None}) > 1:
            break
    return [splits[folder] for folder in folders]
