"""Measure how long a model waits for its input under `fit`.

The time spent fetching a batch is only a lower bound, since a pipeline that works in the background
takes its time from the model's own step. So the wait is the difference between the steps as they ran
and the same steps on batches that are held in memory.
"""

import itertools
import time
from collections import deque
from collections.abc import Iterator
from dataclasses import replace

import keras
import tensorflow as tf

from nas_runner.protocol import Epoch, InputPace, Pipeline
from nas_runner.worker.connection import SupervisorConnection
from nas_runner.worker.fit.checkpoint import state_variables
from nas_runner.worker.measure.fetch_timer import FetchTimer
from nas_runner.worker.measure.sensors import Sensors
from nas_runner.worker.pipelines.advice import review
from nas_runner.worker.pipelines.sources import Source

_HELD_BATCHES = 6  # several, since their lengths may differ
_SUSPECT_SHARE = 0.05
_SLOW_FIRST_BATCH_SECONDS = 1.0
_ALONE_SECONDS, _PROFILED_ALONE_SECONDS = 0.05, 1.5


class InputMeter(FetchTimer):
    """Without a `source`, it only times the parts of each step, and tells the first step's phases apart."""

    def __init__(
        self, model: keras.Model, source: Source | None, supervisor: SupervisorConnection, sensors: Sensors
    ) -> None:
        super().__init__(model, sensors)
        self._source, self._supervisor = source, supervisor
        self._held: deque[object] = deque(maxlen=_HELD_BATCHES)
        self._held_step_seconds: float | None = None
        self._calls = 0
        self._pace: tuple[float, float] | None = None

    def __call__(self, iterator: Iterator[object]) -> object:
        self._calls += 1
        self._iterator = iterator  # untimed: this closes the last one, and no faster pipeline cures a pause in that
        return self._first_step(iterator) if self._calls == 1 else super().__call__(iterator)

    def end_epoch(self, epoch: Epoch) -> Epoch:
        """Add what is known of an epoch's input."""
        if self._source is None or self._first_batch_seconds is None:
            self._begin_epoch()
            return epoch
        wait = self._fetch_seconds
        suspect = wait > _SUSPECT_SHARE * (wait + self._step_seconds)
        if self._held and self._held_step_seconds is None and (suspect or self._supervisor.is_profiled):
            with self._supervisor.aside("telemetry"):
                self._held_step_seconds = self._time_held_steps()
                self._advise(self._source, try_filters=True)
        elif self._held_step_seconds is None and self._first_batch_seconds > _SLOW_FIRST_BATCH_SECONDS:
            self._advise(self._source, try_filters=False)
        if self._held_step_seconds is not None and self._steps:
            wait = max(0.0, wait + self._step_seconds - self._steps * self._held_step_seconds)
            self._pace = (self._held_step_seconds, (self._fetch_seconds + self._step_seconds) / self._steps)
        return replace(super().end_epoch(epoch), input_wait_seconds=wait)

    def report_pace(self, batches: tf.data.Dataset) -> None:
        """Send the times of one batch, for `profile`. `batches` starts the pipeline anew, to time it alone."""
        if self._pace is not None:
            with self._supervisor.aside("telemetry"):
                self._supervisor.send(
                    InputPace(_pace_of(self._iterator) or _pace_of(iter(batches), skip=1), *self._pace)
                )

    def _advise(self, source: Source, *, try_filters: bool) -> None:
        try:
            self._supervisor.send(Pipeline(review(source, try_filters=try_filters)))
        except Exception as error:  # advice is not worth a trial
            print(f"The pipeline's stages could not be read: {error!r}")

    def _begin_epoch(self) -> None:
        super()._begin_epoch()
        self._steps, self._step_seconds = 0, 0.0

    def _train_on(self, batch: object) -> object:
        traces, began = self._sensors.traces, time.perf_counter()
        logs = self._run(batch)
        if self._sensors.traces == traces:
            self._steps += 1
            self._step_seconds += time.perf_counter() - began
        if self._steps.bit_count() == 1:
            self._held.append(batch)
        return logs

    def _first_step(self, iterator: Iterator[object]) -> object:
        supervisor, began = self._supervisor, time.perf_counter()
        supervisor.enter("data", "first batch")
        batch = next(iterator)
        self._first_batch_seconds = time.perf_counter() - began
        supervisor.enter("trace")
        traced, began = self._sensors.trace_seconds, time.perf_counter()
        logs = self._run(batch)
        supervisor.mark("compile", ago=max(0.0, time.perf_counter() - began - (self._sensors.trace_seconds - traced)))
        supervisor.enter("training", "first step")
        return logs

    def _time_held_steps(self) -> float:
        """Time steps on held batches. They are undone, so that training goes on as it would have."""
        variables = state_variables(self._model)
        values = [variable.numpy() for variable in variables]
        # Handing a batch over costs a quarter of a tiny model's step, however fast its pipeline. That is no wait.
        ready = iter(tf.data.Dataset.from_tensors(self._held[0]).repeat())
        self._run(next(ready))
        budget = _PROFILED_ALONE_SECONDS / 3 if self._supervisor.is_profiled else _ALONE_SECONDS
        began, steps = time.perf_counter(), 0
        while time.perf_counter() - began < budget:
            for batch in self._held:
                next(ready)
                self._run(batch)
                steps += 1
        seconds = (time.perf_counter() - began) / steps
        for variable, value in zip(variables, values, strict=True):
            variable.assign(value)
        return seconds


def _pace_of(iterator: Iterator[object], skip: int = 0) -> float | None:
    """Time one batch, once those that were waiting in its buffers are gone."""
    times = [time.perf_counter()]
    for _ in itertools.islice(iterator, skip, None):
        times.append(time.perf_counter())
        if times[-1] - times[1] > _PROFILED_ALONE_SECONDS:
            break
    late = times[1 + len(times) // 4 :]
    return (late[-1] - late[0]) / (len(late) - 1) if len(late) > (1 if skip else 8) else None
