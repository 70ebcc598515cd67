"""A transducer's predictor and joint network, and its greedy search."""

from abc import ABC, abstractmethod
from typing import Literal

import torch
from torch import Tensor, nn

from framework.decoders.greedy import TokenSpan
from framework.decoders.transducer_loss import transducer_losses
from framework.layers.dropout import Dropout
from framework.layers.padding import valid_mask, zero_padding

JointActivation = Literal["tanh", "relu", "swish"]
_ACTIVATIONS = {"tanh": torch.tanh, "relu": torch.relu, "swish": nn.functional.silu}
_FRAMES_AT_ONCE = 8  # most are blanks, so the greedy search looks this far for its next token


class AbsPredictor(nn.Module, ABC):
    """Reads the tokens written so far. A text begins with the blank."""

    output_size: int

    @abstractmethod
    def first_state(self, tokens: Tensor) -> Tensor:
        """The (B, ...) state before (B, L) texts."""

    @abstractmethod
    def forward(self, tokens: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        """(B, L) tokens that follow a (B, ...) state, to their (B, L, output_size) outputs and the state after them."""


class StatelessPredictor(AbsPredictor):
    """The embeddings of the last few tokens, side by side. Its state is those tokens."""

    def __init__(self, embedding: nn.Embedding, embedding_dropout_rate: float, context_size: int) -> None:
        super().__init__()
        self.embedding = embedding
        self.embedding_dropout = Dropout(embedding_dropout_rate)
        self.context_size = context_size
        self.output_size = context_size * embedding.embedding_dim

    def first_state(self, tokens: Tensor) -> Tensor:
        return tokens[:, :1].expand(-1, self.context_size)

    def forward(self, tokens: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        contexts = torch.cat([state[:, 1:], tokens], dim=1).unfold(1, self.context_size, 1)
        return self.embedding_dropout(self.embedding(contexts).flatten(2)), contexts[:, -1].clone()


class RecurrentPredictor(AbsPredictor):
    """LSTM or GRU layers. Its state is (B, 2 or 1, layers, size)."""

    def __init__(
        self,
        embedding: nn.Embedding,
        embedding_dropout_rate: float,
        rnn_type: Literal["lstm", "gru"],
        layers: int,
        dropout_rate: float,
    ) -> None:
        super().__init__()
        self.output_size = size = embedding.embedding_dim
        self.embedding = embedding
        self.embedding_dropout = Dropout(embedding_dropout_rate)
        self.dropout = Dropout(dropout_rate)
        self.has_cell = rnn_type == "lstm"
        rnn_class = nn.LSTM if self.has_cell else nn.GRU
        self.rnn = rnn_class(size, size, layers, batch_first=True, dropout=dropout_rate if layers > 1 else 0.0)

    def first_state(self, tokens: Tensor) -> Tensor:
        return self.embedding.weight.new_zeros(len(tokens), 1 + self.has_cell, self.rnn.num_layers, self.output_size)

    def forward(self, tokens: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        parts = state.movedim(0, 2).contiguous().unbind()
        # A state in half precision would gather rounding errors from token to token.
        with torch.autocast(tokens.device.type, enabled=False):
            x, last = self.rnn(self.embedding_dropout(self.embedding(tokens)), parts if self.has_cell else parts[0])
        return self.dropout(x), torch.stack(last if self.has_cell else [last]).movedim(2, 0)


class TransducerDecoder(nn.Module):
    """A predictor, and the joint network: its output and an encoder's frame are projected, added and classified."""

    def __init__(
        self,
        predictor: AbsPredictor,
        vocab_size: int,
        blank: int,
        frame_size: int,
        size: int,
        activation: JointActivation,
        monotonic: bool,
    ) -> None:
        super().__init__()
        self.blank, self.monotonic = blank, monotonic
        self.predictor = predictor
        self.projections = nn.ModuleDict(
            {"frame": nn.Linear(frame_size, size), "prediction": nn.Linear(predictor.output_size, size)}
        )
        self.activation = _ACTIVATIONS[activation]
        self.output = nn.Linear(size, vocab_size)

    def project(self, frames: Tensor) -> Tensor:
        """The encoder's (..., D) frames to (..., J)."""
        return self.projections["frame"](frames)

    def predict(self, tokens: list[int], state: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """One more token for each of B texts, to their (B, J) predictions and their new state."""
        column = torch.tensor(tokens, device=self.output.weight.device)[:, None]
        x, state = self.predictor(column, self.predictor.first_state(column) if state is None else state)
        return self.projections["prediction"](x[:, 0]), state

    def log_probs(self, projected: Tensor, predictions: Tensor) -> Tensor:
        """Projected frames and predictions, which broadcast to (..., J), to (..., tokens)."""
        return self.output(self.activation(projected + predictions)).log_softmax(dim=-1, dtype=torch.float32)

    def forward(self, frames: Tensor, lengths: Tensor, text: Tensor, text_lengths: Tensor) -> Tensor:
        """The (B,) losses of (B, L) token ids, given the encoder's (B, T, D) frames."""
        text = torch.where(valid_mask(text_lengths, text.shape[1]), text, self.blank)
        read = nn.functional.pad(text, (1, 0), value=self.blank)
        x, _ = self.predictor(read, self.predictor.first_state(read))
        projected, predictions = self.project(zero_padding(frames, lengths)), self.projections["prediction"](x)
        return transducer_losses(
            projected,
            lengths,
            predictions,
            text,
            text_lengths,
            self.activation,
            self.output,
            self.blank,
            self.monotonic,
        )


class GreedySearch:
    """Follows the likeliest token in several clips at once, each at its own frame. Their frames may come in parts."""

    def __init__(self, decoder: TransducerDecoder, clips: int, tokens_per_frame: int) -> None:
        self.decoder = decoder
        self.tokens_per_frame = 1 if decoder.monotonic else tokens_per_frame
        self.predictions, self.state = decoder.predict([decoder.blank] * clips)
        self.frames_done = 0

    def advance(self, frames: Tensor, lengths: list[int]) -> list[list[TokenSpan]]:
        """The tokens that each clip's next (B, T, D) encoder frames add."""
        projected = self.decoder.project(frames)
        added: list[list[TokenSpan]] = [[] for _ in lengths]
        places = [0] * len(lengths)
        while clips := [clip for clip, length in enumerate(lengths) if places[clip] < length]:
            writers = []
            for clip, best in zip(clips, self._best_tokens(projected, clips, places), strict=True):
                for token, probability in best[: lengths[clip] - places[clip]]:
                    if token != self.decoder.blank:
                        frame = self.frames_done + places[clip]
                        added[clip].append(TokenSpan(token, frame, frame + 1, probability))
                        writers.append(clip)
                        break
                    places[clip] += 1
            if writers:
                are_stuck = self._write(writers, [added[clip][-1].token for clip in writers])
                for clip, is_stuck in zip(writers, are_stuck, strict=True):
                    latest = added[clip][-self.tokens_per_frame :]
                    is_full = len(latest) == self.tokens_per_frame and latest[0].start == latest[-1].start
                    places[clip] += is_stuck or is_full
        self.frames_done += frames.shape[1]
        return added

    def _best_tokens(self, projected: Tensor, clips: list[int], places: list[int]) -> list[list[tuple[int, float]]]:
        """For each of these clips, the best token and its probability at a few frames from its place on."""
        rows, starts = torch.tensor([clips, [places[clip] for clip in clips]], device=projected.device)[:, :, None]
        ahead = (starts + torch.arange(_FRAMES_AT_ONCE, device=projected.device)).clamp(max=projected.shape[1] - 1)
        scores, tokens = self.decoder.log_probs(projected[rows, ahead], self.predictions[rows]).max(dim=2)
        return [list(zip(*row, strict=True)) for row in zip(tokens.tolist(), scores.exp().tolist(), strict=True)]

    def _write(self, clips: list[int], tokens: list[int]) -> list[bool]:
        """Move these clips' predictions on. True where the state stays, so that a frame would repeat its token."""
        before = self.state[clips]
        self.predictions[clips], after = self.decoder.predict(tokens, before)
        self.state[clips] = after
        return (before == after).flatten(1).all(dim=1).tolist()
