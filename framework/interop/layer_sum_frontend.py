"""A learnt weighted sum of a pretrained encoder's layers as a front end, as in SUPERB and S3PRL."""

import torch
from torch import Tensor, nn

from framework.frontends.abs_frontend import AbsFrontend
from framework.interop.frozen_frontend import build_acoustic, open_acoustic
from framework.utils.devices import choose_dtype

_MASKS_AND_DROPS = ("mask_time_prob", "mask_channel_prob", "layer_drop_rate")


class LayerSumFrontend(AbsFrontend):
    """A softmax over the layers gives their shares, which start out equal.

    Args:
        layers: those to add up; by default all. For wav2vec2, 0 is the first layer's input, and -1 the last's output.
        normalize_layers: give each layer's frames a mean of 0 and a variance of 1 first.
        trainable: train the encoder too, and store it with the model. A frozen one runs in half precision on a GPU.
    """

    gives_spectra = False

    def __init__(
        self,
        sample_rate: int = 16000,
        model: str = "facebook/wav2vec2-base-960h",
        layers: tuple[int, ...] = (),
        normalize_layers: bool = False,
        trainable: bool = False,
    ) -> None:
        super().__init__()
        stored = open_acoustic(model, sample_rate)
        changes = {key: 0.0 for key in _MASKS_AND_DROPS if key in stored.config["encoder_conf"]}
        base = build_acoustic(stored, model, changes)
        base.specaug = None
        self._base = (base,)  # in a tuple, so that a frozen one is not trained or saved
        self.hop_length = base.samples_per_frame()
        count = len(self._hidden_states(torch.zeros(1, self.hop_length), torch.tensor([self.hop_length]))[0])
        if not all(-count <= layer < count for layer in layers):
            raise ValueError(f"layers must be numbers from 0 to {count - 1}, or back from -1")
        self.layers = layers or tuple(range(count))
        self.layer_weights = nn.Parameter(torch.zeros(len(self.layers)))
        self.normalize_layers, self.trainable = normalize_layers, trainable
        if trainable:
            self.base = base.requires_grad_(True)

    def output_size(self) -> int:
        return self._base[0].output_size()

    def for_export(self) -> nn.Module:
        self.base = self._base[0]
        return self

    def forward(self, speech: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        if speech.device.type == "cpu" or self.trainable:
            states, frames = self._hidden_states(speech, lengths)
        else:
            self._base[0].to(speech.device)
            dtype = choose_dtype("auto", speech.device)
            with torch.autocast(speech.device.type, dtype, enabled=dtype is not torch.float32):
                states, frames = self._hidden_states(speech, lengths)
        total = torch.zeros_like(states[0], dtype=torch.float32)
        for share, layer in zip(self.layer_weights.softmax(dim=0).unbind(), self.layers, strict=True):
            x = states[layer].float()
            total = total + share * (nn.functional.layer_norm(x, x.shape[2:]) if self.normalize_layers else x)

        # Each hop that a clip begins gets a frame, as in S3PRL: the last frame is repeated where convolutions lose one.
        places = torch.arange((speech.shape[1] - 1) // self.hop_length + 1, device=speech.device)
        index = torch.minimum(places, frames[:, None] - 1)[:, :, None].expand(-1, -1, total.shape[2])
        return total.gather(1, index), (lengths - 1) // self.hop_length + 1

    def _hidden_states(self, speech: Tensor, lengths: Tensor) -> tuple[list[Tensor], Tensor]:
        base = self._base[0]
        return base.encoder.hidden_states(*base.features(speech, lengths))
