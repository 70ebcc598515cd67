"""The SAN-M decoder (arXiv:2006.01713), which has a memory block in the place of self-attention."""

from torch import Tensor, nn

from framework.config.conf import require_positive
from framework.decoders.abs_decoder import ParallelDecoder
from framework.layers.attention import CrossAttention
from framework.layers.dropout import Dropout
from framework.layers.memory import Memory
from framework.layers.norms import use_classic_epsilon
from framework.layers.padding import valid_mask_if_padded, zero_padding
from framework.layers.stack import LayerStack


class NormedFeedForward(nn.Module):
    """Two dense layers, each after a layer norm."""

    def __init__(self, size: int, hidden_size: int, dropout_rate: float) -> None:
        super().__init__()
        self.input_norm = nn.LayerNorm(size)
        self.expand = nn.Linear(size, hidden_size)
        self.dropout = Dropout(dropout_rate)
        self.hidden_norm = nn.LayerNorm(hidden_size)
        self.contract = nn.Linear(hidden_size, size, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        return self.contract(self.hidden_norm(self.dropout(self.expand(self.input_norm(x)).relu())))


class SANMDecoderLayer(nn.Module):
    """A feed-forward block and a memory in one residual branch, and then any attention to the encoder's frames."""

    def __init__(
        self, size: int, linear_units: int, memory: Memory, attention: CrossAttention | None, dropout_rate: float
    ) -> None:
        super().__init__()
        self.feed_forward = NormedFeedForward(size, linear_units, dropout_rate)
        self.memory_norm = nn.LayerNorm(size)
        self.memory = memory
        self.cross_attention = attention
        if attention is not None:
            self.cross_attention_norm = nn.LayerNorm(size)
        self.dropout = Dropout(dropout_rate)

    def forward(self, x: Tensor, lengths: Tensor | None, frames: Tensor, valid: Tensor | None) -> Tensor:
        """x: (B, L, D), with its (B,) lengths, or None to be causal. frames: (B, T, D). valid: (B, T) or None."""
        hidden = self.memory_norm(self.feed_forward(x))
        remembered = self.memory(hidden, causal=True) if lengths is None else self.memory(zero_padding(hidden, lengths))
        x = self.dropout.add_to(x, remembered)
        if self.cross_attention is None:
            return x
        return self.dropout.add_to(x, self.cross_attention(self.cross_attention_norm(x), frames, valid))


class SANMDecoder(ParallelDecoder):
    """Paraformer's decoder. Where it predicts one token after another, its memory holds only earlier ones.

    Args:
        attention_blocks: how many of the layers, from the first, attend to the frames; by default all.
        memory_shift: move the memory's window this many tokens into the past.
    """

    def __init__(
        self,
        vocab_size: int,
        encoder_output_size: int,
        attention_heads: int = 4,
        linear_units: int = 1024,
        num_blocks: int = 3,
        attention_blocks: int | None = None,
        memory_kernel: int = 11,
        memory_shift: int = 0,
        dropout_rate: float = 0.1,
        attention_dropout_rate: float = 0.0,
    ) -> None:
        super().__init__()
        require_positive(linear_units=linear_units, num_blocks=num_blocks)
        attending = num_blocks if attention_blocks is None else attention_blocks
        if not 1 <= attending <= num_blocks:
            raise ValueError(f"attention_blocks must be from 1 to num_blocks, {num_blocks}")
        size = encoder_output_size

        def build_layer(index: int) -> SANMDecoderLayer:
            attention = CrossAttention(size, attention_heads, attention_dropout_rate) if index < attending else None
            memory = Memory(size, memory_kernel, memory_shift if attention else 0)
            return SANMDecoderLayer(size, linear_units, memory, attention, dropout_rate)

        self.embedding = nn.Embedding(vocab_size, size)
        self.layers = LayerStack(map(build_layer, range(num_blocks)))
        self.feed_forward = NormedFeedForward(size, linear_units, dropout_rate)
        self.norm = nn.LayerNorm(size)
        self.output = nn.Linear(size, vocab_size)
        use_classic_epsilon(self)

    def embed(self, tokens: Tensor) -> Tensor:
        return self.embedding(tokens)

    def run_layers(self, memory: Tensor, memory_lengths: Tensor, x: Tensor, lengths: Tensor | None) -> Tensor:
        valid = valid_mask_if_padded(memory_lengths, memory.shape[1])
        (x,) = self.layers(x, lengths, zero_padding(memory, memory_lengths), valid)
        return self.output(self.norm(self.feed_forward(x)))
