"""``assess --report_dir``: the way to measure a model follows from the labels that the data has."""

from collections.abc import Sequence
from pathlib import Path

from framework.data.kaldi import read_values
from framework.data.ratings import RATINGS_FILE
from framework.pronunciation.agreement import Agreement
from framework.pronunciation.assessor import Assessor, Recording
from framework.pronunciation.measurement import Measurement
from framework.pronunciation.real_errors import SAID_FILE, TONES_FILE, RealErrors
from framework.pronunciation.results import Assessment
from framework.text.phonology import TargetWord


class ModelReport:
    """Against experts' ratings, or the errors that listeners marked. With neither, errors are simulated."""

    def __init__(self, assessor: Assessor, folders: Sequence[Path]) -> None:
        self.agreement, self.real_errors = Agreement(assessor), RealErrors(assessor)
        self.measurement = Measurement(assessor)
        self.ratings = {uid: line for uid, (_, line) in _read_labels(folders, [RATINGS_FILE]).items()}
        self.marks = _read_labels(folders, [TONES_FILE, SAID_FILE] if self.measurement.is_tonal else [])

    def add(self, words: list[TargetWord], recording: Recording, result: Assessment) -> None:
        if self.ratings:
            self.agreement.add(words, recording, result, self.ratings.get(result["id"], ""))
        elif not self.marks:
            self.measurement.add(words, recording, result)
        elif result["id"] in self.marks:
            self.real_errors.add(words, result, *self.marks[result["id"]])

    def write(self, folder: Path) -> None:
        (self.agreement if self.ratings else self.real_errors if self.marks else self.measurement).write(folder)


def _read_labels(folders: Sequence[Path], names: Sequence[str]) -> dict[str, tuple[str, str]]:
    """By clip, the name of the file and the clip's line in it."""
    paths = filter(Path.is_file, (folder / name for folder in folders for name in names))
    return {uid: (path.name, line) for path in paths for uid, line in read_values(path).items()}
