"""An experiment folder, and the guard that keeps one run from overwriting another."""

import json
from argparse import Namespace
from collections.abc import Mapping
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

from framework.config.yaml_io import dump_yaml, plain, read_yaml_mapping
from framework.models.storage import migrated
from framework.train.checkpoints import Checkpoints
from framework.train.options import FREE_ON_RESUME
from framework.utils.errors import UserError, first_few
from framework.utils.files import exclusive, read_text, write_file

_CONFIG_HEADER = "# Written by speechtask train. Pass it to --config to repeat or resume the run.\n"


class Experiment:
    def __init__(self, folder: Path, checkpoints: type[Checkpoints] = Checkpoints) -> None:
        self.folder = folder
        self.config_path = folder / "config.yaml"
        self.model_folder = folder / "model"
        self.cache_folder = folder / "cache"
        self.checkpoints = checkpoints(folder / "checkpoints")
        self._data_path = self.checkpoints.folder / "data.json"

    def lock(self) -> AbstractContextManager[None]:
        return exclusive(self.folder, f"another run is training in {self.folder}. Choose another --output_dir.")

    def adopt_settings(self, args: Namespace) -> None:
        """A resumed run keeps its architecture, where it began before some key existed and that key is not given."""
        if not (self.checkpoints.existing() and self.config_path.exists() and "encoder_conf" in args):
            return
        if (old := read_yaml_mapping(self.config_path)) != (new := migrated(old)):
            added = {key: value for key, value in new["encoder_conf"].items() if key not in old["encoder_conf"]}
            args.encoder_conf = added | args.encoder_conf
            vars(args).update({key: new[key] for key in new.keys() - old.keys()})

    def check_config(self, config: Mapping[str, Any]) -> None:
        """Refuse unless the folder is free, or holds this same run."""
        advice = "Choose another --output_dir, or delete this one to start again."
        if self.config_path.exists() and not read_text(self.config_path).startswith(_CONFIG_HEADER):
            raise UserError(f"training would overwrite {self.config_path}. Move it, or choose another --output_dir.")
        if not self.checkpoints.existing():
            if self.model_folder.exists():
                raise UserError(f"{self.folder} holds a model, but no checkpoint to resume from. {advice}")
            return
        old = _flatten({"parallel": "ddp"} | migrated(read_yaml_mapping(self.config_path)))
        new = _flatten(plain(dict(config)))
        keys = [key for key in old if key not in FREE_ON_RESUME]
        if changes := [f"{key} was {old[key]} and is {new.get(key)}" for key in keys if old[key] != new.get(key)]:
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
        write_file(self._data_path, json.dumps(data_fingerprints))
        write_file(self.config_path, _CONFIG_HEADER + dump_yaml(dict(config)))


def _flatten(config: Mapping[str, Any]) -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for key, value in config.items():
        flat |= {f"{key}.{name}": item for name, item in value.items()} if isinstance(value, dict) else {key: value}
    return flat
