"""Show a running search on standard error: a progress bar on a terminal, plain lines elsewhere."""

import logging
from contextlib import suppress
from typing import Self

from rich.progress import BarColumn, Progress, TextColumn

from nas_runner.protocol import Finished
from nas_runner.search.progress import Status
from nas_runner.views.words import duration, number, plain_console, printable


class LiveView(logging.Handler):
    def __init__(self, *, quiet: bool) -> None:
        super().__init__(logging.WARNING if quiet else logging.INFO)
        self._quiet = quiet
        self._console = plain_console(stderr=True)
        self._console.on_broken_pipe = lambda: None  # type: ignore[method-assign]
        self._bar = Progress(
            BarColumn(bar_width=20),
            TextColumn("{task.description}", markup=False),
            console=self._console,
            transient=True,
            auto_refresh=False,
            redirect_stdout=False,
            redirect_stderr=False,
            disable=quiet or not self._console.is_interactive,
        )
        self._task = self._bar.add_task("Starting TensorFlow", total=None)
        self._logger = logging.getLogger("nas_runner")

    def __enter__(self) -> Self:
        self._earlier = (self._logger.level, self._logger.propagate)
        self._logger.setLevel(logging.INFO)
        self._logger.propagate = False
        self._logger.addHandler(self)
        self._bar.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._logger.removeHandler(self)
        self._logger.setLevel(self._earlier[0])
        self._logger.propagate = self._earlier[1]
        if not self._bar.disable:
            with suppress(OSError):
                self._bar.stop()

    def emit(self, record: logging.LogRecord) -> None:
        warning = record.levelno >= logging.WARNING
        self._print(("Warning: " if warning else "") + record.getMessage(), "yellow" if warning else None)

    def on_status(self, status: Status) -> None:
        with suppress(OSError):
            self._bar.update(
                self._task,
                completed=status.finished,
                total=status.total,
                description=_standing(status),
                refresh=True,
            )

    def on_trial_end(self, trial: int, result: Finished, status: Status) -> None:
        if self._quiet:
            return
        outcome = f"{status.metric} {number(result.best.value)}" if result.best else result.reason
        line = f"Trial {trial} {result.ending}: {outcome}"
        self._print(
            f"{line} ({_standing(status)})" if self._bar.disable else line,
            "red" if result.ending.is_failure else None,
        )
        self.on_status(status)

    def _print(self, text: str, style: str | None) -> None:
        with suppress(OSError):  # a closed pipe or terminal must not end the study
            self._console.print(printable(text), style=style)


def _standing(status: Status) -> str:
    parts = [f"{status.finished}/{status.total} trials" if status.total else f"{status.finished} trials"]
    if status.best:
        parts.append(f"best {number(status.best[1])} in trial {status.best[0]}")
    if status.seconds_left:
        parts.append(f"{duration(status.seconds_left)} left")
    return ", ".join(parts)
