"""The decoding of a model that has an attention decoder and no CTC layer."""

import itertools
from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from framework.decoders.abs_decoder import AbsDecoder
from framework.inference.beams import Hypothesis, SearchPlan
from framework.inference.pauses import cut_at_pauses
from framework.inference.token_decoding import Found, TokenDecoding
from framework.inference.vad import Span
from framework.inference.windows import cut_windows
from framework.inference.word_times import attended_frames


class AttentionDecoding(TokenDecoding):
    """Greedy and beam search. Word times come from where the decoder looks as it writes each token."""

    # Nothing holds this decoder to the audio, so a reward for hotwords would make it repeat them.
    settings = ("search", "beam_size", "nbest")

    def cut(self, blocks: Iterator[np.ndarray]) -> Iterator[tuple[int, np.ndarray, list[Span]]]:
        """What must be cut is cut to half a window: near its longest training clip, a decoder loses its place."""
        size = round(self.window_seconds * self.batcher.rate)
        windows = cut_windows(blocks, size, overlap=0)
        first = list(itertools.islice(windows, 2))
        limit = size if len(first) == 1 else size // 2
        return cut_at_pauses(itertools.chain(first, windows), limit, self.batcher.rate, self.batcher.vad)

    def search(self, frames: Tensor, lengths: Tensor, plan: SearchPlan) -> list[Found]:
        decoder, edge = self.model.decoder, self.model.codec.vocabulary.edge_id
        memory = self.model.memory(frames, lengths)
        clips = [row[None, :length] for row, length in zip(memory, lengths.tolist(), strict=True)]
        if plan.beam_size is None:
            texts = decoder.greedy_search(memory, lengths, edge, limits=lengths)
            found = [[Hypothesis(0.0, tokens)] for tokens in texts]
        else:
            found = [beam_search(decoder, clip, edge, plan.beam_size, plan.count) for clip in clips]
        return [_timed(decoder, clip, edge, hypotheses) for clip, hypotheses in zip(clips, found, strict=True)]


def beam_search(decoder: AbsDecoder, memory: Tensor, edge: int, size: int, count: int) -> list[Hypothesis]:
    """At least ``count`` texts for one clip's (1, T, D) frames, if it finds them, the best first.

    A score is the mean log-probability of the tokens and the end. Label smoothing makes every token cost something,
    so by the sum, a long text would lose to an empty one.
    """
    texts, parents = torch.full((1, 1), edge, device=memory.device), torch.zeros(1, device=memory.device).long()
    sums, cache = torch.zeros(1, device=memory.device), None
    finished: list[Hypothesis] = []
    for length in range(1, memory.shape[1] + 2):
        logits, cache = decoder.step(memory, texts, parents, cache)
        following = sums[:, None] + logits.float().log_softmax(dim=1)
        ends = following[:, edge].tolist()
        following[:, edge] = -torch.inf
        sums, places = following.flatten().topk(min(size, following.numel() - len(following)))
        # An end counts where it would have had a place in the beam, or where no frame is left for another token.
        least = float(sums[-1]) if length <= memory.shape[1] and len(sums) == size else -torch.inf
        finished += [Hypothesis(end / length, texts[row, 1:].tolist()) for row, end in enumerate(ends) if end >= least]
        if len(finished) >= count and max(finished).score >= float(sums[0]) / length:
            break
        parents, tokens = places // following.shape[1], places % following.shape[1]
        texts = torch.cat([texts[parents], tokens[:, None]], dim=1)
    return sorted(finished, reverse=True)


def _timed(decoder: AbsDecoder, memory: Tensor, edge: int, hypotheses: list[Hypothesis]) -> Found:
    if not (tokens := hypotheses[0].tokens):
        return Found(hypotheses, [], [])
    text = torch.tensor([[edge, *tokens]], device=memory.device)
    logits = decoder(memory, text.new_tensor([memory.shape[1]]), text[:, :-1])
    probabilities = logits.float().softmax(dim=2).gather(2, text[:, 1:, None]).flatten().tolist()
    weights = decoder.attention_weights(memory, text[:, :-1]).float().cpu().numpy()
    return Found(hypotheses, attended_frames(weights).tolist(), probabilities)
