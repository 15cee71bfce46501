"""Read the times in a user's log, whichever way it gives them."""

import math
import re
from collections import defaultdict
from contextlib import suppress
from datetime import UTC, datetime
from itertools import pairwise
from operator import itemgetter
from pathlib import Path
from typing import NamedTuple

from nas_runner.diagnosis.logs.keras_log import read_keras_log
from nas_runner.diagnosis.logs.time_table import read_time_table
from nas_runner.diagnosis.logs.timing_log import (
    DURATION,
    WITH_UNIT,
    TimingLog,
    parse_duration,
    unit_in,
    without_thousands,
)
from nas_runner.errors import UsageError, list_choices
from nas_runner.utils.text_files import read_text
from nas_runner.utils.words import counted

_MOST_BYTES = 200 * 10**6
_HALF_A_DAY = 12 * 3600
_LONGEST_LENGTH = 6 * 3600  # a clock that starts later tells the time of day
_COLOUR = re.compile(r"(?:\x1b|\\x1b|\\u001b|\\033|\ufffd|␛|\^\[)?\[\d{1,2}(?:;\d+)*m|\x1b\[[0-9;?]*[A-Za-z]")
_WORD = r"time(?!stamp|out)|took|duration|elapsed|seconds|secs?|latency"
_LABELLED = re.compile(
    # The label may hold a number of its own, as in "Time for epoch 3 is 5.2" or "Time taken for 1 epoch 12.3 sec".
    rf"(?P<label>(?:[a-z]+[_/-])*(?<![a-z])(?:{_WORD})(?:[_/][a-z]+)*(?: taken| spent| used| time)?"
    r"(?: (?:for|per|of|in) (?:\d+ [a-z]+|(?:this |the |one )?[a-z]+(?: \d+(?=\D))?)|(?: [a-z]+){1,3}(?= ?[:=]))?"
    r"(?: ?[(\[][a-zµ]+[)\]])?)"
    rf"(?: is| was)?[\"']?[\s:=>]*(?P<time>{DURATION})(?![\d/-])"
)
_WITH_UNIT = re.compile(rf"(?<![\w.:])(?P<time>{WITH_UNIT})(?P<label>/[a-z]+)?")
# An estimate or a limit, such as an ETA, and no measured time.
_NOT_TAKEN = re.compile(
    rf"\b(?:eta|remaining|time[ _]left|estimated|expected|time[ _]?out|time[ _]limit|budget|sleeping|retrying)\b"
    rf"[a-z_ ]{{0,20}}[\s:=]*{DURATION}|{DURATION} (?:remaining|left|to go)\b"
)
_TQDM = re.compile(r"(\d+)/(\d+) \[([\d:]+)<[^\]]*\]")
_STAMP = re.compile(r"\W{0,2}(?:[A-Z]+\W{1,3})?(\d{4}-\d\d-\d\d[ T]\d\d:\d\d:\d\d(?:[.,]\d+)?)")
_SURE_TOTAL = re.compile(r"cumul|since|stamp|so far")
_RUNNING_TOTAL = re.compile(rf"elapsed|total|wall|{_SURE_TOTAL.pattern}")  # or the whole of one epoch's time
_ONE_LENGTH = re.compile(rf"^(?!.*({_RUNNING_TOTAL.pattern})).*(took|taken|duration|\bper\b|\bthis\b)")


def read_log(path: Path, column: str | None) -> TimingLog:
    try:
        if path.stat().st_size > _MOST_BYTES:
            raise UsageError(f"{path} is larger than {_MOST_BYTES // 10**6} MB. Pass the part that matters.")
        text = read_text(path)
    except OSError as error:
        raise UsageError(f"--log {path} cannot be read: {error.strerror}.") from None
    lines = _drawn_lines(text)
    if column is None and (of_keras := read_keras_log(lines)):
        return of_keras  # which never prints a running total
    log = read_time_table(lines, column, path) or _read_labelled(lines, column, path) or _read_stamps(lines)
    if log is None or not any(map(math.isfinite, log.seconds)):
        raise UsageError(
            f"No times were found in {path}. It should be a Keras log, lines such as 'Batch 8 Time 1.43', "
            "a CSV with a column of times, or one number a line."
        )
    if len(log.seconds) > 3 and all(later - earlier == 1 for earlier, later in pairwise(log.seconds)):
        raise UsageError(
            f"The numbers under '{log.label}' in {path} count up by one, so they are not times. "
            "Choose others with --column, or log each epoch's seconds."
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
    found_by_label: dict[str, list[_Found]] = defaultdict(list)
    for line, text in _without_bars(lines):
        text = _NOT_TAKEN.sub("", text.lower())
        labelled = [found for found in _LABELLED.finditer(text) if not _is_a_unit(found)]
        for found in labelled or _WITH_UNIT.finditer(text):
            label, before = found["label"] or "", text[: found.start("time")]
            words = re.findall(r"[a-z][a-z_]*", text[: found.start()])[:1] + re.findall(r"[a-z][a-z_/]*", label)
            found_by_label[" ".join(words) or "time"].append(_Found(line, before, found["time"], unit_in(label)))
    names = [name for name in found_by_label if column is None or column.lower() in name]
    if found_by_label and not names:
        choices = list_choices(column or "", found_by_label, "Labels")
        raise UsageError(f"--column '{column}' labels no time in {path}. {choices}")
    if not names:
        return None
    name = max(names, key=lambda name: len(found_by_label[name]))
    log, entries = TimingLog("entry", label=name), found_by_label[name]
    for entry, text in zip(entries, without_thousands([entry.time for entry in entries]), strict=True):
        if parsed := parse_duration(text, entry.unit):
            log.add(entry.line, *parsed)
    log.has_clock_times = all(entry.time.count(":") == 2 for entry in entries)
    others = [other for other in found_by_label if other != name and len(found_by_label[other]) > 1]
    choice = f" --column chooses another: {', '.join(others[:5])}." if others else ""
    log.notes.append(f"Read {len(log.seconds)} times labelled '{name}'.{choice}")
    log.are_totals = bool(_SURE_TOTAL.search(entries[0].before[-40:]))
    wording, read = _wording(entries[0].before), set(log.lines)
    unread = [line for line, text in lines if line not in read and _wording(text.lower()).startswith(wording)]
    if unread and re.search(_WORD, wording):
        log.notes.append(f"No time could be read in {counted(len(unread), 'such line')}, from line {unread[0]} on.")
    return log


def _read_stamps(lines: list[tuple[int, str]]) -> TimingLog | None:
    """Time the commonest kind of line by the stamps at its start, as in Optuna's log."""
    stamps = defaultdict(list)
    for line, text in lines:
        if found := _STAMP.match(text):
            with suppress(ValueError):
                moment = datetime.fromisoformat(found[1].replace(",", ".")).replace(tzinfo=UTC)
                stamps[" ".join(_wording(text[found.end() :].lower()).split()[:2])].append((line, moment.timestamp()))
    name = max(stamps, key=lambda name: len(stamps[name]), default="")
    if len(stamps[name]) < 4:
        return None
    log = TimingLog("entry", label=name, notes=[f"Read the times of {len(stamps[name])} lines that begin '{name}'."])
    log.add(stamps[name][0][0], math.nan, math.inf)
    for (_, earlier), (line, later) in pairwise(stamps[name]):
        log.add(line, later - earlier if later >= earlier else math.nan, 1e-3 if later % 1 else 1)
    log.are_lengths = True
    return log


class _Found(NamedTuple):
    line: int
    before: str  # the line up to the time
    time: str
    unit: float


def _wording(text: str) -> str:
    return re.sub(r"[^a-z]+", " ", text).strip()


def _is_a_unit(found: re.Match[str]) -> bool:
    """Tell the unit in '12 seconds 500 steps' from the label in 'epoch 12 seconds: 500'."""
    between = found.string[found.end("label") : found.start("time")]
    follows_number = re.search(r"\d ?$", found.string[: found.start()])
    return bool(follows_number and found["label"].startswith("sec") and not between.strip())


def _without_bars(lines: list[tuple[int, str]]) -> list[tuple[int, str]]:
    """Put each of tqdm's finished bars into words, once, and leave out those that are under way."""
    finished = {
        line: f"{_wording(text[: bar.start()].lower())} bar took {bar[3]}"
        for line, text in lines
        if (bar := _TQDM.search(text)) and bar[1] == bar[2]
    }
    return sorted(
        [*((line, text) for line, text in lines if not _TQDM.search(text)), *finished.items()], key=itemgetter(0)
    )


def _as_lengths(log: TimingLog) -> TimingLog:
    """Turn running totals and times of day into lengths, since a clock that runs forward would look like a ramp."""
    times, label = log.seconds, log.label.lower()
    steps = [later - earlier for earlier, later in pairwise(times)]
    may_be_time_of_day = log.has_clock_times and len(times) > 4 and not re.search("took|taken|duration", label)
    if may_be_time_of_day and sum(step < -_HALF_A_DAY for step in steps) <= 1 + len(steps) // 10:
        steps = [step + 2 * _HALF_A_DAY if step < -_HALF_A_DAY else step for step in steps]  # past midnight
    if log.are_lengths or _ONE_LENGTH.search(label) or len(times) < 3 or not all(step > 0 for step in steps):
        return log
    # Lengths that grew so fast would be 1, 2 and 3 times the first.
    starts_from_zero = times[2] >= (1.5 if _RUNNING_TOTAL.search(label) else 2.2) * times[0]
    is_even = _RUNNING_TOTAL.search(label) or (len(times) > 4 and max(steps[:3]) < 2 * min(steps[:3]))
    if starts_from_zero and is_even:
        log.seconds = [times[0] or math.nan, *steps]
    elif times[0] > 1e9 or may_be_time_of_day:
        log.seconds = [math.nan, *steps]
    else:
        return log
    log.may_be_lengths = not (log.are_totals or _SURE_TOTAL.search(label)) and times[0] < _LONGEST_LENGTH
    log.notes.append("They are taken as running totals or times of day, so their differences are used.")
    return log
