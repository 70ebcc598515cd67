"""A frozen wav2vec2 as a front end. Its weights stay on the hub, and are no part of the model that uses it."""

from argparse import Namespace

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from framework.encoders import encoder_choices
from framework.frontends.abs_frontend import AbsFrontend
from framework.interop.sources import open_model
from framework.layers import normalize_choices
from framework.layers.output_cache import OutputCache
from framework.models.acoustic import AcousticModel
from framework.models.budget import building_for
from framework.models.storage import load_weights
from framework.utils.devices import choose_dtype


class FrozenFrontend(AbsFrontend):
    """The normalised outputs of some layers, side by side. It runs in bf16 on hardware that has it."""

    def __init__(
        self, sample_rate: int = 16000, model: str = "facebook/wav2vec2-base-960h", layers: tuple[int, ...] = (7, 9, 11)
    ) -> None:
        super().__init__()
        stored = open_model(model)
        config = stored.config
        if config.get("encoder") != "wav2vec2" or config["sample_rate"] != sample_rate:
            raise ValueError(f"{model} is not a wav2vec2 model for {sample_rate} Hz")
        depth = config["encoder_conf"]["num_blocks"]
        if not (layers and 1 <= min(layers) <= max(layers) <= depth):
            raise ValueError(f"layers must be numbers from 1 to {depth}")
        args = Namespace(**config | {"encoder_conf": config["encoder_conf"] | {"num_blocks": max(layers)}})
        with building_for(stored.weights, model):
            encoder, normalize = (choices.build(args, input_size=1) for choices in (encoder_choices, normalize_choices))
        base = AcousticModel(encoder, sample_rate, normalize=normalize).eval().requires_grad_(False)
        wanted = base.state_dict(prefix="acoustic.").keys() & stored.weights.keys()
        load_weights(base, {name.removeprefix("acoustic."): stored.weights[name] for name in wanted}, model)

        self._base = (base,)  # in a tuple, so that it is not trained or saved
        self.layers = layers
        self.hop_length = int(torch.tensor(config["encoder_conf"]["conv_strides"]).prod())
        self.cache: OutputCache | None = None  # when set, each clip is computed once
        self._identity = f"{model} {layers}".encode()

    def output_size(self) -> int:
        return len(self.layers) * self._base[0].output_size()

    def forward(self, speech: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        clips = [self._cached(clip[:length]) for clip, length in zip(speech, lengths.tolist(), strict=True)]
        return pad_sequence(clips, batch_first=True).float(), lengths.new_tensor([len(clip) for clip in clips])

    def _cached(self, samples: Tensor) -> Tensor:
        return self.cache.get(self._compute, samples, self._identity) if self.cache else self._compute(samples)

    @torch.no_grad()
    def _compute(self, samples: Tensor) -> Tensor:
        """(samples,) to (frames, output_size) in float16, so that cached features equal fresh ones."""
        base, dtype = self._base[0].to(samples.device), choose_dtype("fastest", samples.device)
        for module in base.modules():
            if isinstance(module, nn.Linear):
                module.to(dtype)  # once, where autocast would convert the weights for every clip
        with torch.autocast(samples.device.type, dtype, enabled=dtype is not torch.float32):
            features = base.features(samples[None], torch.tensor([len(samples)], device=samples.device))
            outputs, _ = base.encoder.layer_outputs(*features)
        chosen = [outputs[layer - 1][0].float() for layer in self.layers]
        return torch.cat([nn.functional.layer_norm(x, x.shape[1:]) for x in chosen], dim=1).half()
