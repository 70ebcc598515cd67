"""The training loop."""

import logging
import time
from collections.abc import Callable, Mapping
from typing import Any

import torch

from framework.models.storage import Weights, write_weights
from framework.train.checkpoints import Progress
from framework.train.data import DataSplit
from framework.train.engine import Engine
from framework.train.experiment import Experiment
from framework.train.health import Watchdog
from framework.train.interrupts import deferred_interrupts
from framework.train.options import DEFAULT_EPOCHS, TrainOptions
from framework.train.ranking import Criterion
from framework.train.reporting import Reporter, format_stats
from framework.train.stats import Tally
from framework.utils.console import progress
from framework.utils.errors import TrainingError
from framework.utils.seeding import seed_everything

logger = logging.getLogger(__name__)

_MAX_SECONDS_UNSAVED = 15 * 60
_SECONDS_BETWEEN_PICTURES = 60


def total_steps(options: TrainOptions, train: DataSplit) -> int:
    by_epochs = (options.max_epoch or DEFAULT_EPOCHS) * train.steps_per_epoch(options.accum_grad)
    if options.max_steps is None:
        return by_epochs
    return options.max_steps if options.max_epoch is None else min(options.max_steps, by_epochs)


class Trainer:
    """Every rank runs the same loop and takes the same decisions; only rank 0 writes.

    Args:
        schedule: the share of the peak learning rate for a step.
        publish: writes the model folder, each time that there are new best weights.
    """

    def __init__(
        self,
        engine: Engine,
        schedule: Callable[[int], float],
        train: DataSplit,
        valid: DataSplit,
        experiment: Experiment,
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
        self.publish = publish
        self.progress = progress
        self.criterion = Criterion.parse(self.options.best_model_criterion or self.model.default_criterion)
        self.steps_per_epoch = train.steps_per_epoch(self.options.accum_grad)
        self.total_steps = total_steps(self.options, train)
        self.watchdog = Watchdog()
        self.reporter: Reporter | None = None
        self.tally = Tally()
        self._saved_at = self._drawn_at = time.monotonic()

    def run(self, config: Mapping[str, Any]) -> None:
        """Train, and leave the model with its final weights."""
        if self.world.is_main:
            self.reporter = Reporter(self.experiment.folder, self.options, config, self.progress.step)
        try:
            self._try_the_criterion()
            self._train()
            self._finish()
        finally:
            if self.reporter:
                self.reporter.close()

    def _try_the_criterion(self) -> None:
        """On one small batch, so that a misspelt statistic is named before the first epoch and not after it."""
        tally = Tally()
        for batch in self.valid.loader.batches(self.valid.plan.in_order()[-1:]):
            self.engine.evaluate(batch, tally, on_drop=lambda uid, reason: None)
        if tally.sums:
            self.criterion.rank(dict.fromkeys(tally.sums, 0.0), is_sick=False)

    def _is_done(self) -> bool:
        patience = self.options.patience
        out_of_patience = patience is not None and self.progress.validations_since_best >= patience
        return self.progress.step >= self.total_steps or out_of_patience

    def _train(self) -> None:
        options = self.options
        steps = self.train.steps(self.progress.step, options.accum_grad)
        bar = progress(None, "Training", total=self.total_steps, initial=self.progress.step, unit="step")
        with bar, deferred_interrupts() as interrupted:
            while not self._is_done():
                started = time.monotonic()
                batches = next(steps)
                step = self.progress.step = self.progress.step + 1
                self._count_bad_steps(
                    self.engine.train_step(batches, step, self.schedule(step), self.tally, self.train.dropped.note)
                )
                elapsed = (time.monotonic() - started) / self.world.size
                self.tally.add({"audio_seconds_per_second": (sum(batch.seconds for batch in batches), elapsed)})
                bar.update()

                wishes = [interrupted.is_set(), time.monotonic() - self._saved_at > _MAX_SECONDS_UNSAVED]
                stop, overdue = self.world.sum(
                    torch.tensor(wishes, dtype=torch.int32, device=self.world.device)
                ).tolist()
                validate = step % (options.valid_interval or self.steps_per_epoch) == 0 or step == self.total_steps
                save = validate or stop or overdue or (options.save_interval and step % options.save_interval == 0)
                if save or step % options.log_interval == 0:
                    self._log_training()
                if save:
                    self._save(validate)
                if stop:
                    logger.warning("interrupted; saved step %d. Run the same command to resume.", step)
                    raise KeyboardInterrupt

    def _count_bad_steps(self, was_finite: bool) -> None:
        self.progress.bad_steps_in_a_row = count = 0 if was_finite else self.progress.bad_steps_in_a_row + 1
        if count and not self.engine.scaler.is_enabled():  # fp16 overflows on purpose while it finds its scale
            logger.warning("step %d was skipped: its gradient is not finite", self.progress.step)
        if count >= self.options.max_bad_steps:
            raise TrainingError(
                f"the gradient was not finite for {count} steps in a row. Try --precision fp32, or in a new "
                "--output_dir a lower learning rate (--optim_conf lr=...) or a longer warm-up."
            )

    def _log_training(self) -> None:
        step = self.progress.step
        self.train.dropped.review(final=step % self.steps_per_epoch == 0 or step == self.total_steps)
        self._report("train", self.tally.take_means(self.world) | {"lr": self.engine.peak_lr * self.schedule(step)})

    def _report(self, phase: str, stats: Mapping[str, float]) -> None:
        step = self.progress.step
        if self.reporter:
            self.reporter.report(phase, step, (step - 1) // self.steps_per_epoch + 1, stats)
            if time.monotonic() - self._drawn_at > _SECONDS_BETWEEN_PICTURES:
                self.reporter.draw()
                self._drawn_at = time.monotonic()
        self.watchdog.observe(self.model.diagnose(stats), step, is_validation=phase == "valid")

    def _evaluate(self) -> tuple[dict[str, float], list[float]]:
        """The validation statistics of the current weights, and their rank."""
        tally = Tally()
        for index, batch in enumerate(progress(self.valid.in_order(), "Validating", total=len(self.valid.plan))):
            seed_everything(self.options.seed, index, device=self.world.device)
            self.engine.evaluate(batch, tally, self.valid.dropped.note)
        self.valid.dropped.review(final=True)
        stats = tally.take_means(self.world)
        return stats, self.criterion.rank(stats, is_sick=self.model.diagnose(stats) is not None)

    def _save(self, validate: bool) -> None:
        state = self.progress
        if validate:
            stats, rank = self._evaluate()
            self._report("valid", stats)
            state.best = sorted([*state.best, (rank, state.step)])[: self.options.keep_nbest_models]
            state.validations_since_best = 0 if state.best_steps[0] == state.step else state.validations_since_best + 1
            state.validated_step = state.step

        def write() -> None:
            if state.step in state.best_steps:
                write_weights(self.checkpoints.weights_path(state.step), self.model.state_dict())
            self.checkpoints.save(self.engine.state_dict(), state)
            if state.best_steps[:1] == [state.step]:
                self.publish(self.model.state_dict())

        self.world.on_main(write)
        self._saved_at = time.monotonic()

    def _finish(self) -> None:
        """Load the average of the best weights, or the best alone if that validates better."""
        state = self.progress
        if state.validated_step < state.step:  # resumed with a lower limit than it had reached
            self._save(validate=True)
        if state.step < self.total_steps:
            logger.info("Stopping early: %d validations brought no improvement.", state.validations_since_best)
        candidates = []
        healthy = [step for rank, step in state.best if not rank[0]]
        for steps in [state.best_steps[:1], healthy][: 1 + (len(healthy) > 1)]:
            self.model.load_state_dict(self.checkpoints.average(steps))
            stats, rank = self._evaluate()
            candidates.append((rank, steps, stats))
        _, steps, stats = min(candidates, key=lambda candidate: candidate[0])
        self.model.load_state_dict(self.checkpoints.average(steps))
        origin = f"the average of steps {sorted(steps)}" if len(steps) > 1 else f"step {steps[0]}"
        logger.info("The model is %s. Validation: %s", origin, format_stats(stats))
        if diagnosis := self.model.diagnose(stats):
            logger.warning(diagnosis)
