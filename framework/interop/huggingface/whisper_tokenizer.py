"""The files of ``WhisperTokenizer``, in their older and newer layouts."""

from pathlib import Path
from typing import Any

from framework.interop.huggingface.hub import read_json
from framework.text.whisper import END_OF_TEXT, NO_TIMESTAMPS, tokenizer_json
from framework.utils.errors import UserError, first_line
from framework.utils.files import read_lines

_TIMESTAMP_SECONDS = 0.02
# A fine-tune's generation_config.json often has its language's English name.
_NAMES = """
    af afrikaans sq albanian am amharic ar arabic hy armenian as assamese az azerbaijani ba bashkir eu basque
    be belarusian bn bengali bs bosnian br breton bg bulgarian my burmese yue cantonese es castilian ca catalan
    zh chinese hr croatian cs czech da danish nl dutch en english et estonian fo faroese fi finnish nl flemish fr french
    gl galician ka georgian de german el greek gu gujarati ht haitian ha hausa haw hawaiian he hebrew hi hindi
    hu hungarian is icelandic id indonesian it italian ja japanese jv javanese kn kannada kk kazakh km khmer ko korean
    lo lao la latin lv latvian lb letzeburgesch ln lingala lt lithuanian lb luxembourgish mk macedonian mg malagasy
    ms malay ml malayalam mt maltese zh mandarin mi maori mr marathi ro moldavian ro moldovan mn mongolian my myanmar
    ne nepali no norwegian nn nynorsk oc occitan pa panjabi ps pashto fa persian pl polish pt portuguese pa punjabi
    ps pushto ro romanian ru russian sa sanskrit sr serbian sn shona sd sindhi si sinhala si sinhalese sk slovak
    sl slovenian so somali es spanish su sundanese sw swahili sv swedish tl tagalog tg tajik ta tamil tt tatar te telugu
    th thai bo tibetan tr turkish tk turkmen uk ukrainian ur urdu uz uzbek ca valencian vi vietnamese cy welsh
    yi yiddish yo yoruba
"""
_CODES = dict(zip(_NAMES.split()[1::2], _NAMES.split()[::2], strict=True))


def language_code(name: str) -> str:
    """``hi`` for ``Hindi``, ``<|hi|>`` or ``hi``."""
    name = name.lower().strip("<|>").removesuffix(" creole")
    return _CODES.get(name, name)


def has_tokenizer(folder: Path) -> bool:
    return (folder / "tokenizer.json").exists() or all((folder / f).exists() for f in ("vocab.json", "merges.txt"))


def read_tokenizer(folder: Path, size: int) -> tuple[str, list[str]]:
    """The content of a ``tokenizer.json`` with a token for each of the embedding's ``size`` rows, and those tokens."""
    try:
        ids, merges = _read_files(folder)
        by_id = {index: token for token, index in ids.items()}
        # Older files end before the timestamps.
        first_timestamp = ids[NO_TIMESTAMPS] + 1
        tokens = [
            by_id[index] if index in by_id else f"<|{(index - first_timestamp) * _TIMESTAMP_SECONDS:.2f}|>"
            for index in range(size)
        ]
        pieces = {token: index for index, token in enumerate(tokens[: ids[END_OF_TEXT]])}
        return tokenizer_json(pieces, merges, tokens[len(pieces) :]), tokens
    except UserError:
        raise
    except KeyError as error:
        raise UserError(f"{folder}: its tokenizer files are not Whisper's: they lack {error}") from None
    except Exception as error:  # the library raises nothing more specific
        raise UserError(f"{folder}: its tokenizer files cannot be read: {first_line(error)}") from None


def _read_files(folder: Path) -> tuple[dict[str, int], list[Any]]:
    """Each token's id, and the pairs to merge."""
    if whole := read_json(folder / "tokenizer.json"):
        ids = whole["model"]["vocab"] | {token["content"]: token["id"] for token in whole["added_tokens"]}
        merges = whole["model"]["merges"]
    else:
        added = read_json(folder / "tokenizer_config.json").get("added_tokens_decoder", {})
        ids = read_json(folder / "vocab.json") | {token["content"]: int(index) for index, token in added.items()}
        ids |= read_json(folder / "added_tokens.json")
        merges = [line for _, line in read_lines(folder / "merges.txt") if not line.startswith("#version")]
    return ids, [tuple(pair.split() if isinstance(pair, str) else pair) for pair in merges]
