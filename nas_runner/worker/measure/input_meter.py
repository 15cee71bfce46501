"""Measure how long a model waits for its input under `fit`.

The time spent fetching a batch is only a lower bound, since a pipeline that works in the background
takes its time from the model's own step. So the wait is the difference between the steps as they ran
and the same steps on batches that are held in memory.
"""

import itertools
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace

import keras

from nas_runner.jobs.protocol import Epoch, InputPace, Pipeline
from nas_runner.worker.backends import backend
from nas_runner.worker.connection import SupervisorConnection
from nas_runner.worker.fit.checkpoint import state_variables
from nas_runner.worker.measure.fetch_timer import FetchTimer
from nas_runner.worker.measure.sensors import Sensors
from nas_runner.worker.pipelines.base import Source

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
        self._has_stepped = False
        self._pace: tuple[float, float] | None = None

    @contextmanager
    def fetching(self, iterator: Iterator[object] | None) -> Iterator[None]:
        self._iterator = iterator  # untimed: this closes the last one, and no faster pipeline cures a pause in that
        if self._has_stepped:
            with super().fetching(iterator):
                yield
            return
        began = time.perf_counter()
        self._supervisor.enter("data", "first batch")
        yield
        self._first_batch_seconds = (self._first_batch_seconds or 0) + time.perf_counter() - began
        self._supervisor.enter("trace")

    def train_on(self, batch: object, step: Callable[[], object]) -> object:
        if not self._has_stepped:
            return self._first_step(step)
        traces, began = self._sensors.traces, time.perf_counter()
        result = super().train_on(batch, step)
        if self._sensors.traces == traces:
            self._steps += 1
            self._step_seconds += time.perf_counter() - began
        if self._steps.bit_count() == 1:
            self._held.append(batch)
        return result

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

    def report_pace(self, batches: Iterable[object]) -> None:
        """Send the times of one batch, for `profile`. `batches` starts the pipeline anew, to time it alone."""
        if self._pace is not None:
            with self._supervisor.aside("telemetry"):
                self._supervisor.send(
                    InputPace(_pace_of(self._iterator or iter(())) or _pace_of(iter(batches), skip=1), *self._pace)
                )

    def _advise(self, source: Source, *, try_filters: bool) -> None:
        try:
            self._supervisor.send(Pipeline(source.review(try_filters=try_filters)))
        except Exception as error:  # a failure to give advice must not end the trial
            print(f"The pipeline's stages could not be read: {error!r}")

    def _begin_epoch(self) -> None:
        super()._begin_epoch()
        self._steps, self._step_seconds = 0, 0.0

    def _first_step(self, step: Callable[[], object]) -> object:
        supervisor, self._has_stepped = self._supervisor, True
        traced, began = self._sensors.trace_seconds, time.perf_counter()
        result = step()
        supervisor.mark("compile", ago=max(0.0, time.perf_counter() - began - (self._sensors.trace_seconds - traced)))
        supervisor.enter("training", "first step")
        return result

    def _time_held_steps(self) -> float:
        """Time steps on held batches. They are undone, so that training goes on as it would have."""
        variables, random_state = state_variables(self._model), backend().random_state()
        values = [variable.numpy() for variable in variables]
        step = self._fit_steps.rehearsal(self._held[0])
        step(self._held[0])
        budget = _PROFILED_ALONE_SECONDS / 3 if self._supervisor.is_profiled else _ALONE_SECONDS
        began, steps = time.perf_counter(), 0
        while time.perf_counter() - began < budget:
            for batch in self._held:
                step(batch)
                steps += 1
        seconds = (time.perf_counter() - began) / steps
        for variable, value in zip(variables, values, strict=True):
            variable.assign(value)
        backend().set_random_state(random_state)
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
