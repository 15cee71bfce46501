"""Set the trials of one study or several side by side, with their parameters and their scores."""

import math
from collections.abc import Sequence
from typing import Any

import pandas as pd

from nas_runner.store.rows import TrialRow
from nas_runner.store.study import StoredStudy
from nas_runner.views.words import duration, number, printable

_FIRST = ("study", "trial", "ending", "value")


def trial_table(studies: Sequence[StoredStudy]) -> pd.DataFrame:
    """Give a row for each trial. Its `attrs` name the parameters' columns, and each study's metric and direction."""
    parts = [_parts_of(study) for study in studies]
    first, metrics, costs, params = (pd.concat(own, ignore_index=True) for own in zip(*parts, strict=True))
    # A parameter keeps its name, such as loss or epochs, unless it is that of one of the first columns.
    params = params.rename(columns=lambda name: f"param_{name}" if name in _FIRST else name)
    costs = costs.rename(columns=lambda name: f"trial_{name}" if name in params else name)
    metrics = metrics.rename(columns=lambda name: f"metric_{name}" if name in {*_FIRST, *params, *costs} else name)
    table: pd.DataFrame = pd.concat(
        [first if len(studies) > 1 else first.drop(columns="study"), metrics, costs, params], axis=1
    )
    table.attrs["params"], table.attrs["costs"] = [*params], [*costs]
    table.attrs["objectives"] = {study.name: (_metric_names(study)[0], study.directions[0]) for study in studies}
    return table


def as_text(table: pd.DataFrame) -> str:
    """Lay the table out for people, the best first. Studies that measure different things stay apart."""
    objectives = table.attrs["objectives"]
    if table.empty:
        return "There are no trials yet."
    studies = table["study"] if "study" in table else pd.Series(next(iter(objectives)), table.index)
    kinds = [*dict.fromkeys(objectives.values())]
    loss = table["value"] * studies.map({name: -1 if way == "maximize" else 1 for name, (_, way) in objectives.items()})
    order = pd.DataFrame(
        {"kind": studies.map({name: kinds.index(own) for name, own in objectives.items()}), "loss": loss}
    )
    table = table.loc[order.sort_values(["kind", "loss"], kind="stable").index]
    metrics = {metric for metric, _ in kinds}
    last = [*table.attrs["costs"], *table.attrs["params"]]
    # Of the other metrics, a terminal has room only for those on the validation rows.
    shown = [name for name in table if name in (*_FIRST, *last) or str(name).startswith(("val_", "value_"))]
    columns = {name: table[name] for name in shown if name not in metrics - {"value", *last} or len(metrics) > 1}
    if len(metrics) == 1 and not metrics <= {*last}:
        columns = {next(iter(metrics)) if name == "value" else name: own for name, own in columns.items()}
    lines = _aligned([[printable(name), *map(_cell, own.tolist())] for name, own in columns.items()])
    return "\n".join([*lines, "", *_comparison(table)] if "study" in table else lines)


def _parts_of(study: StoredStudy) -> tuple[pd.DataFrame, ...]:
    states, values, draws = study.optuna.states(), study.optuna.values(), study.optuna.draws()
    stored = {row.trial: row for row in study.rows(TrialRow, ["architecture", "pipeline", "params", "traceback"])}
    rows, names = [stored.get(trial) or TrialRow(trial) for trial in states], _metric_names(study)
    first = {
        "study": study.name,
        "trial": pd.Series([*states], dtype=int),
        "ending": [row.ending or states[row.trial].name.lower() for row in rows],
        "value": pd.Series([values[trial][0] if trial in values else None for trial in states], dtype=float),
    }
    metrics = [(row.metrics or {}) | dict(zip(names[1:], values.get(row.trial, [])[1:], strict=False)) for row in rows]
    costs = {
        "epochs": pd.Series([row.epochs for row in rows], dtype="Int64"),
        "seconds": pd.Series([row.phase_seconds and sum(row.phase_seconds.values()) for row in rows], dtype=float),
    }
    params = pd.DataFrame(
        [{name: draw.value for name, draw in draws.get(trial, {}).items()} for trial in states], dtype=object
    )
    return pd.DataFrame(first), pd.DataFrame(metrics, dtype=float), pd.DataFrame(costs), params.apply(_typed)


def _typed(values: "pd.Series[Any]") -> "pd.Series[Any]":
    """Keep whole numbers whole, though some trials lack the parameter."""
    is_whole = pd.api.types.infer_dtype(values) == "integer"
    return values.astype("Int64") if is_whole and values.hasnans else values.infer_objects()


def _metric_names(study: StoredStudy) -> list[str]:
    others = [f"value_{place}" for place in range(1, len(study.directions))]
    return [*study.settings.metric] if study.key else ["value", *others]


def _comparison(table: pd.DataFrame) -> list[str]:
    """Sum each study up in a line. The table has the best trials first."""
    rows = [["study", "trials", "metric", "best", "in trial", "median", "time"]]
    for name, (metric, _) in table.attrs["objectives"].items():
        own = table[table["study"] == name]
        scored, seconds = own.dropna(subset="value"), own[table.attrs["costs"][-1]].sum()
        best = [*scored.iloc[0][["value", "trial"]], scored["value"].median()] if len(scored) else [None] * 3
        rows.append([*map(_cell, [name, len(own), metric, *best]), duration(seconds)])
    return _aligned([[*column] for column in zip(*rows, strict=True)])


def _cell(value: object) -> str:
    is_missing = value is pd.NA or (isinstance(value, float) and math.isnan(value))
    return "-" if is_missing else " ".join(number(value).split())


def _aligned(columns: list[list[str]]) -> list[str]:
    """Pad cells by hand, since Rich takes many seconds for ten thousand rows."""
    widths = [max(map(len, column)) for column in columns]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in zip(*columns, strict=True)]
