"""The export of a CTC model, whose graph is all of it. It runs without PyTorch."""

from typing import TYPE_CHECKING

import numpy as np

from framework.models.storage import StoredModel
from framework.text.codec import TextCodec
from framework.utils.errors import UserError

if TYPE_CHECKING:
    from framework.interop.onnx.runtime import AcousticGraph


def is_plain_ctc(export: StoredModel) -> bool:
    """Whether an export has tokens, and neither a model class nor weights beside its graph."""
    config = export.config
    return config.get("task") == "asr" and bool(config.get("token_list")) and not (export.weights or "model" in config)


class ExportedCTC:
    """What CTC's decoding needs of a model."""

    decoding = "ctc"
    decoder = None
    defines_predict = False

    def __init__(self, graph: "AcousticGraph", codec: TextCodec, source: object) -> None:
        if (outputs := graph.size_of("logits")) != (tokens := len(codec.vocabulary)):
            raise UserError(f"{source}: the graph has {outputs} outputs and the token list {tokens} tokens")
        self.acoustic, self.codec, self.blank_id = graph, codec, codec.vocabulary.blank_id

    def clip_logits(self, samples: np.ndarray) -> np.ndarray:
        """(samples,) to (frames, tokens)."""
        return self.acoustic.run([samples[None]])[-1][0]
