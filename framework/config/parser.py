"""The argument parser of every command: flags, a YAML file beneath them, and one-line errors."""

import argparse
import os
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NoReturn

import configargparse

from framework.config.argument_types import means_none
from framework.config.plugins import import_user_module
from framework.config.stored import read_config
from framework.config.yaml_io import parse_yaml
from framework.utils.errors import UserError, suggest

# These run code, so a config from someone else must not be able to set them.
COMMAND_LINE_ONLY = ("import_module", "allow_pipes")
# Flags about the call itself, which no stored config includes.
CALL_FLAGS = ("help", "config", "config_dialect", "print_config", *COMMAND_LINE_ONLY)


class ConfAction(argparse.Action):
    """Merges ``key=value`` or ``"{key: value}"`` into the mapping from the YAML file and earlier flags."""

    def __init__(self, option_strings: Sequence[str], dest: str, registry: Any, help: str) -> None:
        super().__init__(option_strings, dest, default={}, metavar="KEY=VALUE", help=help)
        self.registry = registry

    def __call__(self, parser: Any, namespace: argparse.Namespace, text: Any, option_string: str | None = None) -> None:
        setattr(namespace, self.dest, getattr(namespace, self.dest) | parse_conf_update(text, f"--{self.dest}"))


def parse_conf_update(text: str, source: str) -> dict[str, Any]:
    key, equals, value = text.partition("=")
    update = {key: parse_yaml(value, source)} if equals and key.isidentifier() else parse_yaml(text, source)
    if not isinstance(update, dict):
        raise UserError(f"{source}: expected key=value or '{{key: value}}', got '{text}'")
    return update


class _HelpFormatter(argparse.RawDescriptionHelpFormatter):
    def _get_help_string(self, action: argparse.Action) -> str:
        has_default = action.option_strings and action.nargs != 0 and action.default not in (None, {}, [], ())
        return f"{action.help} (default: %(default)s)" if has_default else action.help or ""


class _ConfigReader(configargparse.ConfigFileParser):
    """Hands the YAML file's values to configargparse, which checks them as it does flags."""

    parser: "ArgumentParser"

    def parse(self, stream: Any) -> dict[str, Any]:
        actions = {action.dest: action for action in self.parser.flags() if action.dest not in CALL_FLAGS}
        values: dict[str, Any] = {}
        for key, value in read_config(Path(stream.name)).items():
            if key in CALL_FLAGS:
                raise UserError(f"{stream.name}: '{key}' is allowed only on the command line, as --{key}")
            if key not in actions:
                has_dialects = any(action.dest == "config_dialect" for action in self.parser.flags())
                advice = " Another toolkit's config needs --config_dialect." if has_dialects else ""
                raise UserError(f"{stream.name}: unknown key '{key}'. {suggest(key, actions)}{advice}")
            action = actions[key]
            self.parser.given.add(key)
            if isinstance(action, ConfAction):
                if not (isinstance(value, dict) or means_none(value)):
                    raise UserError(f"{stream.name}: {key} must hold indented 'key: value' lines")
                # As a default, so that the command line changes single keys and keeps the rest.
                action.default = action.default | (value if isinstance(value, dict) else {})
            elif isinstance(value, dict):
                raise UserError(f"{stream.name}: {key} takes a value, not 'key: value' lines")
            elif action.nargs in ("*", "+") and (value == [] or means_none(value)):
                action.default = []
            elif value is not None or action.default is not None:
                values[key] = [str(item) for item in value] if isinstance(value, list) else str(value)
        return values


class ArgumentParser(configargparse.ArgumentParser):
    def __init__(self, prog: str | None = None, description: str | None = None) -> None:
        super().__init__(
            prog=prog,
            description=description,
            formatter_class=_HelpFormatter,
            allow_abbrev=False,
            conflict_handler="resolve",
            config_file_parser_class=_ConfigReader,
            add_config_file_help=False,
        )
        self._config_file_parser.parser = self
        self.given: set[str] = set()  # the flags that the command line or the config has set
        self.add_argument(
            "--config", is_config_file=True, metavar="YAML", help="flags in a file; the command line wins"
        )

    def flags(self) -> list[argparse.Action]:
        return [action for action in self._actions if action.option_strings]

    def from_stored(self, values: Mapping[str, Any], source: object) -> argparse.Namespace:
        """The defaults, overlaid with a stored config whose values are checked as their flags would be."""
        flags = {flag.dest: flag for flag in self.flags() if flag.dest not in CALL_FLAGS}
        args = argparse.Namespace(**{name: flag.default for name, flag in flags.items()})
        for key, value in values.items():
            if key not in flags:
                raise UserError(f"{source}: its config has the unknown key '{key}'. {suggest(key, flags)}")
            flag = flags[key]
            try:
                if isinstance(flag, ConfAction) and not isinstance(value, dict):
                    raise ValueError("expected 'key: value' lines")
                # An imported model may hold a file's lines in place of its name.
                if isinstance(value, list) and flag.nargs in (None, "?") and flag.metavar != "FILE":
                    raise ValueError("expected one value")
                if callable(flag.type) and not isinstance(value, list):
                    value = flag.type(str(value)) if value is not None or flag.default is not None else None
            except (argparse.ArgumentTypeError, ValueError) as error:
                raise UserError(f"{source}: {key} in its config: {error}") from None
            setattr(args, key, value)
        return args

    def add_code_flags(self, *names: str) -> None:
        """Add those of the flags that run code which the command needs."""
        if "import_module" in names:
            self.add_argument(
                "--import_module", action="append", metavar="FILE", help="a Python file or module with your own classes"
            )
        if "allow_pipes" in names:
            self.add_switch("--allow_pipes", help="run the shell commands in wav.scp")

    def add_switch(self, flag: str, help: str) -> None:
        self.add_argument(flag, action="store_true", help=help)

    def parse(self, cmd: Sequence[str] | None = None) -> argparse.Namespace:
        cmd = [str(word) for word in (sys.argv[1:] if cmd is None else cmd)]
        if "--import_module" in self._option_string_actions:
            import_named_modules(cmd)
        args, unknown = self.parse_known_args(cmd)
        if unknown:
            word = next((word for word in unknown if word.startswith("-")), unknown[0]).partition("=")[0]
            raise UserError(f"unknown argument {word}. {self._hint(word)}")
        # A shell leaves ~ alone in a YAML file, after --flag= and in quotes.
        vars(args).update({name: _expand_home(value) for name, value in vars(args).items() if name != "text"})
        return args

    def _get_values(self, action: argparse.Action, arg_strings: list[str]) -> Any:
        self.given.add(action.dest)
        return super()._get_values(action, arg_strings)

    def _hint(self, word: str) -> str:
        if word.startswith("-"):
            return suggest(word, self._option_string_actions)
        if not os.path.exists(word):
            return "A value with spaces needs quotes. See --help."
        if any(action.nargs in ("*", "+") and not action.option_strings for action in self._actions):
            return "Give the inputs one after another, with no flag between them."
        return f"That is one path more than {self.prog} takes. See --help."

    def error(self, message: str) -> NoReturn:
        raise UserError(message)


def _expand_home(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _expand_home(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_expand_home(item) for item in value]
    return type(value)(os.path.expanduser(value)) if isinstance(value, str | Path) else value


def import_named_modules(cmd: Sequence[str]) -> list[str]:
    """Act on ``--import_module`` ahead of the flags that name its classes, and return the other words."""
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    parser.add_argument("--import_module", action="append", default=[])
    args, rest = parser.parse_known_args(cmd)
    for reference in args.import_module:
        import_user_module(reference)
    return rest
