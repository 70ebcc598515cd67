"""A CTC layer for toned pinyin that judges each tone by the pitch, and not by the word."""

import math
from typing import NamedTuple

import torch
from torch import Tensor, nn

from framework.config.conf import require_positive, require_rate
from framework.decoders.syllable_ctc import SyllableCTC
from framework.layers.convolution import convolve_frames
from framework.text.pinyin import TONES
from framework.text.vocabulary import Vocabulary

_KERNEL = 7
_LEAST = -50.0  # a floor under log-probabilities, which keeps their sums above zero


class Factors(NamedTuple):
    """Log-probabilities at each frame."""

    toneless: Tensor  # (B, T, toneless syllables and reserved tokens)
    encoder_tones: Tensor  # (B, T, 5)
    pitch_tones: Tensor  # (B, T, 5)


class PitchCTC(SyllableCTC):
    """The encoder says which syllable it is. Its tone is the product of two experts, which are trained apart.

    One is the encoder, which also knows the words, and so tends to hear the tone that was meant. The other is a small
    network that is given only the pitch, the loudness and where syllables begin.

    Args:
        pitch_size: how many of a frame's numbers, at its end, are pitch features.
        pitch_weight, encoder_weight: the power to which each expert's probabilities are raised.
        encoder_doubt: this share of the encoder's belief is spread over all tones, so it cannot outvote a clear pitch.
    """

    reads_pitch = True
    grid: Tensor
    toneless_ids: Tensor
    tone_ids: Tensor

    def __init__(
        self,
        vocabulary: Vocabulary,
        encoder_output_size: int,
        pitch_size: int = 0,
        hidden_size: int = 96,
        num_blocks: int = 6,
        pitch_weight: float = 0.65,
        encoder_weight: float = 0.6,
        encoder_doubt: float = 0.02,
    ) -> None:
        if not pitch_size:
            raise ValueError("--ctc pitch is for the pronunciation task; others can use --ctc syllable")
        super().__init__(vocabulary, encoder_output_size - pitch_size)
        require_positive(hidden_size=hidden_size, pitch_weight=pitch_weight, encoder_doubt=encoder_doubt)
        require_rate(encoder_doubt=encoder_doubt)
        self.pitch_weight, self.encoder_weight, self.encoder_doubt = pitch_weight, encoder_weight, encoder_doubt
        self.pitch_size = pitch_size
        self.blank_id = vocabulary.blank_id
        self.tone_network = ToneNetwork(pitch_size, hidden_size, num_blocks)

        tokens = vocabulary.tokens
        names = [token[:-1] if token[-1] in TONES else token for token in tokens]
        numbers = {name: number for number, name in enumerate(dict.fromkeys(names))}
        toneless_ids = torch.tensor([numbers[name] for name in names])
        tone_ids = torch.tensor([TONES.find(token[-1]) for token in tokens]) % (len(TONES) + 1)  # the last is none
        grid = torch.full((len(TONES) + 1, len(numbers)), len(tokens))
        grid[tone_ids, toneless_ids] = torch.arange(len(tokens))
        for name, buffer in dict(grid=grid, toneless_ids=toneless_ids, tone_ids=tone_ids).items():
            self.register_buffer(name, buffer, persistent=False)

    def forward(self, frames: Tensor) -> Tensor:
        toneless, encoder_tones, pitch_tones = self._factors(frames, self._encoder_log_probs(frames))
        doubted = ((1 - self.encoder_doubt) * encoder_tones.exp() + self.encoder_doubt / len(TONES)).log()
        tones = (self.pitch_weight * pitch_tones + self.encoder_weight * doubted).log_softmax(dim=-1)
        return self._joined(toneless, tones)

    def experts(self, frames: Tensor) -> dict[str, Tensor]:
        log_probs = self._encoder_log_probs(frames)
        toneless, _, pitch_tones = self._factors(frames, log_probs.detach())
        return {"encoder": log_probs, "pitch": self._joined(toneless, pitch_tones)}

    def _encoder_log_probs(self, frames: Tensor) -> Tensor:
        return super().forward(frames[:, :, : -self.pitch_size]).float().log_softmax(dim=-1)

    def _factors(self, frames: Tensor, log_probs: Tensor) -> Factors:
        probabilities = nn.functional.pad(log_probs.clamp(min=_LEAST).exp(), (0, 1))
        table = probabilities.index_select(2, self.grid.flatten()).unflatten(2, self.grid.shape)
        tones = table[:, :, : len(TONES)].sum(dim=3) + math.exp(_LEAST)
        onsets = 1 - probabilities[:, :, self.blank_id, None]
        pitch_tones = self.tone_network(frames[:, :, -self.pitch_size :], onsets).float().log_softmax(dim=-1)
        return Factors(table.sum(dim=2).log(), tones.log().log_softmax(dim=-1), pitch_tones)

    def _joined(self, toneless: Tensor, tones: Tensor) -> Tensor:
        """(B, T, tokens) log-probabilities."""
        tones = nn.functional.pad(tones, (0, 1))
        return toneless.index_select(2, self.toneless_ids) + tones.index_select(2, self.tone_ids)


class ToneNetwork(nn.Module):
    """Residual convolutions over time. Six of them reach 18 frames to either side: about two slow syllables."""

    def __init__(self, pitch_size: int, size: int, num_blocks: int) -> None:
        super().__init__()
        self.input = nn.Linear(pitch_size + 1, size)
        self.norms = nn.ModuleList(nn.LayerNorm(size) for _ in range(num_blocks))
        self.convs = nn.ModuleList(nn.Conv1d(size, size, _KERNEL, padding=_KERNEL // 2) for _ in range(num_blocks))
        self.output_norm = nn.LayerNorm(size)
        self.output = nn.Linear(size, len(TONES))

    def forward(self, pitch: Tensor, onsets: Tensor) -> Tensor:
        """pitch: (B, T, features), whose last is 0 on padding. onsets: (B, T, 1). Returns (B, T, 5) logits."""
        is_valid = pitch[:, :, -1:] > 0
        x = self.input(torch.cat([pitch, 3 * onsets], dim=2))
        for norm, conv in zip(self.norms, self.convs, strict=True):
            assert isinstance(conv, nn.Conv1d)
            x = x + convolve_frames(torch.where(is_valid, nn.functional.gelu(norm(x)), 0), conv)
        return self.output(self.output_norm(x))
