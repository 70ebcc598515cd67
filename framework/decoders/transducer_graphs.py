"""A transducer's predictor and joint network as exported graphs, and a decoder that runs them."""

from collections.abc import Mapping

import torch
from torch import Tensor, nn

from framework.decoders.transducer import TransducerDecoder
from framework.layers.subgraph import Subgraph


class _PredictorStep(nn.Module):
    def __init__(self, decoder: TransducerDecoder) -> None:
        super().__init__()
        self.predictor, self.projection = decoder.predictor, decoder.projections["prediction"]

    def forward(self, tokens: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        x, state = self.predictor(tokens[:, None], state)
        return self.projection(x[:, 0]), state


class _Joint(nn.Module):
    def __init__(self, decoder: TransducerDecoder) -> None:
        super().__init__()
        self.projection, self.activation, self.output = decoder.projections["frame"], decoder.activation, decoder.output

    def forward(self, frames: Tensor, predictions: Tensor) -> Tensor:
        return self.output(self.activation(self.projection(frames) + predictions))


def transducer_subgraphs(decoder: TransducerDecoder, frames: Tensor) -> dict[str, Subgraph]:
    """With examples from the encoder's (T, D) frames."""
    tokens = torch.arange(len(frames)) % decoder.output.out_features
    predictions, state = decoder.predict(tokens.flip(0).tolist())

    def examples(**inputs: Tensor) -> list[dict[str, Tensor]]:
        return [inputs, {name: rows[:1] for name, rows in inputs.items()}]

    step_examples = examples(tokens=tokens, state=state.contiguous())
    return {
        "predictor": Subgraph(_PredictorStep(decoder), step_examples, ["predictions", "next_state"]),
        "joint": Subgraph(_Joint(decoder), examples(frames=frames, predictions=predictions), ["logits"]),
    }


class ExportedTransducerDecoder(nn.Module):
    """What the searches ask of a ``TransducerDecoder``. The joint network's graph projects the frames itself."""

    def __init__(self, decoder: TransducerDecoder, graphs: Mapping[str, nn.Module]) -> None:
        super().__init__()
        self.blank, self.monotonic = decoder.blank, decoder.monotonic
        self.first_state = decoder.predictor.first_state(torch.tensor([[decoder.blank]]))
        self.predictor, self.joint = graphs["predictor"], graphs["joint"]

    def project(self, frames: Tensor) -> Tensor:
        return frames

    def predict(self, tokens: list[int], state: Tensor | None = None) -> tuple[Tensor, Tensor]:
        if state is None:
            state = self.first_state.repeat_interleave(len(tokens), dim=0)
        return self.predictor(torch.tensor(tokens), state)

    def log_probs(self, frames: Tensor, predictions: Tensor) -> Tensor:
        rows = frames.shape[:-1]
        logits = self.joint(frames.flatten(0, -2), predictions.expand(*rows, -1).flatten(0, -2))
        return logits.log_softmax(dim=1).unflatten(0, rows)
