"""What a way of training offers, and what it tells of its steps."""

from typing import Any, Protocol

from nas_runner.data.splits import Array


class StepObserver(Protocol):
    def on_steps(self, seconds: Array, logs: dict[str, Any]) -> None:
        """Training steps were taken. May raise to end the trial."""

    def on_validation_steps(self) -> None: ...


class Trainer(Protocol):
    name: str
    reason: str | None

    def train(self, callbacks: list[Any], observer: StepObserver, first_epoch: int) -> None: ...
