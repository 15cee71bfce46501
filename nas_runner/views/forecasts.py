"""Draw forecasts over the truth, and the error by step: in characters for a terminal, and as figures for a report."""

import numpy as np

from nas_runner.api.results import Example, Scores
from nas_runner.views.figures import BLUE, GREY, ORANGE, Figure, escaped, figure_of, points
from nas_runner.views.score_tables import step_metric
from nas_runner.views.words import number, printable

_HEIGHT, _WIDTH = 10, 68


def example_title(example: Example) -> str:
    return printable(f"{example['target']}, after window {example['window']:,}")


def in_characters(example: Example) -> str:
    past = example["past"]
    lines = {"·": [*past, *example["truth"]], "*": [*[None] * len(past), *example["forecast"]]}
    values = np.array(list(lines.values()), float)
    values = values[:, np.linspace(0, values.shape[1] - 1, min(_WIDTH, values.shape[1])).round().astype(int)]
    low, high = np.nanmin(values), np.nanmax(values)
    grid = np.full((_HEIGHT, values.shape[1]), " ")
    for mark, line in zip(lines, values, strict=True):
        known = np.flatnonzero(np.isfinite(line))
        grid[((high - line[known]) / ((high - low) or 1) * (_HEIGHT - 1)).round().astype(int), known] = mark
    labels = [number(float(high)), *[""] * (_HEIGHT - 2), number(float(low))]
    gap = " " * (_WIDTH // values.shape[1] > 1)
    rows = [f"{label:>9} |{gap.join(row)}".rstrip() for label, row in zip(labels, grid, strict=True)]
    return "\n".join([f"{example_title(example)} (· the truth, * the forecast):", *rows])


def forecast_figures(scores: Scores) -> dict[str, Figure]:
    if "by_step" not in scores:
        return {}
    examples = {f"forecast-{place}": _example_figure(each) for place, each in enumerate(scores["examples"])}
    rows, metric = scores["by_step"], step_metric(scores)
    steps, ours, theirs = zip(*((r["step"], r["scores"][metric], r["baseline"][metric]) for r in rows), strict=True)
    mode = "lines" if len(rows) > 1 else "markers"
    data = [
        points(steps, ours, "the model", BLUE, mode=mode),
        points(steps, theirs, scores["baseline_is"], GREY, mode=mode),
    ]
    layout = {"xaxis": {"title": {"text": "step"}}, "yaxis": {"title": {"text": metric}, "rangemode": "tozero"}}
    return {"steps": figure_of(data, layout), **examples}


def _example_figure(example: Example) -> Figure:
    ahead, truth = range(1, len(example["forecast"]) + 1), [*example["past"], *example["truth"]]
    mode, data = "lines" if len(ahead) > 1 else "markers", []
    if quantiles := example["quantiles"]:
        edge = {"mode": mode, "line": {"width": 0.5, "color": ORANGE}}
        data.append(points(ahead, [], "lowest quantile", ORANGE, showlegend=False, **edge) | {"y": quantiles[0]})
        data.append(
            points(ahead, [], "quantiles", ORANGE, fill="tonexty", fillcolor="#e8870e26", **edge) | {"y": quantiles[-1]}
        )
    # With all their digits, since a series may vary only in the fifth.
    data.append(points(range(1 - len(example["past"]), ahead.stop), [], "the truth", BLUE, mode="lines") | {"y": truth})
    data.append(points(ahead, [], "the forecast", ORANGE, mode=mode) | {"y": example["forecast"]})
    return figure_of(
        data, {"xaxis": {"title": {"text": "step"}}, "yaxis": {"title": {"text": escaped(example["target"])}}}
    )
