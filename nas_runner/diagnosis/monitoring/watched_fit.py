"""Measure one call of `fit`, and keep the rows that a search would store of a trial."""

import os
import statistics
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

import keras

from nas_runner.diagnosis.telemetry.meter import ReadingMeter
from nas_runner.jobs.protocol import Epoch, Reading
from nas_runner.store.rows import EpochRow, ReadingRow, TrialRow
from nas_runner.worker.measure.epoch_clock import EpochClock
from nas_runner.worker.measure.fetch_timer import FetchTimer
from nas_runner.worker.measure.model_stats import describe_model
from nas_runner.worker.measure.sensors import Sensors

_FIXED_WORK_SHARE = 0.001  # less than in a search, since one model's own steps are fixed work too


class FitRecord:
    """What is kept of a fit. It holds nothing of the model, which must be free to go."""

    def __init__(self, number: int, meter: ReadingMeter) -> None:
        self.row = TrialRow(number, run=0, slot=0, process_age=number, trainer="fit")
        self.epochs: list[EpochRow] = []
        self.readings: list[ReadingRow] = []
        self._meter = meter

    @contextmanager
    def aside(self, phase: str) -> Iterator[None]:
        yield

    def ask(self, request: Reading) -> None:
        sensors = request.values | self._meter.read(os.getpid(), request.seconds)
        self.readings.append(ReadingRow(self.row.trial, time.time(), 0, request.epoch, 1, sensors))


class WatchedFit:
    def __init__(self, model: keras.Model, record: FitRecord) -> None:
        self.record, self._model = record, model
        self._undo = ExitStack()
        self.sensors = self._undo.enter_context(Sensors(record, _FIXED_WORK_SHARE))
        self._timer = FetchTimer(model, self.sensors)
        self._undo.enter_context(self._timer.in_place())
        self.clock = EpochClock(self.sensors)

    def begin_epoch(self) -> None:
        self.clock = EpochClock(self.sensors)

    def leave_out(self, seconds: float) -> None:
        """Leave our own time out of the epoch, and out of the callbacks'."""
        self.clock.leave_out(seconds)
        self.sensors.between_steps_seconds -= seconds

    def epoch_so_far(self) -> EpochRow:
        return self._as_row(self._timer.with_fetching(self.clock.finish(len(self.record.epochs), {})))

    def end_epoch(self) -> None:
        epochs, row = self.record.epochs, self.record.row
        epochs.append(self._as_row(self._timer.end_epoch(self.clock.finish(len(epochs), {}))))
        row.steps = epochs[-1].steps
        if len(epochs) == 1:
            self._describe()

    def close(self) -> None:
        self._undo.close()
        epochs, row = self.record.epochs, self.record.row
        if epochs:
            # The first epoch also traces, which is a phase of its own.
            row.epoch_seconds = statistics.median(
                own.seconds - (own.trace_seconds or 0) for own in epochs[1:] or epochs
            )
            validating = sum(epoch.validation_seconds for epoch in epochs)
            training = sum(epoch.seconds for epoch in epochs) - validating - self.sensors.trace_seconds
            row.phase_seconds = {"training": training, "validation": validating, "trace": self.sensors.trace_seconds}

    def _as_row(self, epoch: Epoch) -> EpochRow:
        return EpochRow(trial=self.record.row.trial, **vars(epoch))

    def _describe(self) -> None:
        """Note what makes another fit the same work. Only now, since some models are built by their first step."""
        row, first = self.record.row, self.record.epochs[0]
        with suppress(ValueError):  # one with its own `train_step` may never be built, and is compared with none
            built = describe_model(self._model)
            row.parameters, row.layers, row.operations = built.parameters, built.layers, built.operations
            row.model_kind = built.model_kind
        row.params = {
            "parameters": row.parameters,
            "steps": first.steps,
            "batch": self._timer.batch_shapes or str(row.trial),
            "trainable weights": str(len(self._model.trainable_weights)),
            "validates": first.validation_seconds > 0,
        }
