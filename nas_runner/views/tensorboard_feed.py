"""Log each trial's curves, timings and parameters for TensorBoard, without importing TensorFlow."""

import importlib.util
import logging
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from nas_runner.errors import UsageError
from nas_runner.jobs.protocol import Finished
from nas_runner.store.rows import EpochRow, TrialRow
from nas_runner.store.study import StoredStudy
from nas_runner.tuning.listeners import Listener, Status
from nas_runner.utils.files import atomic_write

_TIMINGS = ("seconds", "training_seconds", "validation_seconds", "input_wait_seconds")
_log = logging.getLogger("nas_runner")


def log_folder(given: str) -> str:
    """Check --tensorboard before anything runs, and give it as it is stored."""
    if importlib.util.find_spec("tensorboard") is None:
        raise UsageError("--tensorboard needs TensorBoard: pip install 'nas-runner[tensorboard]'")
    folder = Path(given).expanduser().absolute()
    if folder.exists() and not folder.is_dir():
        raise UsageError(f"--tensorboard {given} is a file. Name a folder.")
    return str(folder)


class TensorBoardFeed(Listener):
    def on_begin(self, stored: StoredStudy) -> None:
        self._stored, root = stored, stored.settings.tensorboard
        self._folder = Path(root, re.sub(r"[^\w+-]", "_", stored.name)) if root else None
        for row in stored.rows(TrialRow) if self._folder else []:  # which may have run before the flag was given
            if row.ending:
                self._write(row)

    def on_trial_end(self, trial: int, result: Finished, status: Status) -> None:
        if self._folder:
            self._write(self._stored.trial_row(trial))

    def _write(self, row: TrialRow) -> None:
        if self._folder is None:
            return
        try:
            from tensorboard.summary.writer.record_writer import RecordWriter

            path = self._folder / f"trial-{row.trial}" / "events.out.tfevents.nas-runner"
            with atomic_write(path) as draft, draft.open("wb") as file:
                for event in self._events(row):
                    RecordWriter(file).write(event.SerializeToString())
        except (OSError, ImportError) as error:  # a log is not worth a study
            _log.warning(f"Nothing more is logged for TensorBoard: {error}")
            self._folder = None

    def _events(self, row: TrialRow) -> Iterator[Any]:
        from tensorboard.compat.proto.event_pb2 import Event
        from tensorboard.compat.proto.summary_pb2 import Summary
        from tensorboard.plugins.hparams.summary_v2 import hparams_pb

        def scalars(prefix: str, values: Mapping[str, float | None]) -> Any:
            known = {name: value for name, value in values.items() if value is not None}
            return Summary(value=[Summary.Value(tag=prefix + name, simple_value=own) for name, own in known.items()])

        epochs = self._stored.rows(EpochRow, trial=row.trial)
        time = epochs[-1].ended_at if epochs else 0
        params = {name: "None" if value is None else value for name, value in (row.params or {}).items()}
        run = f"{self._stored.name} {row.trial}"
        yield Event(file_version="brain.Event:2", wall_time=time)
        yield Event(summary=hparams_pb(params | {"ending": str(row.ending)}, run, time), wall_time=time)
        for epoch in epochs:
            timings = scalars("time/", {name: getattr(epoch, name) for name in _TIMINGS})
            for summary in (scalars("", epoch.metrics), timings):
                yield Event(summary=summary, step=epoch.epoch, wall_time=epoch.ended_at)
        # HParams shows a curve's last point, which need not be the epoch that the trial is judged by.
        yield Event(summary=scalars("best/", (row.metrics or {}) | (row.measures or {})), wall_time=time)
