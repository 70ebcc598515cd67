"""The training loop."""

import logging
import signal
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from types import FrameType
from typing import Any

from torch import Tensor

from framework.data.loader import Batch
from framework.models.storage import Weights
from framework.train.checkpoints import Progress
from framework.train.data import DataSplit
from framework.train.engine import Engine
from framework.train.experiment import Experiment
from framework.train.health import Watchdog
from framework.train.options import DEFAULT_EPOCHS, TrainOptions
from framework.train.ranking import Criterion, SortKey, Validation
from framework.train.reporting import Reporter, format_stats
from framework.train.stats import Tally
from framework.train.trend import judge_trend
from framework.utils.console import progress
from framework.utils.errors import TrainingError
from framework.utils.seeding import seed_everything

logger = logging.getLogger(__name__)

_MAX_SECONDS_UNSAVED = 15 * 60
_MAX_STEPS_UNCHECKED = 50
_SHORTEST_WARMUP = 100
_SECONDS_BETWEEN_PICTURES = 60


class _ValidationInterrupted(Exception):
    """Ends a validation early."""


def total_steps(options: TrainOptions, train: DataSplit) -> int:
    by_epochs = (options.max_epoch or DEFAULT_EPOCHS) * train.steps_per_epoch(options.accum_grad)
    if options.max_steps is None:
        return by_epochs
    return options.max_steps if options.max_epoch is None else min(options.max_steps, by_epochs)


class Trainer:
    """Every rank runs the same loop and takes the same decisions; only rank 0 writes.

    Args:
        schedule: the share of the peak learning rate for a step.
        config: the run's settings, for the log.
        publish: writes the model folder, each time that there are new best weights.
    """

    def __init__(
        self,
        engine: Engine,
        schedule: Callable[[int], float],
        train: DataSplit,
        valid: DataSplit,
        experiment: Experiment,
        config: Mapping[str, Any],
        publish: Callable[[Weights], None],
        progress: Progress,
    ) -> None:
        self.engine = engine
        self.model, self.options, self.world = engine.model, engine.options, engine.world
        self.schedule = schedule
        self.train = train
        self.valid = valid
        self.experiment = experiment
        self.checkpoints = experiment.checkpoints
        self.config = config
        self.publish = publish
        self.progress = progress
        self.criterion = Criterion.parse(self.options.best_model_criterion or self.model.default_criterion)
        self.steps_per_epoch = train.steps_per_epoch(self.options.accum_grad)
        self.total_steps = total_steps(self.options, train)
        self.regularizers: list[Any] = [part for part in self.model.modules() if hasattr(part, "regularization_share")]
        # A short run ends the warm-up early, as a model is to end on its true loss.
        self.warmup_steps = min(self.options.regularization_warmup, max(self.total_steps, _SHORTEST_WARMUP))
        self.watchdog = Watchdog()
        self.reporter: Reporter | None = None
        self.tally = Tally()
        self._unchecked_steps: list[tuple[int, Tensor]] = []  # each with whether its gradient was finite
        self._validations: dict[int, tuple[dict[str, float], SortKey]] = {}  # of this process, by step
        self._interrupted = threading.Event()
        self._saved_at = self._drawn_at = time.monotonic()

    def run(self) -> None:
        """Train, and leave the model with its final weights."""
        if self.world.is_main:
            self.reporter = Reporter(self.experiment.outputs, self.options, self.config, self.progress.step)
        try:
            self._try_the_criterion()
            self._train()
            self._finish()
        finally:
            if self.reporter:
                self.reporter.close()

    def _try_the_criterion(self) -> None:
        """On one clip, so that a misspelt statistic is named before the first epoch and not after it."""
        tally = Tally()
        self.engine.evaluate(self.valid.one_clip(), tally, on_drop=lambda ids, rows: None)
        if tally.sums:
            self.criterion.check(tally.sums)

    def _is_done(self) -> bool:
        patience = self.options.patience
        out_of_patience = patience is not None and self.progress.validations_since_best >= patience
        return self.progress.step >= self.total_steps or out_of_patience

    def _is_validation_due(self) -> bool:
        step, interval = self.progress.step, self.options.valid_interval or self.steps_per_epoch
        return self.progress.validated_step < step and (step % interval == 0 or step >= self.total_steps)

    def _train(self) -> None:
        options = self.options
        steps = self.train.steps(self.progress.step, options.accum_grad)
        bar = progress(None, "Training", total=self.total_steps, initial=self.progress.step, unit="step")
        with bar, closing(steps), _deferred_interrupts() as self._interrupted:
            if self._is_validation_due():  # it was interrupted, or the run was resumed with a lower limit
                self._validate_and_save()
            while not self._is_done():
                self.step(steps)
                bar.update()
                step = self.progress.step
                is_overdue = time.monotonic() - self._saved_at > _MAX_SECONDS_UNSAVED
                stop, is_overdue = self.world.any(self._interrupted.is_set(), is_overdue)
                is_save_due = options.save_interval is not None and step % options.save_interval == 0
                if self._is_validation_due() or is_save_due or stop or is_overdue:
                    self._log_training()
                    self._validate_and_save()
                elif step % options.log_interval == 0:
                    self._log_training()
        self._interrupted = threading.Event()

    def step(self, steps: Iterator[list[Batch]]) -> None:
        """Load the next batches, and learn from them."""
        started = time.monotonic()
        batches = next(steps)
        self.progress.step += 1
        step = self.progress.step
        for part in self.regularizers:
            part.regularization_share = min(step / max(self.warmup_steps, 1), 1.0)
        is_finite = self.engine.train_step(batches, step, self.schedule(step), self.tally, self.train.dropped.note_rows)
        # Asking a GPU how the step went would stall it, so that is left for later.
        self._unchecked_steps.append((step, is_finite))
        if is_finite.is_cuda or is_finite:
            self.model.after_step(step, self.total_steps)
        if not is_finite.is_cuda or len(self._unchecked_steps) >= _MAX_STEPS_UNCHECKED:
            self._count_bad_steps()
        elapsed = (time.monotonic() - started) / self.world.size
        self.tally.add({"audio_seconds_per_second": (sum(batch.seconds for batch in batches), elapsed)})

    def _count_bad_steps(self) -> None:
        unchecked, self._unchecked_steps = self._unchecked_steps, []
        for step, was_finite in unchecked:
            count = 0 if was_finite else self.progress.bad_steps_in_a_row + 1
            self.progress.bad_steps_in_a_row = count
            if count and not self.engine.scaler.is_enabled():  # fp16 overflows on purpose while it finds its scale
                logger.warning("step %d was skipped: its gradient is not finite", step)
            if count >= self.options.max_bad_steps:
                problem = TrainingError(
                    f"the gradient was not finite for {count} steps in a row. Try --precision fp32, or in a new "
                    "--output_dir a lower learning rate (--optim_conf lr=...) or a longer warm-up."
                )
                self.world.stop_together(problem)

    def _log_training(self) -> None:
        step = self.progress.step
        self._count_bad_steps()
        self.train.dropped.review(final=step % self.steps_per_epoch == 0 or step == self.total_steps)
        stats = self.tally.take_means(self.world)
        stats["lr"] = self.engine.peak_lr * self.schedule(step)
        self._report("train", stats)

    def _report(self, phase: str, stats: Mapping[str, float]) -> None:
        step = self.progress.step
        if self.reporter:
            self.reporter.report(phase, step, (step - 1) // self.steps_per_epoch + 1, stats)
            if time.monotonic() - self._drawn_at > _SECONDS_BETWEEN_PICTURES:
                self.reporter.draw()
                self._drawn_at = time.monotonic()
        self.watchdog.observe(self.model.diagnose(stats), step, is_validation=phase == "valid")
        if self.reporter and phase == "valid":
            self.watchdog.warn_once(judge_trend(self.reporter.records, self.criterion, self.total_steps))

    def _must_stop(self) -> bool:
        (is_interrupted,) = self.world.any(self._interrupted.is_set())
        return is_interrupted

    def _evaluate(self, steps: list[int]) -> tuple[dict[str, float], SortKey]:
        """Validate the current weights, which are those of these steps. An interrupt does not wait for the result."""
        tally = Tally()
        for index, batch in enumerate(progress(self.valid.in_order(), "Validating", total=len(self.valid.plan))):
            if self._must_stop():
                raise _ValidationInterrupted
            seed_everything(self.options.seed, index, device=self.world.device)
            self.engine.evaluate(batch, tally, self.valid.dropped.note_rows)
        self.valid.dropped.review(final=True)
        stats = tally.take_means(self.world)
        has_diagnosis = self.model.diagnose(stats) is not None
        # The last weights have learnt the most, so by default others must beat them by more than luck.
        is_favoured = steps == [self.total_steps] and self.options.best_model_criterion is None
        head_start = self.criterion.chance_margin(tally.counts) if is_favoured else 0.0
        return stats, self.criterion.sort_key(stats, has_diagnosis, self.progress.step, head_start)

    def _validate(self) -> None:
        state = self.progress
        stats, key = self._validations[state.step] = self._evaluate([state.step])
        self._report("valid", stats)
        state.best = sorted([*state.best, Validation(key, state.step)])[: self.options.keep_nbest_models]
        state.validations_since_best = 0 if state.is_at_best else state.validations_since_best + 1
        state.validated_step = state.step

    def _validate_and_save(self) -> None:
        state = self.progress
        if self._is_validation_due():
            with suppress(_ValidationInterrupted):
                self._validate()
        weights = self.engine.weights() if state.step in state.best_steps else None
        self.checkpoints.save(self.engine, state, best_weights=weights)
        if weights is not None and state.is_at_best:
            self.world.on_main(lambda: self.publish(weights))
        self._saved_at = time.monotonic()
        if self._must_stop():
            logger.warning("interrupted; saved step %d. Run the same command to resume.", state.step)
            self.world.stop_together(KeyboardInterrupt())

    def _finish(self) -> None:
        """Load the average of the best weights, or the best alone if that validates better."""
        state = self.progress
        if state.step < self.total_steps:
            logger.info("Stopping early: %d validations brought no improvement.", state.validations_since_best)
        steps = state.best_steps[:1]
        if steps[0] not in self._validations:
            self._load_average(steps)
            self._validations[steps[0]] = self._evaluate(steps)
        stats, key = self._validations[steps[0]]
        healthy_steps = [validation.step for validation in state.best if not validation.key.is_unhealthy]
        if len(healthy_steps) > 1 and self.criterion.name != "latest":
            self._load_average(healthy_steps)
            average_stats, average_key = self._evaluate(healthy_steps)
            if average_key < key:
                steps, stats = healthy_steps, average_stats
        self._load_average(steps)
        origin = f"the average of steps {sorted(steps)}" if len(steps) > 1 else f"step {steps[0]}"
        chosen_by = self.criterion.describe(stats)
        logger.info("The model is %s. Chosen by %s. Validation: %s", origin, chosen_by, format_stats(stats))
        if diagnosis := self.model.diagnose(stats):
            logger.warning(diagnosis)

    def _load_average(self, steps: list[int]) -> None:
        self.world.on_each(lambda: self.engine.load_weights(self.checkpoints.average(steps, self.model)))


@contextmanager
def _deferred_interrupts() -> Iterator[threading.Event]:
    """Ctrl-C or SIGTERM only sets the yielded event, so that the run can save. A second Ctrl-C interrupts as usual."""
    requested = threading.Event()
    if threading.current_thread() is not threading.main_thread():
        yield requested
        return

    def request_stop(number: int, frame: FrameType | None) -> None:
        requested.set()
        if number == signal.SIGINT:
            signal.signal(number, previous[signal.SIGINT])

    previous = {number: signal.signal(number, request_stop) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        yield requested
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)
