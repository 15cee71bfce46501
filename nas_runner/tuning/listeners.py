"""What views are told while a search runs. Notes and warnings go to the `nas_runner` logger."""

import time
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass

from nas_runner.diagnosis.detectors.finding import Finding
from nas_runner.jobs.protocol import Finished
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


class Pace:
    def __init__(self) -> None:
        self._times = deque([time.monotonic()], maxlen=50)

    def note_finish(self) -> None:
        self._times.append(time.monotonic())

    def seconds_left(self, trials: int | None, deadline: float | None) -> float | None:
        times, estimates = self._times, [] if deadline is None else [deadline - time.time()]
        if trials is not None and len(times) > 1:
            estimates.append(trials * (times[-1] - times[0]) / (len(times) - 1) - (time.monotonic() - times[-1]))
        return max(0.0, min(estimates)) if estimates else None


class Listener:
    wants_to_stop = False

    def get_ready(self) -> None:
        """Called while Keras is being imported elsewhere, when slow work holds up no trial."""

    def on_begin(self, stored: StoredStudy) -> None:
        """Called once the study is there, before any trial starts."""

    def on_status(self, status: Status) -> None:
        """Called about once a second."""

    def on_trial_end(self, trial: int, result: Finished, status: Status) -> None:
        """Called once a trial's ending has been stored."""


class EndedTrials(Listener):
    def __init__(self) -> None:
        self.numbers: set[int] = set()

    def on_trial_end(self, trial: int, result: Finished, status: Status) -> None:
        self.numbers.add(trial)
