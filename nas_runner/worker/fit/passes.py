"""A pass: one epoch's training or validation on arrays. Each backend makes its own."""

import math
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Protocol

import keras
import numpy as np

from nas_runner.data.nested import Array
from nas_runner.worker.arrays import as_array
from nas_runner.worker.fit.base import Logs

if TYPE_CHECKING:
    from nas_runner.worker.fit.feeds import ArrayFeed
    from nas_runner.worker.fit.front import Rest

_LONGEST_RUN_SECONDS = 0.05  # as fine as an epoch's stored step times are


class CannotCompile(Exception):
    """This model must train through `fit`. The message says why."""


@dataclass(frozen=True)
class PassRequest:
    model: keras.Model
    rest: "Rest | None"  # takes the model's steps, if its frozen front is cached
    feed: "ArrayFeed"
    is_training: bool
    training_feed: "ArrayFeed"
    epochs: int
    mark: Callable[[str], None]  # is told when tracing and compiling begin
    may_be_changed: Callable[[], bool]  # whether code of the user's has had the model since the last pass

    @property
    def step_name(self) -> str:
        return "train_step" if self.is_training else "test_step"

    @property
    def step(self) -> Callable[..., Any]:
        step: Callable[..., Any] = getattr(self.rest or self.model, self.step_name)
        return step


class Pass(Protocol):
    def run(self, epoch: int, call_seconds: float) -> Iterator[tuple[Logs, Array]]:
        """Yield the metrics so far and the seconds of each new step, at least about every `call_seconds`."""

    def feed_on(self, feed: "ArrayFeed") -> bool:
        """Go on with other arrays. False if that would not give what a new pass gives."""


class PassInRuns(ABC):
    """Takes steps in short runs, and waits for the device only after each run."""

    def __init__(self, request: PassRequest) -> None:
        self._request, self._model, self._feed = request, request.model, request.feed
        self._steps_a_run, self._most_steps_a_run = 1, math.inf
        self._has_own_step = not getattr(self._model, request.step_name).__module__.startswith("keras.")

    def run(self, epoch: int, call_seconds: float) -> Iterator[tuple[Logs, Array]]:
        order, size = self._feed.order(epoch), self._feed.batch_size
        while len(order):
            steps = int(min(self._steps_a_run, self._most_steps_a_run, math.ceil(len(order) / size)))
            rows, order = order[: steps * size], order[steps * size :]
            began = time.perf_counter()
            logs = plain_logs(self._take_steps(rows))
            pace = (time.perf_counter() - began) / steps
            self._steps_a_run = math.ceil(min(call_seconds, _LONGEST_RUN_SECONDS) / pace)
            if self._has_own_step:  # whose logs may be those of its last batch alone
                logs = with_final_metrics(logs, self._model)
            yield logs, np.full(steps, pace)

    @abstractmethod
    def _take_steps(self, rows: Array) -> Logs:
        """Take a step on each batch of these rows, and give the logs of the last."""


def with_final_metrics(logs: Logs, model: keras.Model) -> Logs:
    """Read the model's metrics, if they are what its step has logged. So does `fit` after each pass."""
    results = plain_logs(model.get_metrics_result())
    return results if results.keys() == logs.keys() else logs


def plain_logs(logs: Logs) -> Logs:
    """Give logs as `fit` does: floats where they can be, and the entries of a metric's dict among the others."""
    plain: Logs = {}
    for name, value in logs.items():
        if isinstance(value, dict):
            plain |= plain_logs(value)
        else:
            array = as_array(value)
            plain[name] = float(array) if array.ndim == 0 else array
    return plain
