"""Read a column of times from a table, or from a file with one number a line."""

import csv
import re
from collections import Counter
from itertools import dropwhile
from pathlib import Path

from nas_runner.data.text import parse_number
from nas_runner.diagnosis.logs.timing_log import TimingLog, parse_duration, unit_in, without_thousands
from nas_runner.errors import UsageError, list_choices

_TIME_WORDS = {"time", "times", "seconds", "sec", "secs", "s", "ms", "duration", "elapsed", "latency", "runtime"}
_METRIC_WORDS = {"loss", "acc", "accuracy", "lr", "rate", "auc", "precision", "recall", "mae", "mse", "rmse", "error"}
_HOW_TO_GET_TIMES = (
    "Keras's CSVLogger writes none: give what `fit` printed, or let a callback before it add logs['seconds']."
)

Rows = list[tuple[int, list[str]]]


def read_time_table(lines: list[tuple[int, str]], column: str | None, path: Path) -> TimingLog | None:
    """Read a table's column of times, or give None if the lines are no table."""
    rows = _table(lines)
    first = next((i for i, (_, cells) in enumerate(rows) if any(map(_is_time, cells))), None)
    if first is None:
        return None
    width = Counter(len(cells) for _, cells in rows[first:]).most_common(1)[0][0]
    headers = [cells for _, cells in rows[:first] if len(cells) >= width]
    # Neither a title, which fills one cell, nor a row of units under the names.
    names = max(headers, key=lambda cells: sum(any(map(str.isalpha, cell)) for cell in cells), default=[""] * width)
    names = [name.strip() for name in names]
    body = [(line, cells) for line, cells in rows[first:] if [cell.strip() for cell in cells] != names]
    index = _choose(names, body, column, path)
    log = TimingLog("entry")
    run_column = next((i for i, name in enumerate(names) if name.lower() == "trial"), None)
    texts = without_thousands([cells[index] if index < len(cells) else "" for _, cells in body])
    log.has_clock_times = all(text.count(":") == 2 for text in texts)
    for (line, cells), cell in zip(body, texts, strict=True):
        parsed = parse_duration(cell, unit_in(names[index]))
        if parsed is None:
            raise UsageError(
                f"{path}, line {line}: '{cell.strip()[:40]}' is not a time. Correct it, or choose another --column."
            )
        if cells[0].strip().lower() in ("total", "sum", "mean", "average"):
            continue
        log.add(line, *parsed)
        if run_column is not None and cells[run_column].strip().isdigit():
            log.runs.append(int(cells[run_column]))
    if len(log.runs) != len(log.seconds) or not 1 < len(set(log.runs)) < len(log.runs):
        log.runs = []
    log.label = names[index]
    source = f" from the column '{log.label}'" if log.label else ""
    log.notes.append(f"Read {len(log.seconds)} times{source}.")
    return log


def _table(lines: list[tuple[int, str]]) -> Rows:
    kept = [(n, text) for n, text in lines if text.strip(' \t,;|"') and not text.startswith(("#", "sep="))]
    sample = [text for _, text in kept[-50:]]

    def most(test: "re.Pattern[str]") -> bool:
        return sum(bool(test.search(text)) for text in sample) > len(sample) / 2

    separator = next((mark for mark in "\t;|," if most(re.compile(re.escape(mark)))), None)
    if separator == "," and most(re.compile(r'^\s*"?\d+,\d+"?\s*$')) and not _has_two_columns(kept):
        separator = None  # decimal commas
    if separator:
        rows = [(n, next(csv.reader([text], delimiter=separator, skipinitialspace=True))) for n, text in kept]
    elif most(re.compile(r"^\s*[^\s]+(\s?[a-zµμ]+)?\s*$")):
        rows = [(n, [text]) for n, text in kept]
    else:
        rows = [(n, text.split()) for n, text in kept]
    # Labelled lines have words among their numbers, and a table has those only in its header or in whole columns.
    last = list(dropwhile(lambda row: not any(map(_is_time, row[1])), rows))[-50:]
    if not last:
        return []
    numeric = sum(any(map(_is_time, cells)) for _, cells in last) > len(last) / 2
    headed = any(not any(map(_is_time, cells)) and len(cells) >= len(last[-1][1]) for _, cells in rows[:20])
    bare = all(parse_duration(cell) for _, cells in last[-3:] for cell in cells)
    return rows if numeric and (bare or (headed and separator)) else []


def _has_two_columns(lines: list[tuple[int, str]]) -> bool:
    """Say whether '1,10' is a row number and a time: it is if a header says so, or the first numbers count up."""
    if any("," in text and not re.search(r"\d", text) for _, text in lines[:3]):
        return True
    firsts = [int(found[1]) for _, text in lines if (found := re.match(r"\s*(\d+),", text))]
    return len(firsts) > 2 and firsts == list(range(firsts[0], firsts[0] + len(firsts)))


def _is_time(cell: str) -> bool:
    return bool(re.search(r"\d", cell)) and parse_duration(cell) is not None


def _choose(names: list[str], body: Rows, column: str | None, path: Path) -> int:
    shown = [name or str(place) for place, name in enumerate(names, start=1)]
    if column is not None:
        lowered = [name.lower() for name in shown]
        if column.strip().lower() not in lowered:
            raise UsageError(f"--column '{column}' is not a column of {path}. {list_choices(column, shown, 'Columns')}")
        if _is_metric(column):
            raise UsageError(f"--column '{column}' of {path} holds a metric or a count, not times. {_HOW_TO_GET_TIMES}")
        return lowered.index(column.strip().lower())
    values = [[cells[i] for _, cells in body if i < len(cells)] for i in range(len(names))]
    numeric = [
        i for i in range(len(names)) if sum(map(_is_time, values[i])) > len(body) / 2 and not _are_dates(values[i])
    ]
    words = [set(re.findall(r"[a-z]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower())) for name in names]
    for candidates in (
        [i for i in numeric if names[i].lower() == "seconds"],
        [i for i in numeric if words[i] & _TIME_WORDS and "stamp" not in words[i]],
        [i for i in numeric if words[i] <= {"value"} and (names[i] or len(numeric) == 1 or not _counts_up(values[i]))],
        [i for i in numeric if len(names) == 1 and not (names[i] and _counts_up(values[i]))],
    ):
        if len(candidates) == 1:
            return candidates[0]
        if candidates:
            break
    offered = [shown[i] for i in numeric if not _is_metric(names[i]) and not _counts_up(values[i])]
    if not offered:
        raise UsageError(f"{path} has no column of times, only {', '.join(shown)}. {_HOW_TO_GET_TIMES}")
    raise UsageError(
        f"It is not clear which column of {path} holds the times, if any does. Name it with --column: "
        f"{', '.join(offered)}."
    )


def _is_metric(name: str) -> bool:
    words = set(re.findall(r"[a-z]+", name.lower()))
    return bool(words & _METRIC_WORDS or words in ({"epoch"}, {"step"})) and not words & _TIME_WORDS


def _counts_up(cells: list[str]) -> bool:
    numbers = [parse_number(cell) for cell in cells]
    return numbers[0] is not None and numbers == [numbers[0] + step for step in range(len(numbers))]


def _are_dates(cells: list[str]) -> bool:
    return all((parse_number(cell) or 0) > 1e9 for cell in cells)  # seconds since 1970
