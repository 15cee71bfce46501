"""What views are told while a search runs. Notes and warnings go to the `nas_runner` logger."""

from collections.abc import Sequence
from dataclasses import dataclass

from nas_runner.diagnosis.finding import Finding
from nas_runner.protocol import Finished
from nas_runner.store.study import StoredStudy


@dataclass(frozen=True)
class Working:
    slot: int
    trial: int
    phase: str
    epochs: int


@dataclass(frozen=True)
class Status:
    finished: int
    total: int | None
    metric: str
    top: Sequence[tuple[int, float]]  # trials and their values, best first
    seconds_left: float | None
    working: Sequence[Working] = ()
    findings: Sequence[Finding] = ()


class Listener:
    wants_to_stop = False

    def on_begin(self, stored: StoredStudy) -> None:
        """The study is there, and no trial has started yet."""

    def on_status(self, status: Status) -> None:
        """About once a second."""

    def on_trial_end(self, trial: int, result: Finished, status: Status) -> None:
        """It has been stored."""
