"""MMS's languages. Each has adapters and a CTC layer in a small file of its own, and a table in the vocabulary."""

import logging
import re
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

from framework.interop.huggingface import hub
from framework.interop.huggingface.tokenizer import language_tables, read_tokenizer
from framework.interop.huggingface.wav2vec2 import import_weights
from framework.models.storage import StoredModel, Weights, read_weights
from framework.text.languages import primary_language
from framework.utils.errors import UserError, first_few

logger = logging.getLogger(__name__)


def in_language(stored: StoredModel, folder: Path, source: str, language: str | None, to_learn: bool) -> StoredModel:
    """An imported model with the adapters and tokens of a language, if it has several. It may lack all its weights.

    A model that is ``to_learn`` the language keeps its default adapters where it has none for it.
    """
    has_adapters = stored.config["task"] == "asr" and stored.config["encoder_conf"].get("adapter_size")
    if not (tables := language_tables(folder) if has_adapters else {}):
        return stored
    default, name = next(iter(tables)), language and find_language(language, tables)
    if language and not name and not to_learn:
        raise UserError(f"{source} has no adapters for the language '{language}'. It has {first_few(sorted(tables))}.")
    if not name:
        if stored.weights and len(tables) > 1:
            advice = f"it has none for '{language}'" if language else f"--language chooses among its {len(tables):,}"
            logger.warning("%s has the adapters of the language '%s'; %s", source, default, advice)
        return StoredModel(stored.config | {"language": _standard_code(default)}, stored.weights)

    weights, size = stored.weights, len(tables[name])
    if weights:
        if file := hub.find_file(source, folder, (f"adapter.{name}.safetensors", f"adapter.{name}.bin")):
            weights = _with_adapters(weights, file)
        elif name != default:
            raise UserError(f"{source} lacks the file adapter.{name}.safetensors")
        size = len(weights["ctc.output.weight"])
    # The config's pad_token_id is the default language's, so the tokenizer names the blank.
    tokens = read_tokenizer(folder, size, None, tables[name])
    return StoredModel(stored.config | tokens | {"language": primary_language(language)}, weights)


def _with_adapters(weights: Weights, file: Path) -> Weights:
    adapters = import_weights(read_weights(file), file)
    own = [name for name in weights if ".adapter" in name or name.startswith("ctc.")]
    if missing := [name for name in own if name not in adapters]:
        raise UserError(f"{file} lacks weights that the model needs: {first_few(missing)}")
    return weights | adapters


def find_language(code: str, names: Collection[str]) -> str | None:
    """Their name for a language, such as ``fra`` for ``fr``, or ``srp-script_latin`` for ``sr-Latn``."""
    from langcodes.data_dicts import MACROLANGUAGES

    wanted, codes = _standard_code(code), {name: _standard_code(name) for name in names}
    # Failing the language itself: the one that usually stands for it, as Mandarin for Chinese, or any that it covers.
    found = (
        [name for name in names if codes[name] == wanted]
        or [name for name in names if _standard_code(name, macro=True) == _standard_code(code, macro=True)]
        or [name for name in names if MACROLANGUAGES.get(codes[name]) == wanted]
    )
    if len(found) > 1:
        subtags = _subtags(code)
        exact = [name for name in found if _subtags(name) == subtags]
        found = exact or [name for name in found if _in_script(name, subtags)] or found
    if len(found) > 1:
        choices = [codes[name] + name.removeprefix(str(primary_language(name))) for name in found]
        raise UserError(f"the model has several adapters for '{code}'. Give --language {' or '.join(choices)}.")
    return found[0] if found else None


def _standard_code(name: str, macro: bool = False) -> str:
    """BCP 47's code for the language that a name starts with, which has two letters where there are such."""
    import langcodes

    code = name
    with suppress(ValueError):  # a name of someone's own making
        code = langcodes.standardize_tag(str(primary_language(name)), macro=macro)
    return str(primary_language(code))


def _subtags(name: str) -> list[str]:
    return re.split("[-_]", name.lower())[1:]


def _in_script(name: str, subtags: list[str]) -> bool:
    """A script's code starts as its English name does: Latn, Cyrl, Arab, Deva."""
    return any(f"script_{subtag[:3]}" in name for subtag in subtags if len(subtag) > 3)
