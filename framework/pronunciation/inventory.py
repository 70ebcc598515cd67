"""A model's tokens, seen through the aspects of their language."""

import numpy as np

from framework.text.phonology import Phonology, Unit
from framework.text.vocabulary import RESERVED, Vocabulary
from framework.utils.errors import ClipError

OMITTED = "omitted"
MAX_ODDS = 20.0
# A speaker is trying to say the text, so in judging one aspect, competitors that are also wrong in another count less.
FURTHER_ERROR = 0.25


class Inventory:
    def __init__(self, vocabulary: Vocabulary, phonology: Phonology) -> None:
        self.vocabulary = vocabulary
        self.tokens = vocabulary.tokens
        self.blank = vocabulary.blank_id
        self.error_names = [*phonology.aspects, OMITTED]
        self.weights = np.array(list(phonology.aspects.values()))
        self.is_unit = np.array([token not in RESERVED for token in self.tokens])
        parts = [(token,) * len(self.weights) if token in RESERVED else phonology.parts(token) for token in self.tokens]
        self.parts = np.array([np.unique(column, return_inverse=True)[1] for column in zip(*parts, strict=True)])

    def id_of(self, token: str) -> int:
        if (index := self.vocabulary.find(token)) is None:
            raise ClipError(f"the model has no unit '{token}'")
        return index

    def accepted_ids(self, unit: Unit) -> list[int]:
        """The expected token's id comes first."""
        others = (self.vocabulary.find(token) for token in sorted(unit.also_right))
        return [self.id_of(unit.token), *(index for index in others if index is not None)]

    def right_in(self, unit: Unit) -> np.ndarray:
        """(aspects, vocabulary): the tokens that have an accepted initial, those with an accepted final, and so on."""
        return (self.parts == self.parts.T[self.accepted_ids(unit), :, None]).any(axis=0)

    def odds(self, unit: Unit, competitors: np.ndarray, method: str) -> np.ndarray:
        """(aspects + 1,) log-odds that each aspect was right if the unit was said, and that it was said at all."""
        probabilities, right = np.exp(competitors), self.right_in(unit)
        said = probabilities * self.is_unit
        has_other_error = (~right).sum(axis=0) > ~right
        weighted = said * np.where(has_other_error & (method == "alignments"), FURTHER_ERROR, 1)
        for_it = np.append((weighted * right).sum(axis=1), said.sum())
        against = np.append((weighted * ~right).sum(axis=1), probabilities[self.blank])
        return (np.log(for_it + 1e-30) - np.log(against + 1e-30)).clip(-MAX_ODDS, MAX_ODDS)
