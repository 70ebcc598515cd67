"""The data2vec objective: at hidden frames, predict what a slowly following teacher makes of the whole clip."""

import copy
from collections.abc import Iterable, Mapping
from typing import Any

import torch
from torch import Tensor, nn

from framework.config.conf import require_positive, require_rate
from framework.layers.padding import masked_mean, zero_padding
from framework.models.abs_model import LossResult
from framework.models.acoustic import AcousticModel
from framework.models.lora import merge_adapters
from framework.models.ssl.masked import MaskedModel

# Below these variances over a clip's frames, the targets or the predictions no longer depend on the audio.
_LEAST_VARIANCES = {"target": 1e-2, "prediction": 1e-4}


class Data2Vec(MaskedModel):
    """data2vec: predict, at the masked frames, the layers of a teacher that hears the whole clip.

    Args:
        average_top_k_layers: the target is the mean of this many layers, each normalised over its clip's frames.
        ema_decay, ema_end_decay: the share of its own weights that the teacher keeps in a step, at first and later.
        ema_anneal_end_step: when the later one is reached; by default after a tenth of the run.
        loss_beta: 0 for the squared error, and otherwise where the smooth L1 loss becomes linear.
    """

    def __init__(
        self,
        acoustic: AcousticModel,
        average_top_k_layers: int = 8,
        ema_decay: float = 0.999,
        ema_end_decay: float = 0.9999,
        ema_anneal_end_step: int | None = None,
        loss_beta: float = 0.0,
        **masking: Any,
    ) -> None:
        super().__init__(acoustic, **masking)
        require_positive(average_top_k_layers=average_top_k_layers)
        require_rate(ema_decay=ema_decay, ema_end_decay=ema_end_decay)
        if loss_beta < 0 or (ema_anneal_end_step or 0) < 0:
            raise ValueError("loss_beta and ema_anneal_end_step cannot be negative")
        self.top_layers, self.loss_beta = average_top_k_layers, loss_beta
        self.ema_decays, self.ema_anneal_end_step = (ema_decay, ema_end_decay), ema_anneal_end_step
        self.teacher = copy.deepcopy(acoustic.encoder).requires_grad_(False).eval()
        self.predict = nn.Linear(acoustic.encoder.output_size(), acoustic.encoder.output_size())

    def train(self, mode: bool = True) -> "Data2Vec":
        super().train(mode)
        self.teacher.eval()
        return self

    def initialize(self, batches: Iterable[dict[str, Any]]) -> None:
        super().initialize(batches)
        # The student may have been loaded since it was copied.
        self.teacher.load_state_dict(merge_adapters(self.acoustic.encoder.state_dict()))

    @torch.no_grad()
    def after_step(self, step: int, total_steps: int) -> None:
        first, last = self.ema_decays
        end = total_steps / 10 if self.ema_anneal_end_step is None else self.ema_anneal_end_step
        decay = last if step >= end else first + (last - first) * step / end
        student = self.acoustic.encoder
        weights = merge_adapters(dict(student.named_parameters()))
        torch._foreach_lerp_(list(self.teacher.parameters()), list(weights.values()), 1 - decay)
        for own, theirs in zip(self.teacher.buffers(), student.buffers(), strict=True):
            own.copy_(theirs)

    def forward(self, speech: Tensor, speech_lengths: Tensor) -> LossResult:
        """speech: (B, samples). The loss is a mean over the hidden frames, and their number is its weight."""
        features = self.acoustic.features(speech, speech_lengths)
        targets = self.targets(*features)
        run = self.encode_masked(*features)
        predictions = self.predict(run.outputs).float()
        if self.loss_beta:
            errors = nn.functional.smooth_l1_loss(predictions, targets, reduction="none", beta=self.loss_beta)
        else:
            errors = (predictions - targets).square()
        weight = run.mask.sum()
        stats = {
            "target_variance": _variance(targets, run.mask),
            "prediction_variance": _variance(predictions.detach(), run.mask),
            "dropped": run.too_short(),
        }
        return (errors.mean(dim=-1) * run.mask).sum() / weight.clamp(min=1), stats, weight

    @torch.no_grad()
    def targets(self, features: Tensor, feature_lengths: Tensor) -> Tensor:
        """(B, T, D) from the unmasked clip."""
        layers, lengths = self.teacher.layer_outputs(features, feature_lengths)
        normalized = []
        for layer in layers[-self.top_layers :]:
            if layer.shape == layers[-1].shape:
                x = zero_padding(layer.float() - masked_mean(layer.float(), lengths), lengths)
                normalized.append(x * torch.rsqrt(masked_mean(x.square(), lengths) + 1e-5))
        return torch.stack(normalized).mean(dim=0)

    def diagnose(self, stats: Mapping[str, float]) -> str | None:
        for name, least in _LEAST_VARIANCES.items():
            if (variance := stats.get(f"{name}_variance", least)) < least:
                return (
                    f"the model has collapsed: its {name}s barely change over time (variance {variance:.1g}), "
                    "so nothing is learnt. Try a lower learning rate, a longer warm-up, or an ema_decay nearer to 1."
                )
        return None


def _variance(x: Tensor, mask: Tensor) -> Tensor:
    """Of (B, T, D) over the hidden frames of each clip, as a mean over all of those frames and D."""
    weights = mask[:, :, None]
    centre = (x * weights).sum(dim=1, keepdim=True) / weights.sum(dim=1, keepdim=True).clamp(min=1)
    return ((x - centre).square() * weights).sum() / (mask.sum().clamp(min=1) * x.shape[2])
