"""Assessment with a model that has learnt experts' ratings."""

from collections.abc import Iterable

import numpy as np
import torch

from framework.data.ratings import SCALE, SENTENCE_RATINGS, WORD_RATINGS, word_layout
from framework.models.pronunciation import METHODS
from framework.pronunciation.assessor import Assessor, Marks, Recording
from framework.pronunciation.inventory import OMITTED
from framework.pronunciation.rater import Predicted, Rater, Reading
from framework.pronunciation.verdicts import UNSURE_BELOW, Verdict, likeliest
from framework.text.phonology import TargetWord, Unit, all_units

WRONG_BELOW = 35.0  # experts give 0 to a wrong phone, 50 to a heavily accented one and 100 to a right one


class RatingAssessor(Assessor):
    """Scores are the predicted ratings, scaled to 100: a phone's accuracy, and a word's and the sentence's total."""

    model: Rater

    def is_another_text(self, words: list[TargetWord], recording: Recording, agreement: float) -> bool:
        """A poor reader's phones agree with the text little better than chance, so the model is asked as well."""
        completeness = SENTENCE_RATINGS.index("completeness")
        return agreement < 0.5 and float(self._rate(words, recording)[0].sentence[completeness]) < 0.7

    def mark(self, words: list[TargetWord], recording: Recording, method: str) -> Marks:
        if method != METHODS[0]:
            return super().mark(words, recording, method)
        units, layout = all_units(words), word_layout(words)
        predicted, rivals = self._rate(words, recording)
        verdicts = list(map(self._verdict, units, (100 * predicted.phones).tolist(), rivals))
        sentence = dict(zip(SENTENCE_RATINGS, predicted.sentence.tolist(), strict=True))
        # The rated speakers hardly ever skip a word, so the model cannot learn what that costs.
        is_omitted = np.array([verdict.heard is None for verdict in verdicts])
        said = np.mean([not is_omitted[layout[:, 2] == number].all() for number in range(len(words))])
        sentence |= {name: float(said) * sentence[name] for name in ("completeness", "total")}
        return Marks(
            verdicts,
            (100 * predicted.words[:, -1]).tolist(),
            100 * sentence["total"],
            [_on_expert_scale(zip(WORD_RATINGS, row, strict=True)) for row in predicted.words.tolist()],
            _on_expert_scale(sentence.items()),
        )

    @torch.inference_mode()
    def _rate(self, words: list[TargetWord], recording: Recording) -> tuple[Predicted, np.ndarray]:
        device = recording.frames.device
        tokens = torch.tensor([self.inventory.id_of(unit.token) for unit in all_units(words)], device=device)
        layout = torch.from_numpy(word_layout(words)).to(device)
        (predicted,), (rivals,) = self.model.rate(
            [Reading(recording.frames, recording.hearing.log_probs, tokens, layout)]
        )
        return predicted, rivals

    def _verdict(self, unit: Unit, score: float, rivals: np.ndarray) -> Verdict:
        """A phone is wrong only if it is rated low and the CTC output prefers something else too."""
        best = int(rivals.argmax())
        is_wrong = score < WRONG_BELOW and best not in self.inventory.accepted_ids(unit)
        if is_wrong and best == self.inventory.blank:
            return Verdict(None, score, [OMITTED])
        heard = likeliest(unit, rivals, self.inventory, np.array([is_wrong]), is_unsure=score < UNSURE_BELOW)
        return Verdict(heard, score, ["substituted"] if is_wrong else [])


def _on_expert_scale(ratings: Iterable[tuple[str, float]]) -> dict[str, float]:
    return {name: round(SCALE * value, 2) for name, value in ratings}
