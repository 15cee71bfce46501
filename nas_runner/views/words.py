"""Make numbers, tables, commands and users' text fit for a terminal."""

import re
from collections.abc import Mapping, Sequence

from rich.console import Console
from rich.table import Table

from nas_runner.utils.words import plain_number

_CONTROL = re.compile(r"\x1b\[[0-9;]*m|[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def plain_console(*, stderr: bool = False) -> Console:
    """Make a console that prints brackets and colons as they are, and leaves wrapping to the terminal."""
    return Console(stderr=stderr, markup=False, emoji=False, highlight=False, soft_wrap=True, force_jupyter=False)


def printable(text: object) -> str:
    """Remove control characters, through which a name or a log could drive the terminal."""
    return _CONTROL.sub("", str(text))


def number(value: object) -> str:
    if value is None:
        return "-"
    return plain_number(value) if isinstance(value, float) else printable(value)


def from_one(epoch: int | None) -> int | None:
    """Epochs are stored from 0, and shown from 1, as Keras prints them."""
    return None if epoch is None else epoch + 1


def duration(seconds: float) -> str:
    if seconds < 90:
        return f"{seconds:.1f} s" if seconds < 10 else f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 5400 else f"{seconds / 3600:.1f} h"


def time_shares(phase_seconds: dict[str, float]) -> str:
    total, phases = sum(phase_seconds.values()), sorted(phase_seconds.items(), key=lambda entry: -entry[1])
    shares = ", ".join(f"{name} {seconds / total:.0%}" for name, seconds in phases if seconds / total >= 0.01)
    return f"{duration(total)} ({shares})"


def parameters(params: Mapping[str, object]) -> str:
    return ", ".join(
        f"{printable(name)}={number(value) if value is not None else None}" for name, value in params.items()
    )


def command(verb: str, study: str | None, storage: str, *options: str) -> str:
    from nas_runner.store.location import Location  # which imports SQLAlchemy

    return printable(Location.parse(storage).command(verb, study, *options))


def print_table(console: Console, headings: list[str], rows: Sequence[Sequence[object]]) -> None:
    table = Table(box=None, pad_edge=False)
    for heading in headings:
        table.add_column(printable(heading), overflow="fold")
    for row in rows:
        table.add_row(*map(number, row))
    console.print(table, soft_wrap=False)
