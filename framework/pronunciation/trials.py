"""Simulated mistakes: a good recording, weighed against a text with one thing changed."""

import random
from collections.abc import Sequence

import numpy as np

from framework.pronunciation.inventory import OMITTED, Inventory
from framework.text.phonology import Unit
from framework.text.pinyin import NEUTRAL


def change_one(
    units: Sequence[Unit], error: str, inventory: Inventory, choose: random.Random
) -> tuple[list[Unit], int] | None:
    """Return the units with one changed so that the recording now has that error, and its position.

    The new unit differs in that aspect alone, and is drawn evenly from those that exist. None if there is none.
    """
    if error == OMITTED:
        position = choose.randrange(len(units) + 1)
        extra = inventory.tokens[choose.choice(np.flatnonzero(inventory.is_unit).tolist())]
        return [*units[:position], Unit(extra), *units[position:]], position
    aspect = inventory.error_names.index(error)
    position = choose.randrange(len(units))
    unit = units[position]
    same = np.delete(inventory.parts == inventory.parts[:, [inventory.id_of(unit.token)]], aspect, axis=0).all(axis=0)
    tokens = [
        inventory.tokens[index]
        for index in np.flatnonzero(same & ~inventory.right_in(unit)[aspect] & inventory.is_unit)
    ]
    if error == "tone":
        tokens = [token for token in tokens if not token.endswith(NEUTRAL)]
    if not tokens:
        return None
    token = choose.choice(tokens)
    # A text that allowed this syllable to be weak would allow its replacement to be weak too.
    weak = frozenset(token[:-1] + NEUTRAL for other in unit.also_right if other.endswith(NEUTRAL))
    return [*units[:position], Unit(token, weak, unit.stress), *units[position + 1 :]], position
