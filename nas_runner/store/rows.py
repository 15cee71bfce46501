"""The rows of our tables. Each field is a column, so a change here needs a migration: see `migrations.py`."""

from dataclasses import dataclass
from typing import Annotated

import sqlalchemy as sa

from nas_runner.api.results import FindingReport, Machine, Metrics, Params
from nas_runner.diagnosis.telemetry.sensors import SensorValues
from nas_runner.jobs.protocol import BEHIND_A_FRONT, Epoch
from nas_runner.utils.stored import Document

_WORD = sa.String(32)


@dataclass
class StudyRow:
    name: Annotated[str, sa.String(512)]
    folder: Annotated[str, sa.String(128)]
    settings: Document
    origin: Document | None = None


@dataclass
class RunRow:
    """One launch of `search` or `resume`."""

    run: int
    started_at: float
    settings: Document  # as they were in force
    machine: Machine
    versions: dict[str, str]
    seconds: dict[str, float]  # of the work done once a run, such as loading data
    lease_until: float | None = None  # by the server's clock; None once the run may write no more

    @property
    def workers(self) -> int:
        return int(self.settings["workers"])


@dataclass
class TrialRow:
    trial: int
    run: int | None = None
    ending: Annotated[str | None, _WORD] = None
    reason: str | None = None
    phase: Annotated[str | None, _WORD] = None
    traceback: str | None = None
    log_tail: str | None = None
    trainer: Annotated[str | None, _WORD] = None
    trainer_reason: str | None = None
    parameters: Annotated[int | None, sa.BigInteger] = None
    layers: int | None = None
    operations: float | None = None
    model_kind: Annotated[str | None, _WORD] = None
    params: Params | None = None  # Optuna has them too, but is slow to give a thousand trials' worth
    pipeline: list[Document] | None = None  # advice on its stages
    measures: Metrics | None = None
    architecture: str | None = None
    host: str | None = None  # if not the run's own
    slot: int | None = None
    process_age: int | None = None  # the trials that its process had run before
    steps: int | None = None  # of its last epoch
    epochs: int | None = None
    best_epoch: int | None = None
    metrics: Metrics | None = None
    phase_seconds: dict[str, float] | None = None
    epoch_seconds: float | None = None
    peak_memory_mb: float | None = None
    runner_deaths: list[int | None] | None = None  # the epochs done each time the runner died; None if it had not begun

    @property
    def has_cached_front(self) -> bool:
        return (self.model_kind or "").endswith(BEHIND_A_FRONT)


@dataclass(frozen=True, kw_only=True)
class EpochRow(Epoch):
    trial: int


@dataclass
class ReadingRow:
    trial: int
    at: float
    run: int | None
    epoch: int | None
    concurrency: int
    sensors: SensorValues  # in one column, so that a new sensor needs no migration


@dataclass
class RemedyRow:
    at: float
    trial: int
    action: Annotated[str, _WORD]
    finding: FindingReport


@dataclass
class ResultRow:
    """What is known of a study as a whole: its `data`, its `health`, its `answer` and the like."""

    name: Annotated[str, _WORD]
    document: Document


@dataclass
class FileRow:
    """On a database server, a part of a file that other hosts need, by its path in the study's folder."""

    name: Annotated[str, sa.String(512)]
    part: int
    content: bytes
