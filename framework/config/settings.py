"""A command's settings, resolved once: what the user gave, and beneath it defaults from several sources."""

from collections.abc import Mapping, Sequence
from typing import Any

from framework.config.parser import ArgumentParser, ConfAction


class Settings:
    """Parses ``words``. ``translated`` is what another toolkit's config says, which counts as given."""

    def __init__(self, parser: ArgumentParser, words: Sequence[str], translated: Mapping[str, Any]) -> None:
        parser.set_defaults(**translated)
        self.args = parser.parse(words)
        self._decided = parser.given | translated.keys()
        self.given = {name: value for name, value in vars(self.args).items() if name in self._decided}
        # A config that names a pretrained model describes only its changes to that.
        self._whole_confs = set() if "pretrained" in translated else set(translated)
        self._flags = {flag.dest: flag for flag in parser.flags()}

    def fall_back_on(self, defaults: Mapping[str, Any]) -> None:
        """Take those of these values that neither the user nor an earlier call has decided. Confs merge key by key."""
        values = vars(self.args)
        defaults = {name: value for name, value in defaults.items() if name in self._flags}
        confs = {name: conf for name, conf in defaults.items() if isinstance(self._flags[name], ConfAction)}
        for name in defaults.keys() - confs.keys() - self._decided:
            values[name] = defaults[name]
            self._decided.add(name)
        for name, conf in confs.items():
            choice = name.removesuffix("_conf")
            # A conf suits only the class that it came with, but a learning rate any optimiser.
            is_suited = defaults.get(choice, values[choice]) == values[choice] or conf.keys() == {"lr"}
            if is_suited and name not in self._whole_confs:
                values[name] = conf | values[name]
