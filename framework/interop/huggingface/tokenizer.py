"""The files of ``Wav2Vec2CTCTokenizer``, to and from our token list."""

import logging
import re
from contextlib import suppress
from pathlib import Path
from typing import Any

from framework.interop.huggingface.hub import SENTENCEPIECE_FILES, read_json
from framework.text.cleaner import TextCleaner
from framework.text.tokenizers import BpeTokenizer
from framework.text.vocabulary import BLANK, RESERVED, SPACE, UNKNOWN, WORD_START, Vocabulary, unescape
from framework.utils.errors import UserError, first_few

logger = logging.getLogger(__name__)

VOCABULARY_FILE = "vocab.json"
_UNUSED = "<pad>"  # one of our silent tokens
_LOOKS_SPECIAL = re.compile(r"<.+>|\[.+\]")
_SHARE_OF_PIECES = 0.9  # a sentencepiece model with fewer of the vocabulary's pieces belongs to something else


def language_tables(folder: Path) -> dict[str, dict[str, int]]:
    """Where the vocabulary has a table for each language, as MMS's does: those, with that of the main weights first."""
    tables = read_json(folder / VOCABULARY_FILE)
    if not (tables and all(isinstance(table, dict) for table in tables.values())):
        return {}
    own = str(read_json(folder / "tokenizer_config.json").get("target_lang") or "eng")
    if own not in tables and len(tables) > 1:
        raise UserError(f"{folder}: target_lang in tokenizer_config.json must name a language of {VOCABULARY_FILE}")
    return dict(sorted(tables.items(), key=lambda item: item[0] != own))


def read_tokenizer(
    folder: Path, layer_size: int, pad_token_id: int | None, table: dict[str, int] | None = None
) -> dict[str, Any]:
    """The flags ``token_list``, with a token for each row of the output layer, ``token_type`` and any ``bpemodel``.

    ``table`` is one of ``language_tables``; by default the first.
    """
    settings = read_json(folder / "special_tokens_map.json") | read_json(folder / "tokenizer_config.json")
    table = table or next(iter(language_tables(folder).values()), None)
    vocabulary = table or read_json(folder / VOCABULARY_FILE, required=True)
    tokens = _read_tokens(folder, vocabulary, settings, layer_size, pad_token_id)
    pieces = set(filter(_is_piece, tokens))
    if not pieces or "Phoneme" in str(settings.get("tokenizer_class")):
        return {"token_type": "char", "token_list": [SPACE if token == WORD_START else token for token in tokens]}
    bpemodel = _find_sentencepiece_model(folder, pieces)
    if SPACE in tokens and WORD_START not in tokens and (bpemodel or WORD_START in "".join(pieces)):
        tokens[tokens.index(SPACE)] = WORD_START
    return {"token_type": "bpe" if bpemodel else "piece", "token_list": tokens, "bpemodel": bpemodel}


def _is_piece(token: str) -> bool:
    """Whether it is text of more than one character, not counting combining marks."""
    if _LOOKS_SPECIAL.fullmatch(token):
        return False
    return sum(map(str.isalpha, token)) > 1 or (WORD_START in token and len(token) > 1)


def _find_sentencepiece_model(folder: Path, pieces: set[str]) -> str | None:
    for path in (folder / name for name in SENTENCEPIECE_FILES):
        with suppress(UserError):  # there is no such model
            if len(BpeTokenizer(TextCleaner(), path).pieces & pieces) >= _SHARE_OF_PIECES * len(pieces):
                return str(path)
    return None


def _read_tokens(
    folder: Path, vocabulary: dict[str, int], settings: dict[str, Any], layer_size: int, pad_token_id: int | None
) -> list[str]:
    """One token for each row of the output layer, in order, with the special ones under our names."""
    ids = read_json(folder / "added_tokens.json") | vocabulary
    if not all(isinstance(index, int) and index >= 0 for index in ids.values()):
        raise UserError(f"{folder / VOCABULARY_FILE}: expected one id for each token")
    ids = {_content(token): int(index) for index, token in settings.get("added_tokens_decoder", {}).items()} | ids

    def special(role: str, default: str) -> str:
        return _content(settings.get(f"{role}_token") or default)

    names = {"[UNK]": UNKNOWN, "[PAD]": _UNUSED, special("bos", "<s>"): "<s>", special("eos", "</s>"): "</s>"}
    names |= {special("unk", UNKNOWN): UNKNOWN, "": _UNUSED} | {token: SPACE for token in ids if token.isspace()}
    names |= {token: _UNUSED for token in ids if re.fullmatch(r"<unused\d+>", token)}
    # Where ▁ parts the words, a delimiter that only the tokenizer added was never trained.
    if (delimiter := special("word_delimiter", "|")) != WORD_START:
        names[delimiter] = SPACE if delimiter in vocabulary or WORD_START not in vocabulary else _UNUSED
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
            lowers = settings.get("do_lower_case") and token.lower() not in ids
            tokens[index] = names.get(token, re.sub(r"\s", WORD_START, token.lower() if lowers else token))
    if (blank := _find_blank(tokens, pad_token_id, ids.get(special("pad", "<pad>")))) is None:
        raise UserError(f"{folder}: the blank (the pad token) is not among the output layer's {layer_size} rows")
    tokens = [_UNUSED if token == BLANK else token for token in tokens]
    tokens[blank] = BLANK
    return tokens


def _find_blank(tokens: list[str], config_id: int | None, tokenizer_id: int | None) -> int | None:
    """The config's id, which the CTC loss was computed with. Where that is text, it is a leftover default."""
    rows = range(len(tokens))
    if config_id is None or config_id not in rows or tokens[config_id] in (SPACE, WORD_START):
        return tokenizer_id if tokenizer_id in rows else None
    if _LOOKS_SPECIAL.fullmatch(tokens[config_id]):
        return config_id
    if tokenizer_id in rows:
        return tokenizer_id
    return None if any(map(str.isalnum, tokens[config_id])) else config_id  # some toolkits write the blank as _ or -


def _content(token: Any) -> str:
    return token["content"] if isinstance(token, dict) else token


def tokenizer_files(vocabulary: Vocabulary, token_type: str = "char") -> dict[str, dict[str, Any]]:
    """The content of each JSON file, by name."""
    if "|" in vocabulary.tokens:  # transformers reads it as a space, whatever delimiter its files name
        logger.warning("the token | is exported as ｜, since | separates words there")
    names = {BLANK: "[PAD]", UNKNOWN: "[UNK]", SPACE: "|", "|": "｜"}
    if token_type != "char" and WORD_START in vocabulary.tokens:
        names |= {WORD_START: "|", SPACE: " "}
    ids: dict[str, int] = {}
    for index, token in enumerate(vocabulary.tokens):
        name = names.get(token) or _as_text(token, token_type)
        ids[f"<unused{index}>" if name in ids else name] = index
    special = {"pad_token": "[PAD]", "unk_token": "[UNK]"}
    special |= {role: token for role, token in (("bos_token", "<s>"), ("eos_token", "</s>")) if token in ids}
    settings = {
        "tokenizer_class": "Wav2Vec2CTCTokenizer",
        "processor_class": "Wav2Vec2Processor",
        "word_delimiter_token": "|",
        "do_lower_case": False,
        "clean_up_tokenization_spaces": False,
        "bos_token": None,
        "eos_token": None,
    }
    return {VOCABULARY_FILE: ids, "tokenizer_config.json": settings | special, "special_tokens_map.json": special}


def _as_text(token: str, token_type: str) -> str:
    """Their tokenizer joins tokens as they are, so one that starts a word needs its space."""
    if token_type == "char" or token in RESERVED:
        return unescape(token)
    return " " + unescape(token) if token_type == "word" else unescape(token).replace(WORD_START, " ")
