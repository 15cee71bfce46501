"""What a view is told while a search runs. Notes and warnings go to the `nas_runner` logger."""

from dataclasses import dataclass
from typing import Protocol

from nas_runner.protocol import Finished


@dataclass(frozen=True)
class Status:
    finished: int
    total: int | None
    metric: str
    best: tuple[int, float] | None  # trial and value
    seconds_left: float | None


class Listener(Protocol):
    def on_status(self, status: Status) -> None: ...

    def on_trial_end(self, trial: int, result: Finished, status: Status) -> None: ...
