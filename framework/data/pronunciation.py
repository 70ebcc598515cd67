"""The preprocess function of the pronunciation task."""

from collections.abc import Callable
from typing import Any

import numpy as np

from framework.data.preprocessor import CommonPreprocessor
from framework.data.ratings import RATINGS_FILE, parse_ratings, word_layout
from framework.data.silence import squeeze_silence
from framework.text.phonology import Phonology

ALIGNMENT = "alignment"  # the key under which a training clip has the times of its syllables

# From speech and its alignment to other speech and its tokens, or to None for no change.
Variation = Callable[[np.ndarray, str], tuple[np.ndarray, list[str]] | None]


class PronunciationPreprocessor(CommonPreprocessor):
    """Shortens silences first, as ``assess`` does, and reads experts' ratings where the model takes them."""

    variation: Variation | None = None

    def __call__(self, uid: str, data: dict[str, Any]) -> dict[str, Any]:
        data = dict(data)
        alignment = data.pop(ALIGNMENT, None)
        if alignment and self.codec and self.variation and (varied := self.variation(data["speech"], alignment)):
            speech, tokens = varied
            # The tokens are what is heard. Read as a text, they would go through tone sandhi again.
            ids = [self.codec.vocabulary.find(token) for token in tokens]
            if None not in ids:  # a user's token list may lack a tone
                labels = {"text": np.array(ids, dtype=np.int64), "reference": " ".join(tokens)}
                return super().__call__(uid, {"speech": speech}) | labels
        data["speech"] = squeeze_silence(data["speech"], self.sample_rate).samples
        if RATINGS_FILE in data:
            assert self.codec and isinstance(self.codec.tokenizer, Phonology)
            words = self.codec.tokenizer.read(data["text"])
            phones, by_word, sentence = parse_ratings(data.pop(RATINGS_FILE), words)
            data |= dict(
                layout=word_layout(words), phone_ratings=phones, word_ratings=by_word, sentence_ratings=sentence
            )
        return super().__call__(uid, data)
