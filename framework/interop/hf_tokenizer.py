"""The files of ``Wav2Vec2CTCTokenizer``, to and from our token list."""

import logging
import re
from pathlib import Path
from typing import Any

from framework.interop.hub import read_json
from framework.text.vocabulary import BLANK, SILENT, SPACE, UNKNOWN, Vocabulary, unescape
from framework.utils.errors import UserError, first_few

logger = logging.getLogger(__name__)

_UNUSED = "<pad>"  # one of our silent tokens
_LOOKS_SPECIAL = re.compile(r"<.+>|\[.+\]")


def read_tokens(folder: Path, layer_size: int, pad_token_id: int | None) -> list[str]:
    """One token for each row of the output layer, in order, with the special ones under our names."""
    settings = read_json(folder / "special_tokens_map.json") | read_json(folder / "tokenizer_config.json")
    ids = read_json(folder / "added_tokens.json") | read_json(folder / "vocab.json", required=True)
    if not all(isinstance(index, int) and index >= 0 for index in ids.values()):
        raise UserError(
            f"{folder / 'vocab.json'}: expected one id for each token; one table a language is not supported"
        )
    ids = {_content(token): int(index) for index, token in settings.get("added_tokens_decoder", {}).items()} | ids

    def special(role: str, default: str) -> str:
        return _content(settings.get(f"{role}_token") or default)

    names = {"[UNK]": UNKNOWN, "[PAD]": _UNUSED, special("bos", "<s>"): "<s>", special("eos", "</s>"): "</s>"}
    names |= {special("unk", UNKNOWN): UNKNOWN, special("word_delimiter", "|"): SPACE, " ": SPACE}
    names[special("pad", "<pad>")] = _UNUSED
    # Tokenizers often add <s> and </s> after the layer was sized. Those are harmless; a letter is not.
    beyond = [token for token, index in ids.items() if index >= layer_size]
    if labels := [token for token in beyond if token not in names and not _LOOKS_SPECIAL.fullmatch(token)]:
        raise UserError(
            f"{folder}: the output layer has {layer_size} rows, and these labels lie beyond it: {first_few(labels)}"
        )

    tokens = [_UNUSED] * layer_size
    for token, index in ids.items():
        if index < layer_size:
            tokens[index] = names.get(token, token.lower() if settings.get("do_lower_case") else token)
    # The model was trained with the config's blank, unless that is a letter and so a leftover default.
    candidates = [i for i in (pad_token_id, ids.get(special("pad", "<pad>"))) if i is not None and 0 <= i < layer_size]
    blank = next((index for index in candidates if tokens[index] in SILENT), None)
    if blank is None:
        raise UserError(f"{folder}: the blank (the pad token) is not among the output layer's {layer_size} rows")
    tokens[blank] = BLANK
    return tokens


def _content(token: Any) -> str:
    return token["content"] if isinstance(token, dict) else token


def tokenizer_files(vocabulary: Vocabulary) -> dict[str, dict[str, Any]]:
    """The content of each JSON file, by name."""
    if "|" in vocabulary.tokens:  # transformers reads it as a space, whatever delimiter its files name
        logger.warning("the token | is exported as ｜, since | separates words there")
    names = {BLANK: "[PAD]", UNKNOWN: "[UNK]", SPACE: "|", "|": "｜"}
    ids: dict[str, int] = {}
    for index, token in enumerate(vocabulary.tokens):
        name = names.get(token, unescape(token))
        ids[f"<unused{index}>" if name in ids else name] = index
    special = {"pad_token": "[PAD]", "unk_token": "[UNK]", "bos_token": None, "eos_token": None}
    settings = {
        "tokenizer_class": "Wav2Vec2CTCTokenizer",
        "processor_class": "Wav2Vec2Processor",
        "word_delimiter_token": "|",
        "do_lower_case": False,
        "clean_up_tokenization_spaces": False,
    }
    return {
        "vocab.json": ids,
        "tokenizer_config.json": settings | special,
        "special_tokens_map.json": {role: token for role, token in special.items() if token},
    }
