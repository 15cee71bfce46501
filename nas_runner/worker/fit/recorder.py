"""Follow a trial's epochs: time them, keep the best, write checkpoints, and decide when to stop."""

import logging
import math
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

import keras
import numpy as np

from nas_runner.data.nested import Array
from nas_runner.jobs.protocol import (
    FIRST_RUNG,
    SUMMED_OBJECTIVE,
    Best,
    Call,
    Ending,
    Flush,
    IsLeading,
    Objective,
    Report,
    TrialTask,
)
from nas_runner.worker.arrays import as_array
from nas_runner.worker.backends import backend
from nas_runner.worker.connection import PROGRESS_SECONDS, SupervisorConnection
from nas_runner.worker.exceptions import TrialEnded
from nas_runner.worker.fit.base import Logs
from nas_runner.worker.fit.checkpoint import Checkpoint, weights_of
from nas_runner.worker.fit.metrics import require_logged
from nas_runner.worker.fit.options import FitOptions
from nas_runner.worker.measure.epoch_clock import EpochClock
from nas_runner.worker.measure.input_meter import InputMeter
from nas_runner.worker.measure.sensors import Sensors

CHECKPOINT_SECONDS = 5.0
_CHECKPOINT_SHARE = 0.02
# Optuna takes milliseconds over each report, which is as long as a small model's epoch.
_MOST_REPORTS = 25
_SHORT_EPOCH_SECONDS = 0.25  # too short to wake the supervisor for each validation
_LONG_EPOCH_SECONDS = 2.0
_PROFILED_SECONDS = 4.0
_LEAST_SECONDS_KEPT = 1.0  # a script may call `fit` hundreds of times, for an epoch each
_log = logging.getLogger("nas_runner")


@dataclass(frozen=True)
class FitRun:
    """One training of one model. A trial has several if it has folds, or if its script calls `fit` again."""

    objective: Objective | None  # None: the script judges its own epochs
    checkpoint: Path
    offset: int  # from this run's epoch numbers to the trial's
    is_first: bool
    is_another_model: bool  # than that of the run before
    metrics_in: Callable[[Logs], dict[str, float]]
    wanted_metrics: keras.callbacks.Callback
    may_lack_objective: bool = False  # a script's own code may work it out afterwards
    stop_at: float | None = None  # by `time.time`: in place of the task's deadline, and in the middle of a long epoch


class Recorder(keras.callbacks.Callback):
    longest_silence = PROGRESS_SECONDS

    def __init__(
        self,
        task: TrialTask,
        fit_run: FitRun,
        options: FitOptions,
        supervisor: SupervisorConnection,
        sensors: Sensors,
        meter: InputMeter | None,
        checkpoint: Checkpoint | None,
    ) -> None:
        super().__init__()
        self.ending = Ending(checkpoint.ending) if checkpoint and checkpoint.ending else Ending.COMPLETED
        self.best = checkpoint.best if checkpoint else None
        self.max_epochs = options.epochs
        self.best_weights = checkpoint.best_weights if checkpoint else []
        self._task, self._options, self._supervisor, self._checkpoint = task, options, supervisor, checkpoint
        self.epoch = checkpoint.next_epoch - 1 if checkpoint else 0
        self._fit_run, self._sensors, self._meter = fit_run, sensors, meter
        self._checkpoint_interval = 0.0 if task.flush_each_epoch else CHECKPOINT_SECONDS
        self._total_steps = checkpoint.steps if checkpoint else 0
        self._extended_at = checkpoint.extended_at if checkpoint else 0
        self._steady_since: float | None = None
        self._epochs_are_long = True
        self._with_state = [*options.callbacks, keras.callbacks.History()]
        self._began_at = self._saved_at = time.perf_counter()

    def callbacks(self) -> list[keras.callbacks.Callback]:
        """List all the callbacks. Users' stand between ours, so that their time is counted and their logs are seen."""
        opening = keras.callbacks.LambdaCallback(on_epoch_begin=self._begin_epoch)
        return [opening, self._fit_run.wanted_metrics, *self._with_state, self]

    def required_best(self) -> Best:
        if self.best is None:
            raise TrialEnded(Ending.DIVERGED, f"no epoch gave a finite {self._task.objective.metric}")
        return self.best

    def restore_best(self, model: keras.Model) -> None:
        """Give a model the weights of the best epoch."""
        for variable, value in zip(weights_of(model), self.best_weights, strict=True):
            variable.assign(value)

    def on_train_begin(self, logs: Logs | None = None) -> None:
        if self._checkpoint:
            self._checkpoint.restore(self.model, self._with_state)
            self.model.history = self._with_state[-1]  # which Keras sets only as an epoch ends

    def _begin_epoch(self, epoch: int, logs: Logs | None = None) -> None:
        self.epoch = epoch
        self._clock = EpochClock(self._sensors)
        self._epoch_began, self._is_cut_short = time.time(), False
        self._stepping_since: float | None = None
        self._validated_weights: list[Array] | None = None

    def on_steps(self, seconds: Array, logs: Logs) -> None:
        if self._supervisor.phase == "trace":  # `fit` traces within its first step
            self._supervisor.enter("training", "first step")
        self._clock.add_steps(seconds)
        if self._task.profiled:
            self._keep_short()
        if self._is_past_its_stop() and time.time() - self._epoch_began > _LONG_EPOCH_SECONDS:
            self.model.stop_training = self._is_cut_short = True
        self._require_finite(logs, "loss")
        self._supervisor.show_progress()
        self._clock.leave_out(self._sensors.read_if_due(self._fit_run.offset + self.epoch))

    def _keep_short(self) -> None:
        """End a profiled trial once it has shown its steady pace."""
        now = time.perf_counter()
        self._stepping_since = self._stepping_since or now  # after this epoch's first batch, which may take long
        # Under `fit`, the step that traced was not counted as the first.
        if self._steady_since is None and self._clock.steps > (self._meter is not None):
            self._steady_since = now
            self._supervisor.mark("steady steps")
        elif self._steady_since and now - self._steady_since > _PROFILED_SECONDS:
            self.model.stop_training |= now - self._stepping_since > _PROFILED_SECONDS / 4

    def on_validation_steps(self) -> None:
        if self._task.profiled and time.perf_counter() - self._validation_began > _PROFILED_SECONDS:
            self.model.stop_evaluating = True
        self._supervisor.show_progress()

    def is_out_of_time(self) -> bool:
        return time.time() >= (self._fit_run.stop_at or self._task.deadline or math.inf)

    def on_test_begin(self, logs: Logs | None = None) -> None:
        self._supervisor.enter("validation", announce=self._epochs_are_long)
        self._validation_began = time.perf_counter()
        # A callback may put other weights in place just for validation, as SwapEMAWeights does.
        self._validated_weights = backend().snapshot(weights_of(self.model)) if self._options.callbacks else None

    def on_test_end(self, logs: Logs | None = None) -> None:
        objective, validated = self._fit_run.objective, self._fit_run.metrics_in(logs or {})
        if objective is None or objective.metric not in (SUMMED_OBJECTIVE, *(f"val_{name}" for name in validated)):
            self._validated_weights = None
        self._clock.validation_seconds += time.perf_counter() - self._validation_began
        self._supervisor.enter("training", "steady steps", announce=self._epochs_are_long)

    def on_epoch_end(self, epoch: int, logs: Logs | None = None) -> None:
        metrics = self._fit_run.metrics_in(logs or {})
        timed = self._clock.finish(self._fit_run.offset + epoch, metrics)
        if self._fit_run.is_another_model and not self._total_steps:  # whose first trace is no retracing
            timed = replace(timed, traces=0)
        if self._meter:
            timed = self._meter.end_epoch(timed)
        self._epochs_are_long = timed.seconds > _SHORT_EPOCH_SECONDS
        self._total_steps += timed.steps
        objective = self._fit_run.objective
        if (
            objective
            and self.best is None
            and not self._fit_run.may_lack_objective
            and self._options.validates_after(epoch)
        ):
            # First, so that a study with a wrong --metric has no work to keep.
            require_logged((objective.metric, *self._task.metrics), metrics)
        self._supervisor.send(timed)
        self._require_finite(metrics, "val_loss")
        self._consider(epoch, metrics)
        if 0 < self._extended_at == epoch < self._options.epochs - 1:
            self._check_learning_rate()
        if ending := self._reason_to_stop(epoch, timed.seconds):
            self.ending = ending
            self.model.stop_training = True
            if ending.has_result and self._is_worth_keeping(ending):
                self._write_checkpoint(epoch, None if ending is Ending.TIME_UP else ending)
        elif time.perf_counter() - self._saved_at + 1.5 * timed.seconds > self._checkpoint_interval:
            self._write_checkpoint(epoch)
        if self._task.flush_each_epoch:
            self._supervisor.ask(Flush())

    def _check_learning_rate(self) -> None:
        if self._options.learner is None and float(as_array(self.model.optimizer.learning_rate)) == 0:
            _log.warning(
                "A continued trial learns nothing, since its schedule of learning rates has ended at 0. "
                "Make the schedule's length from spec.epochs."
            )

    def _is_worth_keeping(self, ending: Ending) -> bool:
        """Say whether this training may be continued, or more may follow it, a kill during which must not undo it."""
        if self._task.may_be_continued and ending is not Ending.EARLY_STOPPED and not self._options.ridge:
            return True
        if ending is Ending.TIME_UP:
            return False
        if self._task.space.kind.is_native:
            return len(self._task.partitions) > 1
        return time.perf_counter() - self._began_at > _LEAST_SECONDS_KEPT

    def _consider(self, epoch: int, metrics: dict[str, float]) -> None:
        objective = self._fit_run.objective
        if objective is None:
            return
        value = metrics.get(objective.metric, math.nan)
        if math.isfinite(value) and (self.best is None or objective.improves(value, self.best.value)):
            self.best = Best(epoch, value, metrics)
            self.best_weights = self._validated_weights or backend().snapshot(weights_of(self.model))

    def _reason_to_stop(self, epoch: int, epoch_seconds: float) -> Ending | None:
        task, done, epochs = self._task, epoch + 1, self._options.epochs
        ending = None
        if self._is_cut_short or (done < epochs and self.best and self._is_past_its_stop()):
            ending = Ending.TIME_UP
        elif done in (epochs, task.stop_after):
            ending = Ending.COMPLETED
        elif self.model.stop_training or self._has_lost_patience(epoch):
            ending = Ending.EARLY_STOPPED
        elif self.best and task.deadline and time.time() >= task.deadline:
            can_finish = time.time() + (epochs - done) * epoch_seconds < task.deadline + task.overtime
            if not (can_finish and self._fit_run.is_first and self._supervisor.ask(IsLeading(epoch, self.best.value))):
                ending = Ending.TIME_UP
        is_report_due = (
            ending or done % math.ceil(epochs / _MOST_REPORTS) == 0 or done == math.ceil(epochs * FIRST_RUNG)
        )
        if self.best and self._fit_run.is_first and is_report_due:
            self._supervisor.send(Report(epoch, self.best.value))
            if not ending and self.is_pruned(done):
                return Ending.PRUNED
        return ending

    def _has_lost_patience(self, epoch: int) -> bool:
        patience = self._task.patience
        return bool(self.best and patience and epoch - max(self.best.epoch, self._extended_at) >= patience)

    def _is_past_its_stop(self) -> bool:
        return self._fit_run.stop_at is not None and time.time() >= self._fit_run.stop_at

    def is_pruned(self, epochs_done: int) -> bool:
        task = self._task
        if task.warmup_epochs is None or epochs_done <= task.warmup_epochs:
            return False
        if self._total_steps < task.warmup_steps and not self._options.learner:  # which takes no steps
            return False
        with self._supervisor.aside("sampler"):
            return bool(self._supervisor.ask(Call("should_prune", {})))

    def _write_checkpoint(self, epoch: int, ending: Ending | None = None) -> None:
        began = time.perf_counter()
        self._supervisor.enter("saving")
        self._supervisor.ask(Flush())  # so that the stored epochs are never behind the checkpoint
        checkpoint = Checkpoint.capture(
            self.model,
            self._with_state,
            epoch + 1,
            self._total_steps,
            self.best,
            list(map(np.asarray, self.best_weights)),
        )
        checkpoint.ending, checkpoint.epochs, checkpoint.extended_at = ending, self._options.epochs, self._extended_at
        checkpoint.write(self._fit_run.checkpoint)
        self._saved_at = time.perf_counter()
        if self._task.flush_each_epoch:  # as often as is cheap, so that even frequent kills let it get ahead
            self._checkpoint_interval = min(CHECKPOINT_SECONDS, (self._saved_at - began) / _CHECKPOINT_SHARE)
        self._supervisor.enter("training", "steady steps")

    def _require_finite(self, logs: Logs, name: str) -> None:
        if name in logs and not np.isfinite(logs[name]).all():
            raise TrialEnded(
                Ending.DIVERGED,
                f"{name} became {logs[name]} in epoch {self.epoch + 1}, after step {self._clock.steps}",
            )
