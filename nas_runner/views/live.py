"""Show a running search on standard error: a panel that updates on a terminal, plain lines elsewhere."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from rich.console import Group, RenderableType
from rich.live import Live
from rich.text import Text

from nas_runner.jobs.protocol import Finished
from nas_runner.tuning.listeners import Listener, Status
from nas_runner.utils.words import counted
from nas_runner.views.notebook import NotebookBar, in_notebook
from nas_runner.views.words import duration, number, plain_console, printable

_WIDTH, _BAR_WIDTH = 80, 24
_WORKERS_SHOWN = 8


class LiveView(Listener, logging.Handler):
    def __init__(self, *, quiet: bool) -> None:
        logging.Handler.__init__(self, logging.WARNING if quiet else logging.INFO)
        self._quiet = quiet
        self._console = plain_console(stderr=not in_notebook())  # which would show all of standard error in red
        self._console.on_broken_pipe = lambda: None  # type: ignore[method-assign]
        self._live: Live | None = None
        self._bar = NotebookBar() if in_notebook() and not quiet else None
        self._said: set[str] = set()

    def show_starting(self) -> None:
        self._show(Text("Loading the data and Keras…", "dim"))

    def on_status(self, status: Status) -> None:
        if self._bar:
            self._bar.show(status, panel(status, _WIDTH))
        elif self._live is not None:
            self._show(panel(status, min(_WIDTH, self._console.width)))

    def on_trial_end(self, trial: int, result: Finished, status: Status) -> None:
        if self._quiet:
            return
        if result.best and result.ending.has_result:
            outcome = f"{status.metric} {number(result.best.value)}"
        else:
            # A pruned trial's score is from its first fold alone, so beside the others' means it would mislead.
            outcome = result.reason or "it was not promising enough to finish"
        line = f"Trial {trial} {result.ending}: {outcome}"
        if not self._console.is_interactive:
            line += f" ({_standing(status)})"
        if not self._bar or result.ending.is_failure:  # a cell's output would grow by a line a trial
            self._print(line, "red" if result.ending.is_failure else None)
        self.on_status(status)

    def emit(self, record: logging.LogRecord) -> None:
        if share := getattr(record, "share", None):
            self._show_share(share, record.getMessage())
            return
        if getattr(record, "once", False):  # as for a warning that every trial sends
            if record.getMessage() in self._said:
                return
            self._said.add(record.getMessage())
        warning = record.levelno >= logging.WARNING
        self._print(("Warning: " if warning else "") + record.getMessage(), "yellow" if warning else None)

    def stop(self) -> None:
        if self._bar:
            self._bar.remove()
        if self._live is not None:
            with suppress(OSError):
                self._live.stop()

    def _show_share(self, share: float, text: str) -> None:
        if self._bar:
            self._bar.show_share(share, text)
        elif self._console.is_interactive:
            self._show(_bar(share) + printable(text))
        else:
            self._print(f"{_bar(share)}{text}", None)

    def _show(self, content: RenderableType) -> None:
        if self._quiet or self._bar or not self._console.is_interactive:
            return
        with suppress(OSError):
            if self._live is None:
                self._live = Live(
                    console=self._console,
                    auto_refresh=False,
                    transient=True,
                    redirect_stdout=False,
                    redirect_stderr=False,
                )
                self._live.start()
            self._live.update(content, refresh=True)

    def _print(self, text: str, style: str | None) -> None:
        with suppress(OSError):  # a closed pipe or terminal must not end the study
            self._console.print(printable(text), style=style)


@contextmanager
def live_view(*, quiet: bool) -> Iterator[LiveView]:
    """Give a view of a search, which also shows what is logged meanwhile."""
    view, logger = LiveView(quiet=quiet), logging.getLogger("nas_runner")
    level, propagate = logger.level, logger.propagate
    logger.setLevel(logging.INFO)
    logger.propagate = False
    logger.addHandler(view)
    try:
        yield view
    finally:
        logger.removeHandler(view)
        logger.setLevel(level)
        logger.propagate = propagate
        view.stop()


def panel(status: Status, width: int) -> Group:
    bar = _bar(status.finished / status.total) if status.total else Text()
    lines = [Text(), bar + _count(status) + (f", {duration(status.seconds_left)} left" if status.seconds_left else "")]
    for worker in sorted(status.working, key=lambda worker: worker.slot)[:_WORKERS_SHOWN]:
        epoch = f"{counted(worker.epochs, 'epoch')} done" if worker.epochs else ""
        lines.append(Text(f"  worker {worker.slot + 1:<3} trial {worker.trial:<5} {worker.phase:<11} {epoch}"))
    if len(status.working) > _WORKERS_SHOWN:
        lines.append(Text(f"  and {len(status.working) - _WORKERS_SHOWN} more"))
    best = ", ".join(f"{number(value)} (trial {trial})" for trial, value in status.top)
    lines.append(Text(printable(f"Best {status.metric}: {best or 'none yet'}")))
    finding = next((finding for finding in status.findings if finding.ongoing), next(iter(status.findings), None))
    if finding is None:
        lines.append(Text("Health: nothing has slowed down", "green"))
    else:
        slower = f", {finding.slowdown:.1f} times slower" if finding.slowdown > 1 else ""
        lines.append(Text(f"Health: {finding.cause} from trial {finding.trials[0]}{slower}", "bold yellow"))
    for line in lines:
        line.truncate(width, overflow="ellipsis")
    return Group(*lines)


def _bar(share: float) -> Text:
    done = round(_BAR_WIDTH * min(1, share))
    return Text.assemble(("█" * done, "cyan"), ("░" * (_BAR_WIDTH - done) + " ", "dim"))


def _count(status: Status) -> str:
    return f"{status.finished}/{status.total} trials" if status.total else counted(status.finished, "trial")


def _standing(status: Status) -> str:
    parts = [_count(status)]
    if status.top:
        parts.append(f"best {number(status.top[0][1])} in trial {status.top[0][0]}")
    if status.seconds_left:
        parts.append(f"{duration(status.seconds_left)} left")
    return ", ".join(parts)
