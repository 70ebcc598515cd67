"""Assessment with a model that has learnt experts' ratings."""

import itertools
from collections.abc import Iterable

import numpy as np
import torch

from framework.data.ratings import SCALE, SENTENCE_RATINGS, WORD_RATINGS, word_layout
from framework.models.pronunciation.ctc import METHODS
from framework.models.pronunciation.rater import Predicted, Rater, Reading
from framework.pronunciation.assessor import Assessor, Marks, Recording
from framework.pronunciation.evidence import Evidence
from framework.pronunciation.inventory import OMITTED
from framework.pronunciation.variants import were_read
from framework.pronunciation.verdicts import UNSURE_BELOW, Verdict, likeliest
from framework.text.phonology import TargetWord, Unit, all_units

WRONG_BELOW = 35.0  # experts give 0 to a wrong phone, 50 to a heavily accented one and 100 to a right one
_DOUBTFUL_BELOW = np.log(0.03)  # the phone's posterior among its competitors
_OTHER_SENSE_ODDS = np.log(5)  # by which a homograph's other vowel must be the likelier
_CHANCE_AGREEMENT = 0.18


class RatingAssessor(Assessor):
    """Scores are the predicted ratings, scaled to 100: a phone's accuracy, and a word's and the sentence's total."""

    model: Rater

    def has_units(self, evidence: Evidence) -> bool:
        return bool(evidence.spans)

    def is_another_text(self, words: list[TargetWord], recording: Recording, agreement: float) -> bool:
        """A poor reader's phones agree with the text little better than chance, so the model is asked as well."""
        read = list(itertools.compress(words, were_read(words, recording.evidence)))
        if agreement < _CHANCE_AGREEMENT or not read:
            return True
        completeness = SENTENCE_RATINGS.index("completeness")
        return agreement < 0.5 and float(self._rate(read, recording)[0].sentence[completeness]) < 0.7

    def mark(self, words: list[TargetWord], recording: Recording, method: str) -> Marks:
        """Only the words that were read are rated, since forcing the others onto the audio would spoil them all."""
        if method != METHODS[0]:
            return super().mark(words, recording, method)
        was_read = were_read(words, recording.evidence)
        read = list(itertools.compress(words, was_read))
        predicted, competitors = self._rate(read or words, recording)
        verdicts = map(self._verdict, all_units(read), (100 * predicted.phones).tolist(), competitors)
        rows = iter(predicted.words.tolist())

        marks, said = Marks([], [], 0.0, [], {}), 0
        for word, is_read in zip(words, was_read, strict=True):
            marks.verdicts += [next(verdicts) if is_read else Verdict(None, 0.0, [OMITTED]) for _ in word.units]
            own = marks.verdicts[-len(word.units) :]
            said += any(verdict.heard for verdict in own)
            row = next(rows) if is_read else [0.0] * len(WORD_RATINGS)
            if any(verdict.heard in unit.in_other_sense for unit, verdict in zip(word.units, own, strict=True)):
                row[-1] = min(row[-1], float(np.mean([verdict.score for verdict in own])) / 100)
            marks.word_scores.append(100 * row[-1])
            marks.word_ratings.append(_on_expert_scale(zip(WORD_RATINGS, row, strict=True)))
        sentence = dict(zip(SENTENCE_RATINGS, predicted.sentence.tolist(), strict=True))
        sentence |= {name: sentence[name] * said / len(words) for name in ("completeness", "total")}
        marks.score, marks.ratings = 100 * sentence["total"], _on_expert_scale(sentence.items())
        return marks

    @torch.inference_mode()
    def _rate(self, words: list[TargetWord], recording: Recording) -> tuple[Predicted, np.ndarray]:
        device = recording.frames.device
        tokens = torch.tensor([self.inventory.id_of(unit.token) for unit in all_units(words)], device=device)
        layout = torch.from_numpy(word_layout(words)).to(device)
        (predicted,), (competitors,) = self.model.rate(
            [Reading(recording.frames, recording.evidence.log_probs, tokens, layout)]
        )
        return predicted, competitors

    def _verdict(self, unit: Unit, score: float, competitors: np.ndarray) -> Verdict:
        """A phone is wrong only if it is rated low and the CTC output prefers something else too."""
        best = int(competitors.argmax())
        expected = competitors[self.inventory.id_of(unit.token)]
        # A well said vowel of the wrong sense is rated high, since the experts seldom met one.
        if self.inventory.tokens[best] in unit.in_other_sense and competitors[best] - expected > _OTHER_SENSE_ODDS:
            score = min(score, 100 * float(np.exp(expected)))
        is_wrong = score < WRONG_BELOW and best not in self.inventory.accepted_ids(unit)
        if is_wrong and best == self.inventory.blank:
            return Verdict(None, score, [OMITTED])
        is_doubtful = score < UNSURE_BELOW or bool(expected < _DOUBTFUL_BELOW)
        heard = likeliest(unit, competitors, self.inventory, np.array([is_wrong]), is_doubtful)
        return Verdict(heard, score, ["substituted"] if is_wrong else [], is_doubtful)


def _on_expert_scale(ratings: Iterable[tuple[str, float]]) -> dict[str, float]:
    return {name: round(SCALE * value, 2) for name, value in ratings}
