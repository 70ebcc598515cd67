"""The prompt and the hotwords, which Whisper reads as the text before each piece, and may write out again."""

import logging
from difflib import SequenceMatcher

from framework.inference.hotwords import read_hotwords
from framework.inference.options import SearchOptions
from framework.models.asr.whisper import WhisperModel
from framework.utils.errors import UserError

logger = logging.getLogger(__name__)

_LONG_RUN = 20  # letters
_SAME_SPEECH = 0.5  # the share of their letters that two transcripts of it have in common


def prompt_tokens(model: WhisperModel, options: SearchOptions) -> list[int]:
    """What goes before the control tokens: the hotwords and then the prompt, in at most half the decoder's room."""
    codec, room = model.codec, model.decoder.max_length // 2 - 1
    phrases = [] if options.hotwords is None else read_hotwords(options.hotwords)
    tokens = codec.encode(", ".join(phrases) + ".") if phrases else []
    if len(tokens) > room:
        raise UserError(f"the hotwords take {len(tokens)} tokens, and Whisper has room for {room}. Give fewer.")
    prompt = codec.encode(options.prompt or "")
    if (excess := len(tokens) + len(prompt) - room) > 0:
        logger.warning("Whisper has room for %d tokens of hotwords and prompt, so the prompt loses its start", room)
    tokens += prompt[max(excess, 0) :]
    return [codec.previous_id, *tokens] if tokens else []


def shared_run(text: str, other: str) -> int:
    """The most letters in a row that both have, if that is long or half of ``text``, and otherwise 0."""
    text, other = _letters(text), _letters(other)
    size = SequenceMatcher(None, text, other, autojunk=False).find_longest_match().size
    return size if size >= min(_LONG_RUN, len(text) / 2) else 0


def is_confirmed(prompted: str, unprompted: str, prompt: str) -> bool:
    """Whether what a transcript shares with the prompt was said, going by a transcript that was made without it."""
    run, prompted, unprompted = shared_run(prompted, prompt), _letters(prompted), _letters(unprompted)
    is_similar = SequenceMatcher(None, prompted, unprompted, autojunk=False).ratio() >= _SAME_SPEECH
    return is_similar and not 0 < run <= 2 * (len(prompted) - len(unprompted))


def _letters(text: str) -> str:
    return "".join(filter(str.isalnum, text.lower()))
