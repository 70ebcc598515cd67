"""SenseVoice-Small (arXiv:2407.04051): CTC, with tags for the language, the emotion and the sound event."""

from typing import Any

import torch
from torch import Tensor

from framework.decoders.ctc import AbsCTC
from framework.encoders.sensevoice import SenseVoiceEncoder, queries_for
from framework.models.abs_model import LossResult
from framework.models.acoustic import AcousticModel
from framework.models.asr.ctc_attention import ASRModel
from framework.text.codec import TextCodec
from framework.text.vocabulary import tag_token

_UNTOLD_SHARE = 0.2  # of the training clips are not told their language, so that the model can still detect it
_LANGUAGE_ANSWER, _FORM_ANSWER = 0, 3


class SenseVoiceModel(ASRModel):
    """A CTC layer that also reads the encoder's answers to its queries as tags, if the token list has tags.

    Args:
        use_itn: the transcripts are in written form, with punctuation and digits. The model then always writes so.
    """

    decoding = "sensevoice"
    part_defaults = {"encoder": "sensevoice"}
    graph_inputs = {"queries": "acoustic.encoder.default_queries"}

    def __init__(self, acoustic: AcousticModel, codec: TextCodec, ctc: AbsCTC, use_itn: bool = False) -> None:
        super().__init__(acoustic, codec, ctc)
        self.use_itn = use_itn
        self.is_exported = not isinstance(acoustic, AcousticModel)
        language = codec.cleaner.language
        if not self.is_exported:
            if not isinstance(acoustic.encoder, SenseVoiceEncoder) or acoustic.postencoder is not None:
                raise ValueError("SenseVoice needs --encoder sensevoice, with no postencoder")
            acoustic.encoder.default_queries = torch.tensor([queries_for(language, use_itn)])
        # Transcripts say nothing of emotions and events, so those answers are left as they are.
        tags = {_LANGUAGE_ANSWER: language or "", _FORM_ANSWER: "withitn" if use_itn else "woitn"}
        found = {answer: codec.vocabulary.find(tag_token(name)) for answer, name in tags.items()}
        self.known_tags = {answer: index for answer, index in found.items() if index is not None}

    def answer(self, speech: Tensor, speech_lengths: Tensor, queries: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """(B, samples) and (B, 4) or (1, 4) queries to (B, 4, tokens) logits of tags, (B, T, D) frames and lengths."""
        if self.is_exported:
            graph: Any = self.acoustic
            results = graph.run_clips(speech, speech_lengths, queries=queries)
            return graph.output(0, results)[0], *graph.output(1, results)
        features, lengths = self.acoustic.features(speech, speech_lengths)
        answers, frames = self.acoustic.encoder.answer(features, lengths, queries)  # type: ignore[operator]
        return self.ctc(answers).float(), frames, lengths

    def run_as_graph(self, speech: Tensor, lengths: Tensor) -> tuple[Tensor, dict[str, Tensor]]:
        tags, frames, lengths = self.answer(speech, lengths, self.get_buffer(self.graph_inputs["queries"]))
        return frames, {"tags": tags, **self.graph_outputs(frames, lengths)}

    def forward(
        self,
        speech: Tensor,
        speech_lengths: Tensor,
        text: Tensor,
        text_lengths: Tensor,
        reference: list[str] | None = None,
    ) -> LossResult:
        """speech: (B, samples). text: (B, L) token ids. reference: the transcripts as written, for error rates."""
        languages = self.codec.cleaner.language, None
        told, untold = speech_lengths.new_tensor([queries_for(language, self.use_itn) for language in languages])
        is_told = torch.rand(len(speech), 1, device=speech.device) >= (_UNTOLD_SHARE if self.training else 0)
        tag_logits, frames, lengths = self.answer(speech, speech_lengths, torch.where(is_told, told, untold))
        log_probs = self.ctc(frames).float().log_softmax(dim=2)
        loss, stats, weight = self.losses(frames, log_probs, lengths, text, text_lengths, reference)
        if not self.known_tags:
            return loss, stats, weight
        tag_log_probs = tag_logits.log_softmax(dim=2)[:, list(self.known_tags), list(self.known_tags.values())]
        stats["loss_ctc"], stats["loss_tags"] = loss, -tag_log_probs.mean()
        return loss + stats["loss_tags"], stats, weight
