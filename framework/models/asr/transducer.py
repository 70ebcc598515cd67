"""The transducer family (RNN-T)."""

from collections.abc import Mapping
from typing import Literal

from torch import Tensor, nn

from framework.config.conf import require_positive
from framework.decoders.ctc import AbsCTC
from framework.decoders.transducer import (
    AbsPredictor,
    GreedySearch,
    JointActivation,
    RecurrentPredictor,
    StatelessPredictor,
    TransducerDecoder,
)
from framework.decoders.transducer_graphs import ExportedTransducerDecoder, transducer_subgraphs
from framework.layers.subgraph import Subgraph
from framework.models.abs_model import LossResult, Stats
from framework.models.acoustic import AcousticModel
from framework.models.asr.ctc_branch import ONLY_BLANKS, ModelWithCTC, too_long
from framework.text.codec import TextCodec

_MEAN_TOKENS_PER_FRAME = 2  # a transcript with more cannot be its audio's, even in letters and frames of 80 ms


class TransducerModel(ModelWithCTC):
    """An encoder, a predictor and a joint network, with a CTC layer that helps the encoder to learn.

    Args:
        monotonic: a frame gives a token or a blank. Otherwise it writes tokens until it gives a blank, and is asked
            again after each, so that only its encoder can tell a token that is said twice from one that is written.
        predictor: ``stateless`` sees the last ``context_size`` tokens; the others have ``predictor_layers``.
        predictor_dropout_rate: after each recurrent layer.
        ctc_weight: the loss is the transducer's, plus this times CTC's.
        greedy_tokens_per_frame: the most that a greedy search writes at one frame, if not ``monotonic``.
    """

    decoding = "transducer"

    def __init__(
        self,
        acoustic: AcousticModel,
        codec: TextCodec,
        ctc: AbsCTC,
        monotonic: bool = True,
        predictor: Literal["stateless", "lstm", "gru"] = "stateless",
        predictor_size: int = 128,
        context_size: int = 2,
        predictor_layers: int = 1,
        predictor_dropout_rate: float = 0.1,
        embedding_dropout_rate: float = 0.1,
        joint_size: int = 256,
        joint_activation: JointActivation = "tanh",
        ctc_weight: float = 0.3,
        interctc_layers: tuple[int, ...] = (),
        interctc_weight: float = 0.3,
        greedy_tokens_per_frame: int = 10,
    ) -> None:
        super().__init__(acoustic, codec, ctc, ctc_weight, interctc_layers, interctc_weight)
        require_positive(predictor_size=predictor_size, context_size=context_size, predictor_layers=predictor_layers)
        require_positive(joint_size=joint_size, greedy_tokens_per_frame=greedy_tokens_per_frame)
        if ctc_weight < 0:
            raise ValueError("ctc_weight cannot be negative")
        self.greedy_tokens_per_frame = greedy_tokens_per_frame
        tokens = len(codec.vocabulary)
        embedding = nn.Embedding(tokens, predictor_size, padding_idx=self.blank_id)
        network: AbsPredictor
        if predictor == "stateless":
            network = StatelessPredictor(embedding, embedding_dropout_rate, context_size)
        else:
            network = RecurrentPredictor(
                embedding, embedding_dropout_rate, predictor, predictor_layers, predictor_dropout_rate
            )
        self.transducer = TransducerDecoder(
            network, tokens, self.blank_id, acoustic.output_size(), joint_size, joint_activation, monotonic
        )

    def forward(
        self,
        speech: Tensor,
        speech_lengths: Tensor,
        text: Tensor,
        text_lengths: Tensor,
        reference: list[str] | None = None,
    ) -> LossResult:
        """speech: (B, samples). text: (B, L) token ids. reference: the transcripts as written, for error rates."""
        frames, lengths, ctc_log_probs = self.encode(speech, speech_lengths)
        needed = text_lengths if self.transducer.monotonic else -(-text_lengths // _MEAN_TOKENS_PER_FRAME)
        dropped = too_long(needed, lengths)
        fits = ~dropped.rows
        shares = fits / fits.sum().clamp(min=1)
        loss = (self.transducer(frames, lengths, text, text_lengths * fits) * shares).sum()
        stats: Stats = {"dropped": dropped}
        if self.ctc_weight:
            ctc_loss, ctc_stats = self.ctc_loss(ctc_log_probs, lengths, text, text_lengths, shares)
            stats |= ctc_stats | {"loss_ctc": ctc_loss, "loss_transducer": loss}
            loss = loss + self.ctc_weight * ctc_loss
        if not self.training:
            heard = self.greedy_search(len(frames)).advance(frames, lengths.tolist())
            stats |= self.token_error_rates([[span.token for span in spans] for spans in heard], text, reference)
            stats["length_ratio"] = sum(map(len, heard)), text_lengths.sum()
        return loss, stats, fits.sum()

    def greedy_search(self, clips: int) -> GreedySearch:
        return GreedySearch(self.transducer, clips, self.greedy_tokens_per_frame)

    def subgraphs(self, frames: Tensor) -> dict[str, Subgraph]:
        return transducer_subgraphs(self.transducer, frames[0])

    def use_subgraphs(self, graphs: Mapping[str, nn.Module]) -> None:
        self.transducer = ExportedTransducerDecoder(self.transducer, graphs)  # type: ignore[assignment]

    def diagnose(self, stats: Mapping[str, float]) -> str | None:
        return ONLY_BLANKS if stats.get("length_ratio") == 0 else None
