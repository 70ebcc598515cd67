"""``--config_dialect``: a training command with their config and flags becomes one with ours."""

import argparse
import logging
import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from framework.config.parser import ArgumentParser, ConfAction, parse_conf_update
from framework.config.yaml_io import parse_yaml, read_yaml_mapping
from framework.interop.dialects.section import Flags, Section
from framework.interop.espnet import config as espnet
from framework.interop.funasr import config as funasr
from framework.utils.errors import UserError

logger = logging.getLogger(__name__)

_DIALECTS = {"espnet": espnet.translate, "funasr": funasr.translate}
_SAMPLER_FLAGS = {"batch_type", "batch_bins", "fold_length"}  # ours too, but they have more values and other units


def add_dialect_argument(parser: argparse._ActionsContainer) -> None:
    parser.add_argument(
        "--config_dialect", choices=_DIALECTS, help="read --config as that toolkit does, with its keys and defaults"
    )


def translate_command(
    cmd: Sequence[str], parser: ArgumentParser, begun_run: Callable[[Path], Flags]
) -> tuple[list[str], Flags]:
    """Return the words that are left for ``parser``, and its defaults from the config and the foreign flags.

    Flags that choose or configure a part, and those that we do not have, are read as theirs. The rest are ours.
    ``begun_run`` gives the settings of the run to resume in a folder, if there is one.
    """
    groups = _group_by_flag(cmd)
    last = {name: values[-1] for name, values, _ in groups if values}
    if last.get("config_dialect") not in _DIALECTS or {"-h", "--help"} & set(cmd):
        return list(cmd), {}
    source = last.get("config", "the command line")
    theirs = read_yaml_mapping(Path(source)) if "config" in last else {}
    if "config" in last and not theirs:  # their defaults are an RNN that nobody means to train
        raise UserError(f"{source} holds no settings")
    folder = last.get("output_dir") or theirs.get("output_dir")
    run = begun_run(Path(os.path.expanduser(str(folder)))) if folder else {}
    # Versions up to 0.2.0 had no samplers, and drew one speed an epoch.
    keeps_batches = bool(run) and run.get("batch_type") is None
    own = {flag.dest for flag in parser.flags()} - _SAMPLER_FLAGS
    confs = {flag.dest for flag in parser.flags() if isinstance(flag, ConfAction)}
    rest: list[str] = []
    given: dict[str, list[Any]] = {}
    for name, values, words in groups:
        if name == "speed_perturb" and last["config_dialect"] == "espnet" and not keeps_batches:
            rest += ["--speed_perturb_factors", *values]  # asr.sh copies the data at each speed
        elif not name or name in own - {"config"} and not {name, f"{name}_conf"} & confs:
            rest += words
        elif not values:
            raise UserError(f"--{name} needs a value, or is unknown. See --help.")
        elif name.endswith("_conf"):
            for text in values:
                earlier = theirs.get(name)
                theirs[name] = (earlier if isinstance(earlier, dict) else {}) | parse_conf_update(text, f"--{name}")
        elif name != "config":
            given.setdefault(name, []).extend(parse_yaml(value, f"--{name}") for value in values)
    theirs |= {name: values[0] if len(values) == 1 else values for name, values in given.items()}

    config = Section(theirs, source)
    ours = _DIALECTS[last["config_dialect"]](config)
    if keeps_batches and "batch_type" in ours:
        config.note("batch_type", f"no effect; the run in {folder} keeps the batches that it began with")
        ours = {name: value for name, value in ours.items() if name not in {*_SAMPLER_FLAGS, "batch_size"}}
    config.known |= own - theirs.keys()  # for suggestions
    notes = config.finish()
    args = parser.from_stored(ours, source)
    if os.environ.get("RANK", "0") == "0":
        for note in notes:
            logger.warning("%s", note)
    return rest, {name: getattr(args, name) for name in ours}


def _group_by_flag(cmd: Sequence[str]) -> list[tuple[str, list[str], list[str]]]:
    """Each flag's name, its values, and its words as they were typed."""
    groups: list[tuple[str, list[str], list[str]]] = [("", [], [])]
    for word in cmd:
        if word.startswith("--"):
            name, equals, value = word[2:].partition("=")
            groups.append((name, [value] if equals else [], [word]))
        else:
            groups[-1][1].append(word)
            groups[-1][2].append(word)
    return groups
