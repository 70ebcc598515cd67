"""Reading a foreign config so that no key goes unanswered."""

from collections.abc import Collection, Mapping
from typing import Any, NoReturn

from framework.config.argument_types import means_none
from framework.config.conf import checked
from framework.utils.errors import UserError, suggest

Flags = dict[str, Any]


class Section:
    """A mapping whose keys are each taken, reported as having no effect, or refused. ``finish`` refuses the rest."""

    def __init__(self, values: Mapping[str, Any], source: object, path: str = "") -> None:
        self.unread = {str(key): value for key, value in values.items()}
        self.source = source
        self.path = path
        self.known: set[str] = set()
        self.children: list[Section] = []
        self._notes: list[str] = []

    def __contains__(self, key: str) -> bool:
        return key in self.unread

    def take(self, key: str, default: Any, kind: Any = None) -> Any:
        """The key's value, which must be of type ``kind``: by default, the type of their default."""
        self.known.add(key)
        if key not in self.unread:
            return default
        kind = kind or (Any if default is None else type(default))
        return checked(self.unread.pop(key), kind, f"{self.source}: {self.path}{key}")

    def take_all(self, **defaults: Any) -> Flags:
        """For keys whose name and meaning are ours too."""
        return {key: self.take(key, default) for key, default in defaults.items()}

    def choose(self, key: str, default: str | None, ours: Collection[Any]) -> Any:
        """The one of ``ours`` that the key names, in any letter case. From a mapping, what that name stands for."""
        name = self.take(key, default, str | None)
        for choice in ours:
            if str(choice).lower() == str(name).lower():
                return ours[choice] if isinstance(ours, Mapping) else choice
        return self.refuse(f"{key}: {name}", f"These are: {', '.join(str(choice or 'none') for choice in ours)}.")

    def require(self, **supported: Any) -> None:
        """For keys that would change the model or its data, where we have only their default."""
        for key, only in supported.items():
            if (value := self.take(key, only, Any)) != only and (value or only):
                self.refuse(f"{key}: {value}", f"Only {str(only).lower()} is.")

    def ignore(self, reason: str, *keys: str, **harmless: Any) -> None:
        """Report ``keys`` if they are there, and each of ``harmless`` if it has another value than the one given."""
        self.known.update(keys)
        idle = [key for key in keys if key in self.unread and self.unread.pop(key) not in (None, {}, [])]
        idle += [key for key, value in harmless.items() if self.take(key, value, Any) not in (value, None)]
        if idle:
            self.note(", ".join(idle), f"no effect; {reason}")

    def section(self, key: str) -> "Section":
        self.known.add(key)
        values = self.unread.pop(key, None)
        if not (isinstance(values, dict) or means_none(values)):
            raise UserError(f"{self.source}: {self.path}{key} must hold indented 'key: value' lines")
        child = Section(values if isinstance(values, dict) else {}, self.source, f"{self.path}{key}.")
        self.children.append(child)
        return child

    def note(self, key: str, text: str) -> None:
        self._notes.append(f"{self.path}{key}: {text}")

    def refuse(self, setting: str, advice: str) -> NoReturn:
        raise UserError(f"{self.source}: {self.path}{setting} is not supported. {advice}")

    def finish(self, others_matter: bool = True) -> list[str]:
        """Refuse any key that nothing has asked for, and return what the user should be told."""
        if self.unread and others_matter:
            key = next(iter(self.unread))
            raise UserError(f"{self.source}: {self.path}{key} is unknown or not supported. {suggest(key, self.known)}")
        return [*self._notes, *(note for child in self.children for note in child.finish())]
