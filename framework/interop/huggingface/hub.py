"""Hugging Face repositories: fetching one, and reading its JSON and weight files."""

import json
import re
from pathlib import Path
from typing import Any

from framework.models.storage import Weights, read_weights
from framework.text.vocabulary import WORD_START
from framework.utils.errors import UserError, first_line
from framework.utils.files import read_text

CONFIG_FILE = "config.json"
# In order of preference; each may be split into shards that an index lists.
_WEIGHT_FILES = ("model.safetensors", "pytorch_model.bin")
SENTENCEPIECE_FILES = ("bpe.model", "sentencepiece.bpe.model", "spiece.model", "tokenizer.model")
_SMALL_FILES = (
    *("preprocessor_config.json", "processor_config.json"),
    *("vocab.json", "added_tokens.json", "tokenizer_config.json", "special_tokens_map.json"),
    *("tokenizer.json", "merges.txt", "generation_config.json"),
)


def is_hub_name(name: str) -> bool:
    return re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", name) is not None


def download(name: str, with_weights: bool) -> Path:
    """Return the cached folder of a repository. Only one copy of the weights is fetched, and no code."""
    from huggingface_hub import errors, hf_hub_download

    unreachable: list[Exception] = []

    def fetch(file: str) -> Path | None:
        try:
            return Path(hf_hub_download(name, file))
        except errors.LocalEntryNotFoundError as error:
            # Offline, a file that the repository does not have looks the same as one that is not cached.
            unreachable.append(error)
        except errors.EntryNotFoundError:
            pass
        except Exception as error:  # the HTTP library's own errors come through too
            raise _download_error(name, error) from None
        return None

    def fetch_weights(file: str) -> bool:
        return bool(fetch(file) or ((index := fetch(f"{file}.index.json")) and all(map(fetch, _shard_names(index)))))

    config = fetch(CONFIG_FILE)
    if config is not None:
        # The weights come last, so where they are cached, the small files are too.
        for file in _SMALL_FILES:
            fetch(file)
        if re.search(f"[ {WORD_START}]", "".join(read_json(config.with_name("vocab.json")))):  # subword pieces
            for file in SENTENCEPIECE_FILES:
                fetch(file)
        if not with_weights or any(map(fetch_weights, _WEIGHT_FILES)):
            return config.parent
    if unreachable:
        raise _download_error(name, unreachable[0])
    raise UserError(f"{name} on the Hugging Face hub has no {'weights' if config else CONFIG_FILE} that can be loaded")


def _download_error(name: str, error: Exception) -> UserError:
    from huggingface_hub import errors

    responses = (getattr(cause, "response", None) for cause in (error, error.__cause__))
    status = next((response.status_code for response in responses if response is not None), None)
    if isinstance(error, errors.GatedRepoError) or status == 403:
        return UserError(
            f"'{name}' is not a folder, and the Hugging Face hub refuses access to it. "
            "Check the name, or log in: hf auth login"
        )
    if isinstance(error, errors.RepositoryNotFoundError | errors.HFValidationError) or status in (401, 404):
        return UserError(f"'{name}' is neither a folder nor a public model on the Hugging Face hub. Check the name.")
    return UserError(
        f"'{name}' is not a folder or a cached model, and the Hugging Face hub cannot be reached: "
        f"{first_line(error.__cause__ or error)}"
    )


def read_json(path: Path, required: bool = False) -> dict[str, Any]:
    if not (required or path.exists()):
        return {}
    try:
        content = json.loads(read_text(path))
    except (ValueError, RecursionError) as error:
        raise UserError(f"{path}: invalid JSON: {first_line(error)}") from None
    if not isinstance(content, dict):
        raise UserError(f"{path}: expected a JSON object")
    return content


def _shard_names(index: Path) -> list[str]:
    shards = read_json(index).get("weight_map")
    if not isinstance(shards, dict) or not all(isinstance(n, str) and Path(n).name == n for n in shards.values()):
        raise UserError(f"{index}: weight_map must name files in the same folder")
    return sorted(set(shards.values()))


def read_checkpoint(folder: Path) -> Weights:
    for file in _WEIGHT_FILES:
        if (folder / file).exists():
            return read_weights(folder / file)
        if (index := folder / f"{file}.index.json").exists():
            return {name: t for shard in _shard_names(index) for name, t in read_weights(folder / shard).items()}
    raise UserError(f"{folder} has no weights: expected {' or '.join(_WEIGHT_FILES)}")
