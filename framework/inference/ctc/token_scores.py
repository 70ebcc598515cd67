"""From a CTC layer's logits to the log-probabilities that the searches read."""

from torch import Tensor

from framework.text.vocabulary import Vocabulary

NEVER = -1e4


def token_scores(logits: Tensor, vocabulary: Vocabulary) -> Tensor:
    """(..., tokens). Some imported models use <s> as their blank, whatever their config says: all silent ones are one.

    The blank takes the best of their logits, not their sum, so that no frame's best token changes.
    """
    logits = logits.float().clone()
    silence = logits[..., vocabulary.silent_ids].amax(dim=-1)
    logits[..., vocabulary.silent_ids] = NEVER
    logits[..., vocabulary.blank_id] = silence
    return logits.log_softmax(dim=-1)
