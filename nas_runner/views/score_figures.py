"""Draw a model's predictions against the truth, and a forecast's error by step, as figures for the report."""

from collections.abc import Sequence

from nas_runner.api.results import Example, Scores
from nas_runner.views.figures import BLUE, GREY, ORANGE, Figure, escaped, figure_of, points
from nas_runner.views.score_tables import step_metric


def score_figures(scores: Scores) -> dict[str, Figure]:
    if "sample" in scores:
        return {"predictions": _sample_figure(scores["sample"]["truth"], scores["sample"]["prediction"])}
    if "by_step" not in scores:
        return {}
    examples = {
        f"forecast-{place}": _example_figure(each, scores["baseline_is"])
        for place, each in enumerate(scores["examples"])
    }
    rows, metric = scores["by_step"], step_metric(scores)
    steps, ours, theirs = zip(*((r["step"], r["scores"][metric], r["baseline"][metric]) for r in rows), strict=True)
    mode = "lines" if len(rows) > 1 else "markers"
    data = [
        points(steps, ours, "the model", BLUE, mode=mode),
        points(steps, theirs, scores["baseline_is"], GREY, mode=mode),
    ]
    layout = {"xaxis": {"title": {"text": "step"}}, "yaxis": {"title": {"text": metric}, "rangemode": "tozero"}}
    return {"steps": figure_of(data, layout), **examples}


def _sample_figure(truth: list[float], predicted: list[float]) -> Figure:
    ends = [min(*truth, *predicted), max(*truth, *predicted)]
    data = [points(ends, ends, "no error", GREY, mode="lines"), points(truth, predicted, "a row", BLUE, opacity=0.6)]
    return figure_of(data, {"xaxis": {"title": {"text": "the truth"}}, "yaxis": {"title": {"text": "the prediction"}}})


def _example_figure(example: Example, baseline: str) -> Figure:
    past, steps = len(example["past"]), len(example["forecast"])
    times: Sequence[float | str] = example.get("times") or range(1 - past, steps + 1)
    ahead, mode, data = times[past:], "lines" if steps > 1 else "markers", []
    if quantiles := example["quantiles"]:
        edge = {"mode": mode, "line": {"width": 0.5, "color": ORANGE}}
        data.append(points(ahead, quantiles[0], "lowest quantile", ORANGE, showlegend=False, **edge))
        data.append(points(ahead, quantiles[-1], "quantiles", ORANGE, fill="tonexty", fillcolor="#e8870e26", **edge))
    data.append(points(times, [*example["past"], *example["truth"]], "the truth", BLUE, mode="lines"))
    if "naive" in example:
        data.append(
            points(ahead, example["naive"], escaped(baseline), GREY, mode=mode, line={"color": GREY, "dash": "dot"})
        )
    data.append(points(ahead, example["forecast"], "the forecast", ORANGE, mode=mode))
    x_axis = {"type": "date"} if "times" in example else {"title": {"text": "step"}}
    return figure_of(data, {"xaxis": x_axis, "yaxis": {"title": {"text": escaped(example["target"])}}})
