"""What ``prepare`` remembers in each data directory that it writes, so as to know its own output again."""

import os
from collections.abc import Iterable, Sequence
from pathlib import Path

from framework.data.kaldi import DATA_FILES
from framework.utils.outputs import Outputs


class PreparedFolder(Outputs):
    """Its notes hold relative paths, so a corpus may be moved together with what was made from it."""

    def __init__(self, folder: Path, overwrite: bool = False, inputs: Iterable[str | Path] = ()) -> None:
        super().__init__(folder, "prepare", overwrite, inputs)

    def note_origin(self, sources: Sequence[Path], is_split: bool) -> None:
        here = self.folder.resolve()
        relative = [os.path.relpath(source.resolve(), here) for source in sources]
        self.note(sources=relative, is_split=is_split, is_text_a_source=self.is_input(self.folder / "text"))

    @property
    def is_split(self) -> bool:
        """Whether it is one of several sets that were written together."""
        return bool(self.notes.get("is_split"))

    def is_made_from(self, corpus: Path) -> bool:
        sources = ((self.folder.resolve() / source).resolve() for source in self.notes.get("sources", ()))
        return any(source.is_relative_to(corpus.resolve()) for source in sources)

    def edited_files(self) -> list[Path]:
        """A hand-made ``text`` that the folder was prepared from is no output, and may change."""
        names = [name for name in DATA_FILES if not (name == "text" and self.notes.get("is_text_a_source"))]
        return [path for name in names if (path := self.folder / name).exists() and not self.is_own(path)]
