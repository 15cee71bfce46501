"""Gather all that is known of one trial while it runs, from its events."""

import statistics
import time
from dataclasses import asdict, dataclass, field, replace

import optuna
from optuna.trial import TrialState

from nas_runner.jobs.protocol import (
    BACKBONE,
    BEHIND_A_FRONT,
    FOLD_STARTS,
    MAX_EPOCHS,
    PHASES,
    Built,
    Epoch,
    Finished,
    Front,
    Measures,
    Phase,
    Pipeline,
    Report,
    Sensed,
    Training,
)
from nas_runner.jobs.suggestions import Suggestions
from nas_runner.store.rows import EpochRow, ReadingRow, TrialRow
from nas_runner.utils.words import counted, plain_number

# The runner died this often at the very same epoch, or this often without the trial getting further.
_DEATHS_AT_ONE_EPOCH = 4
_DEATHS_WITHOUT_PROGRESS = 10
_SHOWN = (
    "ending",
    "reason",
    "trainer",
    "parameters",
    "epochs",
    "best_epoch",
    "epoch_seconds",
    "peak_memory_mb",
    "host",
)
_SHOWN_OF_A_FAILURE = ("phase", "traceback", "log_tail")


@dataclass(eq=False)
class TrialRecord:
    trial: optuna.Trial
    row: TrialRow  # an interrupted trial starts from its stored one
    epochs: list[EpochRow] = field(default_factory=list)
    fold_starts: set[int] = field(default_factory=set)
    backbone: str | None = None
    readings: list[ReadingRow] = field(default_factory=list)
    slow_host: bool = False
    reports: dict[int, float] = field(default_factory=dict)
    unsaved_reports: dict[int, float] = field(default_factory=dict)
    step: int = 0  # of its latest report. After an interruption, later ones may be stored already
    max_epochs: int | None = None
    ancestor: int | None = None  # the first trial of the line that it continues
    suggestions: Suggestions = field(default_factory=Suggestions)

    def __post_init__(self) -> None:
        self._earlier_seconds = self.row.phase_seconds or {}
        self._saved_epochs = self._saved_readings = 0
        self._saved_row: TrialRow | None = None
        self.has_earlier_epochs = self.row.epochs is not None

    @property
    def number(self) -> int:
        return self.row.trial

    @property
    def runner_deaths(self) -> list[int]:
        return [epoch for epoch in self.row.runner_deaths or [] if epoch is not None]

    @property
    def has_unsaved_row(self) -> bool:
        return self.row != self._saved_row

    @property
    def unsaved_epochs(self) -> list[EpochRow]:
        return self.epochs[self._saved_epochs :]

    @property
    def unsaved_readings(self) -> list[ReadingRow]:
        return self.readings[self._saved_readings :]

    def mark_saved(self) -> None:
        self._saved_row = replace(self.row)
        self._saved_epochs, self._saved_readings = len(self.epochs), len(self.readings)

    def kills_the_runner(self) -> bool:
        """Say whether this trial is why the runner keeps dying. Kills from outside strike at random epochs."""
        deaths = self.runner_deaths
        same, recent = deaths[-_DEATHS_AT_ONE_EPOCH:], deaths[-_DEATHS_WITHOUT_PROGRESS:]
        if len(same) == _DEATHS_AT_ONE_EPOCH and len(set(same)) == 1:
            return True
        return len(deaths) > len(recent) and max(recent) <= max(deaths[:-_DEATHS_WITHOUT_PROGRESS])

    def note(self, event: object) -> None:
        row = self.row
        match event:
            case Phase(name, seconds):
                row.phase = name
                self._set_seconds(seconds)
            case Built():
                row.parameters, row.layers, row.operations = event.parameters, event.layers, event.operations
                row.model_kind, row.params = event.model_kind, self.trial.params
            case Front(None, operations, backbone):
                self.backbone = backbone
                # So that the diagnosis compares it only with trials of like work.
                row.operations = operations
                row.model_kind = (row.model_kind or "").removesuffix(BEHIND_A_FRONT) + BEHIND_A_FRONT
            case Measures(values, architecture):
                row.measures = (row.measures or {}) | values
                row.architecture = architecture or row.architecture
            case Pipeline(advice):
                row.pipeline = [asdict(entry) for entry in advice]
            case Report(epoch, value):
                self.unsaved_reports[epoch] = self.reports.setdefault(epoch, value)
                self.step = max(self.step, epoch)
            case Training():
                row.trainer, row.trainer_reason, row.epochs = event.trainer, event.reason, event.first_epoch
                self.max_epochs = self.max_epochs or event.max_epochs
                if event.start is not None:
                    self.fold_starts.add(event.start)
            case Epoch():
                self.epochs.append(EpochRow(trial=self.number, **vars(event)))
                row.epochs, row.steps = event.epoch + 1, event.steps
            case Sensed():
                self.note_memory(event.memory)
                reading = ReadingRow(self.number, time.time(), row.run, event.epoch, event.concurrency, event.sensors)
                self.readings.append(reading)
            case Finished():
                self._note_ending(event)

    def note_memory(self, size: float) -> None:
        if size:
            self.row.peak_memory_mb = max(self.row.peak_memory_mb or 0, round(size / 1e6, 1))

    def so_far(self) -> optuna.trial.FrozenTrial:
        """Show the trial as a pruner needs it, without reading the database."""
        reports = {step: value for step, value in self.reports.items() if step <= self.step}
        attributes = {MAX_EPOCHS: self.max_epochs or 0}
        trial = optuna.trial.create_trial(state=TrialState.RUNNING, intermediate_values=reports, user_attrs=attributes)
        trial.number, trial.params = self.number, self.row.params or {}
        return trial

    def account(self) -> str:
        """Say what a finished trial trained and how it ended, for its log."""
        row = self.row
        params = ", ".join(f"{name}={value}" for name, value in (row.params or {}).items())
        lines = [
            f"Trial {row.trial} had the parameters {params}." if params else f"Trial {row.trial} drew no parameter."
        ]
        if row.parameters is not None:
            lines.append(
                f"Its model had {row.parameters:,} weights, and trained for {counted(row.epochs or 0, 'epoch')}."
            )
        if row.metrics:
            scores = ", ".join(f"{name}={plain_number(value)}" for name, value in row.metrics.items())
            lines.append(f"Its best scores were {scores}.")
        return "\n".join([*lines, f"It ended as {row.ending}" + (f": {row.reason}" if row.reason else ".")])

    def user_attributes(self) -> dict[str, object]:
        """Give what the dashboard shows of the trial: scalars, since it can sort those."""
        names = _SHOWN if self.row.log_tail is None else _SHOWN + _SHOWN_OF_A_FAILURE
        known = {name: getattr(self.row, name) for name in names if getattr(self.row, name) not in (None, "")}
        known |= self.row.measures or {}
        if self.max_epochs:
            known[MAX_EPOCHS] = self.max_epochs
        if len(self.fold_starts) > 1:
            known[FOLD_STARTS] = sorted(self.fold_starts)
        if self.backbone:
            known[BACKBONE] = self.backbone[:12]
        if self.slow_host:
            known["slow_host"] = True
        return {name: float(f"{value:.4g}") if isinstance(value, float) else value for name, value in known.items()}

    def _note_ending(self, result: Finished) -> None:
        row = self.row
        row.ending, row.reason, row.traceback = result.ending.value, result.reason, result.traceback
        row.params = self.trial.params
        self._set_seconds(result.seconds)
        if result.best:
            row.best_epoch, row.metrics = result.best.epoch, result.best.metrics
        if steady := self.epochs[1:] or self.epochs:
            row.epoch_seconds = statistics.median(epoch.seconds for epoch in steady)

    def _set_seconds(self, seconds: dict[str, float]) -> None:
        if seconds:
            self.row.phase_seconds = {p: self._earlier_seconds.get(p, 0.0) + seconds.get(p, 0.0) for p in PHASES}
