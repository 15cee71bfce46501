"""What the supervisor and a trial's process say to each other. Plain values only."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from pathlib import Path
from typing import Any

from nas_runner.data.dataset import DataOptions
from nas_runner.data.pipeline_cache import PipelineCache

PHASES = ("start", "import", "data", "build", "trace", "training", "validation", "saving", "sampler", "telemetry")

MEASURES = ("parameters", "flops", "size_mb", "latency_ms")  # of a model; each may be an objective


class Ending(StrEnum):
    COMPLETED = "completed"
    EARLY_STOPPED = "early-stopped"
    TIME_UP = "time-up"
    PRUNED = "pruned"
    INFEASIBLE = "infeasible"
    ERROR = "error"
    INVALID = "invalid-architecture"
    DIVERGED = "diverged"
    OUT_OF_MEMORY = "out-of-memory"
    CRASHED = "crashed"
    TIMED_OUT = "timed-out"
    KILLED_RUNNER = "killed-runner"
    ENDED_ELSEWHERE = "ended-elsewhere"
    # These are never stored: the first puts the trial back, and the others end the search.
    NODE_LOST = "node-lost"
    BAD_INPUT = "bad-input"
    DISK_FULL = "disk-full"

    @property
    def has_result(self) -> bool:
        return self in (Ending.COMPLETED, Ending.EARLY_STOPPED, Ending.TIME_UP)

    @property
    def is_failure(self) -> bool:
        return not self.has_result and self not in (Ending.PRUNED, Ending.INFEASIBLE, Ending.ENDED_ELSEWHERE)


@dataclass(frozen=True)
class SpaceSource:
    """The text travels with the path, so that editing the file does not change a running search."""

    path: Path
    text: str
    kind: str = "space"  # or an Optuna "objective", one that is "pickled" in the file, or a KerasTuner "tuner"
    entry: str | None = None  # the function or class that a script is run by

    @property
    def is_objective(self) -> bool:
        return self.kind in ("objective", "pickled")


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
    metrics: tuple[str, ...] = ()  # all of the study's objectives
    limits: dict[str, float] = field(default_factory=dict)  # the most of each measure
    probe_seconds: float | None = None  # the study's usual, to which latencies are corrected
    partitions: tuple[int, ...] = (0,)  # of the data: a model is trained on each
    all_data: bool = False  # train on the validation rows too
    flush_each_epoch: bool = False  # the runner has died under this trial: store each epoch, and checkpoint early
    profiled: bool = False  # send each `Stage`, and cut long epochs short


@dataclass(frozen=True)
class ScriptTask:
    """Import a script, and send what it says of its search."""

    space: SpaceSource


@dataclass(frozen=True)
class GpuTask:
    """Fail unless TensorFlow finds a GPU."""


@dataclass(frozen=True)
class ExportTask:
    """Write one model that holds these, their mean, and what `data` (a `Manifest`) does to raw inputs."""

    space: SpaceSource
    models: list[Path]
    data: dict[str, Any] | None
    output: Path


@dataclass(frozen=True)
class PredictTask:
    """Write the models' mean output. Without a `space` they are not the study's own, and load in safe mode."""

    space: SpaceSource | None
    models: list[Path]
    x: Any  # an `.npy` file, or a dict or list of them
    rows: Path | None
    window: int | None
    output: Path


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
class Measures:
    values: dict[str, float]
    architecture: str | None = None


@dataclass(frozen=True)
class Script:
    options: dict[str, Any]  # by the names of the flags that would override them
    tools: dict[str, bytes]  # its own sampler and pruner, pickled
    enqueued: list[dict[str, Any]]
    has_data: bool
    has_storage: bool = False


@dataclass(frozen=True)
class Training:
    trainer: str  # "compiled" or "fit"
    reason: str | None  # why not compiled
    first_epoch: int
    resumed: bool = False  # from a checkpoint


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

    def values(self, names: Sequence[str]) -> list[float]:
        return [self.value, *(self.metrics[name] for name in names[1:])]


@dataclass(frozen=True)
class Report:
    """The best value up to this epoch, for the pruner and the dashboard."""

    epoch: int
    value: float


@dataclass(frozen=True)
class Sensed:
    """From a cluster's node, which watches its own trials: their memory, and perhaps a whole reading."""

    memory: float
    reading: tuple[int | None, int, dict[str, Any]] | None = None  # epoch, concurrency and sensors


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
    """Would a model with this result be among the best few?"""

    best: Best


@dataclass(frozen=True)
class Reply:
    value: Any = None
    error: Exception | None = None
