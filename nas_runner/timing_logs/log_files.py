"""Read the times in a user's log, whichever way it gives them."""

import math
import re
from collections import defaultdict
from itertools import pairwise
from pathlib import Path

from nas_runner.errors import UsageError, list_choices
from nas_runner.timing_logs.keras_log import read_keras_log
from nas_runner.timing_logs.time_table import read_time_table
from nas_runner.timing_logs.timing_log import DURATION, WITH_UNIT, TimingLog, parse_duration, unit_in
from nas_runner.utils.text_files import read_text

_MOST_BYTES = 200 * 10**6
_COLOUR = re.compile(r"(?:\x1b|\\x1b|\\u001b|\\033|\ufffd|␛|\^\[)?\[\d{1,2}(?:;\d+)*m|\x1b\[[0-9;?]*[A-Za-z]")
_WORD = r"time(?!stamp|out)|took|duration|elapsed|seconds|secs?|latency"
_LABELLED = re.compile(
    # The label may hold a number of its own, as in "Time for epoch 3 is 5.2" or "Time taken for 1 epoch 12.3 sec".
    rf"(?P<label>(?:[a-z]+[_/-])*(?<![a-z])(?:{_WORD})(?:[_/][a-z]+)*(?: taken| spent| used| time)?"
    r"(?: (?:for|per|of|in) (?:\d+ [a-z]+|(?:this |the |one )?[a-z]+(?: \d+(?=\D))?))?(?: ?[(\[][a-zµ]+[)\]])?)"
    rf"(?: is| was)?[\"']?[\s:=>]*(?P<time>{DURATION})(?![\d/-])"
)
_WITH_UNIT = re.compile(rf"(?<![\w.:])(?P<time>{WITH_UNIT})(?P<label>/[a-z]+)?")
_RUNNING_TOTAL = re.compile(r"elapsed|total|cumul|wall|since|stamp")


def read_log(path: Path, column: str | None) -> TimingLog:
    try:
        if path.stat().st_size > _MOST_BYTES:
            raise UsageError(f"{path} is larger than {_MOST_BYTES // 10**6} MB. Pass the part that matters.")
        text = read_text(path)
    except OSError as error:
        raise UsageError(f"--log {path} cannot be read: {error.strerror}.") from None
    lines = _drawn_lines(text)
    log = (
        (column is None and read_keras_log(lines))
        or read_time_table(lines, column, path)
        or _read_labelled(lines, column, path)
    )
    if log is None or not any(map(math.isfinite, log.seconds)):
        raise UsageError(
            f"No times were found in {path}. It should be a Keras log, lines such as 'Batch 8 Time 1.43', "
            "a CSV with a column of times, or one number a line."
        )
    return _as_lengths(log)


def _drawn_lines(text: str) -> list[tuple[int, str]]:
    """Number the lines, and set each redrawing of a progress bar apart."""
    lines = text.split("\n") if "\n" in text.strip() else text.split("\r")
    parts = (
        (n, part) for n, line in enumerate(lines, start=1) for part in re.split(r"[\r\x08]+", _COLOUR.sub("", line))
    )
    return [(number, part[:2000]) for number, part in parts if part.strip()]


def _read_labelled(lines: list[tuple[int, str]], column: str | None, path: Path) -> TimingLog | None:
    """Read the times under the commonest label, since a log may time both batches and epochs."""
    logs: dict[str, TimingLog] = defaultdict(lambda: TimingLog("entry"))
    for line, text in lines:
        text = text.lower()
        for found in list(_LABELLED.finditer(text)) or _WITH_UNIT.finditer(text):
            words = re.findall(r"[a-z][a-z_]*", text[: found.start()])[:1] + re.findall(
                r"[a-z][a-z_/]*", found["label"] or ""
            )
            if parsed := parse_duration(found["time"], unit_in(found["label"] or "")):
                logs[" ".join(words) or "time"].add(line, *parsed)
    names = [name for name in logs if column is None or column.lower() in name]
    if logs and not names:
        raise UsageError(f"--column '{column}' labels no time in {path}. {list_choices(column or '', logs, 'Labels')}")
    if not names:
        return None
    name = max(names, key=lambda name: len(logs[name].seconds))
    log = logs[name]
    log.label = name
    others = [other for other in logs if other != name and len(logs[other].seconds) > 1]
    choice = f" --column chooses another: {', '.join(others[:5])}." if others else ""
    log.notes.append(f"Read {len(log.seconds)} times labelled '{name}'.{choice}")
    return log


def _as_lengths(log: TimingLog) -> TimingLog:
    """Turn running totals into lengths, since a clock that only runs forward would look like a ramp."""
    rising = len(log.seconds) > 2 and all(later > earlier for earlier, later in pairwise(log.seconds))
    if rising and (
        log.seconds[0] > 1e9 or (_RUNNING_TOTAL.search(log.label.lower()) and log.seconds[2] >= 1.5 * log.seconds[0])
    ):
        first = math.nan if log.seconds[0] > 1e9 or log.seconds[0] == 0 else log.seconds[0]
        log.seconds = [first, *(later - earlier for earlier, later in pairwise(log.seconds))]
        log.notes.append("They are running totals, so their differences are used.")
    return log
