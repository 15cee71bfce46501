"""What the supervisor and a trial's process say to each other. Plain values only."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from enum import StrEnum
from pathlib import Path
from typing import Any, Literal

from nas_runner.api.results import Params
from nas_runner.data.manifest import Manifest
from nas_runner.data.nested import Array, Nested
from nas_runner.data.pipeline_cache import PipelineCache
from nas_runner.data.problems.forecast.intervals import Intervals
from nas_runner.data.problems.rows import Rows
from nas_runner.data.scoring.intervals import RowIntervals
from nas_runner.data.targets import Target
from nas_runner.diagnosis.telemetry.sensors import SensorValues
from nas_runner.options.formats import Format
from nas_runner.options.table import DataOptions
from nas_runner.utils.stored import Document

PHASES = ("start", "import", "data", "build", "trace", "training", "validation", "saving", "sampler", "telemetry")

MEASURES = ("parameters", "flops", "size_mb", "latency_ms")  # of a model; each may be an objective
BEHIND_A_FRONT = " rest"  # ends the kind of a model whose frozen front is read from the cache
SAME_AS = "same_as_trial"  # the attribute of a trial whose architecture another has had
PARENT = "parent_trial"  # the attribute of a trial that trains another on
MAX_EPOCHS = "max_epochs"  # the attribute that says how long a trial was allowed to train on one fold
FOLD_STARTS = "fold_starts"  # the attribute with the first epoch of each fold, or of each model that a script fits
BACKBONE = "backbone"  # the attribute that is the same for trials whose frozen layers an ensemble runs only once
FAMILY = "family"  # the parameter that chooses among a list of spaces
FIRST_RUNG = 1 / 54  # the earliest share of its training at which a trial may be judged
SUMMED_OBJECTIVE = "multi_objective"  # as KerasTuner names the signed sum of several


class Ending(StrEnum):
    COMPLETED = "completed"
    EARLY_STOPPED = "early-stopped"
    TIME_UP = "time-up"
    PRUNED = "pruned"
    INFEASIBLE = "infeasible"
    DUPLICATE = "duplicate"
    ERROR = "error"
    INVALID = "invalid-architecture"
    DIVERGED = "diverged"
    OUT_OF_MEMORY = "out-of-memory"
    CRASHED = "crashed"
    TIMED_OUT = "timed-out"
    KILLED_RUNNER = "killed-runner"
    ENDED_ELSEWHERE = "ended-elsewhere"
    # These are never stored: the first two put the trial back, and the others end the search.
    UNFINISHED = "unfinished"  # the time was up before it had a score
    NODE_LOST = "node-lost"
    BAD_INPUT = "bad-input"
    DISK_FULL = "disk-full"

    @property
    def has_result(self) -> bool:
        return self in (Ending.COMPLETED, Ending.EARLY_STOPPED, Ending.TIME_UP)

    @property
    def is_failure(self) -> bool:
        blameless = (Ending.PRUNED, Ending.INFEASIBLE, Ending.DUPLICATE, Ending.ENDED_ELSEWHERE)
        return not self.has_result and self not in blameless


class TrainerKind(StrEnum):
    """Each is a `Trainer` in `worker/`. The supervisor needs only the facts here."""

    COMPILED = "compiled"
    LOOP = "loop"
    FIT = "fit"
    RIDGE = "ridge"
    LEARNER = "learner"

    @classmethod
    def needs_one_epoch(cls, name: str | None) -> bool:
        """Such a trainer solves its model outright. With folds it fits all rows, and scores each as if left out."""
        return name == cls.RIDGE

    @classmethod
    def takes_steps(cls, name: str | None) -> bool:
        """Such a trainer runs batches through the backend, so a few of them can be timed again."""
        return name not in (cls.RIDGE, cls.LEARNER)


class SpaceKind(StrEnum):
    """Each has an adapter in `worker/adapters/`. The supervisor needs only the facts here."""

    NATIVE = "native"  # a file with build(trial, spec)
    LIST = "list"  # of such files, searched as one
    OPTUNA_SCRIPT = "optuna-script"
    TUNER_SCRIPT = "tuner-script"
    PICKLED_OBJECTIVE = "pickled-objective"  # from `nas_runner.optimize`

    @property
    def is_native(self) -> bool:
        return self in (SpaceKind.NATIVE, SpaceKind.LIST)

    @property
    def is_script(self) -> bool:
        """Whether it sets up a search of its own, whose settings are read by running it."""
        return self in (SpaceKind.OPTUNA_SCRIPT, SpaceKind.TUNER_SCRIPT)

    @property
    def is_objective(self) -> bool:
        """Whether it loads its data, fits its models and works out its values by itself."""
        return self in (SpaceKind.OPTUNA_SCRIPT, SpaceKind.PICKLED_OBJECTIVE)


@dataclass(frozen=True)
class SpaceSource:
    """A space's code. The text travels with the path, so that editing the file does not change a running search."""

    path: Path
    text: str
    kind: SpaceKind = SpaceKind.NATIVE
    entry: str | None = None  # the function or class that a script is run by
    families: tuple["SpaceSource", ...] = ()  # of a list, whose path and text are those of the one with `load_data`
    arguments: tuple[str, ...] = ()  # its `sys.argv` after its name
    package: tuple[str, ...] = ()  # the folders around it that are packages, the outermost first

    @property
    def name_in_copy(self) -> str:
        return "/".join([*self.package, self.path.name])

    def moved_to(self, folder: Path) -> "SpaceSource":
        families = tuple(family.moved_to(folder) for family in self.families)
        return replace(self, path=folder / self.name_in_copy, families=families)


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
class MemberFiles:
    """What an ensemble needs of one trial: a model for each fold, and their held-out predictions."""

    folder: Path
    trial: int

    @property
    def held_out(self) -> Path:
        """Written last: if it exists, every fold's model does."""
        return self.folder / f"{self.trial}.npz"

    def model(self, fold: int) -> Path:
        return self.folder / f"{self.trial}.{fold}.keras"

    def on_disk(self) -> list[Path]:
        return sorted(self.folder.glob(f"{self.trial}.*"))


@dataclass(frozen=True)
class TrialTask:
    """Build a model with the parameters that the supervisor gives on request, train it and save it."""

    space: SpaceSource
    data: Path
    cache: PipelineCache
    number: int
    seed: int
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
    most_parameters: float = math.inf  # the study's limit, which a space is told even where it is not enforced
    probe_seconds: float | None = None  # the study's usual, to which latencies are corrected
    partitions: tuple[int, ...] = (0,)  # of the data: a model is trained on each
    members: MemberFiles | None = None  # where to keep what an ensemble needs of it
    balances_classes: bool = False
    space_digest: str = ""  # which each saved model notes
    pretrained: str | None = None  # the folder of pretrained weights, unless they come from the hub
    prunes_folds: bool = False  # report after each fold, and ask whether to go on
    may_be_continued: bool = False  # so its last state is kept
    is_continuation: bool = False
    all_data: bool = False  # train on the validation rows too
    stop_after: int | None = None  # so many epochs, though a schedule of learning rates is made for all `epochs`
    flush_each_epoch: bool = False  # the runner has died under this trial: store each epoch, and checkpoint early
    overtime: float = 0.0  # seconds past the deadline in which a leading trial may finish
    may_repeat: bool = False  # the same parameters may follow in this process, with another seed
    profiled: bool = False  # send each `Stage`, and cut long epochs short
    takes_turns: bool = False  # train a short `Turn` at a time, and keep nothing


@dataclass(frozen=True)
class ScriptTask:
    """Import a script, and send what it says of its search."""

    space: SpaceSource


@dataclass(frozen=True)
class ScalingTask:
    """Build a few of the space's models for the data in `folder`, and send an `OwnScaling` for each."""

    space: SpaceSource
    folder: Path
    pretrained: str | None  # as --pretrained


@dataclass(frozen=True)
class GpuTask:
    """Fail unless the backend finds a GPU."""


@dataclass(frozen=True)
class WeightedModel:
    model: Path
    weight: float = 1.0


@dataclass(frozen=True)
class Predictor:
    """Saved models whose weighted mean is the answer. A single model is a predictor with one member."""

    members: list[WeightedModel]
    space: SpaceSource | None = None  # defines their custom layers. Without it, they load in Keras's safe mode
    data: Manifest | None = None  # says how raw inputs are prepared. Without it, the members get them as they are
    temperature: float = 1.0  # by which the logarithms of its probabilities are divided
    intervals: Intervals | RowIntervals | None = None
    code: Path | None = None  # defines the custom layers of an exported model, if the user trusts it
    is_exported: bool = False  # its one member is an exported model, which does all of the above itself
    takes_encoded: bool = False  # the preprocessing is left out
    data_folder: Path = Path()  # the study's, for a space that must build a model again

    @property
    def is_its_first_model(self) -> bool:
        """Whether that model's own file does all that the predictor does."""
        data = self.data
        has_floor = data and isinstance(data.targets, Target) and data.targets.is_never_negative
        has_steps = has_floor or self.intervals or (data and data.scale != "none")
        return len(self.members) == 1 and not has_steps and self.temperature == 1


@dataclass(frozen=True)
class ExportTask:
    """Write a predictor to a file."""

    predictor: Predictor
    output: Path
    format: Format
    card: str
    trained: Path | None = None  # one of its models as it was saved in training, with its optimizer
    data: Path | None = None  # the study's arrays, from which rows are taken for a check
    unseen: str | None = None  # a split that none of the members has trained on
    quantize: Literal["all", "weights"] | None = None


@dataclass(frozen=True)
class RestOfScriptTask:
    """Run a script as if its own search had given these trials, so that the code after that search runs."""

    space: SpaceSource
    trials: list[Any]  # Optuna's
    ranked: list[int]
    models: dict[int, Path]  # by trial
    new: set[int]  # the trials that its callbacks have yet to see
    output: Path  # for what it prints after its search


@dataclass(frozen=True)
class PredictTask:
    """Write each of a predictor's outputs to an `.npz` file, in the order of its targets."""

    predictor: Predictor
    x: Nested[Path] | Nested[Array]  # `.npy` files, or a table's columns
    rows: Path | None
    problem: Rows
    output: Path


# Events, which need no answer.


@dataclass(frozen=True)
class Phase:
    name: str
    seconds: dict[str, float]  # spent so far, by phase


@dataclass(frozen=True)
class Stage:
    """A part of a phase begins, in a job that is profiled. The other fields are the process's at that moment."""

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
    """How long one batch takes in the pipeline alone, in the model alone, and in both."""

    pipeline_seconds: float | None
    model_seconds: float
    together_seconds: float


@dataclass(frozen=True)
class Started:
    """Keras is imported: from here on the time is the trial's own."""


@dataclass(frozen=True)
class Built:
    parameters: int
    layers: int = 0
    operations: float | None = None  # a rough count, for one sample
    model_kind: str = ""  # the same for models of the same kinds of layer, optimizer and precision


@dataclass(frozen=True)
class Front:
    """What became of a model's frozen layers."""

    declined: str | None  # why they run in every step; None if their outputs are read from the cache
    operations: float | None = None  # that are then left, for one sample
    backbone: str | None = None  # the same for all fronts that begin alike


@dataclass(frozen=True)
class Measures:
    values: dict[str, float]
    architecture: str | None = None


@dataclass(frozen=True)
class Counted:
    unit: str
    done: int
    total: int


@dataclass(frozen=True)
class Written:
    x: Nested[Array]  # some rows, as the exported model takes them


@dataclass(frozen=True)
class Exported:
    """What the study's own models give for those rows."""

    outputs: list[Array]
    is_random: bool
    inputs: dict[str, list[int | None]] | None  # their shapes, in a format that holds no text
    y: list[Array] | None  # the encoded truth, if the model is quantized and has not trained on these rows


@dataclass(frozen=True)
class OwnScaling:
    """Why a model needs its inputs, or its target, as the file has them; None if it does not."""

    inputs: str | None
    target: str | None


@dataclass(frozen=True)
class Script:
    """What a script says of its own search."""

    options: dict[str, object]  # by the names of the flags that would override them
    tools: dict[str, bytes]  # its own sampler and pruner, pickled
    enqueued: list[Params]
    has_data: bool
    has_storage: bool = False
    has_no_limit: bool = False  # on its trials: it ends when its space is used up
    goes_on: bool = False  # it has code after its search, or callbacks
    prepared: bytes | None = None  # the attributes and trials that it gave its study, pickled


@dataclass(frozen=True)
class Training:
    trainer: str  # a `TrainerKind`
    reason: str | None  # why not compiled
    first_epoch: int
    resumed: bool = False  # from a checkpoint
    max_epochs: int | None = None  # of this fold, if the runner sets them
    start: int | None = 0  # the trial's number for this model's epoch 0; None if an earlier `fit` has trained it


@dataclass(frozen=True)
class Progress:
    """Steps are being taken, though the epoch is not over."""


@dataclass(frozen=True)
class Epoch:
    """An epoch has ended. Each field is a column of the table of epochs."""

    epoch: int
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
    step_seconds: bytes | None = None  # see `worker.measure.epoch_clock`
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
    """A whole reading, which the worker pool makes of a trial's `Reading` and its own sensors."""

    epoch: int | None
    concurrency: int
    sensors: SensorValues
    memory: float  # the most bytes that the job has used so far


@dataclass(frozen=True)
class CrowdedOut:
    """From the worker pool: the machine is short of memory, and this job would fit with fewer beside it."""

    reason: str


@dataclass(frozen=True)
class Finished:
    ending: Ending
    reason: str | None = None
    traceback: str | None = None
    best: Best | None = None
    seconds: dict[str, float] = field(default_factory=dict)
    keeps_trace: bool = False  # its process could train the same parameters again without tracing


# Requests, each answered with a `Reply`.


@dataclass(frozen=True)
class Call:
    """Call a method of the Optuna trial, or read a property if `arguments` is None."""

    name: str
    arguments: Document | None = None


@dataclass(frozen=True)
class Reading:
    """Run the probe for as long as the canary has just run, and read the counters, while the trial waits."""

    epoch: int | None
    seconds: float
    values: SensorValues


@dataclass(frozen=True)
class Turn:
    """A rerun has trained for a part of an epoch. The reply, which may be held back, says whether to go on."""

    step_seconds: float  # once it was under way
    callback_seconds: float  # at the epoch's start and end
    opening_seconds: float  # the rest, which is mostly for starting a pipeline
    probe_seconds: float

    def working_seconds(self, steps: int) -> float:
        """Estimate the steps and callbacks of a whole epoch of so many steps."""
        return self.callback_seconds + steps * self.step_seconds


@dataclass(frozen=True)
class Flush:
    """Store all that has been sent."""


@dataclass(frozen=True)
class Redraw:
    """Forget the parameters that were drawn, outside a study, so that the next ones are drawn anew."""


@dataclass(frozen=True)
class WorthKeeping:
    """Ask whether a model with this result would be among the best few."""

    best: Best


@dataclass(frozen=True)
class Claim:
    """Ask for the number of another trial that has this architecture. If there is none, it becomes this trial's."""

    architecture: str


@dataclass(frozen=True)
class IsLeading:
    """Ask whether this value is better than the best trial's was at the same epoch."""

    epoch: int
    value: float


@dataclass(frozen=True)
class Reply:
    value: object = None
    error: Exception | None = None
