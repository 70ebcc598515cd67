"""What every recognition family has."""

from typing import Any, ClassVar

from framework.data.joining import ClipJoiner
from framework.metrics.error_rate import METRIC_NAMES, add_up, choose_unit, count_errors, split_units
from framework.models.abs_model import AbsModel, Stats
from framework.models.acoustic import AcousticModel
from framework.text.codec import TextCodec


class AbsASRModel(AbsModel):
    """Built as ``cls(acoustic=..., codec=..., **model_conf)``, with ``ctc`` and ``decoder`` too if it takes them.

    ``forward`` gets ``speech``, ``text``, their lengths and ``reference``. A family sets ``decoding``.
    """

    # Defaults for the flags that choose its parts, such as {"decoder": "sanm"}.
    part_defaults: ClassVar[dict[str, Any]] = {}

    def __init__(self, acoustic: AcousticModel, codec: TextCodec) -> None:
        super().__init__()
        self.acoustic = acoustic
        self.codec = codec
        self.unit = choose_unit([codec.script_sample()], codec.cleaner)

    def build_clip_joiner(self, max_seconds: float) -> ClipJoiner:
        """What makes its examples of several clips, if it ``trains_on_joined_clips``."""
        return ClipJoiner(max_seconds, self.codec, self.eval().acoustic.samples_per_frame())

    def error_rates(self, references: list[str], hypotheses: list[str]) -> Stats:
        """Validation statistics: WER, CER and the rate that suits the script, each as (errors, total)."""
        clean = self.codec.cleaner.for_scoring
        pairs = [(clean(said, heard), clean(heard, said)) for said, heard in zip(references, hypotheses, strict=True)]
        stats = {}
        for unit in dict.fromkeys(["word", "char", self.unit]):
            total = add_up(count_errors(split_units(said, unit), split_units(heard, unit)) for said, heard in pairs)
            stats[METRIC_NAMES[unit].lower()] = total.errors, total.reference_length
        return stats

    @property
    def error_rate_name(self) -> str:
        """The key in ``error_rates`` by which this model is judged."""
        return METRIC_NAMES[self.unit].lower()
