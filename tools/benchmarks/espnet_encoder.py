"""ESPnet's own 9M Conformer as `--encoder espnet`, to compare its accuracy with ours on one trainer and schedule."""

from typing import Any

from espnet2.asr.encoder.conformer_encoder import ConformerEncoder
from torch import Tensor

from framework.encoders import AbsEncoder, encoder_choices
from tools.benchmarks.works import CONFORMER_9M


@encoder_choices.register("espnet")
class ESPnetConformer(AbsEncoder):
    def __init__(self, input_size: int) -> None:
        super().__init__()
        self.encoder = ConformerEncoder(input_size, **CONFORMER_9M, rel_pos_type="latest", macaron_style=True)

    def output_size(self) -> int:
        return self.encoder.output_size()

    def forward(self, xs_pad: Tensor, ilens: Tensor, prev_states: Any = None) -> tuple[Tensor, Tensor, Any]:
        return self.encoder(xs_pad, ilens)
