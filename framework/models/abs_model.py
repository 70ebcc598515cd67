"""The contract between a model and the trainer."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, Any

from torch import Tensor, nn

from framework.layers.subgraph import Subgraph
from framework.models.acoustic import AcousticModel

if TYPE_CHECKING:
    from framework.models.storage import StoredModel, Weights

# A value is a number, averaged by the batch's weight, or a (numerator, denominator) pair whose two sides are
# summed separately, as an error rate needs. The key "dropped" maps rows that the model left out to the reason,
# as a dict or a Dropped.
Stats = dict[str, Any]
LossResult = tuple[Tensor, Stats, Tensor | float]


class Dropped(Mapping[int, str]):
    """Rows that a model left out, as a (B,) mask that stays on the device until the trainer asks for it.

    ``reason`` has a ``{}`` for each of the (B,) ``numbers``.
    """

    def __init__(self, rows: Tensor, reason: str, *numbers: Tensor) -> None:
        self.rows, self.reason, self.numbers = rows, reason, numbers

    def __iter__(self) -> Iterator[int]:
        return iter(self.rows.nonzero().flatten().tolist())

    def __len__(self) -> int:
        return int(self.rows.sum())

    def __getitem__(self, row: int) -> str:
        if not self.rows[row]:
            raise KeyError(row)
        return self.reason.format(*(int(number[row]) for number in self.numbers))


class AbsModel(nn.Module, ABC):
    """Only ``forward`` is required. A model that has an acoustic part keeps it as ``acoustic``.

    An optional ``predict(speech, speech_lengths)`` takes (B, samples) and (B,), and returns one dict for each clip.
    """

    acoustic: AcousticModel
    # The validation statistic that picks the best weights, lowest first, or "latest" for the last healthy ones.
    default_criterion = "loss"
    # For a recogniser: its name in framework.inference.decoding_choices.
    decoding: str | None = None
    # Whether it gains from examples that are several clips joined, or noise with no text.
    trains_on_joined_clips = False
    # Parts that only training needs, such as a teacher. The model folder leaves them out, and they load as None.
    training_only_parts: tuple[str, ...] = ()
    # What an exported graph takes the place of. With the acoustic part alone, the graph ends in the encoder's frames.
    graph_parts: tuple[str, ...] = ("acoustic",)
    # That graph's optional inputs, each with the name of the buffer that it takes the place of.
    graph_inputs: Mapping[str, str] = {}

    @abstractmethod
    def forward(self, *args: Any, **batch: Any) -> LossResult:
        """Return the batch's mean loss, its statistics, and its weight: the number of things in that mean."""

    def initialize(self, batches: Iterable[dict[str, Any]]) -> None:
        """See a sample of the training data, without augmentation, before the first step of a new run."""
        if isinstance(getattr(self, "acoustic", None), AcousticModel):
            self.acoustic.fit_normalizer(batches)

    def after_step(self, step: int, total_steps: int) -> None:
        """Called on every rank after each update of the weights. Keep what it changes in parameters or buffers."""

    def diagnose(self, stats: Mapping[str, float]) -> str | None:
        """Say in plain words what is wrong, if averaged statistics show that the model is not learning."""
        return None

    @property
    def defines_predict(self) -> bool:
        # It is not declared here, where it would hide a layer of the same name.
        return callable(getattr(type(self), "predict", None))

    def pretrained_heads(self, stored: "StoredModel") -> "tuple[Weights, str]":
        """The weights after the encoder to take from a pretrained model, and a few words on them for the log.

        By default all the trainable ones if each has its like there, and otherwise none.
        """
        own = {name: p for name, p in self.named_parameters() if p.requires_grad and not name.startswith("acoustic.")}
        if all(name in stored.weights and stored.weights[name].shape == own[name].shape for name in own):
            return {name: stored.weights[name] for name in own}, "with its heads"
        return {}, "with new heads"

    def stored_weights(self, weights: "Weights") -> "Weights":
        """What the model folder keeps of the weights that training has."""
        prefixes = tuple(f"{part}." for part in self.training_only_parts)
        return {name: tensor for name, tensor in weights.items() if not name.startswith(prefixes)}

    def graph_outputs(self, frames: Tensor, lengths: Tensor) -> dict[str, Tensor]:
        """Optional: from the encoder's (1, T, D) frames, more outputs for an exported graph, such as logits."""
        return {}

    def run_as_graph(self, speech: Tensor, lengths: Tensor) -> tuple[Tensor, dict[str, Tensor]]:
        """(1, samples) to the encoder's (1, T, D) frames and the ``graph_outputs``."""
        frames, lengths = self.acoustic(speech, lengths)
        return frames, self.graph_outputs(frames, lengths)

    def use_graph(self, graph: Any) -> None:
        """Put an exported graph in the place of ``graph_parts``."""
        self.acoustic = graph

    def int8_window(self) -> Callable[[Tensor], Tensor] | None:
        """Optional, for a model that pads each clip to a window: from (1, samples) quickly to nearly its frames.

        An int8 export's graph then computes this, as its output ``window``.
        """
        return None

    def subgraphs(self, frames: Tensor) -> dict[str, Subgraph]:
        """Optional: parts to export as graphs of their own, by name. Their examples can use these (1, T, D) frames."""
        return {}

    def use_subgraphs(self, graphs: Mapping[str, nn.Module]) -> None:
        """Put each exported subgraph in the place of the part of that name. An export stores only the weights left."""
        for name, graph in graphs.items():
            setattr(self, name, graph)
