"""What ``prepare`` remembers in each data directory that it writes, so as to know its own output again."""

import os
import re
from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from pathlib import Path

from framework.data.audio_files import is_audio_name
from framework.data.kaldi import DATA_FILES
from framework.data.utterance import Utterance
from framework.utils.files import writing
from framework.utils.outputs import Outputs

_SUFFIXES = {rb"RIFF": ".wav", rb"fLaC": ".flac", rb"OggS": ".ogg", rb"ID3|\xff[\xe2\xe3\xf2\xf3\xfa\xfb]": ".mp3"}
_FILES_IN_A_FOLDER = 1000


class UnpackedAudio(ExitStack):
    """Audio from inside tables, as files in a hidden folder of the output, until it has been copied into shards.

    The temporary folder is often too small for a corpus. What a killed run leaves, the next one removes.
    """

    def __init__(self, output_dir: Path) -> None:
        super().__init__()
        self._outputs = Outputs(output_dir.absolute(), "unpacked")
        self._folder: Path | None = None
        self._count = 0

    def add(self, content: bytes, suffix: str) -> str:
        """Write one file, and return its path. The content decides its extension, since names are often stale."""
        self._folder = self._folder or self.enter_context(self._outputs.locked()).new_staging_folder()
        known = (known for start, known in _SUFFIXES.items() if re.match(start, content))
        suffix = next(known, suffix if is_audio_name(f"clip{suffix}") else "")
        path = self._folder / str(self._count // _FILES_IN_A_FOLDER) / f"{self._count:08d}{suffix}"
        with writing(path):
            path.parent.mkdir(exist_ok=True)
            path.write_bytes(content)
        self._count += 1
        return str(path)

    def holds(self, clip: Utterance) -> bool:
        return clip.audio.location.startswith(f"{self._outputs.state_folder}{os.sep}")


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
