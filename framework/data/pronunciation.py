"""The preprocess function of the pronunciation task."""

from typing import Any

from framework.data.preprocessor import CommonPreprocessor
from framework.data.ratings import RATINGS_FILE, parse_ratings, word_layout
from framework.data.silence import squeeze_silence
from framework.text.phonology import Phonology


class PronunciationPreprocessor(CommonPreprocessor):
    """Shortens silences first, as ``assess`` does, and reads experts' ratings where the model takes them."""

    def __call__(self, uid: str, data: dict[str, Any]) -> dict[str, Any]:
        data = data | {"speech": squeeze_silence(data["speech"], self.sample_rate).samples}
        if RATINGS_FILE in data:
            assert self.codec and isinstance(self.codec.tokenizer, Phonology)
            words = self.codec.tokenizer.read(data["text"])
            phones, by_word, sentence = parse_ratings(data.pop(RATINGS_FILE), words)
            data |= dict(
                layout=word_layout(words), phone_ratings=phones, word_ratings=by_word, sentence_ratings=sentence
            )
        return super().__call__(uid, data)
