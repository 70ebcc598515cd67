"""Whisper: an encoder and an attention decoder, which control tokens tell the language and the task."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from framework.config.conf import require_rate
from framework.decoders.whisper import WhisperDecoder
from framework.decoders.whisper_graphs import ExportedWhisperDecoder, decoder_subgraphs
from framework.decoders.whisper_search import LogitFilter, Search, SuppressTokens
from framework.layers.subgraph import Subgraph
from framework.models.abs_model import LossResult, Stats
from framework.models.acoustic import AcousticModel
from framework.models.asr.abs_asr_model import AbsASRModel
from framework.models.asr.whisper_examples import WhisperClipJoiner, sample_window
from framework.models.asr.whisper_padding import SAMPLES_PER_FRAME, encode_sampled_window, plain_encoder, with_silence
from framework.models.storage import StoredModel, Weights
from framework.text.languages import primary_language
from framework.text.whisper import WhisperCodec
from framework.utils.errors import UserError

_IGNORED = -100
_TIMED_SHARE = 0.5  # of the padded examples
_SPARE_TOKENS = 10


class WhisperModel(AbsASRModel):
    """Whisper, as published or fine-tuned.

    Args:
        pad_input: follow each clip with silence up to ``window_seconds``, as the published weights need. A model that
            was trained at its clips' own length runs without.
        window_seconds: the longest clip.
        multilingual: whether a transcript opens with a language and a task. That of an English-only model does not.
        suppress_tokens, begin_suppress_tokens: ids that decoding never writes, and never writes first.
        alignment_heads: the (layer, head) pairs of cross-attention that follow the audio, counted from 0. By default,
            all those of the decoder's upper half.
        language_token: the language whose token stands for the model's own, where Whisper has none for that.
        freeze_embedding: leave the tokens' embedding and output layer untrained.
        padded_share: without ``pad_input``, the share of training batches that imitate it, for programs that pad.
        lsm_weight: label smoothing.
    """

    codec: WhisperCodec
    decoding = "whisper"
    default_criterion = "cer"  # which suits every script
    trains_on_joined_clips = True

    def __init__(
        self,
        acoustic: AcousticModel,
        codec: WhisperCodec,
        decoder: WhisperDecoder,
        pad_input: bool = True,
        window_seconds: float = 30.0,
        multilingual: bool = True,
        suppress_tokens: tuple[int, ...] = (),
        begin_suppress_tokens: tuple[int, ...] = (),
        alignment_heads: tuple[list[int], ...] = (),
        language_token: str | None = None,
        freeze_embedding: bool = False,
        padded_share: float = 0.5,
        lsm_weight: float = 0.0,
    ) -> None:
        if not (isinstance(codec, WhisperCodec) and isinstance(decoder, WhisperDecoder)):
            raise UserError("--model whisper needs --decoder whisper and --whisper_tokenizer")
        super().__init__(acoustic, codec)
        require_rate(lsm_weight=lsm_weight)
        if not 0 <= padded_share <= 1:
            raise ValueError("padded_share must be from 0 to 1")
        if language_token and codec.language_id(language_token) is None:
            raise ValueError(f"language_token must be one of {', '.join(sorted(codec.language_ids))}")
        depth = decoder.depth
        if not 1 <= window_seconds <= 600:
            raise ValueError("window_seconds must be from 1 to 600")
        if not all(0 <= token < len(codec.vocabulary) for token in (*suppress_tokens, *begin_suppress_tokens)):
            raise ValueError(f"suppressed tokens must be ids below {len(codec.vocabulary)}")
        if not all(0 <= layer < depth and 0 <= head < decoder.heads for layer, head in alignment_heads):
            raise ValueError(f"alignment_heads must be among the decoder's {depth} layers of {decoder.heads} heads")
        self.decoder = decoder
        self._graph_pads = False  # an int8 export does that itself
        self.pad_input, self.window_seconds, self.multilingual = pad_input, window_seconds, multilingual
        self.window_samples = round(window_seconds * acoustic.sample_rate)
        self.suppress_tokens, self.begin_suppress_tokens = suppress_tokens, begin_suppress_tokens
        upper_heads = [[layer, head] for layer in range(depth // 2, depth) for head in range(decoder.heads)]
        self.alignment_heads = list(alignment_heads) or upper_heads
        self.language_token, self.padded_share, self.lsm_weight = language_token, padded_share, lsm_weight
        for table in (decoder.embedding, decoder.output):
            if freeze_embedding and table is not None:
                table.requires_grad_(False)

    def encode(self, speech: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        """(B, samples) to the (B, T, D) frames that the decoder attends to, with each clip's number of them."""
        if self.pad_input and not self._graph_pads:
            speech, lengths = with_silence(speech, lengths, self.window_samples)
        return self.acoustic(speech, lengths)

    def prefix(self, language: str | None, translate: bool = False) -> list[int]:
        """The control tokens before a transcript."""
        codec = self.codec
        if not self.multilingual:
            return [codec.start_id, codec.no_timestamps_id]
        if language is None:
            raise UserError("a multilingual Whisper model needs --language")
        if (language_id := self.language_id(language)) is None:
            raise UserError(f"this model does not know the language '{language}'. It has {', '.join(self.languages)}.")
        task_id = codec.translate_id if translate else codec.transcribe_id
        return [codec.start_id, language_id, task_id, codec.no_timestamps_id]

    def language_id(self, code: str) -> int | None:
        """The token for a language of Whisper's, or for the one that this model was taught."""
        if self.language_token and primary_language(code) == self.codec.cleaner.language:
            code = self.language_token
        return self.codec.language_id(code)

    def text_filters(self) -> list[LogitFilter]:
        """Decoding writes only text and its end, and nothing that the model's own settings rule out."""
        never = {*self.codec.control_ids, *self.suppress_tokens} - {self.codec.end_id}
        return [SuppressTokens(never), SuppressTokens(self.begin_suppress_tokens, only_first=True)]

    @property
    def languages(self) -> list[str]:
        own = self.codec.cleaner.language
        if not self.multilingual:
            return [own or "en"]
        return sorted({*self.codec.language_ids, own} if own and self.language_token else self.codec.language_ids)

    def forward(
        self,
        speech: Tensor,
        speech_lengths: Tensor,
        text: Tensor,
        text_lengths: Tensor,
        reference: list[str] | None = None,
    ) -> LossResult:
        """The mean cross-entropy with teacher forcing, and in validation the error rates of greedy decoding.

        speech: (B, samples). text: (B, L), as ``codec.encode`` gives it, or with timestamps from joined clips.
        """
        prefix = self.prefix(self.codec.cleaner.language)
        texts = [row[:length] for row, length in zip(text.tolist(), text_lengths.tolist(), strict=True)]
        samples = speech_lengths.tolist()
        dropped = self._too_long(samples, texts, room=self.decoder.max_length - len(prefix))
        # Such a row stays in the batch, cut to size, and counts for nothing.
        speech, speech_lengths = speech[:, : self.window_samples], speech_lengths.clamp(max=self.window_samples)
        imitates_padding = self.training and not self.pad_input and bool(torch.rand(()) < self.padded_share)
        if imitates_padding:
            frames, lengths, log_weights = self._encode_as_if_padded(speech, speech_lengths)
        else:
            (frames, lengths), log_weights = self.encode(speech, speech_lengths), None

        # Only programs that pad ask for timestamps.
        timed_share = _TIMED_SHARE if imitates_padding or (self.training and self.pad_input) else 0
        rows = [
            (prefix, [_IGNORED] * len(prefix))
            if row in dropped
            else self._labels(prefix, ids, samples[row], is_timed=bool(torch.rand(()) < timed_share))
            for row, ids in enumerate(texts)
        ]
        inputs = _padded([inputs for inputs, _ in rows], self.codec.end_id).to(speech.device)
        targets = _padded([targets for _, targets in rows], _IGNORED).to(speech.device)
        counts = targets != _IGNORED
        logits = self.decoder.logits(self.decoder.states(frames, lengths, inputs, log_weights)[counts]).float()
        targets = targets[counts]
        loss = nn.functional.cross_entropy(logits, targets, reduction="sum", label_smoothing=self.lsm_weight)
        stats: Stats = {"acc": ((logits.argmax(dim=1) == targets).sum(), len(targets)), "dropped": dropped}
        if not self.training:
            kept = [row for row in range(len(texts)) if row not in dropped]
            # A model that repeats itself then loses the clip, and not the whole set.
            limits = [0 if row in dropped else 2 * len(ids) + _SPARE_TOKENS for row, ids in enumerate(texts)]
            heard = self.greedy_tokens(frames, lengths, prefix, limits)
            written = reference or [self.codec.decode(ids) for ids in texts]
            stats |= self.error_rates([written[row] for row in kept], [self.codec.decode(heard[row]) for row in kept])
        return loss / max(len(targets), 1), stats, len(targets)

    @torch.no_grad()
    def greedy_tokens(self, frames: Tensor, lengths: Tensor, prefix: list[int], limits: list[int]) -> list[list[int]]:
        """The likeliest text token at each step, for (B, T, D) encoder frames, up to each clip's limit."""
        search = Search(self.decoder, self.codec, self.text_filters())
        stop_rules = [partial(_has_reached, limit) for limit in limits]
        with self.decoder.layers.gathered():
            results = search(self.decoder.new_cache(frames, lengths), [prefix] * len(limits), stop_rules)
        return [list(result.best.tokens) for result in results]

    def int8_window(self) -> Callable[[Tensor], Tensor] | None:
        if not (self.pad_input and plain_encoder(self.acoustic)):
            return None
        window_frames = self.window_samples // SAMPLES_PER_FRAME
        return partial(encode_sampled_window, acoustic=self.acoustic, window_frames=window_frames)

    def use_graph(self, graph: Any) -> None:
        super().use_graph(graph)
        self._graph_pads = graph.last_output == "window"

    def subgraphs(self, frames: Tensor) -> dict[str, Subgraph]:
        return decoder_subgraphs(self.decoder, frames)

    def use_subgraphs(self, graphs: Mapping[str, nn.Module]) -> None:
        self.decoder = ExportedWhisperDecoder(self.decoder, graphs)  # type: ignore[assignment]

    def pretrained_heads(self, stored: StoredModel) -> tuple[Weights, str]:
        own = self.decoder.state_dict(prefix="decoder.")
        heads = {name: t for name, t in stored.weights.items() if name in own and t.shape == own[name].shape}
        return heads, "with its decoder" if heads else ""

    def build_clip_joiner(self, max_seconds: float) -> WhisperClipJoiner:
        room = self.decoder.max_length - len(self.prefix(self.codec.cleaner.language))
        seconds = min(max_seconds, self.window_seconds)
        return WhisperClipJoiner(seconds, self.codec, SAMPLES_PER_FRAME, self.acoustic.sample_rate, room)

    def _encode_as_if_padded(self, speech: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Frames (B, T, D), their number (B,) and log weights (B, T), at little more than the clips' own cost."""
        if (encoder := plain_encoder(self.acoustic)) is None:
            raise UserError("this encoder is not quite Whisper's, so add --model_conf padded_share=0")
        window_frames = self.window_samples // SAMPLES_PER_FRAME
        places, log_weights = sample_window(speech.shape[1] // SAMPLES_PER_FRAME, window_frames)
        features, _ = self.acoustic.features(*with_silence(speech, lengths, len(places) * SAMPLES_PER_FRAME))
        log_weights = log_weights.to(speech.device).expand(len(speech), -1)
        frames = encoder.forward_at(features, places, log_weights, window_frames)
        return frames, torch.full_like(lengths, len(places)), log_weights

    def _labels(self, prefix: list[int], text: list[int], samples: int, is_timed: bool) -> tuple[list[int], list[int]]:
        """The decoder's input, and for each position the token that is to follow it, if that counts."""
        codec = self.codec
        if not (is_timed and text and codec.timestamp_ids and len(prefix) + len(text) < self.decoder.max_length):
            text = [token for token in text if token not in codec.timestamp_ids]
        else:
            prefix = prefix[:-1]  # without <|notimestamps|>
            if text[0] not in codec.timestamp_ids:
                text = codec.timed(text, 0, samples / self.acoustic.sample_rate)
        targets = [_IGNORED] * (len(prefix) - 1) + [*text, codec.end_id]
        # The start token is where the model tells the language, or that nobody speaks.
        if self.training and not text:
            targets[0] = codec.no_speech_id
        elif self.training and self.multilingual:
            targets[0] = prefix[1]
        return prefix + text, targets

    def _too_long(self, samples: list[int], texts: list[list[int]], room: int) -> dict[int, str]:
        reasons = {}
        for row, text in enumerate(texts):
            if samples[row] > self.window_samples:
                reasons[row] = f"the audio is longer than Whisper's {self.window_seconds:g} s"
            elif len(text) > room:
                reasons[row] = f"the transcript has {len(text)} tokens, and Whisper has room for {room}"
        return reasons


def _has_reached(limit: int, tokens: Sequence[int]) -> bool:
    return len(tokens) >= limit


def _padded(rows: list[list[int]], value: int) -> Tensor:
    return nn.utils.rnn.pad_sequence([torch.tensor(row) for row in rows], batch_first=True, padding_value=value)
