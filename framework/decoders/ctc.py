"""CTC output layers, and the rules of CTC."""

from abc import ABC, abstractmethod

import torch
from torch import Tensor, nn

from framework.layers.dropout import Dropout
from framework.layers.padding import masked_mean, valid_mask, zero_padding
from framework.text.vocabulary import Vocabulary

_LEAST_PRIOR = 1e-2


class AbsCTC(nn.Module, ABC):
    """A CTC output layer, built as ``cls(vocabulary=..., encoder_output_size=..., **ctc_conf)``."""

    reads_pitch = False  # then each frame must end with pitch features, which the pronunciation task supplies

    @abstractmethod
    def forward(self, frames: Tensor) -> Tensor:
        """(B, T, D) to (B, T, tokens) logits."""

    def experts(self, frames: Tensor) -> dict[str, Tensor]:
        """For a layer that combines several opinions: the log-probabilities of each, to be trained by themselves."""
        return {}


class LinearCTC(AbsCTC):
    """One dense layer from frames to tokens."""

    def __init__(self, vocabulary: Vocabulary, encoder_output_size: int, dropout_rate: float = 0.0) -> None:
        super().__init__()
        self.dropout = Dropout(dropout_rate)
        self.output = nn.Linear(encoder_output_size, len(vocabulary))

    def forward(self, frames: Tensor) -> Tensor:
        return self.output(self.dropout(frames))


def frames_needed(text: Tensor, lengths: Tensor) -> Tensor:
    """(B, L) tokens to (B,): a frame for each, and one for the blank between equal neighbours."""
    repeats = (text[:, 1:] == text[:, :-1]) & valid_mask(lengths, text.shape[1])[:, 1:]
    return lengths + repeats.sum(dim=1)


def ctc_losses(log_probs: Tensor, frame_lengths: Tensor, text: Tensor, text_lengths: Tensor, blank: int) -> Tensor:
    """(B,) negative log-likelihoods from (B, T, tokens); zero for a transcript that does not fit."""
    targets = nn.functional.pad(text.clamp(min=0), (0, 1))  # never empty, which ctc_loss refuses
    return nn.functional.ctc_loss(
        log_probs.transpose(0, 1), targets, frame_lengths, text_lengths, blank, reduction="none", zero_infinity=True
    )


def ctc_losses_with_priors(
    log_probs: Tensor, frame_lengths: Tensor, text: Tensor, text_lengths: Tensor, blank: int, prior_weight: float
) -> Tensor:
    """The values of ``ctc_losses``, with the gradient of CTC with label priors (arXiv:2406.02560).

    Each label's score is divided by its mean over the clip, so the blank cannot take nearly every frame, and tokens
    settle on their own sounds instead of wherever the first steps happen to put them.
    """
    with torch.no_grad():
        plain = ctc_losses(log_probs, frame_lengths, text, text_lengths, blank)
        priors = masked_mean(log_probs.exp(), frame_lengths).clamp(min=_LEAST_PRIOR)
    scores = log_probs - prior_weight * priors.log()
    # PyTorch's gradient has a term, exp(scores), that cancels only where the scores are normalised.
    excess = zero_padding(scores.exp(), frame_lengths).sum(dim=(1, 2)) * (plain != 0)
    surrogate = ctc_losses(scores, frame_lengths, text, text_lengths, blank) - excess
    return plain + (surrogate - surrogate.detach())


def collapse(frame_labels: Tensor, blank: int) -> list[int]:
    """(T,) best labels to the tokens that they spell."""
    labels = torch.unique_consecutive(frame_labels)
    return labels[labels != blank].tolist()
