"""Make the figures of what a search has tried: its history, its curves, its parameters and its trade-offs."""

import itertools
import math
import statistics
from collections.abc import Mapping, Sequence
from typing import Any, cast

from nas_runner.api.results import Params
from nas_runner.store.curves import curves_of
from nas_runner.store.ranking import Values, pareto_front
from nas_runner.store.rows import TrialRow
from nas_runner.store.study import StoredStudy
from nas_runner.tuning.advice.effects import effects_in, space_of
from nas_runner.tuning.advice.study import tried_in
from nas_runner.views.figures import (
    BLUE,
    GREEN,
    GREY,
    ORANGE,
    PURPLE,
    RED,
    Figure,
    axis_for,
    escaped,
    figure_of,
    points,
    trial_axis,
)
from nas_runner.views.words import number, parameters

_CURVE_POINTS, _OTHER_CURVES, _MOST_PARAMETERS = 150, 40, 12
_LEADERS = (BLUE, ORANGE, GREEN, PURPLE, RED)


def curves_figure(stored: StoredStudy, trials: list[TrialRow]) -> Figure | None:
    """Give each trial one curve: the mean of its folds, and for a leader the band between its lowest and highest."""
    colours = dict(zip(stored.ranked(), _LEADERS, strict=False))
    others = [row.trial for row in trials[:: 1 + len(trials) // _OTHER_CURVES] if row.trial not in colours]
    curves = {trial: [*curves_of(stored, trial).values()] for trial in (*others, *colours)} if stored.key else {}
    logged = {name for folds in curves.values() for fold in folds for row in fold.values() for name in row.metrics}
    metric = next((name for name in (*stored.settings.metric, "val_loss") if name in logged), "loss") if logged else ""
    data = []
    for trial, folds in curves.items():
        # A fold that has stopped keeps its last value, or the mean would jump there.
        by_epoch, latest = {}, list[float | None](None for _ in folds)
        for epoch in sorted(set().union(*folds)):
            latest = [
                fold[epoch].metrics.get(metric) if epoch in fold else own
                for fold, own in zip(folds, latest, strict=True)
            ]
            by_epoch[epoch + 1] = latest
        known = [(epoch, cast(list[float], own)) for epoch, own in by_epoch.items() if None not in own]
        if not known:
            continue
        x, values = zip(*known[:: math.ceil(len(known) / _CURVE_POINTS)], strict=True)
        colour, name = colours.get(trial, GREY), f"trial {trial}"
        if trial in colours and len(folds) > 1:
            band = {
                "mode": "lines",
                "fill": "toself",
                "fillcolor": f"{colour}22",
                "line": {"width": 0},
                "hoverinfo": "skip",
            }
            edges = [*map(min, values), *map(max, values[::-1])]
            data.append(points([*x, *x[::-1]], edges, name, colour, showlegend=False, legendgroup=name, **band))
        style = {
            "mode": "lines" if x[1:] else "markers",
            "opacity": 1 if trial in colours else 0.3,
            "legendgroup": name,
        }
        data.append(points(x, [*map(statistics.fmean, values)], name, colour, showlegend=trial in colours, **style))
    y_axis = axis_for(escaped(metric), [y for trace in data for y in trace["y"]])
    return figure_of(data, {"xaxis": {"title": {"text": "epoch"}}, "yaxis": y_axis}) if data else None


def parameter_figures(stored: StoredStudy, values: Values, metric: str) -> dict[str, Figure]:
    """Draw the score against each parameter, by its name. Those that matter most come first."""
    tried = tried_in(stored)
    scored = [trial for trial in tried if trial.number in values]
    space, figures = space_of(scored), {}
    commonest = sorted(space, key=lambda name: -sum(name in trial.draws for trial in scored))
    for name in [own for own in dict.fromkeys([*effects_in(tried), *commonest]) if own in space][:_MOST_PARAMETERS]:
        drawn = {trial.number: trial.draws[name] for trial in scored if name in trial.draws}
        is_choice = any(hasattr(own.distribution, "choices") for own in drawn.values())
        x: list[Any] = [escaped(number(own.value)[:24]) if is_choice else own.value for own in drawn.values()]
        y = [values[trial][0] for trial in drawn]
        kind = "category" if is_choice else "log" if getattr(space[name], "log", False) else "linear"
        layout = {"height": 240, "xaxis": {"type": kind}, "yaxis": axis_for(escaped(metric), y)}
        figures[name] = figure_of([points(x, y, "", BLUE, text=[f"trial {trial}" for trial in drawn])], layout)
    return figures


def choices_figure(stored: StoredStudy) -> Figure | None:
    return _importance_figure({name: effect.share for name, effect in effects_in(tried_in(stored)).items()})


def front_figure(stored: StoredStudy, trials: list[TrialRow], values: Values, names: list[str]) -> Figure | None:
    return _pareto_figure(*trade_offs(stored, trials, values, names), {row.trial: row.params or {} for row in trials})


def trade_offs(
    stored: StoredStudy, trials: list[TrialRow], values: Values, names: list[str]
) -> tuple[Values, list[int], list[str]]:
    """Give each trial's two values, those on their front, and their names. One score is set against the latency."""
    directions = stored.directions
    if not names[1:]:
        complete = [row for row in trials if row.trial in values]
        has_latencies = all("latency_ms" in (row.measures or {}) for row in complete)
        name = "latency_ms" if has_latencies and names != ["latency_ms"] else "parameters"
        costs = {row.trial: (row.measures or {}).get(name, row.parameters) for row in complete}
        values = {number: [*values[number], cost] for number, cost in costs.items() if cost}
        names, directions = [*names, name], [*directions, "minimize"]
    return values, pareto_front(values, directions), names


def history_figure(
    values: dict[int, list[float]], metric: str, direction: str, params: dict[int, Params]
) -> Figure | None:
    numbers, scores = list(values), [own[0] for own in values.values()]
    so_far = list(itertools.accumulate(scores, max if direction == "maximize" else min))
    data = [
        points(numbers, scores, "a complete trial", BLUE, text=_hover(numbers, params)),
        points(numbers, so_far, "the best so far", ORANGE, mode="lines") | {"line": {"color": ORANGE, "shape": "hv"}},
    ]
    return (
        figure_of(data, {"xaxis": trial_axis(numbers), "yaxis": axis_for(escaped(metric), scores)}) if values else None
    )


def _importance_figure(importances: dict[str, float]) -> Figure | None:
    names = list(importances)[:15][::-1]
    bars = {"type": "bar", "orientation": "h", "y": [escaped(name[:30]) for name in names], "marker": {"color": BLUE}}
    layout = {
        "xaxis": {"title": {"text": "share of the differences between trials"}, "tickformat": ".0%"},
        "yaxis": {"type": "category"},
    }
    return figure_of([bars | {"x": [importances[name] for name in names]}], layout) if names else None


def _pareto_figure(
    values: Mapping[int, Sequence[float]], front: list[int], names: list[str], params: dict[int, Params]
) -> Figure | None:
    def trace(numbers: list[int], name: str, colour: str, **more: object) -> Figure:
        x, y = ([values[number][index] for number in numbers] for index in (1, 0))
        return points(x, y, name, colour, text=_hover(numbers, params), **more)

    data = [
        trace([number for number in values if number not in front], "beaten on both", GREY),
        trace(sorted(front, key=lambda number: values[number][1]), "the Pareto front", ORANGE, mode="lines+markers"),
    ]
    x, y = (axis_for(escaped(names[index]), [own[index] for own in values.values()]) for index in (1, 0))
    labels = {
        "mode": "text",
        "textposition": "top center",
        "showlegend": False,
        "hoverinfo": "skip",
        "cliponaxis": False,
    }
    data.append(trace(front, "", ORANGE, **labels) | {"text": [f"trial {own}" for own in front]})
    return figure_of(data, {"xaxis": x, "yaxis": y}) if values else None


def _hover(numbers: Sequence[int], params: dict[int, Params]) -> list[str]:
    """Give each parameter a line, since plotly.js cuts a long one off."""
    lines = (
        [f"trial {own}", *(parameters(dict([pair])) for pair in (params.get(own) or {}).items())] for own in numbers
    )
    return ["<br>".join(map(escaped, own)) for own in lines]
