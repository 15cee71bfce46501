"""What the supervisor and a trial's process say to each other. Plain values only."""

from dataclasses import dataclass, field
from enum import StrEnum
from pathlib import Path
from typing import Any

from nas_runner.data.pipeline_cache import PipelineCache
from nas_runner.data.prepare import DataOptions

PHASES = ("start", "import", "data", "build", "trace", "training", "validation", "saving", "sampler", "telemetry")


class Ending(StrEnum):
    COMPLETED = "completed"
    EARLY_STOPPED = "early-stopped"
    TIME_UP = "time-up"
    PRUNED = "pruned"
    ERROR = "error"
    INVALID = "invalid-architecture"
    DIVERGED = "diverged"
    OUT_OF_MEMORY = "out-of-memory"
    CRASHED = "crashed"
    TIMED_OUT = "timed-out"
    KILLED_RUNNER = "killed-runner"
    ENDED_ELSEWHERE = "ended-elsewhere"
    # These two end the search instead of the trial, and are never stored.
    BAD_INPUT = "bad-input"
    DISK_FULL = "disk-full"

    @property
    def has_result(self) -> bool:
        return self in (Ending.COMPLETED, Ending.EARLY_STOPPED, Ending.TIME_UP)

    @property
    def is_failure(self) -> bool:
        return not self.has_result and self not in (Ending.PRUNED, Ending.ENDED_ELSEWHERE)


@dataclass(frozen=True)
class SpaceSource:
    """The text travels with the path, so that editing the file does not change a running search."""

    path: Path
    text: str


@dataclass(frozen=True)
class Objective:
    metric: str
    maximize: bool

    def improves(self, value: float, best: float) -> bool:
        return value > best if self.maximize else value < best


@dataclass(frozen=True)
class DataTask:
    """Run the space's `load_data`, and write what it returns to `folder`."""

    space: SpaceSource
    folder: Path
    options: DataOptions
    cache: PipelineCache
    profiled: bool = False


@dataclass(frozen=True)
class TrialTask:
    space: SpaceSource
    data: Path
    cache: PipelineCache
    number: int
    seed: int
    threads: int
    objective: Objective
    epochs: int
    epochs_are_default: bool  # then the space's own `epochs` option wins
    patience: int | None
    warmup_epochs: int | None  # None: never ask whether to prune
    warmup_steps: int
    deadline: float | None  # by `time.time`
    checkpoint: Path
    model: Path
    lockstep: bool = False  # the runner has died under this trial: store each epoch, and checkpoint early
    profiled: bool = False  # send each `Stage`, and cut long epochs short


# Events, which need no answer.


@dataclass(frozen=True)
class Phase:
    name: str
    seconds: dict[str, float]  # spent so far, by phase


@dataclass(frozen=True)
class Stage:
    """For `profile`: a part of a phase begins. The other fields are the process's at that moment."""

    name: str
    at: float
    cpu_seconds: float
    memory_mb: float


@dataclass(frozen=True)
class Note:
    """A warning for the user."""

    text: str


@dataclass(frozen=True)
class Advice:
    kind: str
    text: str
    slows_the_start: bool = False


@dataclass(frozen=True)
class Pipeline:
    advice: list[Advice]


@dataclass(frozen=True)
class InputPace:
    """Seconds for one batch."""

    pipeline_seconds: float | None
    model_seconds: float
    together_seconds: float


@dataclass(frozen=True)
class Started:
    """TensorFlow is imported: from here on the time is the trial's own."""


@dataclass(frozen=True)
class Built:
    parameters: int
    layers: int = 0
    operations: float | None = None  # a rough count, for one sample
    model_kind: str = ""  # the same for models of the same kinds of layer, optimizer and precision


@dataclass(frozen=True)
class Training:
    trainer: str  # "compiled" or "fit"
    reason: str | None  # why not compiled
    first_epoch: int  # above 0 after a checkpoint


@dataclass(frozen=True)
class Progress:
    """Steps are being taken, though the epoch is not over."""


@dataclass(frozen=True)
class Epoch:
    index: int
    seconds: float
    training_seconds: float
    validation_seconds: float
    steps: int
    ended_at: float
    metrics: dict[str, float]
    cpu_seconds: float | None = None
    traces: int | None = None
    trace_seconds: float | None = None
    last_traced: str | None = None  # the function's name
    step_seconds: bytes | None = None  # see `training.epoch_clock`
    input_wait_seconds: float | None = None
    fetch_seconds: float | None = None
    first_batch_seconds: float | None = None


@dataclass(frozen=True)
class Best:
    epoch: int
    value: float
    metrics: dict[str, float]


@dataclass(frozen=True)
class Report:
    """The best value up to this epoch, for the pruner and the dashboard."""

    epoch: int
    value: float


@dataclass(frozen=True)
class Finished:
    ending: Ending
    reason: str | None = None
    traceback: str | None = None
    best: Best | None = None
    seconds: dict[str, float] = field(default_factory=dict)


# Requests, each answered with a `Reply`.


@dataclass(frozen=True)
class Call:
    """Call a method of the Optuna trial, or read a property if `arguments` is None."""

    name: str
    arguments: dict[str, Any] | None = None


@dataclass(frozen=True)
class Reading:
    """The canary has just run. Run the probe for as long, and read the counters, while the trial waits."""

    epoch: int | None
    seconds: float
    values: dict[str, float]


@dataclass(frozen=True)
class Flush:
    """Store all that has been sent."""


@dataclass(frozen=True)
class WorthKeeping:
    """Would a model of this value be among the best few?"""

    value: float


@dataclass(frozen=True)
class Reply:
    value: Any = None
    error: Exception | None = None
