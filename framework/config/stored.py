"""Configs that were stored with a model or a run, read as they were meant when they were written."""

from pathlib import Path
from typing import Any

from framework.config.yaml_io import read_yaml_mapping
from framework.utils.files import read_text

RUN_CONFIG_HEADER = "# Written by speechtask train. Pass it to --config to repeat or resume the run.\n"

# A stored config has every key that existed then. These came later, and their defaults would build another model.
_LATER_CONF_KEYS: dict[tuple[str, str], dict[str, Any]] = {
    ("encoder", "conformer"): {"half_rate_blocks": 0, "attention_window": 0, "norm_each_layer": True},
    ("encoder", "transformer"): {"attention_window": 0, "positions": "absolute"},
    ("frontend", "log_mel"): {"dynamic_range": None},
}


def migrated(config: dict[str, Any]) -> dict[str, Any]:
    config = dict(config)
    for (part, name), later_keys in _LATER_CONF_KEYS.items():
        if config.get(part) == name and isinstance(conf := config.get(f"{part}_conf"), dict):
            config[f"{part}_conf"] = later_keys | conf
    conf = config.get("encoder_conf")
    if config.get("encoder") == "conformer" and isinstance(conf, dict) and conf["half_rate_blocks"] is None:
        # Version 0.2.0 stored no number where it chose one from the depth.
        depth = conf.get("num_blocks")
        is_halved = isinstance(depth, int) and depth >= 12 and not conf.get("classic")
        conf["half_rate_blocks"] = conf["num_blocks"] - 4 if is_halved else 0
    return config


def is_run_config(path: Path) -> bool:
    return read_text(path).startswith(RUN_CONFIG_HEADER)


def read_config(path: Path) -> dict[str, Any]:
    """A user's YAML file as it is, or one that a run wrote in today's terms."""
    config = read_yaml_mapping(path)
    return migrated(config) if path.is_file() and is_run_config(path) else config
