"""A pretrained encoder by itself, to be encoded with or exported."""

from typing import Any

from framework.models.abs_model import AbsModel, LossResult
from framework.models.acoustic import AcousticModel
from framework.utils.errors import UserError


class EncoderOnly(AbsModel):
    def __init__(self, acoustic: AcousticModel) -> None:
        super().__init__()
        self.acoustic = acoustic

    def forward(self, *args: Any, **batch: Any) -> LossResult:
        raise UserError("an encoder has no loss of its own. To train it, give it to a task as --pretrained.")
