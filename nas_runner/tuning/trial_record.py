"""All that is known of one trial while it runs, gathered from its events."""

import statistics
import time
from dataclasses import asdict, dataclass, field
from typing import Any

import optuna

from nas_runner.protocol import PHASES, Built, Epoch, Finished, Measures, Phase, Pipeline, Report, Training
from nas_runner.store import tables
from nas_runner.store.study import Row

# The runner died this often at the very same epoch, or this often without the trial getting further.
_DEATHS_AT_ONE_EPOCH = 4
_DEATHS_WITHOUT_PROGRESS = 10


@dataclass(eq=False)
class TrialRecord:
    trial: optuna.Trial
    row: Row  # of `tables.trials`; an interrupted trial starts from its stored one
    epochs: list[Row] = field(default_factory=list)
    readings: list[Row] = field(default_factory=list)
    slow_host: bool = False
    reports: dict[int, float] = field(default_factory=dict)
    unsaved_reports: dict[int, float] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.row = {column.name: self.row.get(column.name) for column in tables.trials.c} | {"trial": self.number}
        self._earlier_seconds: dict[str, float] = self.row["phase_seconds"] or {}
        self._saved_epochs = self._saved_readings = 0
        self._saved_row: Row = {}
        self.has_earlier_epochs = self.row["epochs"] is not None

    @property
    def number(self) -> int:
        return self.trial.number

    @property
    def runner_deaths(self) -> list[int]:
        return [epoch for epoch in self.row["runner_deaths"] or [] if epoch is not None]

    def kills_the_runner(self) -> bool:
        """Kills from outside strike at random epochs, so they do not add up to this."""
        deaths = self.runner_deaths
        same, recent = deaths[-_DEATHS_AT_ONE_EPOCH:], deaths[-_DEATHS_WITHOUT_PROGRESS:]
        if len(same) == _DEATHS_AT_ONE_EPOCH and len(set(same)) == 1:
            return True
        return len(deaths) > len(recent) and max(recent) <= max(deaths[:-_DEATHS_WITHOUT_PROGRESS])

    def note(self, event: object) -> None:
        match event:
            case Phase(name, seconds):
                self.row["phase"] = name
                self._set_seconds(seconds)
            case Built():
                self.row |= vars(event) | {"params": self.trial.params}
            case Measures(values, architecture):
                self.row["measures"] = (self.row["measures"] or {}) | values
                self.row["architecture"] = architecture or self.row["architecture"]
            case Pipeline(advice):
                self.row["pipeline"] = [asdict(entry) for entry in advice]
            case Report(epoch, value):
                self.unsaved_reports[epoch] = self.reports.setdefault(epoch, value)
            case Training(trainer, reason, first_epoch):
                self.row |= {"trainer": trainer, "trainer_reason": reason, "epochs": first_epoch}
            case Epoch():
                row = dict(vars(event))
                self.epochs.append({"trial": self.number, "epoch": row.pop("index"), **row})
                self.row |= {"epochs": event.index + 1, "steps": event.steps}
            case Finished(ending, reason, traceback, best, seconds):
                self.row |= {
                    "ending": ending.value,
                    "reason": reason,
                    "traceback": traceback,
                    "params": self.trial.params,
                }
                self._set_seconds(seconds)
                if best:
                    self.row |= {"best_epoch": best.epoch, "metrics": best.metrics}
                if steady := self.epochs[1:] or self.epochs:
                    self.row["epoch_seconds"] = statistics.median(epoch["seconds"] for epoch in steady)

    def unsaved(self) -> tuple[list[Row], list[Row], list[Row]]:
        """Its own row if that has changed, and new epochs and readings."""
        rows = [self.row] * (self.row != self._saved_row)
        return rows, self.epochs[self._saved_epochs :], self.readings[self._saved_readings :]

    def mark_saved(self) -> None:
        self._saved_row, self._saved_epochs, self._saved_readings = dict(self.row), len(self.epochs), len(self.readings)

    def add_reading(self, epoch: int | None, concurrency: int, sensors: Row) -> None:
        place = {"trial": self.number, "at": time.time(), "run": self.row["run"], "epoch": epoch}
        self.readings.append(place | {"concurrency": concurrency, "sensors": sensors})

    def note_memory(self, size: float) -> None:
        self.row["peak_memory_mb"] = max(self.row["peak_memory_mb"] or 0, round(size / 1e6, 1))

    def user_attributes(self) -> dict[str, Any]:
        """Scalars, since the dashboard can sort those."""
        names = [
            "ending",
            "reason",
            "trainer",
            "parameters",
            "epochs",
            "best_epoch",
            "epoch_seconds",
            "peak_memory_mb",
            "host",
        ]
        if self.row["log_tail"] is not None:
            names += ["phase", "traceback", "log_tail"]
        known = {name: self.row[name] for name in names if self.row[name] not in (None, "")} | (
            self.row["measures"] or {}
        )
        if self.slow_host:
            known["slow_host"] = True
        return {name: float(f"{value:.4g}") if isinstance(value, float) else value for name, value in known.items()}

    def _set_seconds(self, seconds: dict[str, float]) -> None:
        if seconds:
            self.row["phase_seconds"] = {p: self._earlier_seconds.get(p, 0.0) + seconds.get(p, 0.0) for p in PHASES}
