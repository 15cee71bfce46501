"""Read epoch times from what Keras 1, 2 or 3 printed, with or without a progress bar."""

import re
from dataclasses import dataclass

from nas_runner.diagnosis.logs.timing_log import TimingLog

_HEADER = re.compile(r"\bEpoch (\d+)\s*/\s*\d+\s*$|\bEpoch (\d+)/\d+\s+(?=\d+/\d+ )")
_STEPS = re.compile(r"(\d+)/(\d+|Unknown)\s*(?:\[[=>.]*\]|[━─=�?â”�]+|-)")
_SECONDS = re.compile(r"(?:^|\s)(\d+)s(?=\s|$)")
_PACE = re.compile(r"(\d+)(s|ms|us)/(step|sample|epoch)")
_SCALES = {"s": 1.0, "ms": 1e-3, "us": 1e-6}


@dataclass(frozen=True)
class _Bar:
    line: int
    steps: int | None
    whole_seconds: int
    seconds: float
    resolution: float
    validated: bool


def read_keras_log(lines: list[tuple[int, str]]) -> TimingLog | None:
    epochs: list[tuple[int | None, list[_Bar]]] = []
    headed = any(_HEADER.search(text) for _, text in lines)
    for line, text in lines:
        if header := _HEADER.search(text):
            epochs.append((int(header[1] or header[2]), []))
            text = text[header.end() :]
        bar = _finished_bar(line, text)
        if bar and headed and epochs:
            epochs[-1][1].append(bar)
        elif bar and not headed and "loss" in text:
            epochs.append((None, [bar]))
    timed = [(number, _closing_bar(bars)) for number, bars in epochs if bars]
    if not headed and any(bar.validated for _, bar in timed):
        timed = [(number, bar) for number, bar in timed if bar.validated]
    if not timed:
        return None
    log, run, previous = TimingLog("epoch"), 0, 0
    for number, bar in timed:
        run += number is not None and number <= previous
        previous = number or 0
        log.add(bar.line, bar.seconds, bar.resolution)
        log.runs.append(run)
    log.resolution = sorted(bar.resolution for _, bar in timed)[len(timed) // 2]
    log.runs = log.runs if run else []
    models = f" in {run + 1} models" if run else ""
    log.notes.append(f"Read as a Keras log of {len(timed)} epochs{models}.")
    return log


def _finished_bar(line: int, text: str) -> _Bar | None:
    steps = _STEPS.search(text)
    seconds = _SECONDS.search(text, steps.end() if steps else 0)
    # Keras 1 ran past the total where the batch size did not divide it.
    is_under_way = "ETA:" in text or (steps and (steps[2] == "Unknown" or int(steps[1]) < int(steps[2])))
    if seconds is None or is_under_way or not (steps or " - loss" in text):
        return None
    whole, count = int(seconds[1]), int(steps[1]) if steps else None
    best = (float(whole), 1.0)
    for amount, unit, per in _PACE.findall(text):
        scale = _SCALES[unit] * (1 if per == "epoch" else count or 1000_000)
        # Finer than whole seconds, unless it leaves out the first step, as Keras's does in a first epoch.
        if scale < best[1] and abs(int(amount) * scale - whole) <= 0.5 + scale:
            best = (int(amount) * scale, scale)
    return _Bar(line, count, whole, *best, "val_" in text)


def _closing_bar(bars: list[_Bar]) -> _Bar:
    """Pick the bar that ends an epoch: Keras 3 draws a full one before it validates, and `predict` may draw more."""
    if validated := [bar for bar in bars if bar.validated]:
        return validated[0]
    alike = [bar for bar in bars if bar.steps == bars[0].steps][:2]
    return alike[0] if alike[0].whole_seconds else alike[-1]
