"""What a way of training offers, and what it tells of its steps."""

from typing import Any, Protocol

import keras

from nas_runner.data.nested import Array

Logs = dict[str, Any]  # as Keras hands them to callbacks


class StepObserver(Protocol):
    longest_silence: float  # about how many seconds of steps may pass between two calls

    def on_steps(self, seconds: Array, logs: Logs) -> None:
        """Note that training steps were taken. May raise to end the trial."""

    def on_validation_steps(self) -> None: ...

    def is_out_of_time(self) -> bool:
        """If so, this epoch may be the last, and is validated whatever `validation_freq` says."""


class Trainer(Protocol):
    name: str
    reason: str | None

    @property
    def is_traced(self) -> bool:
        """False if its first step will trace."""

    def train(self, callbacks: list[keras.callbacks.Callback], observer: StepObserver, first_epoch: int) -> None: ...
