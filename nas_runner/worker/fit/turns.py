"""Train a rerun in short turns, so that two processes can alternate and meet the same machine."""

import statistics
import time
from collections.abc import Sequence
from contextlib import suppress
from typing import NoReturn

import keras

from nas_runner.data.nested import Array
from nas_runner.diagnosis.telemetry.probe import run_probe
from nas_runner.jobs.protocol import Ending, Turn
from nas_runner.worker.connection import SupervisorConnection
from nas_runner.worker.exceptions import TrialEnded
from nas_runner.worker.fit.base import Logs, Trainer

_TURN_SECONDS, _PROBE_SECONDS = 0.06, 0.002
# These would write over what the trial itself has left.
_WRITERS = (
    keras.callbacks.BackupAndRestore,
    keras.callbacks.CSVLogger,
    keras.callbacks.ModelCheckpoint,
    keras.callbacks.RemoteMonitor,
    keras.callbacks.TensorBoard,
)


class _OutOfEpochs(Exception):
    """Keeps the space's callbacks from seeing training end, which is when they would save a model."""


def take_turns(
    trainer: Trainer, callbacks: Sequence[keras.callbacks.Callback], supervisor: SupervisorConnection
) -> NoReturn:
    turns = _Turns(supervisor)
    opening = keras.callbacks.LambdaCallback(
        on_epoch_begin=turns.begin, on_epoch_end=turns.before_callbacks, on_train_end=turns.start_again
    )
    kept = [callback for callback in callbacks if not isinstance(callback, _WRITERS)]
    while True:
        with suppress(_OutOfEpochs):
            trainer.train([opening, *kept, turns], turns, 0)


class _Turns(keras.callbacks.Callback):
    """A turn is an epoch, which is cut short if it is long. Training then ends, and is started again."""

    longest_silence = _TURN_SECONDS

    def __init__(self, supervisor: SupervisorConnection) -> None:
        super().__init__()
        self._supervisor = supervisor

    def begin(self, epoch: int, logs: Logs | None = None) -> None:
        self._began, self._steps = time.perf_counter(), list[float]()

    def on_epoch_begin(self, epoch: int, logs: Logs | None = None) -> None:
        self._callback_seconds = time.perf_counter() - self._began

    def before_callbacks(self, epoch: int, logs: Logs | None = None) -> None:
        self._callbacks_began = time.perf_counter()

    def start_again(self, logs: Logs | None = None) -> None:
        raise _OutOfEpochs

    def on_steps(self, seconds: Array, logs: Logs) -> None:
        self._steps += seconds.tolist()
        self._is_cut = sum(self._steps[1:]) >= 0.8 * _TURN_SECONDS  # the first waits for its pipeline
        self.model.stop_training = self._is_cut

    def on_test_begin(self, logs: Logs | None = None) -> None:
        self._validation_began = time.perf_counter()

    def on_validation_steps(self) -> None:
        self.model.stop_evaluating = True

    def on_test_end(self, logs: Logs | None = None) -> None:
        self._began += time.perf_counter() - self._validation_began

    def is_out_of_time(self) -> bool:
        return False

    def on_epoch_end(self, epoch: int, logs: Logs | None = None) -> None:
        now, step = time.perf_counter(), statistics.mean(self._steps[1:] or self._steps)
        callbacks = self._callback_seconds + now - self._callbacks_began
        opening = max(0.0, now - self._began - callbacks - step * len(self._steps))
        if not self._supervisor.ask(Turn(step, callbacks, opening, run_probe(_PROBE_SECONDS, None).round_seconds)):
            raise TrialEnded(Ending.COMPLETED, "its turns are over")
        if self._is_cut:
            raise _OutOfEpochs
