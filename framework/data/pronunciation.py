"""The preprocess function of the pronunciation task."""

from typing import Any

from framework.data.preprocessor import CommonPreprocessor
from framework.data.silence import squeeze_silence


class PronunciationPreprocessor(CommonPreprocessor):
    """Shortens silences first, as ``assess`` does."""

    def __call__(self, uid: str, data: dict[str, Any]) -> dict[str, Any]:
        return super().__call__(uid, data | {"speech": squeeze_silence(data["speech"], self.sample_rate).samples})
