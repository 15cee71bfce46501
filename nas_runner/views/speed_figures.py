"""Draw a study's speed and its use of the machine."""

import statistics
from collections import defaultdict
from collections.abc import Mapping
from typing import cast

from nas_runner.api.results import FindingReport, Remedy
from nas_runner.diagnosis.telemetry.gpu import own_gpu
from nas_runner.diagnosis.telemetry.sensors import SensorValues
from nas_runner.store.rows import ReadingRow, TrialRow
from nas_runner.views.figures import (
    BLUE,
    GREEN,
    GREY,
    ORANGE,
    PURPLE,
    RED,
    Figure,
    axis_for,
    figure_of,
    points,
    trial_axis,
)


def pace_figure(
    trials: list[TrialRow], readings: list[ReadingRow], findings: list[FindingReport], remedies: list[Remedy]
) -> Figure | None:
    """Draw epoch time above the models' size and the fixed work, so that each can be told as the cause."""
    timed = [row for row in trials if row.epoch_seconds]
    if not timed:
        return None
    numbers, fixed = [row.trial for row in timed], _fixed_work(readings, findings)
    work = [(row.measures or {}).get("flops") for row in timed]
    size = ("FLOPs", work) if all(work) else ("parameters", [row.parameters for row in timed])
    data = [
        points(numbers, [row.epoch_seconds for row in timed], "seconds an epoch", BLUE, showlegend=False),
        points(numbers, size[1], size[0], PURPLE, yaxis="y2", showlegend=False),
        *(
            points(list(levels), list(levels.values()), name, colour, yaxis="y3", mode="lines+markers")
            for (name, colour), levels in zip(_FIXED_WORK.values(), fixed, strict=True)
        ),
    ]
    marks = [(finding["trials"][0] - 0.5, finding["cause"], RED, "solid") for finding in findings if finding["trials"]]
    marks += [(remedy["trial"] + 0.5, remedy["action"], GREEN, "dash") for remedy in remedies]
    runs = sorted({row.run or 0 for row in timed})[1:]
    marks += [(next(r.trial for r in timed if r.run == run) - 0.5, "restart", GREY, "dot") for run in runs]
    labelled = list({name: (x, name, colour) for x, name, colour, _ in reversed(marks)}.values())
    highest = max((level for levels in fixed for level in levels.values()), default=1)
    layout = {
        "height": 520,
        "xaxis": trial_axis(numbers) | {"anchor": "y3"},
        "yaxis": axis_for("seconds an epoch", [row.epoch_seconds for row in timed]) | {"domain": [0.62, 1]},
        "yaxis2": axis_for(f"model size<br>({size[0]})", size[1]) | {"domain": [0.36, 0.57], "tickformat": "~s"},
        "yaxis3": {
            "title": {"text": "test job's time<br>(1 = usual)"},
            "domain": [0, 0.31],
            "range": [0, max(2.5, 1.1 * highest)],
        },
        "shapes": [
            {
                "type": "line",
                "x0": x,
                "x1": x,
                "y0": 0,
                "y1": 1,
                "yref": "paper",
                "line": {"color": colour, "dash": dash, "width": 1.5},
            }
            for x, _, colour, dash in marks
        ],
        "annotations": [
            {
                "x": x,
                "y": 1,
                "yref": "paper",
                "yshift": 12 - 15 * place,
                "text": name,
                "showarrow": False,
                "font": {"color": colour},
            }
            | {"xanchor": "right" if x > statistics.median(numbers) else "left"}
            for place, (x, name, colour) in enumerate(sorted(labelled))
        ],
    }
    return figure_of(data, layout)


def phase_figure(seconds: dict[str, float]) -> Figure | None:
    total, phases = sum(seconds.values()), sorted((value, name) for name, value in seconds.items() if value)
    bars = {"type": "bar", "orientation": "h", "x": [v for v, _ in phases], "y": [name for _, name in phases]}
    labels = {
        "text": [f"{value / total:.0%}" for value, _ in phases],
        "textposition": "auto",
        "marker": {"color": BLUE},
    }
    return figure_of([bars | labels], {"xaxis": {"title": {"text": "seconds, over all trials"}}}) if total else None


def memory_figure(trials: list[TrialRow]) -> Figure | None:
    known = [row for row in trials if row.peak_memory_mb]
    numbers = [row.trial for row in known]
    data = [points(numbers, [row.peak_memory_mb for row in known], "peak MB", BLUE)]
    axes = {"xaxis": trial_axis(numbers), "yaxis": {"title": {"text": "peak memory (MB)"}, "rangemode": "tozero"}}
    return figure_of(data, axes) if known else None


def gpu_figure(readings: list[ReadingRow]) -> Figure | None:
    by_trial = defaultdict(list)
    for reading in readings:
        if gpus := reading.sensors.get("gpus"):
            by_trial[reading.trial].append(own_gpu(gpus))
    data, layout = [], {"xaxis": trial_axis(list(by_trial)) | {"anchor": "y3"}, "height": 420, "showlegend": False}
    for place, (key, title) in enumerate({"utilisation": "share busy", "memory_mb": "MB", "clock_mhz": "MHz"}.items()):
        values = [max(_value(gpu, key) for gpu in gpus) for gpus in by_trial.values()]
        suffix = str(place + 1) if place else ""
        data.append(points(list(by_trial), values, title, GREEN, yaxis=f"y{suffix}"))
        layout[f"yaxis{suffix}"] = {
            "title": {"text": title},
            "rangemode": "tozero",
            "domain": [0.7 - 0.35 * place, 1 - 0.35 * place],
        }
    return figure_of(data, layout) if by_trial else None


_FIXED_WORK = {
    "canary_seconds": ("canary: in the trial's process", ORANGE),
    "probe_seconds": ("probe: the machine", GREEN),
}


def _fixed_work(readings: list[ReadingRow], findings: list[FindingReport]) -> list[dict[int, float]]:
    """Give the canary's and the probe's level in each trial: their CPU time, stretched by what was withheld."""
    by_trial = defaultdict(list)
    for reading in readings:
        by_trial[reading.trial].append(reading.sensors)

    def level(sensors: list[SensorValues], name: str) -> float:
        wall, cpu = (sum(_value(entry, key) for entry in sensors) for key in ("span_seconds", "span_process_seconds"))
        return float(statistics.median(_value(entry, name) for entry in sensors) * (wall / cpu if cpu else 1))

    series = [{trial: level(sensors, name) for trial, sensors in by_trial.items()} for name in _FIXED_WORK]
    slow = {trial for finding in findings for trial in finding["trials"]}
    usual = [
        statistics.median([v for trial, v in levels.items() if trial not in slow] or levels.values() or [1])
        for levels in series
    ]
    return [{trial: v / (base or 1) for trial, v in levels.items()} for levels, base in zip(series, usual, strict=True)]


def _value(sensors: Mapping[str, object], name: str) -> float:
    return cast(float, sensors.get(name, 0))
