"""The wav2vec 2.0 objective: tell each hidden frame's quantised input from those of other hidden frames."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from framework.config.conf import require_positive
from framework.layers.dropout import Dropout
from framework.layers.padding import zero_padding
from framework.models.abs_model import LossResult
from framework.models.acoustic import AcousticModel
from framework.models.ssl.masked import MaskedModel, MaskedPass

_COOLING_SHARE = 0.7  # of the run, as in the published Base schedule
_COLLAPSED_SAME_CODE_RATE = 0.6


class Quantized(NamedTuple):
    vectors: Tensor  # (B, T, size)
    codes: Tensor  # (B, T, groups): the entries that the vectors are made of
    logits: Tensor  # (B, T, groups, entries), without noise


class GumbelQuantizer(nn.Module):
    """Picks one entry from each of several codebooks: at random in training, with a straight-through gradient."""

    def __init__(self, input_size: int, groups: int, entries: int, size: int) -> None:
        super().__init__()
        require_positive(codebook_groups=groups, codebook_entries=entries, codebook_size=size)
        if size % groups:
            raise ValueError(f"codebook_size must be a multiple of codebook_groups, {groups}")
        self.groups, self.entries = groups, entries
        self.scores = nn.Linear(input_size, groups * entries)
        # Large weights, so that from the first step the input decides the entry and the noise does not.
        nn.init.normal_(self.scores.weight)
        nn.init.zeros_(self.scores.bias)
        self.codebook = nn.Parameter(torch.empty(1, groups * entries, size // groups))
        nn.init.uniform_(self.codebook)

    def forward(self, x: Tensor, temperature: Tensor) -> Quantized:
        logits = self.scores(x).float().unflatten(-1, (self.groups, self.entries))
        if self.training:
            choice = nn.functional.gumbel_softmax(logits, temperature, hard=True)  # type: ignore[arg-type]
        else:
            choice = torch.zeros_like(logits).scatter_(-1, logits.argmax(dim=-1, keepdim=True), 1.0)
        vectors = torch.einsum("btge,ged->btgd", choice, self.codebook.view(self.groups, self.entries, -1))
        return Quantized(vectors.flatten(2), choice.argmax(dim=-1), logits)


def perplexity(shares: Tensor) -> Tensor:
    """(groups, entries) shares of use to the number of entries in effect, summed over the groups."""
    return torch.exp(-(shares * shares.clamp(min=1e-20).log()).sum(dim=-1)).sum()


class Wav2Vec2(MaskedModel):
    """wav2vec 2.0: tell each masked frame's quantised input from those of other frames.

    Args:
        codebook_groups, codebook_entries, codebook_size: the quantiser's shape.
        projection_size: where predictions and targets are compared.
        gumbel_temperatures: the first and the last.
        gumbel_decay: their factor for each step. By default the last is reached after 70% of the run.
        feature_penalty_weight, feature_grad_mult: act on the convolutions of wav2vec2 and data2vec_encoder.
    """

    temperature: Tensor

    def __init__(
        self,
        acoustic: AcousticModel,
        codebook_groups: int = 2,
        codebook_entries: int = 320,
        codebook_size: int = 256,
        projection_size: int = 256,
        num_negatives: int = 100,
        logit_temperature: float = 0.1,
        gumbel_temperatures: tuple[float, float] = (2.0, 0.5),
        gumbel_decay: float | None = None,
        diversity_weight: float = 0.1,
        feature_penalty_weight: float = 10.0,
        feature_grad_mult: float = 0.1,
        quantizer_dropout_rate: float = 0.1,
        **masking: Any,
    ) -> None:
        super().__init__(acoustic, **masking)
        require_positive(projection_size=projection_size, num_negatives=num_negatives)
        require_positive(logit_temperature=logit_temperature, gumbel_temperatures=min(gumbel_temperatures))
        if min(diversity_weight, feature_penalty_weight, feature_grad_mult) < 0 or not 0 < (gumbel_decay or 1) <= 1:
            raise ValueError("weights cannot be negative, and gumbel_decay lies between 0 and 1")
        self.num_negatives, self.logit_temperature = num_negatives, logit_temperature
        self.gumbel_temperatures, self.gumbel_decay = gumbel_temperatures, gumbel_decay
        self.diversity_weight = diversity_weight
        self.feature_penalty_weight, self.feature_grad_mult = feature_penalty_weight, feature_grad_mult
        self.dropout = Dropout(quantizer_dropout_rate)
        self.quantizer = GumbelQuantizer(self.unmasked_size, codebook_groups, codebook_entries, codebook_size)
        self.project_targets = nn.Linear(codebook_size, projection_size)
        self.project_outputs = nn.Linear(acoustic.encoder.output_size(), projection_size)
        self.register_buffer("temperature", torch.tensor(float(gumbel_temperatures[0])))

    def after_step(self, step: int, total_steps: int) -> None:
        first, last = self.gumbel_temperatures
        decay = self.gumbel_decay or (last / first) ** (1 / (_COOLING_SHARE * total_steps))
        self.temperature.fill_(max(first * decay**step, last))

    def forward(self, speech: Tensor, speech_lengths: Tensor) -> LossResult:
        """speech: (B, samples). The loss is a mean over the hidden frames, and their number is its weight."""
        run = self.encode_masked(*self.acoustic.features(speech, speech_lengths))
        weight = run.mask.sum()
        shares = run.mask / weight.clamp(min=1)
        quantized = self.quantizer(self.dropout(run.unmasked), self.temperature)
        negatives = self.draw_negatives(run.mask)
        positive, distractors = self._similarities(
            self.project_outputs(run.outputs), self.project_targets(quantized.vectors), negatives
        )
        is_same = _same_codes(quantized.codes, negatives)
        logits = torch.cat([positive, distractors.masked_fill(is_same, -torch.inf)], dim=-1)
        contrastive = -(logits.log_softmax(dim=-1)[..., 0] * shares).sum()

        entries = self.quantizer.groups * self.quantizer.entries
        chosen = torch.zeros_like(quantized.logits).scatter_(-1, quantized.logits.argmax(dim=-1, keepdim=True), 1.0)
        use = quantized.logits.softmax(dim=-1) if self.training else chosen
        diversity = 1 - perplexity((use * shares[:, :, None, None]).sum(dim=(0, 1))) / entries
        penalty = self._feature_penalty(run)
        loss = contrastive + self.diversity_weight * diversity + self.feature_penalty_weight * penalty
        stats = {
            "loss_contrastive": contrastive,
            "loss_diversity": diversity,
            "feature_penalty": None if run.cnn_output is None else penalty,
            # A frame with no distractor left has not been told apart from anything.
            "accuracy": (((logits.argmax(dim=-1) == 0) & ~is_same.all(dim=-1)) * shares).sum(),
            "codebook_perplexity": perplexity((chosen * shares[:, :, None, None]).sum(dim=(0, 1))),
            "same_code_rate": (is_same.float().mean(dim=-1) * shares).sum(),
            "gumbel_temperature": self.temperature.clone() if self.training else None,
            "dropped": run.too_short(),
        }
        return loss, stats, weight

    def draw_negatives(self, mask: Tensor) -> Tensor:
        """(B, T, negatives) frame numbers: for a hidden frame, other hidden frames of its clip, with replacement."""
        hidden_first = (~mask).argsort(dim=1, stable=True)
        others = (mask.sum(dim=1) - 1).clamp(min=0)[:, None, None]
        draws = (torch.rand(*mask.shape, self.num_negatives, device=mask.device) * others).long()
        draws += draws >= mask.cumsum(dim=1)[:, :, None] - 1  # step over the frame itself
        return hidden_first.gather(1, draws.minimum(others).flatten(1)).view_as(draws)

    def diagnose(self, stats: Mapping[str, float]) -> str | None:
        if stats.get("same_code_rate", 0) < _COLLAPSED_SAME_CODE_RATE:
            return None
        return (
            f"the codebook has collapsed: {stats['same_code_rate']:.0%} of a clip's frames get the same code, so the "
            "loss is low although nothing is learnt. Try a lower learning rate, a longer warm-up, a larger batch or "
            "a higher diversity_weight, and check that the audio is not mostly silence."
        )

    def _similarities(self, predictions: Tensor, targets: Tensor, negatives: Tensor) -> tuple[Tensor, Tensor]:
        """Each prediction's logit for its own target, (B, T, 1), and for its negatives.

        One product of all pairs in a clip is far cheaper than copying a hundred vectors for each frame.
        """
        with torch.autocast(predictions.device.type, enabled=False):
            predictions, targets = (nn.functional.normalize(x.float(), dim=-1) for x in (predictions, targets))
            pairs = (predictions / self.logit_temperature) @ targets.mT
        return pairs.diagonal(dim1=1, dim2=2)[..., None], pairs.gather(2, negatives)

    def _feature_penalty(self, run: MaskedPass) -> Tensor:
        """The mean square of the convolutions' output. Also scales every gradient that flows back into them."""
        if (x := run.cnn_output) is None:
            return run.outputs.new_zeros(())
        if x.requires_grad:
            x.register_hook(lambda gradient: gradient * self.feature_grad_mult)
        return zero_padding(x, run.lengths).float().square().sum() / (run.lengths.sum() * x.shape[2])


def _same_codes(codes: Tensor, negatives: Tensor) -> Tensor:
    """(B, T, negatives): True where a negative is quantised exactly as its positive is, and so is no distractor."""
    theirs = [group.gather(1, negatives.flatten(1)).view_as(negatives) for group in codes.unbind(-1)]
    return (torch.stack(theirs, dim=-1) == codes[:, :, None]).all(dim=-1)
