"""Noticing, early, that a run is going nowhere."""

import logging
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from framework.train.distributed import World
from framework.train.trend import Trouble
from framework.utils.errors import TrainingError
from framework.utils.files import read_lines

logger = logging.getLogger(__name__)

_WARNINGS_SHOWN = 20
_MAX_UNREAD = 100
_CLIPS_BEFORE_JUDGING = 200
_PATIENCE_STEPS = 500
_PATIENCE_VALIDATIONS = 3


class DroppedClips:
    """Reports each unusable clip once, by id, and stops the run when they are the majority."""

    def __init__(self, name: str, total: int, known: Mapping[str, str], path: Path, world: World) -> None:
        self.name = name
        self.total = total
        self.path = path
        self.world = world
        self.reasons = dict(known)
        self._dropped_ahead = len(known)
        self._pending: dict[str, str] = {}
        self._unread: list[tuple[list[str], Any]] = []
        # This process's count of attempts and failures. A clip may fit at one speed and not at another.
        self._tried = self._failed = 0
        self._announced = 0
        self._record(known)
        if 2 * len(known) > total:
            self._stop(f"{len(known)} of {total}")

    def note(self, uid: str, reason: str) -> None:
        self._pending[uid] = reason
        self._failed += 1

    def note_rows(self, ids: list[str], rows: Any) -> None:
        """What a model left out. On a GPU it is read later, so that the host need not wait.

        On a CPU, small tensors kept from each batch would split the freed blocks that the next one is to reuse.
        """
        self._unread.append((ids, rows))
        if self.world.device.type == "cpu" or len(self._unread) >= _MAX_UNREAD:
            self._read_rows()

    def _read_rows(self) -> None:
        while self._unread:
            ids, rows = self._unread.pop(0)
            for row, reason in rows.items():
                self.note(ids[row], reason)

    def count(self, clips: int) -> None:
        self._tried += clips

    def review(self, final: bool = False) -> None:
        """Share what each rank has noted. ``final`` judges even a small sample. Every rank must call it."""
        self._read_rows()
        pending: dict[str, str] = {}
        tried = failed = 0
        for rank_pending, rank_tried, rank_failed in self.world.gather((self._pending, self._tried, self._failed)):
            pending |= rank_pending
            tried += rank_tried
            failed += rank_failed
        self._pending = {}
        new = {uid: reason for uid, reason in pending.items() if uid not in self.reasons}
        self.reasons |= new
        self._record(new)
        candidates = self.total - self._dropped_ahead
        if tried and (final or tried >= min(candidates, _CLIPS_BEFORE_JUDGING)):
            lost = self._dropped_ahead + round(candidates * failed / tried)
            if 2 * lost > self.total:
                self._stop(f"{lost} of {self.total}" if tried >= candidates else f"about {lost} of {self.total}")
        if final and self._announced < len(self.reasons):
            self._announced = len(self.reasons)
            logger.warning(
                "dropped %d of %d %s clips; %s lists them", self._announced, self.total, self.name, self.path
            )

    def _record(self, new: Mapping[str, str]) -> None:
        if not (new and self.world.is_main):
            return
        shown_before = min(len(self.reasons) - len(new), _WARNINGS_SHOWN)
        for uid in list(new)[: _WARNINGS_SHOWN - shown_before]:
            logger.warning("dropped %s: %s", uid, new[uid])
        listed = {line.split()[0] for _, line in read_lines(self.path)} if self.path.exists() else set()
        with self.path.open("a", encoding="utf-8") as file:
            file.writelines(f"{uid} {' '.join(reason.split())}\n" for uid, reason in new.items() if uid not in listed)

    def _stop(self, share: str) -> None:
        uid, reason = next(reversed(self.reasons.items()))
        problem = TrainingError(
            f"most of the {self.name} data is unusable: {share} clips were dropped. For example, {uid}: {reason}. "
            f"{self.path} lists the reasons."
        )
        self.world.stop_together(problem)


class Watchdog:
    """Passes on a model's diagnosis once it has lasted, since most runs begin with a bad phase. A relapse, at once."""

    def __init__(self) -> None:
        self._since_step: int | None = None
        self._validations = 0
        self._has_warned = self._was_healthy = False
        self._troubles_told: set[str] = set()

    def warn_once(self, trouble: Trouble | None) -> None:
        if trouble and trouble.kind not in self._troubles_told:
            self._troubles_told.add(trouble.kind)
            logger.warning("%s", trouble.message)

    def observe(self, diagnosis: str | None, step: int, is_validation: bool) -> None:
        if diagnosis is None:
            self._since_step, self._validations = None, 0
            self._was_healthy |= is_validation
            return
        self._since_step = step if self._since_step is None else self._since_step
        self._validations += is_validation
        has_lasted = step - self._since_step >= _PATIENCE_STEPS or self._validations >= _PATIENCE_VALIDATIONS
        if (has_lasted or (self._was_healthy and is_validation)) and not self._has_warned:
            logger.warning("since step %d, %s", self._since_step, diagnosis)
            self._has_warned = True
