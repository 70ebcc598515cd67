import pytest

from framework.train.ranking import Criterion
from framework.train.stats import Tally
from helpers import train

WER = Criterion.parse("wer")


def test_characters_decide_while_nearly_every_word_is_wrong():
    few_words = WER.sort_key({"wer": 0.999, "cer": 0.746, "loss": 270}, False, 100)
    near_words = WER.sort_key({"wer": 1.065, "cer": 0.596, "loss": 280}, False, 200)
    some_right = WER.sort_key({"wer": 0.85, "cer": 0.7, "loss": 290}, False, 300)
    assert some_right < near_words < few_words
    assert WER.describe({"wer": 0.85}) == "wer" and "by cer" in WER.describe({"wer": 1.065})


@pytest.mark.parametrize(
    ("errors", "words", "flags", "chosen"),
    [
        ((4, 7), 300, [], 2),
        ((4, 10), 300, [], 1),
        ((0, 2), 20, [], 1),
        ((4, 7), 300, ["--best_model_criterion", "wer"], 1),
    ],
)
def test_earlier_weights_must_beat_the_last_by_more_than_luck(
    tones, tmp_path, monkeypatch, errors, words, flags, chosen
):
    scripted = iter(errors)
    take_means = Tally.take_means

    def with_scripted_errors(self, world):
        if "wer" in self.sums:
            self.sums |= {"wer": (next(scripted), words), "blank_rate": (1, 2)}
        return take_means(self, world)

    monkeypatch.setattr(Tally, "take_means", with_scripted_errors)
    result = train(tones, tmp_path, "--max_steps", 2, "--valid_interval", 1, "--keep_nbest_models", 1, *flags)
    assert f"The model is step {chosen}." in result.check().err
