"""What every kind of trial does with a model: admit it, train it under watch, and keep it."""

import math
import weakref
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from pathlib import Path

import keras

from nas_runner.compat.keras_graph import structures_of
from nas_runner.data.nested import Array, Nested
from nas_runner.jobs.protocol import (
    MEASURES,
    SUMMED_OBJECTIVE,
    Best,
    Claim,
    Ending,
    Finished,
    Measures,
    Objective,
    Training,
    TrialTask,
    WorthKeeping,
)
from nas_runner.utils.files import atomic_write, is_disk_full
from nas_runner.utils.model_notes import BATCH_SIZE, PICTURE, SPACE_DIGEST
from nas_runner.utils.words import plain_number
from nas_runner.worker.connection import SupervisorConnection
from nas_runner.worker.exceptions import TrialEnded, one_line
from nas_runner.worker.fit.base import Trainer
from nas_runner.worker.fit.checkpoint import Checkpoint
from nas_runner.worker.fit.feeds import Feed, Feeds, first_inputs
from nas_runner.worker.fit.fingerprints import digest
from nas_runner.worker.fit.front import Fronts
from nas_runner.worker.fit.learner import LearnerTrainer
from nas_runner.worker.fit.metrics import Units
from nas_runner.worker.fit.options import FitOptions
from nas_runner.worker.fit.predictions import Predict, WantedMetrics, predict_feed
from nas_runner.worker.fit.recorder import FitRun, Recorder
from nas_runner.worker.fit.ridge import RidgeTrainer
from nas_runner.worker.fit.turns import take_turns
from nas_runner.worker.measure.input_meter import InputMeter
from nas_runner.worker.measure.latency import latency_ms, one_sample
from nas_runner.worker.measure.model_stats import architecture_of, describe_model, size_of
from nas_runner.worker.measure.sensors import Sensors
from nas_runner.worker.measure.wiring import function_digest
from nas_runner.worker.picture import picture_of
from nas_runner.worker.proxy import ProxyTrial
from nas_runner.worker.saving import rows_to_record, save_model

_SLOW_TRACE_SECONDS = 3.0  # such a model is not traced again for a latency that no one has asked for


class Session:
    def __init__(self, task: TrialTask, supervisor: SupervisorConnection, sensors: Sensors) -> None:
        self.task, self.supervisor, self.sensors = task, supervisor, sensors
        self.trial = ProxyTrial(supervisor, task.number)
        self.fronts = Fronts(task.cache, supervisor)
        self.epochs_done = 0
        self.summed: dict[str, int] = {}  # the sign of each metric in KerasTuner's sum of several objectives
        self._fit_runs = 0
        self._last_model: Callable[[], keras.Model | None] = lambda: None
        self._measures: dict[str, float] = {}
        self._sample: object = None
        self._rows: Nested[Array] | None = None
        self._notes = {SPACE_DIGEST: task.space_digest}  # for the saved model

    def with_sum(self, metrics: dict[str, float]) -> dict[str, float]:
        if not self.summed or not self.summed.keys() <= metrics.keys():
            return metrics
        return {SUMMED_OBJECTIVE: sum(sign * metrics[name] for name, sign in self.summed.items())} | metrics

    def admit(self, model: keras.Model, feed: Feed) -> None:
        """Build the weights, and measure the model. One that is over a limit ends the trial."""
        if not model.built:  # a subclassed model, or one with no `Input`
            model(first_inputs(feed))
        if self._fit_runs and not self.task.space.kind.is_objective:
            return  # another fold of the same model
        self._require_new(model)
        self._sample, self._rows = one_sample(model, feed), rows_to_record(model, feed)
        self.supervisor.send(describe_model(model))
        self._record(size_of(model), architecture_of(model))
        needed = (*self.task.metrics, *self.task.limits)
        if "latency_ms" in needed:
            self._record(self._latency(model))
        for name in MEASURES:
            if name in needed and name not in self._measures:
                raise TrialEnded(Ending.BAD_INPUT, f"The model's {name} cannot be measured. Build it from keras.Input.")

    def train(
        self,
        model: keras.Model,
        trainer: Trainer,
        options: FitOptions,
        feeds: Feeds,
        objective: Objective | None,
        *,
        initial_epoch: int = 0,
        units: Units | None = None,
        may_lack_objective: bool = False,
        stop_at: float | None = None,
    ) -> Recorder:
        """Train a model. Each call has a checkpoint of its own, and the trial's epochs are numbered on through them."""
        task, supervisor, pipeline = self.task, self.supervisor, feeds.pipeline
        self._notes[BATCH_SIZE] = str(options.batch_size)
        path = task.checkpoint.with_suffix(f".{self._fit_runs}.npz") if self._fit_runs else task.checkpoint
        predict = None if feeds.validation is None else validation_predictions(model, trainer, feeds, options)
        units, wanted = units or Units(), task.metrics if objective else ()
        fit_run = FitRun(
            objective,
            path,
            offset=self.epochs_done - initial_epoch,
            is_first=self._fit_runs == 0,
            is_another_model=self._fit_runs > 0 and self._last_model() is not model,
            metrics_in=lambda logs: self.with_sum(units.metrics_in(logs, wanted)),
            may_lack_objective=may_lack_objective,
            wanted_metrics=WantedMetrics(wanted, predict, units),
            stop_at=stop_at,
        )
        self._fit_runs, self._last_model = self._fit_runs + 1, weakref.ref(model)
        checkpoint = Checkpoint.read(path, model)
        checkpoint = checkpoint and checkpoint.for_epochs(options.epochs)
        first_epoch = checkpoint.next_epoch if checkpoint else initial_epoch
        max_epochs = None if task.space.kind.is_objective else options.epochs
        offset, is_resumed = fit_run.offset, checkpoint is not None
        has_folds = len(task.partitions) > 1  # which may reuse one model, with new weights
        start = offset if has_folds or fit_run.is_first or fit_run.is_another_model else None
        supervisor.send(Training(trainer.name, trainer.reason, offset + first_epoch, is_resumed, max_epochs, start))
        if trainer.reason:
            self.fronts.decline(model, trainer.reason)
        if trainer.is_traced:
            supervisor.enter("training", "first step")
        meter = InputMeter(model, pipeline, supervisor, self.sensors) if trainer.name == "fit" else None
        recorder = Recorder(task, fit_run, options, supervisor, self.sensors, meter, checkpoint)
        with meter.in_place() if meter else nullcontext():
            if task.takes_turns:
                take_turns(trainer, options.callbacks, supervisor)
            try:
                is_over = checkpoint is not None and checkpoint.ending is not None
                trainer.train(recorder.callbacks(), recorder, options.epochs if is_over else first_epoch)
            finally:
                self.epochs_done = max(self.epochs_done, fit_run.offset + recorder.epoch + 1)
        if meter and task.profiled and pipeline:
            meter.report_pace(pipeline.in_batches(options.batch_size))
        return recorder

    def finish(self, model: keras.Model | None, ending: Ending, best: Best, reason: str | None = None) -> Finished:
        self.sensors.read(max(0, self.epochs_done - 1))
        if not ending.has_result:
            return Finished(ending, reason, best=best)
        is_slow_to_trace = self.fronts.is_used or self.sensors.trace_seconds >= _SLOW_TRACE_SECONDS
        if model and "latency_ms" not in self._measures and not is_slow_to_trace:
            self._record(self._latency(model))
        metrics = best.metrics | {name: value for name, value in self._measures.items() if name in self.task.metrics}
        for name in self.task.metrics:
            value = metrics.get(name, math.nan)
            if math.isnan(value) or (math.isinf(value) and self.task.space.kind.is_native):
                raise TrialEnded(Ending.DIVERGED, f"it has no finite {name}")
        best = replace(best, metrics=metrics, value=metrics[self.task.metrics[0]] if self.task.metrics else best.value)
        self.supervisor.enter("saving")
        # A script may return infinity as a penalty.
        if model and math.isfinite(best.value) and self.supervisor.ask(WorthKeeping(best)):
            reason = self._save(model)
        return Finished(ending, reason, best=best)

    def save(self, model: keras.Model, path: Path, notes: dict[str, str] | None = None) -> None:
        with atomic_write(path) as draft:
            save_model(model, draft, self._notes | (notes or {}), self.trial.params, self._rows)

    def _require_new(self, model: keras.Model) -> None:
        """End a trial whose wiring differs from another's only in ways that change nothing."""
        # An objective may go on to other models and parameters.
        is_wired = self.trial.wiring and not (self.task.space.kind.is_objective or self.task.is_continuation)
        if is_wired and (function := function_digest(model)):
            others = sorted((name, value) for name, value in self.trial.params.items() if name not in self.trial.wiring)
            code = [own.text for own in self.task.space.families or [self.task.space]]
            if (twin := self.supervisor.ask(Claim(digest((function, others, code))))) is not None:
                raise TrialEnded(Ending.DUPLICATE, f"it is the same architecture as trial {twin}")

    def _latency(self, model: keras.Model) -> dict[str, float]:
        with self.supervisor.aside("telemetry"):
            try:
                return {"latency_ms": latency_ms(model, self._sample, self.task.probe_seconds)}
            except Exception as error:
                print(f"The model's latency could not be measured: {one_line(error)}")
                return {}

    def _record(self, measures: dict[str, float], architecture: str | None = None) -> None:
        self._measures |= measures
        self.supervisor.send(Measures(measures, architecture))
        for name, most in self.task.limits.items():
            if measures.get(name, 0) > most:
                # By how much it misses shows the sampler the way back.
                self.trial.set_constraint(name, math.log(measures[name] / most))
                raise TrialEnded(
                    Ending.INFEASIBLE,
                    f"its {name}, {plain_number(measures[name], 6)}, is over the limit of {plain_number(most, 6)}",
                )

    def _save(self, model: keras.Model) -> str | None:
        """Save the model, or return why that failed: its score still stands."""
        try:
            self.save(model, self.task.model, {PICTURE: picture_of(model)} if structures_of(model) else {})
        except Exception as error:
            if is_disk_full(error):
                raise
            return f"the model could not be saved: {one_line(error)}"
        return None


def validation_predictions(model: keras.Model, trainer: Trainer, feeds: Feeds, options: FitOptions) -> Predict:
    if isinstance(trainer, RidgeTrainer | LearnerTrainer):  # which need no further trace for it
        return trainer.predicted
    return partial(predict_feed, model, feeds.validation, options.validation_steps)


def check_model(model: object) -> None:
    if not isinstance(model, keras.Model):
        raise TypeError(f"build() must return a keras.Model, but returned {model!r}.")
    if not model.compiled:
        raise TypeError("build() returned a model that is not compiled. Call model.compile(…) before returning it.")
    for layer in model.layers:
        # Keras lets pooling shrink an axis to nothing, and such a model then trains on no input.
        outputs = keras.tree.flatten(getattr(layer, "output", []))
        if empty := [output.shape for output in outputs if 0 in getattr(output, "shape", ())]:
            raise TrialEnded(Ending.INVALID, f"the layer {layer.name} has an empty output, of shape {empty[0]}")
