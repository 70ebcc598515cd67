"""Turning planned batches into tensors, in this process or in workers."""

import multiprocessing
import os
import signal
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.utils.data import DataLoader, Dataset, get_worker_info

from framework.data.audio import is_silent, load_audio
from framework.data.augment import change_speed
from framework.data.corpus import Corpus
from framework.data.joining import ClipJoiner, Example
from framework.data.utterance import Utterance
from framework.utils.errors import ClipError, ShardError, TrainingError, UserError
from framework.utils.seeding import seed_everything

PreprocessFn = Callable[[str, dict[str, Any]], dict[str, Any]]
CollateFn = Callable[[Sequence[tuple[str, dict[str, Any]]]], tuple[list[str], dict[str, Any]]]


class Batch(NamedTuple):
    ids: list[str]
    inputs: dict[str, Any]  # empty when there are no ids
    dropped: dict[str, str]  # why a planned clip is absent, by id
    seconds: float
    joined: int = 0  # clips that lie inside another id's example


class Job(NamedTuple):
    """One batch to load."""

    epoch: int
    rows: np.ndarray
    group_size: int = 1  # so many rows at a time are joined


@dataclass
class BatchLoader(Dataset):
    """Loads, preprocesses and collates clips.

    A clip's random crop and augmentation are seeded from its row and the epoch alone, so they are the same with any
    number of workers or ranks, and after a resume.
    """

    corpus: Corpus
    sample_rate: int
    preprocess: PreprocessFn | None
    collate: CollateFn
    seed: int = 0
    num_workers: int = 0
    pin_memory: bool = False
    mono: bool = True
    joiner: ClipJoiner | None = None
    speeds: Sequence[float] = ()  # the rows go on past the corpus's end, with a copy of it at each of these

    def read(self, rows: np.ndarray) -> Iterator[tuple[Utterance, float, float]]:
        """Each row's clip, the seconds of all of it as recorded, and the speed to play it at."""
        copies, originals = np.divmod(rows, len(self.corpus))
        for copy, (clip, seconds) in zip(copies.tolist(), self.corpus.read(originals), strict=True):
            yield clip, seconds, self.speeds[copy] if self.speeds else 1.0

    def batches(self, jobs: Iterable[Job]) -> Iterator[Batch]:
        loader = DataLoader(
            self,
            batch_size=None,
            sampler=jobs,
            num_workers=self.num_workers,
            collate_fn=_unchanged,
            pin_memory=self.pin_memory,
            worker_init_fn=_leave_interrupts_to_the_trainer,
        )
        for batch in loader:
            if isinstance(batch, UserError):
                raise batch
            yield batch

    def __getitem__(self, job: Job) -> Batch | UserError:
        examples: list[Example] = []
        dropped: dict[str, str] = {}
        joiner = self.joiner if job.group_size > 1 else None
        seconds, size = 0.0, job.group_size if joiner else max(len(job.rows), 1)
        try:
            for start in range(0, len(job.rows), size):
                group, group_seconds = self._examples(job.epoch, job.rows[start : start + size], dropped)
                examples += joiner(group) if joiner else group
                seconds += group_seconds
            ids, inputs = self.collate(examples) if examples else ([], {})
            if get_worker_info():
                _share(inputs)
        except UserError as error:
            return error  # raised in a worker, it would reach the user wrapped in a traceback
        return Batch(list(ids), inputs, dropped, seconds, len(job.rows) - len(dropped) - len(examples))

    def _examples(self, epoch: int, rows: np.ndarray, dropped: dict[str, str]) -> tuple[list[Example], float]:
        """The usable clips, with their seconds. The others are noted in ``dropped``."""
        examples, seconds = [], 0.0
        for row, (clip, duration, speed) in zip(rows.tolist(), self.read(rows), strict=True):
            seed_everything(self.seed, epoch, row)
            kept = min(duration, self.corpus.crop_seconds or duration)
            if kept < duration:
                start = clip.audio.start + np.random.uniform(0, duration - kept)
                clip.audio = replace(clip.audio, start=start, end=start + kept)
            try:
                examples.append((clip.id, self._example(clip, kept, speed)))
                seconds += kept / speed
            except ShardError as error:
                raise TrainingError(f"{error}. Restore it, and run the same command to resume.") from None
            except ClipError as error:
                dropped[clip.id] = str(error)
        return examples, seconds

    def _example(self, utterance: Utterance, seconds: float, speed: float) -> dict[str, Any]:
        # A header can be wrong, and a file can be replaced during a run.
        speech = load_audio(utterance.audio, self.sample_rate, self.mono, 2 * seconds + 1)
        if is_silent(speech):
            raise ClipError("the audio is silent")
        data: dict[str, Any] = {"speech": change_speed(speech, speed), **utterance.extra}
        if utterance.text is not None:
            data["text"] = utterance.text
        return _preprocessed(self.preprocess, utterance, data) if self.preprocess else data


def _preprocessed(preprocess: PreprocessFn, clip: Utterance, data: dict[str, Any]) -> dict[str, Any]:
    """The function may be a user's own, so whatever goes wrong in it names the clip."""
    try:
        result = preprocess(clip.id, data)
    except ClipError:
        raise  # it is reported by id, and the run goes on
    except UserError as error:
        raise UserError(f"{_on_clip(clip)}: {error}") from error
    except Exception as error:
        # The traceback of the cause is printed first, also from a worker.
        raise RuntimeError(f"{_on_clip(clip)}: {type(error).__name__}: {error}") from error
    if result is None:
        raise UserError(f"{_on_clip(clip)}: it returned None, and must return the clip's data")
    return result


def _on_clip(clip: Utterance) -> str:
    return f"the preprocess function failed on the clip '{clip.id}' ({clip.origin or clip.audio.location})"


def to_device(inputs: dict[str, Any], device: torch.device) -> dict[str, Any]:
    return {
        key: value.to(device, non_blocking=True) if isinstance(value, torch.Tensor) else value
        for key, value in inputs.items()
    }


def _share(inputs: dict[str, Any]) -> None:
    """The queue would do this in a thread of its own, where a failure leaves the trainer waiting for ever."""
    try:
        for tensor in inputs.values():
            if isinstance(tensor, torch.Tensor):
                tensor.share_memory_()
    except RuntimeError:
        raise UserError("cannot write a batch to shared memory. Enlarge /dev/shm, or lower --num_workers.") from None


def _unchanged(batch: Any) -> Any:
    return batch


def _leave_interrupts_to_the_trainer(worker: int) -> None:
    """Ctrl-C and a scheduler's SIGTERM reach every process. Workers outlive them, so the trainer can save."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    if not (hasattr(signal, "sigtimedwait") and (trainer := multiprocessing.parent_process())):
        return

    def exit_when_the_trainer_says_so() -> None:
        # PyTorch's own watch on the trainer misses one that was killed while this worker started.
        while trainer.is_alive():
            if (request := signal.sigtimedwait({signal.SIGTERM}, 1)) and request.si_pid == trainer.pid:
                break
        os._exit(0)

    signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGTERM})
    threading.Thread(target=exit_when_the_trainer_says_so, daemon=True).start()
