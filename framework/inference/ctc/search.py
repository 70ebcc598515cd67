"""From a clip's frames to its timed tokens and its n best texts, by the search that the options ask for."""

from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING

from framework.decoders.greedy import TokenSpan, greedy_search
from framework.decoders.viterbi import forced_align
from framework.inference.batching import Clip
from framework.inference.beams import BestTexts, Hypothesis, SearchPlan
from framework.inference.ctc.emissions import Emissions
from framework.inference.ctc.prefix_search import prefix_search
from framework.inference.ctc.segments import cut_segments
from framework.inference.options import NO_DECODER, SearchOptions
from framework.inference.results import Alternative
from framework.text.codec import TextCodec
from framework.utils.errors import UserError

if TYPE_CHECKING:
    from framework.decoders.abs_decoder import AbsDecoder

_USUAL_BEAM_SIZE = 32


class Search(SearchPlan):
    """A search over CTC's frames, with the attention decoder if the options ask for it."""

    def __init__(self, codec: TextCodec, options: SearchOptions, decoder: "AbsDecoder | None" = None) -> None:
        self.options = options
        self.attention = None
        if options.needs_decoder:
            if decoder is None:
                raise UserError(f"the model {NO_DECODER}")
            from framework.inference.attention.search import AttentionSearch

            self.attention = AttentionSearch(decoder, codec.vocabulary, options.ctc_weight)
        super().__init__(codec, options, _USUAL_BEAM_SIZE)

    def __call__(
        self, blocks: Iterable[Emissions], segment_frames: int, clip: Clip | None = None
    ) -> tuple[list[TokenSpan], list[Alternative]]:
        """Search a stream of frames, at most ``segment_frames`` at a time. Their ``clip`` is told the text so far."""
        blank, surfaces = self.codec.vocabulary.blank_id, self.codec.surfaces
        if self.beam_size is None:
            blocks = self._telling(blocks, clip) if clip and clip.is_followed else blocks
            return greedy_search((block.log_probs for block in blocks), blank), []
        spans: list[TokenSpan] = []
        texts = BestTexts(self.count)
        for start, emissions, space in cut_segments(blocks, segment_frames, blank, surfaces):
            found = self.hypotheses(emissions)
            if space is not None:
                spans.append(TokenSpan(space, start, start, 1.0))
            if tokens := found[0].tokens:
                timed = forced_align([emissions.log_probs], tokens, blank)
                spans += [span._replace(start=start + span.start, end=start + span.end) for span in timed]
            endings = [(score, " " * (space is not None) + "".join(surfaces[t] for t in ids)) for score, ids in found]
            texts.extend(endings)
            if clip and clip.is_followed:
                self._tell(clip, (span.token for span in spans))
        return spans, texts.alternatives()

    def _telling(self, blocks: Iterable[Emissions], clip: Clip) -> Iterator[Emissions]:
        labels = [self.codec.vocabulary.blank_id]
        for block in blocks:
            labels += block.new_labels(labels[-1])
            self._tell(clip, labels)
            yield block

    def _tell(self, clip: Clip, tokens: Iterable[int]) -> None:
        """All but the last token, whose spelling may depend on the next."""
        clip.tell(["".join(self.codec.texts(token for token in tokens if self.codec.surfaces[token])[:-1])])

    def hypotheses(self, emissions: Emissions) -> list[Hypothesis]:
        """The best hypotheses with different texts for one segment."""
        size, vocabulary, scorer = self.beam_size or 1, self.codec.vocabulary, self.scorer
        if self.attention and self.options.search == "joint":
            # Some will turn out to be one text, in other pieces or with other spaces.
            found = self.attention.joint(emissions, scorer, size, 2 * self.count - 1)
        else:
            found = prefix_search(emissions.log_probs, vocabulary.blank_id, size, scorer, self.pruning)
            if self.attention:
                found = self.attention.rescore(found, emissions, scorer)
        return self.best_texts(found)
