"""MFCCA (arXiv:2210.05265): a Conformer for several microphones, with attention across channels and nearby frames."""

import torch
from torch import Tensor, nn

from framework.config.conf import require_positive, require_rate
from framework.encoders.conformer import ConformerLayer
from framework.encoders.subsampling_encoder import SubsamplingEncoder
from framework.layers.attention import CrossAttention, SelfAttention
from framework.layers.dropout import Dropout
from framework.layers.padding import valid_mask_if_padded, zero_padding
from framework.layers.positions import rotary_table
from framework.layers.stack import LayerStack
from framework.layers.subsampling import InputLayer


class CrossChannelAttention(CrossAttention):
    """Each channel's frame attends to every channel, at that frame and ``context`` frames on either side."""

    def __init__(self, size: int, heads: int, context: int) -> None:
        super().__init__(size, heads)
        self.context = context

    def forward(self, x: Tensor, usable: Tensor) -> Tensor:  # type: ignore[override]
        """x: (B, T, C, D). usable: (B, T, C)."""
        (query,) = self.split_heads(self.query(x).flatten(0, 1), 1)
        key, value = self.split_heads(self._nearby(self.key_value(x)), 2)
        allowed = self._nearby(usable[..., None])[..., 0]
        # A frame of padding attends to anything, only so as to stay finite.
        return self.attend(query, key, value, allowed | ~allowed.any(dim=1, keepdim=True)).view_as(x)

    def _nearby(self, x: Tensor) -> Tensor:
        """(B, T, C, D) to (B * T, (2 * context + 1) * C, D)."""
        padded = nn.functional.pad(x, (0, 0, 0, 0, self.context, self.context))
        shifts = [padded[:, shift : shift + x.shape[1]] for shift in range(2 * self.context + 1)]
        return torch.cat(shifts, dim=2).flatten(0, 1)


class MFCCALayer(nn.Module):
    """Attention across the channels, and then a Conformer layer along each of them."""

    def __init__(self, across: CrossChannelAttention, along: ConformerLayer, dropout_rate: float) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(across.output.out_features)
        self.across, self.along = across, along
        self.dropout = Dropout(dropout_rate)

    def forward(self, x: Tensor, valid: Tensor | None, present: Tensor, rotary: Tensor) -> Tensor:
        """x: (B, T, C, D). valid: (B, T), or None where there is no padding. present: (B, C)."""
        usable, valid_rows = present[:, None].expand(x.shape[:3]), None
        if valid is not None:
            usable = usable & valid[:, :, None]
            valid_rows = valid.repeat_interleave(x.shape[2], dim=0)
        x = x + self.dropout(self.across(self.norm(x), usable))
        rows = self.along(x.transpose(1, 2).flatten(0, 1), valid_rows, rotary)
        return rows.unflatten(0, present.shape).transpose(1, 2)


class ChannelFusion(nn.Module):
    """Convolutions over time and features turn ``planes`` channels into one, which is added to the channels' mean."""

    def __init__(self, planes: int) -> None:
        super().__init__()
        self.expand = nn.Conv2d(planes, 2 * planes, 3, padding=1)
        self.contract = nn.Conv2d(2 * planes, 1, 3, padding=1)

    def forward(self, x: Tensor, present: Tensor, lengths: Tensor) -> Tensor:
        """(B, T, C, D) to (B, T, D). Too few channels are repeated, and too many share planes."""
        planes = torch.arange(self.expand.in_channels, device=x.device)[:, None]
        places = (present.cumsum(dim=1) - 1)[:, None]  # of each channel among its clip's present ones
        count = present.sum(dim=1)[:, None, None]
        feeds = ((places % len(planes) == planes) | (planes % count == places)) & present[:, None]  # (B, planes, C)
        shares = feeds / feeds.sum(dim=2, keepdim=True)
        y = torch.einsum("bpc,btcd->btdp", shares.to(x.dtype), x)
        y = nn.functional.silu(_convolve_planes(self.expand, y, lengths))
        return _channel_mean(x, present) + _convolve_planes(self.contract, y, lengths)[..., 0]


def _convolve_planes(conv: nn.Conv2d, x: Tensor, lengths: Tensor) -> Tensor:
    """(B, T, D, planes) to (B, T, D, new planes)."""
    return conv(zero_padding(x, lengths).permute(0, 3, 1, 2)).permute(0, 2, 3, 1)


def _channel_mean(x: Tensor, present: Tensor) -> Tensor:
    return (x * (present / present.sum(dim=1, keepdim=True))[:, None, :, None]).sum(dim=2)


class MFCCAEncoder(SubsamplingEncoder):
    """A Conformer for any number of microphones.

    It takes (B, T, channels, input_size), where a channel of zeros is one that the clip lacks, or (B, T, input_size).

    Args:
        context_frames: how far attention across channels reaches on either side.
        fusion_channels: the planes of the fusion. A clip may have any number of channels.
        channel_drop_rate: each channel's chance to be left out in training, so that fewer microphones also work.
    """

    takes_channels = True

    def __init__(
        self,
        input_size: int,
        output_size: int = 256,
        attention_heads: int = 4,
        linear_units: int = 1024,
        num_blocks: int = 11,
        cnn_module_kernel: int = 15,
        input_layer: InputLayer = "conv2d",
        subsampling_channels: int = 32,
        dropout_rate: float = 0.1,
        context_frames: int = 2,
        fusion_channels: int = 8,
        channel_drop_rate: float = 0.1,
    ) -> None:
        super().__init__(input_layer, input_size, output_size, subsampling_channels, dropout_rate, classic=False)
        require_positive(attention_heads=attention_heads, linear_units=linear_units, fusion_channels=fusion_channels)
        require_rate(channel_drop_rate=channel_drop_rate)
        if output_size % (2 * attention_heads) or context_frames < 0:
            raise ValueError("output_size must be a multiple of twice attention_heads, and context_frames 0 or more")
        self.head_size = output_size // attention_heads
        self.channel_drop_rate = channel_drop_rate
        self.layers = LayerStack(
            MFCCALayer(
                CrossChannelAttention(output_size, attention_heads, context_frames),
                ConformerLayer(
                    SelfAttention(output_size, attention_heads), linear_units, cnn_module_kernel, dropout_rate
                ),
                dropout_rate,
            )
            for _ in range(num_blocks)
        )
        self.fusion = ChannelFusion(fusion_channels)

    def embed(self, xs_pad: Tensor, ilens: Tensor) -> tuple[Tensor, Tensor]:
        if xs_pad.ndim == 3:
            return super().embed(xs_pad, ilens)
        present = self._present(zero_padding(xs_pad, ilens))
        if self.training and self.channel_drop_rate:
            draws = torch.rand(present.shape, device=present.device) * present
            present = present & ((draws >= self.channel_drop_rate) | (draws == draws.amax(dim=1, keepdim=True)))
        x, lengths = super().embed(xs_pad.transpose(1, 2).flatten(0, 1), ilens.repeat_interleave(present.shape[1]))
        x = x.unflatten(0, present.shape).transpose(1, 2) * present[:, None, :, None]
        return x, lengths[:: present.shape[1]]

    def run_layers(self, x: Tensor, lengths: Tensor, keep_all: bool) -> list[Tensor]:
        x = x if x.ndim == 4 else x[:, :, None]
        valid, present = valid_mask_if_padded(lengths, x.shape[1]), self._present(x)
        rotary = rotary_table(x.shape[1], self.head_size, x.device)
        *earlier, last = self.layers(self.dropout(x), valid, present, rotary, keep_all=keep_all)
        return [*(_channel_mean(layer, present) for layer in earlier), self.fusion(last, present, lengths)]

    @staticmethod
    def _present(x: Tensor) -> Tensor:
        """(B, C) from (B, T, C, D). A silent clip keeps its first channel."""
        present = x.ne(0).any(dim=3).any(dim=1)
        first, others = present[:, :1], present[:, 1:]
        return torch.cat([first | ~others.any(dim=1, keepdim=True), others], dim=1)
