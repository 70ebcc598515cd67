"""CTC over pronunciation units, with no language model to correct a mistake away."""

from typing import Literal

import torch
from torch import Tensor

from framework.decoders.ctc import AbsCTC, ctc_losses
from framework.metrics.error_rate import add_up, count_errors
from framework.metrics.mandarin import paired_syllables
from framework.models.abs_model import LossResult, Stats
from framework.models.acoustic import AcousticModel
from framework.models.asr.ctc_attention import ASRModel
from framework.text.codec import TextCodec
from framework.text.phonology import Phonology

# Ways to weigh a unit against its competitors, in framework.pronunciation.evidence. The first is the default.
METHODS = ("alignments", "frames")


class PronunciationModel(ASRModel):
    """Recognises syllables or phones, and keeps the calibration that turns their posteriors into scores."""

    extra_data_files: tuple[str, ...] = ()
    token_types: tuple[str, ...] = ("pinyin", "arpabet")
    predicts_ratings = False
    trains_on_joined_clips = False
    # (methods, aspects + omission, 3): the slope and intercept that turn log-odds into a score, and the log-odds
    # below which a unit is flagged. Fitted after training, like the agreement below which a clip is a mismatch.
    calibration: Tensor
    mismatch_below: Tensor

    def __init__(
        self, acoustic: AcousticModel, codec: TextCodec, ctc: AbsCTC, loss_reduction: Literal["sum", "mean"] = "sum"
    ) -> None:
        super().__init__(acoustic, codec, ctc, loss_reduction=loss_reduction)
        assert isinstance(codec.tokenizer, Phonology)
        self.phonology = codec.tokenizer
        unfitted = torch.tensor([0.7, 1.0, -3.0]).repeat(len(METHODS), len(self.phonology.aspects) + 1, 1)
        self.register_buffer("calibration", unfitted)
        self.register_buffer("mismatch_below", torch.tensor(0.3))

    def forward(
        self,
        speech: Tensor,
        speech_lengths: Tensor,
        text: Tensor,
        text_lengths: Tensor,
        reference: list[str] | None = None,
    ) -> LossResult:
        """In training, each of the CTC layer's experts has a loss of its own, so that none can lean on another."""
        frames, lengths = self.acoustic(speech, speech_lengths)
        experts = self.ctc.experts(frames) if self.training else {}
        (_, log_probs), *others = experts.items() or [("", self.ctc(frames).float().log_softmax(dim=-1))]
        loss, stats, weight = self.losses(frames, log_probs, lengths, text, text_lengths, reference)
        for name, log_probs in others:
            losses = ctc_losses(log_probs, lengths, text, text_lengths, self.blank_id)
            if self.loss_reduction == "mean":
                losses = losses / text_lengths.clamp(min=1)
            stats[f"loss_{name}"] = losses.sum() / torch.as_tensor(weight).clamp(min=1)
            loss = loss + stats[f"loss_{name}"]
        return loss, stats, weight

    @property
    def error_rate_name(self) -> str:
        return "ter"

    def error_rates(self, references: list[str], hypotheses: list[str]) -> Stats:
        pairs = [
            (self.phonology.tokenize(said), heard.split()) for said, heard in zip(references, hypotheses, strict=True)
        ]
        total = add_up(count_errors(said, heard) for said, heard in pairs)
        stats = {"ter": (total.errors, total.reference_length)}
        if "tone" in self.phonology.aspects:
            same = [said[-1] == heard[-1] for pair in pairs for said, heard in paired_syllables(*pair)]
            stats["tone_accuracy"] = sum(same), len(same)
        return stats
