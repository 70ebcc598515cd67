"""The model folder: config.yaml, model.safetensors and the text files that the config names."""

import math
import pickle
import shutil
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import safetensors

from framework.config.stored import migrated
from framework.config.yaml_io import dump_yaml, read_yaml_mapping
from framework.utils.errors import UserError, first_few, first_line
from framework.utils.files import atomic_path, write_file

if TYPE_CHECKING:  # the export of a CTC model has no weights here, and opens without PyTorch
    from torch import Tensor, nn

FORMAT_VERSION = 2
_READABLE_VERSIONS = (1, 2)  # format 1 has former names for some weights, and lacks later conf keys
CONFIG_FILE = "config.yaml"
WEIGHTS_FILE = "model.safetensors"
# The config keys whose value is a file, and that file's name inside the folder.
STORED_FILES = {
    "token_list": "tokens.txt",
    "bpemodel": "bpe.model",
    "non_linguistic_symbols": "symbols.txt",
    "whisper_tokenizer": "tokenizer.json",
}
_SCALE_SUFFIX = ":scale"
_SMALLEST_QUANTIZED = 4096

Weights = dict[str, "Tensor"]


@dataclass
class StoredModel:
    """A model as data. ``config`` holds the task's name and the flags that rebuild the model."""

    # Config keys that describe the model without being flags.
    NOTES = ("task", "base_task", "built_by_base_task", "longest_training_clip", "trained_on_speech", "exported_as")

    config: dict[str, Any]
    weights: Weights
    folder: Path | None = None  # where it was read from, if that is a model folder

    @property
    def is_exported(self) -> bool:
        return "exported_as" in self.config


def write_weights(path: Path, weights: Mapping[str, "Tensor"]) -> None:
    from safetensors.torch import save_file

    with atomic_path(path) as partial:
        # Copies, because safetensors refuses tied and strided tensors.
        tensors = {name: tensor.detach().contiguous().to("cpu", copy=True) for name, tensor in weights.items()}
        partial.touch()
        mode = partial.stat().st_mode
        try:
            save_file(tensors, partial, metadata={"format": "pt"})
        except safetensors.SafetensorError as error:
            raise OSError(f"cannot write {path}: {first_line(error)}") from None
        partial.chmod(mode)  # safetensors makes files that only their owner can read


def read_weights(path: Path) -> Weights:
    """Read a safetensors file, or a torch file that holds nothing but tensors."""
    import torch
    from safetensors.torch import load_file

    if not path.is_file():
        raise UserError(f"{path} does not exist")
    try:
        if path.suffix == ".safetensors":
            return _dequantized(load_file(path))
        content = torch.load(path, map_location="cpu", weights_only=True)
    except pickle.UnpicklingError:
        raise UserError(f"{path} is refused: it holds more than tensors, and unpickling it could run code") from None
    except Exception as error:  # a damaged file fails in many ways
        raise UserError(f"{path} is damaged or is not a weights file: {first_line(error)}") from None
    for key in ("model", "state_dict", "model_state_dict"):  # where a training checkpoint has its weights
        if isinstance(content, dict) and isinstance(content.get(key), dict):
            content = content[key]
    if not (isinstance(content, dict) and all(torch.is_tensor(value) for value in content.values())):
        raise UserError(f"{path} does not hold named tensors")
    return content


def quantized(weights: Weights) -> Weights:
    """For storage: each large matrix as int8, with a scale for each row. ``read_weights`` gives floats again."""
    stored = dict(weights)
    for name, tensor in weights.items():
        if tensor.is_floating_point() and tensor.ndim > 1 and tensor.numel() >= _SMALLEST_QUANTIZED:
            scale = tensor.abs().amax(dim=tuple(range(1, tensor.ndim)), keepdim=True).clamp(min=1e-12) / 127
            stored |= {name: (tensor / scale).round().char(), name + _SCALE_SUFFIX: scale}
    return stored


def _dequantized(stored: Weights) -> Weights:
    return {
        name: tensor * stored[name + _SCALE_SUFFIX] if name + _SCALE_SUFFIX in stored else tensor
        for name, tensor in stored.items()
        if not name.endswith(_SCALE_SUFFIX)
    }


def load_weights(module: "nn.Module", weights: Weights, source: object, partial: bool = False) -> None:
    """Copy weights in. Every one must fit, and unless ``partial``, none may be missing."""
    from framework.layers.former_names import with_present_names

    own, weights = module.state_dict(), with_present_names(weights, module)
    if missing := [name for name in own if name not in weights and not partial]:
        raise UserError(f"{source} lacks weights that the model needs: {first_few(missing)}")
    if unknown := [name for name in weights if name not in own]:
        raise UserError(f"{source} has weights that the model has no place for: {first_few(unknown)}")
    shapes = [(name, tuple(tensor.shape), tuple(own[name].shape)) for name, tensor in weights.items()]
    if wrong := [f"{name} is {theirs}, not {ours}" for name, theirs, ours in shapes if theirs != ours]:
        raise UserError(f"{source} has weights of the wrong shape: {first_few(wrong, 3)}")
    module.load_state_dict(weights, strict=False)


def write_model_folder(folder: Path, model: StoredModel) -> None:
    config = {"format_version": FORMAT_VERSION, **model.config}
    for key, name in STORED_FILES.items():
        if (source := config.get(key)) is None:
            continue
        if isinstance(source, list):  # the lines of an imported model's, which has no such file
            write_file(folder / name, "".join(f"{line}\n" for line in source))
        else:
            with atomic_path(folder / name) as partial:
                shutil.copyfile(source, partial)
        config[key] = name
    write_weights(folder / WEIGHTS_FILE, model.weights)
    write_file(folder / CONFIG_FILE, dump_yaml(config))


def find_model_folder(folder: Path) -> Path | None:
    """The folder itself, or an experiment's ``model`` folder."""
    return next((path for path in (folder / "model", folder) if (path / CONFIG_FILE).is_file()), None)


def read_model_config(path: Path) -> dict[str, Any]:
    if (folder := find_model_folder(path)) is None:
        raise UserError(f"{path} is not a model or experiment folder: it has no {CONFIG_FILE}")
    config = read_yaml_mapping(folder / CONFIG_FILE)
    version = config.pop("format_version", None)
    if version is None and "output_dir" in config:
        raise UserError(f"{folder} holds no model yet: a run writes one at its first validation")
    if version is None:
        raise UserError(f"{folder} holds no trained model: its {CONFIG_FILE} has no format_version")
    if version not in _READABLE_VERSIONS:
        raise UserError(
            f"{folder} has model format {version}, and this speechtask reads up to {FORMAT_VERSION}. Upgrade it."
        )
    longest = config.get("longest_training_clip", 1)
    if not (isinstance(longest, int | float) and 0 < longest < math.inf):
        raise UserError(f"{folder}: longest_training_clip in its config must be a number of seconds")
    for key, name in STORED_FILES.items():
        if config.get(key) is not None:
            config[key] = str(folder / name)  # never a path of the config's choosing
    return migrated(config)


def read_model_folder(path: Path) -> StoredModel:
    folder = find_model_folder(path) or path
    config, file = read_model_config(path), folder / WEIGHTS_FILE
    return StoredModel(config, {} if _has_no_tensors(file) else read_weights(file), folder)


def _has_no_tensors(path: Path) -> bool:
    try:
        with safetensors.safe_open(path, "numpy") as file:
            return not file.keys()
    except (OSError, safetensors.SafetensorError):  # read_weights names the fault
        return False
