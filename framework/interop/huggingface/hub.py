"""Hugging Face repositories: fetching one, and reading and writing its JSON and weight files."""

import json
import logging
import queue
import re
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from framework.models.storage import Weights, read_weights, write_weights
from framework.text.vocabulary import WORD_START
from framework.utils.errors import UserError, first_line
from framework.utils.files import read_text, write_file

logger = logging.getLogger(__name__)

CONFIG_FILE = "config.json"
# In order of preference; each may be split into shards that an index lists.
_WEIGHT_FILES = ("model.safetensors", "pytorch_model.bin")
SENTENCEPIECE_FILES = ("bpe.model", "sentencepiece.bpe.model", "spiece.model", "tokenizer.model")
_SMALL_FILES = (
    *("preprocessor_config.json", "processor_config.json"),
    *("vocab.json", "added_tokens.json", "tokenizer_config.json", "special_tokens_map.json"),
    *("tokenizer.json", "merges.txt", "generation_config.json"),
)
# How long a cached model waits for the hub, where it is not known whether the repository has further small files.
_SECONDS_FOR_A_CACHED_MODEL = 3
_asked_already: set[Path] = set()


class Layout(NamedTuple):
    """The files of one toolkit's repositories."""

    config: str
    small_files: Callable[[Path], Iterator[str]]  # given the folder so far; later ones may depend on earlier ones
    weight_files: Sequence[str]


def _small_files(folder: Path) -> Iterator[str]:
    yield from _SMALL_FILES
    if re.search(f"[ {WORD_START}]", "".join(read_json(folder / "vocab.json"))):  # subword pieces
        yield from SENTENCEPIECE_FILES


TRANSFORMERS = Layout(CONFIG_FILE, _small_files, _WEIGHT_FILES)


def is_hub_name(name: str) -> bool:
    """``owner/model``, or ``owner/model@revision`` with a branch, a tag or a commit."""
    return re.fullmatch(r"\w[\w.-]*/\w[\w.-]*(@\w[\w.-]*(/\w[\w.-]*)*)?", name) is not None


def download(name: str, with_weights: bool, layouts: Sequence[Layout] = (TRANSFORMERS,)) -> Path:
    """Return the cached folder of a repository. Only one copy of the weights is fetched, and no code.

    A cached model is used as it is, whatever has become of its branch since. The first layout that fits counts.
    """
    from huggingface_hub import constants, errors, try_to_load_from_cache

    repository, _, revision = name.partition("@")
    revision = revision or "main"
    for layout in layouts:
        try:
            cached_config = try_to_load_from_cache(repository, layout.config, revision=revision)
        except errors.HFValidationError as error:
            raise _download_error(name, error) from None
        if isinstance(cached_config, str):
            folder = Path(cached_config).parent
            if not with_weights or _find_weights(layout, partial(_cached, folder)):
                _complete(repository, folder, layout)
                return folder

    try:
        _require_an_answer(repository, revision, constants.HF_HUB_ETAG_TIMEOUT)
        for layout in layouts:
            if config := _fetch(repository, revision, layout.config, is_last_hope=layout is layouts[-1]):
                break
        if config is None:
            raise UserError(f"{name} on the Hugging Face hub has no {CONFIG_FILE} that can be loaded")
        _fetch_small_files(repository, revision, config.parent, layout)
        if with_weights and not _find_weights(layout, partial(_fetch, repository, revision)):
            raise UserError(f"{name} on the Hugging Face hub has no weights that can be loaded")
    except UserError:
        raise
    except Exception as error:  # the HTTP library's own errors come through too
        raise _download_error(name, error) from None
    return config.parent


def _cached(folder: Path, file: str) -> Path | None:
    return folder / file if (folder / file).exists() else None


def _complete(repository: str, folder: Path, layout: Layout) -> None:
    """Another program may have cached a model without its tokenizer. Fetch what is missing, if the hub answers."""
    if folder in _asked_already or not any(_unknown_files(folder, layout)):
        return
    commit = folder.name
    try:
        _require_an_answer(repository, commit, _SECONDS_FOR_A_CACHED_MODEL)
        _fetch_small_files(repository, commit, folder, layout)
    except Exception as error:
        _asked_already.add(folder)
        logger.info("Using the cached files of %s, as the hub cannot be asked: %s", repository, first_line(error))


def _require_an_answer(repository: str, revision: str, seconds: float) -> None:
    """Where packets are dropped, a download would try for minutes. No time limit covers the look-up of a name."""
    from huggingface_hub import get_hf_file_metadata, hf_hub_url

    outcomes: queue.SimpleQueue[Exception | None] = queue.SimpleQueue()

    def ask() -> None:
        try:
            get_hf_file_metadata(hf_hub_url(repository, CONFIG_FILE, revision=revision), timeout=seconds)
            outcomes.put(None)
        except Exception as error:
            outcomes.put(None if _status_of(error) else error)

    threading.Thread(target=ask, daemon=True).start()
    try:
        error = outcomes.get(timeout=seconds)
    except queue.Empty:
        raise TimeoutError(f"no answer in {seconds:g} s") from None
    if error is not None:
        raise error


def _fetch(repository: str, revision: str, file: str, is_last_hope: bool = False) -> Path | None:
    """None if the repository has no such file."""
    from huggingface_hub import errors, hf_hub_download

    try:
        return Path(hf_hub_download(repository, file, revision=revision))
    except errors.LocalEntryNotFoundError as error:
        # A mirror may give a bare 404, which for every kind of config may mean that there is no such repository.
        if _status_of(error) == 404 and not is_last_hope:
            return None
        raise
    except errors.EntryNotFoundError:
        return None


def _fetch_small_files(repository: str, revision: str, folder: Path, layout: Layout) -> None:
    for file in _unknown_files(folder, layout):
        if _fetch(repository, revision, file) is None:
            with suppress(OSError):  # the library notes this itself, but not from every mirror
                _absence_note(folder, file).parent.mkdir(parents=True, exist_ok=True)
                _absence_note(folder, file).touch()


def _unknown_files(folder: Path, layout: Layout) -> Iterator[str]:
    """The small files that are neither cached nor known to be absent."""
    files = layout.small_files(folder)
    return (file for file in files if not (_cached(folder, file) or _absence_note(folder, file).exists()))


def _absence_note(folder: Path, file: str) -> Path:
    """Where the hub's cache records that a commit, whose snapshot is this folder, has no such file."""
    return folder.parents[1] / ".no_exist" / folder.name / file


def _find_weights(layout: Layout, find: Callable[[str], Path | None]) -> bool:
    for file in layout.weight_files:
        if find(file):
            return True
        if (index := find(f"{file}.index.json")) and all(map(find, _shard_names(index))):
            return True
    return False


def _status_of(error: Exception) -> int | None:
    """That of the HTTP answer behind an error, if there was one."""
    responses = (getattr(cause, "response", None) for cause in (error, error.__cause__))
    return next((response.status_code for response in responses if response is not None), None)


def _download_error(name: str, error: Exception) -> UserError:
    from huggingface_hub import errors

    status = _status_of(error)
    if isinstance(error, errors.GatedRepoError) or status == 403:
        return UserError(
            f"'{name}' is not a folder, and the Hugging Face hub refuses access to it. "
            "Check the name, or log in: hf auth login"
        )
    if isinstance(error, errors.RevisionNotFoundError):
        repository, _, revision = name.partition("@")
        return UserError(f"{repository} on the Hugging Face hub has no branch, tag or commit '{revision or 'main'}'")
    if isinstance(error, errors.RepositoryNotFoundError | errors.HFValidationError) or status in (401, 404):
        return UserError(f"'{name}' is neither a folder nor a public model on the Hugging Face hub. Check the name.")
    return UserError(
        f"'{name}' is not a folder or a cached model, and the Hugging Face hub cannot be reached: "
        f"{first_line(error.__cause__ or error)}"
    )


def find_file(name: str, folder: Path, files: tuple[str, ...]) -> Path | None:
    """The first of some files that a model has. ``folder`` is the one that it names, or else its cached one."""
    from huggingface_hub import constants

    files = tuple(file for file in files if Path(file).name == file)
    found = next((folder / file for file in files if (folder / file).is_file()), None)
    if found or Path(name).expanduser().is_dir():
        return found
    repository, commit = name.partition("@")[0], folder.name
    try:
        _require_an_answer(repository, commit, constants.HF_HUB_ETAG_TIMEOUT)
        return next(filter(None, (_fetch(repository, commit, file) for file in files)), None)
    except Exception as error:  # the HTTP library's own errors come through too
        raise UserError(f"{name}: {files[0]} cannot be fetched: {first_line(error.__cause__ or error)}") from None


def read_json_value(path: Path) -> Any:
    try:
        return json.loads(read_text(path))
    except (ValueError, RecursionError) as error:
        raise UserError(f"{path}: invalid JSON: {first_line(error)}") from None


def read_json(path: Path, required: bool = False) -> dict[str, Any]:
    content = read_json_value(path) if required or path.exists() else {}
    if not isinstance(content, dict):
        raise UserError(f"{path}: expected a JSON object")
    return content


def write_repository(folder: Path, json_files: Mapping[str, Any], weights: Weights) -> None:
    write_weights(folder / _WEIGHT_FILES[0], weights)
    for name, content in json_files.items():
        write_file(folder / name, json.dumps(content, indent=2, ensure_ascii=False) + "\n")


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
