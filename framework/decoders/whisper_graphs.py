"""Whisper's decoder as three exported graphs: the frames' keys and values, one step, and the output layer."""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn

from framework.decoders.whisper import WhisperDecoder
from framework.decoders.whisper_cache import CachingDecoder, FloatMemory, Int8Memory, Memory
from framework.layers.padding import valid_mask
from framework.layers.subgraph import Subgraph

# Padding in whole vector registers leaves every sum over a clip's frames as it is, to the last bit. In int8, a
# change in that bit could be rounded up to a change in the text.
_FRAME_MULTIPLE = 64
# Clips, rows for each clip, new tokens and earlier tokens.
_EXAMPLE_SIZES = ((2, 3, 5, 4), (1, 1, 1, 7), (3, 1, 4, 0))


class _Projection(nn.Module):
    """One clip's frames (1, T, D), and which of them are valid (1, T), to the tensors of every layer's memory."""

    def __init__(self, decoder: WhisperDecoder, kind: type[Memory]) -> None:
        super().__init__()
        self.kind = kind
        self.attentions = nn.ModuleList(layer.cross_attention for layer in decoder.decoder_layers())

    def forward(self, frames: Tensor, valid: Tensor) -> tuple[Tensor, ...]:
        attentions: Any = self.attentions
        projected = (cross.project(frames) for cross in attentions)
        memory: list[Any] = [self.kind.of(keys, values, valid) for keys, values in projected]
        return tuple(itertools.chain(*memory))


class _Step(nn.Module):
    """``run_step``, with the past and the memory as one run of tensors."""

    def __init__(self, decoder: WhisperDecoder, kind: type[Memory]) -> None:
        super().__init__()
        self.decoder, self.kind = decoder, kind

    def forward(self, tokens: Tensor, positions: Tensor, *cached: Tensor) -> tuple[Tensor, ...]:
        count = 2 * self.decoder.depth
        return self.decoder.run_step(tokens, positions, cached[:count], _by_layer(self.kind, cached[count:]))


class _Output(nn.Module):
    def __init__(self, decoder: WhisperDecoder) -> None:
        super().__init__()
        self.weight = (decoder.output or decoder.embedding).weight

    def forward(self, states: Tensor) -> Tensor:
        return nn.functional.linear(states, self.weight)


def decoder_subgraphs(decoder: WhisperDecoder, frames: Tensor) -> dict[str, Subgraph]:
    """For the (1, T, D) frames of any clip. In int8, the memory is int8 too."""
    (projection, step), (int8_projection, int8_step) = (
        _memory_subgraphs(decoder, frames, kind) for kind in (FloatMemory, Int8Memory)
    )
    states = step.module(*step.examples[0].values())[0].flatten(0, 2)
    return {
        "decoder_memory": replace(projection, for_int8=int8_projection),
        "decoder_step": replace(step, for_int8=int8_step),
        "decoder_output": Subgraph(_Output(decoder), [{"states": states}, {"states": states[:1]}], ["logits"]),
    }


def _memory_subgraphs(decoder: WhisperDecoder, frames: Tensor, kind: type[Memory]) -> tuple[Subgraph, Subgraph]:
    projection, layers = _Projection(decoder, kind), range(decoder.depth)
    past_names = [f"past_{part}_{layer}" for layer in layers for part in ("keys", "values")]
    memory_names = [f"memory_{part}_{layer}" for layer in layers for part in kind._fields]
    generator, clips, steps = torch.Generator().manual_seed(0), [], []
    for number, (count, rows, new, earlier) in enumerate(_EXAMPLE_SIZES, 1):
        clip = frames[:, : frames.shape[1] // number]
        clips.append({"frames": clip, "valid": torch.ones(clip.shape[:2], dtype=torch.bool)})
        memory = [torch.cat([tensor] * count) for tensor in projection(*clips[-1].values())]
        past_shape = (count, rows, decoder.heads, earlier + new, decoder.size // decoder.heads)
        steps.append(
            {
                "tokens": torch.randint(decoder.embedding.num_embeddings, (count, rows, new), generator=generator),
                "positions": torch.arange(earlier, earlier + new),
                **{name: 0.1 * torch.randn(past_shape, generator=generator) for name in past_names},
                **dict(zip(memory_names, memory, strict=True)),
            }
        )
    step = Subgraph(_Step(decoder, kind), steps, ["states", "keys_and_values", "queries"])
    return Subgraph(projection, clips, memory_names), step


def _by_layer(kind: type[Memory], tensors: Sequence[Tensor]) -> list[Memory]:
    count = len(kind._fields)
    return [kind._make(tensors[start : start + count]) for start in range(0, len(tensors), count)]


class ExportedWhisperDecoder(CachingDecoder):
    """Runs the graphs that ``decoder_subgraphs`` gave for this decoder, and keeps none of its weights."""

    prefers_workers = True  # a step is many small operators, over which ONNX Runtime's threads share little

    def __init__(self, decoder: WhisperDecoder, graphs: Mapping[str, nn.Module]) -> None:
        super().__init__()
        self.depth, self.size, self.max_length = decoder.depth, decoder.size, decoder.max_length
        self.projection, self.step = graphs["decoder_memory"], graphs["decoder_step"]
        self.output = graphs["decoder_output"]

    def project_memory(self, frames: Tensor, lengths: Tensor) -> list[Memory]:
        places = torch.arange(frames.shape[1] + -frames.shape[1] % _FRAME_MULTIPLE)
        batch: list[Tensor] = []
        for row, valid in enumerate(valid_mask(lengths, len(places))):  # a clip at a time fits the processor's cache
            tensors = self.projection(frames[row, places * valid][None], valid[None])
            batch = batch or [tensor.new_empty(len(frames), *tensor.shape[1:]) for tensor in tensors]
            for whole, tensor in zip(batch, tensors, strict=True):
                whole[row] = tensor[0]
        return _by_layer(Int8Memory if batch[0].dtype == torch.int8 else FloatMemory, batch)

    def run_step(
        self, tokens: Tensor, positions: Tensor, past: Sequence[Tensor], memory: Sequence[Memory]
    ) -> tuple[Tensor, Tensor, Tensor]:
        return self.step(tokens, positions, *past, *itertools.chain(*memory))

    def logits(self, states: Tensor) -> Tensor:
        return self.output(states)
