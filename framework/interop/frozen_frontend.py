"""A frozen pretrained encoder as a front end. Its weights are no part of the model that uses it."""

from argparse import Namespace
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from framework.frontends.abs_frontend import AbsFrontend
from framework.interop.sources import open_model
from framework.layers.former_names import with_present_names
from framework.layers.output_cache import OutputCache
from framework.models.acoustic import AcousticModel
from framework.models.budget import building_for
from framework.models.storage import StoredModel, load_weights
from framework.utils.devices import choose_dtype


def open_acoustic(name: str, sample_rate: int) -> StoredModel:
    stored = open_model(name)
    if "encoder" not in stored.config or stored.config["sample_rate"] != sample_rate:
        raise ValueError(f"{name} is not an acoustic model for {sample_rate} Hz")
    return stored


def build_acoustic(stored: StoredModel, name: str, conf_changes: dict[str, Any]) -> AcousticModel:
    """A model's acoustic part up to its encoder, frozen and in evaluation mode."""
    changes = {"encoder_conf": stored.config["encoder_conf"] | conf_changes, "postencoder": None}
    with building_for(stored.weights, name):
        base = AcousticModel.from_args(Namespace(**stored.config | changes))
    acoustic = {key.removeprefix("acoustic."): tensor for key, tensor in stored.weights.items()}
    weights = with_present_names(acoustic, base)
    load_weights(base, {key: weights[key] for key in weights.keys() & base.state_dict().keys()}, name)
    return base.eval().requires_grad_(False)


class FrozenFrontend(AbsFrontend):
    """The normalised outputs of some layers, side by side. It runs in bf16 on hardware that has it."""

    gives_spectra = False

    def __init__(
        self, sample_rate: int = 16000, model: str = "facebook/wav2vec2-base-960h", layers: tuple[int, ...] = (7, 9, 11)
    ) -> None:
        super().__init__()
        stored = open_acoustic(model, sample_rate)
        depth = stored.config["encoder_conf"].get("num_blocks", 0)
        if not (layers and 1 <= min(layers) <= max(layers) <= depth):
            raise ValueError(f"layers must be numbers from 1 to {depth}")
        base = build_acoustic(stored, model, {"num_blocks": max(layers)})
        self._base = (base,)  # in a tuple, so that it is not trained or saved
        self.layers = layers
        self.hop_length = base.samples_per_frame()
        self.output_cache: OutputCache | None = None  # a run sets this on every module that has it
        self._identity = f"{model} {layers}".encode()

    def output_size(self) -> int:
        return len(self.layers) * self._base[0].output_size()

    def forward(self, speech: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        clips = [self._cached(clip[:length]) for clip, length in zip(speech, lengths.tolist(), strict=True)]
        return pad_sequence(clips, batch_first=True).float(), lengths.new_tensor([len(clip) for clip in clips])

    def for_export(self) -> nn.Module:
        return _OwnedFrontend(self._base[0].float(), self.layers, self.hop_length)

    def _cached(self, samples: Tensor) -> Tensor:
        if self.output_cache is None:
            return self._compute(samples)
        return self.output_cache.get(self._compute, samples, self._identity)

    @torch.no_grad()
    def _compute(self, samples: Tensor) -> Tensor:
        """(samples,) to (frames, output_size) in float16, so that cached features equal fresh ones."""
        base, dtype = self._base[0].to(samples.device), choose_dtype("fastest", samples.device)
        for module in base.modules():
            if isinstance(module, nn.Linear):
                module.to(dtype)  # once, where autocast would convert the weights for every clip
        with torch.autocast(samples.device.type, dtype, enabled=dtype is not torch.float32):
            outputs, _ = base.layer_outputs(
                samples[None], torch.tensor([len(samples)], device=samples.device), self.layers
            )
        return _side_by_side(outputs)[0].half()


class _OwnedFrontend(nn.Module):
    """A frozen front end with its weights in plain sight, in float32 and with no cache."""

    gives_spectra = False

    def __init__(self, base: AcousticModel, layers: tuple[int, ...], hop_length: int) -> None:
        super().__init__()
        self.base, self.layers, self.hop_length = base, layers, hop_length

    def forward(self, speech: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        outputs, lengths = self.base.layer_outputs(speech, lengths, self.layers)
        return _side_by_side(outputs), lengths


def _side_by_side(outputs: list[Tensor]) -> Tensor:
    """Each (B, T, D) normalised, as (B, T, layers * D)."""
    return torch.cat([nn.functional.layer_norm(x.float(), x.shape[2:]) for x in outputs], dim=2)
