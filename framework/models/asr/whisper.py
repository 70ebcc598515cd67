"""Whisper: an encoder and an attention decoder, which control tokens tell the language and the task."""

import torch
from torch import Tensor, nn

from framework.config.conf import require_rate
from framework.decoders.whisper import WhisperDecoder
from framework.layers.padding import valid_mask, zero_padding
from framework.models.abs_model import LossResult, Stats
from framework.models.acoustic import AcousticModel
from framework.models.asr.abs_asr_model import AbsASRModel
from framework.text.whisper import WhisperCodec
from framework.utils.errors import UserError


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
        lsm_weight: label smoothing.
    """

    codec: WhisperCodec
    decoding = "whisper"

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
        lsm_weight: float = 0.0,
    ) -> None:
        if not (isinstance(codec, WhisperCodec) and isinstance(decoder, WhisperDecoder)):
            raise UserError("--model whisper needs --decoder whisper and --whisper_tokenizer")
        super().__init__(acoustic, codec)
        require_rate(lsm_weight=lsm_weight)
        depth = len(decoder.layers)
        if not 1 <= window_seconds <= 600:
            raise ValueError("window_seconds must be from 1 to 600")
        if not all(0 <= token < len(codec.vocabulary) for token in (*suppress_tokens, *begin_suppress_tokens)):
            raise ValueError(f"suppressed tokens must be ids below {len(codec.vocabulary)}")
        if not all(0 <= layer < depth and 0 <= head < decoder.heads for layer, head in alignment_heads):
            raise ValueError(f"alignment_heads must be among the decoder's {depth} layers of {decoder.heads} heads")
        self.decoder = decoder
        self.pad_input, self.window_seconds, self.multilingual = pad_input, window_seconds, multilingual
        self.window_samples = round(window_seconds * acoustic.sample_rate)
        self.suppress_tokens, self.begin_suppress_tokens = suppress_tokens, begin_suppress_tokens
        upper_heads = [[layer, head] for layer in range(depth // 2, depth) for head in range(decoder.heads)]
        self.alignment_heads = list(alignment_heads) or upper_heads
        self.lsm_weight = lsm_weight

    def encode(self, speech: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        """(B, samples) to the (B, T, D) frames that the decoder attends to, with each clip's number of them."""
        if self.pad_input:
            samples = self.window_samples - 1  # the last one would begin a frame that Whisper does not have
            speech = nn.functional.pad(zero_padding(speech, lengths), (0, samples - speech.shape[1]))
            lengths = torch.full_like(lengths, samples)
        return self.acoustic(speech, lengths)

    def prefix(self, language: str | None, translate: bool = False) -> list[int]:
        """The control tokens before a transcript."""
        codec = self.codec
        if not self.multilingual:
            return [codec.start_id, codec.no_timestamps_id]
        if language is None:
            raise UserError("a multilingual Whisper model needs --language")
        if (language_id := codec.language_id(language)) is None:
            raise UserError(f"this model does not know the language '{language}'. It has {', '.join(self.languages)}.")
        task_id = codec.translate_id if translate else codec.transcribe_id
        return [codec.start_id, language_id, task_id, codec.no_timestamps_id]

    @property
    def languages(self) -> list[str]:
        return sorted(self.codec.language_ids) if self.multilingual else ["en"]

    def forward(
        self,
        speech: Tensor,
        speech_lengths: Tensor,
        text: Tensor,
        text_lengths: Tensor,
        reference: list[str] | None = None,
    ) -> LossResult:
        """The mean cross-entropy of the text's tokens and its end, with teacher forcing.

        speech: (B, samples). text: (B, L), as ``codec.encode`` gives it, with no control tokens.
        """
        prefix, end = text.new_tensor(self.prefix(self.codec.cleaner.language)), self.codec.end_id
        room = self.decoder.max_length - len(prefix)
        dropped = self._too_long(speech_lengths, text_lengths, room)
        fits = (speech_lengths <= self.window_samples) & (text_lengths <= room)
        # Such a row stays in the batch, cut to size, and counts for nothing.
        frames = self.encode(speech[:, : self.window_samples], speech_lengths.clamp(max=self.window_samples))
        text = torch.where(valid_mask(text_lengths, text.shape[1]), text, end)[:, :room]

        states = self.decoder.states(*frames, torch.cat([prefix.expand(len(text), -1), text], dim=1))
        counts = valid_mask(text_lengths + 1, text.shape[1] + 1) & fits[:, None]
        targets = nn.functional.pad(text, (0, 1), value=end)[counts]
        logits = self.decoder.logits(states[:, len(prefix) - 1 :][counts]).float()
        loss = nn.functional.cross_entropy(logits, targets, reduction="sum", label_smoothing=self.lsm_weight)
        stats: Stats = {"acc": ((logits.argmax(dim=1) == targets).sum(), len(targets)), "dropped": dropped}
        return loss / max(len(targets), 1), stats, len(targets)

    def _too_long(self, speech_lengths: Tensor, text_lengths: Tensor, room: int) -> dict[int, str]:
        reasons = {}
        for row, (samples, tokens) in enumerate(zip(speech_lengths.tolist(), text_lengths.tolist(), strict=True)):
            if samples > self.window_samples:
                reasons[row] = f"the audio is longer than Whisper's {self.window_seconds:g} s"
            elif tokens > room:
                reasons[row] = f"the transcript has {tokens} tokens, and Whisper has room for {room}"
        return reasons
