"""Registries that let a flag choose a class."""

import argparse
import logging
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

from framework.config.argument_types import means_none
from framework.config.conf import complete_conf, conf_parameters
from framework.config.parser import ConfAction
from framework.config.plugins import import_installed_plugins
from framework.utils.errors import UserError, suggest
from framework.utils.lazy import import_object

Class = TypeVar("Class", bound=type)


class ClassChoices:
    """Named classes behind the flags ``--NAME`` and ``--NAME_conf``.

    Args:
        classes: name to class, or to a ``"module:Class"`` that is imported on first use.
        type_check: the base class of every entry; it may be lazy too.
        optional: whether ``none`` is a choice. It always is when there is no default.
        supplied: constructor arguments that the task gives, and a conf may not.
        advice: a sentence for the message about an unknown name.
    """

    def __init__(
        self,
        name: str,
        classes: Mapping[str, type | str],
        type_check: type | str | None = None,
        default: str | None = None,
        optional: bool = False,
        supplied: tuple[str, ...] = (),
        advice: str = "",
    ) -> None:
        self.name = name
        self.type_check = type_check
        self.default = default
        self.optional = optional or default is None
        self.supplied = supplied
        self.advice = advice
        self.classes: dict[str, type | str] = {}
        for key, entry in classes.items():
            self.add(key, entry)

    def choices(self) -> list[str | None]:
        return [*self.classes, None] if self.optional else [*self.classes]

    def register(self, name: str) -> Callable[[Class], Class]:
        """Class decorator that adds a choice."""

        def decorate(cls: Class) -> Class:
            self.add(name, cls)
            return cls

        return decorate

    def add(self, name: str, entry: type | str) -> None:
        if means_none(name) or name.lower() in self.classes:
            raise ValueError(f"the {self.name} name '{name}' is taken")
        self.classes[name.lower()] = entry if isinstance(entry, str) else self._type_checked(entry)

    def get_class(self, name: str | None) -> Any:
        key = self._known_name(name)
        if key is None:
            return None
        entry = self.classes[key]
        return self._type_checked(import_object(entry)) if isinstance(entry, str) else entry

    def add_arguments(self, parser: argparse._ActionsContainer) -> None:
        names = ", ".join(name or "none" for name in self.choices())
        parser.add_argument(f"--{self.name}", type=self._parse_flag, default=self.default, metavar="NAME", help=names)
        parser.add_argument(
            f"--{self.name}_conf", action=ConfAction, registry=self, help=f"settings of --{self.name}; repeatable"
        )

    def complete_conf(self, args: argparse.Namespace) -> dict[str, Any]:
        """The chosen class's conf, checked and with every default filled in."""
        cls = self.get_class(getattr(args, self.name))
        conf = getattr(args, f"{self.name}_conf", None) or {}
        return {} if cls is None else complete_conf(cls, conf, f"{self.name}_conf", self.supplied)

    def takes(self, name: str, key: str) -> bool:
        """Whether the class of this name has such a constructor argument."""
        parameters, takes_any_key = conf_parameters(self.get_class(name))
        return key in parameters or takes_any_key

    def build(self, args: argparse.Namespace, **given: Any) -> Any:
        """Build the class that ``args`` chooses, or return None. It receives those of ``given`` that it takes."""
        cls = self.get_class(getattr(args, self.name))
        label = f"{self.name}_conf"
        if cls is None:
            if getattr(args, label, None):
                logging.getLogger(__name__).warning("%s has no effect, since --%s is none", label, self.name)
            return None
        conf = complete_conf(cls, getattr(args, label, None) or {}, label, (*self.supplied, *given))
        parameters, takes_any_key = conf_parameters(cls)
        conf |= {key: value for key, value in given.items() if key in parameters or takes_any_key}
        for key, parameter in parameters.items():
            if parameter.default is parameter.empty and key not in conf:
                raise UserError(f"{label}: {cls.__name__} needs '{key}'")
        try:
            return cls(**conf)
        except ValueError as error:
            raise UserError(f"{label}: {error}") from error

    def _type_checked(self, cls: type) -> type:
        base = import_object(self.type_check) if isinstance(self.type_check, str) else self.type_check
        if base is not None and not issubclass(cls, base):
            raise TypeError(f"{cls.__name__} must inherit {base.__name__} to be a choice of --{self.name}")
        return cls

    def _known_name(self, name: str | None) -> str | None:
        if self.optional and means_none(name):
            return None
        key = str(name).lower()
        if key not in self.classes:
            import_installed_plugins()
        if key not in self.classes:
            hint = suggest(key, [choice or "none" for choice in self.choices()])
            advice = f"A class of your own needs --import_module. {self.advice}".rstrip()
            raise UserError(f"unknown {self.name} '{name}'. {hint} {advice}")
        return key

    def _parse_flag(self, text: str) -> str | None:
        try:
            return self._known_name(text)
        except UserError as error:
            raise argparse.ArgumentTypeError(str(error)) from None
