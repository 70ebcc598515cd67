"""Errors of toned pinyin syllables, by tone and within the groups of sounds that learners confuse."""

from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from rapidfuzz.distance import Levenshtein

from framework.text.pinyin import TONES, split_syllable
from framework.utils.files import atomic_path

# Each group's sounds, and those that they are usually mistaken for.
SOUND_GROUPS = {
    "zh/ch/sh": ("zh", "ch", "sh"),
    "z/c/s": ("z", "c", "s"),
    "j/q/x": ("j", "q", "x"),
    "n/l": ("n", "l"),
    "-n/-ng": ("-n", "-ng"),
}

Pair = tuple[str, str]


def paired_syllables(reference: Sequence[str], hypothesis: Sequence[str]) -> list[Pair]:
    """The (said, heard) pairs of an alignment that ignores tones, without its deletions and insertions."""
    blocks = Levenshtein.opcodes([token[:-1] for token in reference], [token[:-1] for token in hypothesis]).as_list()
    return [
        pair
        for tag, ref_start, ref_end, hyp_start, hyp_end in blocks
        if tag in ("equal", "replace")
        for pair in zip(reference[ref_start:ref_end], hypothesis[hyp_start:hyp_end], strict=True)
        if pair[1][-1] in TONES
    ]


def tone_confusion(pairs: Iterable[Pair]) -> list[list[int]]:
    """5 x 5 counts, with the tone said in the rows and the tone heard in the columns."""
    counts = Counter((said[-1], heard[-1]) for said, heard in pairs)
    return [[counts[said, heard] for heard in TONES] for said in TONES]


def group_confusion(pairs: Sequence[Pair]) -> dict[str, dict[str, Any]]:
    """For each group, how often one of its sounds was heard as another of them."""

    def sound(token: str, of_ending: bool) -> str:
        initial, final, _ = split_syllable(token)
        return ("-ng" if final.endswith("ng") else "-" + final[-1:]) if of_ending else initial

    result = {}
    for name, members in SOUND_GROUPS.items():
        counts = Counter((sound(said, name[0] == "-"), sound(heard, name[0] == "-")) for said, heard in pairs)
        total = sum(count for (said, _), count in counts.items() if said in members)
        matrix = {said: {heard: counts[said, heard] for heard in members} for said in members}
        confused = sum(count for said, row in matrix.items() for heard, count in row.items() if heard != said)
        result[name] = {"rate": confused / total if total else None, "syllables": total, "counts": matrix}
    return result


def draw_tone_confusion(counts: list[list[int]], path: Path) -> None:
    from matplotlib.figure import Figure

    shares = np.array(counts) / np.maximum(np.sum(counts, axis=1, keepdims=True), 1)
    figure = Figure(figsize=(4.6, 4.4), layout="constrained")
    axes = figure.add_subplot(xlabel="tone heard", ylabel="tone said", title="Tones (% of each row, and count)")
    axes.imshow(shares, cmap="Blues", vmin=0, vmax=1)
    for (row, column), share in np.ndenumerate(shares):
        colour = "white" if share > 0.5 else "black"
        axes.text(column, row, f"{share:.0%}\n{counts[row][column]}", ha="center", va="center", color=colour)
    axes.set_xticks(range(5), [*"1234", "neutral"])
    axes.set_yticks(range(5), [*"1234", "neutral"])
    with atomic_path(path) as partial:
        figure.savefig(partial, dpi=100)
