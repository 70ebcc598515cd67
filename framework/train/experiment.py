"""An experiment folder, and the guard that keeps one run from overwriting another."""

import json
import re
from collections.abc import Mapping
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

from framework.config.stored import RUN_CONFIG_HEADER, is_run_config, read_config
from framework.config.yaml_io import dump_yaml, plain
from framework.models.storage import CONFIG_FILE, STORED_FILES, WEIGHTS_FILE, StoredModel, write_model_folder
from framework.train.checkpoints import Checkpoints
from framework.train.options import FREE_ON_RESUME
from framework.train.reporting import LOG_FILE, PICTURE_FILE, WANDB_ID_FILE
from framework.train.run_files import CHECKPOINT_FOLDER, RUN_CONFIG_FILE
from framework.utils.errors import UserError, first_few
from framework.utils.files import read_text, write_file
from framework.utils.outputs import Outputs

# What a run adds to or makes anew, whatever it then holds.
_WORKING_FILES = (
    *(LOG_FILE, WANDB_ID_FILE, "dropped_train.txt", "dropped_valid.txt", "checkpoints/data.json"),
    *(f"cache/{name}_data.{kind}" for name in ("train", "valid", "aligned") for kind in ("clips", "index", "json")),
    *("cache/durations.sqlite", "cache/tokens.txt", "cache/bpe.model", "cache/tokenizer.json"),
)
_MODEL_FILES = (CONFIG_FILE, WEIGHTS_FILE, *STORED_FILES.values())
# What a run did that began before these flags existed.
_LATER_SETTINGS: dict[str, Any] = {"parallel": "ddp", "batch_type": None, "speed_perturb_factors": []}


class Experiment:
    def __init__(self, folder: Path, checkpoints: type[Checkpoints] = Checkpoints) -> None:
        if re.search("[\udc80-\udcff]", str(folder)):  # safetensors would write there, and not read
            raise UserError(f"the name of {folder} is not UTF-8. Choose another --output_dir.")
        self.folder = folder
        self.config_path = folder / RUN_CONFIG_FILE
        self.model_folder = folder / "model"
        self.cache_folder = folder / "cache"
        self.outputs = Outputs(folder, "train", advice="Move it, or choose another --output_dir.")
        self.checkpoints = checkpoints(folder / CHECKPOINT_FOLDER, self.outputs)
        self._data_path = self.checkpoints.folder / "data.json"

    def lock(self) -> AbstractContextManager[Outputs]:
        return self.outputs.locked(f"another run is training in {self.folder}. Choose another --output_dir.")

    def reserve_files(self) -> None:
        """Refuse now if the run would have to replace a file that is not its own."""
        working_files = [self.folder / name for name in _WORKING_FILES]
        model_files = [self.model_folder / name for name in _MODEL_FILES]
        if not self.outputs.has_record and self._data_path.exists() and self._has_run_config():
            # Versions up to 0.2.0 kept no record, and a copy of the folder may lack it.
            results = filter(Path.is_file, (self.config_path, self.folder / PICTURE_FILE, *model_files))
            self.outputs.adopt(results, working_files + self.checkpoints.files())
        if not self.outputs.is_own(self._data_path):
            self.outputs.check(self.checkpoints.files())
        self.outputs.check(model_files)
        self.outputs.reserve(working_files)

    def publish_model(self, model: StoredModel) -> None:
        write_model_folder(self.outputs.new_staging_folder() / self.model_folder.name, model)
        staged = self.outputs.staged()
        self.outputs.check(staged)
        # Not as a Publication: the folder stays usable throughout, since only its weights change.
        for path in sorted(staged, key=lambda path: path.name == CONFIG_FILE):
            self.outputs.move_in(staged[path], path)

    def _has_run_config(self) -> bool:
        return self.config_path.is_file() and is_run_config(self.config_path)

    def check_config(self, config: Mapping[str, Any]) -> None:
        """Refuse unless the folder is free, or holds this same run."""
        advice = "Choose another --output_dir, or delete this one to start again."
        if self.config_path.exists() and not self._has_run_config():
            raise UserError(f"training would overwrite {self.config_path}. Move it, or choose another --output_dir.")
        if not (self.checkpoints.existing() and self.config_path.exists()):
            if (self.model_folder / WEIGHTS_FILE).exists():
                raise UserError(f"{self.folder} holds a model, but no checkpoint to resume from. {advice}")
            return
        if changes := self._changes(config):
            raise UserError(f"{self.folder} holds a run with another config: {first_few(changes)}. {advice}")

    def claim(self, config: Mapping[str, Any], data_fingerprints: Mapping[str, str]) -> None:
        """Record what this run is, after making sure that a resumed one still has its data."""
        if self.checkpoints.existing():
            for name, fingerprint in json.loads(read_text(self._data_path)).items():
                if data_fingerprints[name] != fingerprint:
                    raise UserError(
                        f"--{name} has changed since the run in {self.folder} began. Choose another --output_dir; "
                        f"to go on from its weights, add --pretrained {self.folder}."
                    )
        if not self.outputs.obstacle(self.config_path):
            self.outputs.write(self.config_path, RUN_CONFIG_HEADER + dump_yaml(dict(config)))
        elif self._changes(config):  # an edited one stays, if it describes this run
            self.outputs.check([self.config_path])
        write_file(self._data_path, json.dumps(data_fingerprints))

    def _changes(self, config: Mapping[str, Any]) -> list[str]:
        """How a config differs from the stored one, in settings that a run must keep."""
        old = _flatten(_LATER_SETTINGS | read_config(self.config_path))
        new = _flatten(plain(dict(config)))
        keys = [key for key in old if key not in FREE_ON_RESUME]
        return [f"{key} was {old[key]} and is {new.get(key)}" for key in keys if old[key] != new.get(key)]


def _flatten(config: Mapping[str, Any]) -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for key, value in config.items():
        if isinstance(value, dict):
            flat |= {f"{key}.{name}": item for name, item in value.items()}
        else:
            flat[key] = value
    return flat
