"""OpenSLR's ``line_index.tsv``: a clip's name, a tab and its text, with no header."""

import re
from pathlib import Path

from framework.data.audio_files import AudioLocator, is_audio_name
from framework.data.sources.tables import split_tabs
from framework.data.utterance import AudioRef, Utterance, as_id
from framework.utils.errors import UserError
from framework.utils.files import read_lines

_SPEAKER_AND_CLIP = re.compile(r"([a-z]+_\d+)_\d+")  # clf_01523_00034985


def read_line_index(path: Path) -> list[Utterance]:
    locator = AudioLocator(path.parent)
    utterances = []
    for number, line in read_lines(path):
        cells = [cell for cell in split_tabs(line) if cell]
        if not cells:
            continue
        name, *text = cells
        location = locator.by_path_or_name(name)
        # Without a tab, the line is a name with an empty transcript only if there is such a file.
        if len(text) > 1 or not ("\t" in line or location):
            raise UserError(f"{path}:{number}: expected a clip's name, one tab and its text")
        uid = as_id(Path(name).stem if is_audio_name(name) else Path(name).name)
        speaker = match[1] if (match := _SPEAKER_AND_CLIP.fullmatch(uid)) else None
        audio = AudioRef(location or locator.expected_path(name))
        utterances.append(Utterance(uid, audio, "".join(text), speaker, origin=f"{path}:{number}"))
    return utterances
