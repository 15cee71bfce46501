"""Lay a model's scores out as tables, for the terminal and the report alike."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from nas_runner.api.results import Ensemble, Example, Scores, main_metric
from nas_runner.utils.words import counted
from nas_runner.views.words import number, printable

_MOST_CLASSES, _MOST_CONFUSED, _MOST_COLUMNS, _MOST_STEPS = 30, 12, 10, 8


class ScoreTable(NamedTuple):
    title: str
    headings: list[str]
    rows: Sequence[Sequence[object]]


def score_tables(result: Scores) -> Iterator[ScoreTable]:
    if "by_output" in result:
        for name, own in result["by_output"].items():
            first, *rest = score_tables(own)
            yield from (first._replace(title=f"The output {name}:"), *rest)
        return
    others = result.get("other_baselines", {})
    size = counted(result["rows"], "window" if "by_step" in result else "row")
    headings = [f"on {size}", "the model", f"baseline ({result['baseline_is']})", *others]
    columns = [result["scores"], result["baseline"], *others.values()]
    yield ScoreTable("", headings, [[name, *(own.get(name) for own in columns)] for name in result["scores"]])
    if "by_step" in result:
        yield from _forecast_tables(result)
    if quantiles := result.get("quantiles"):
        title = "The quantiles"
        if "coverage" in result:
            wanted = quantiles[-1]["quantile"] - quantiles[0]["quantile"]
            title = f"The {wanted:.0%} interval holds {result['coverage']:.1%} of the values"
        shares = [[own["quantile"], own["share_below"]] for own in quantiles]
        yield ScoreTable(f"{title}:", ["quantile", "share of the values below it"], shares)
    classes = result.get("by_class", [])
    if classes:
        title = "Each class" if len(classes) <= _MOST_CLASSES else f"The first {_MOST_CLASSES} classes"
        if "threshold" in result:
            title += f", with the second chosen above a probability of {number(result['threshold'])}"
        rows = [[own["label"], own["rows"], own["precision"], own["recall"]] for own in classes[:_MOST_CLASSES]]
        yield ScoreTable(f"{title}:", ["class", "rows", "precision", "recall"], rows)
    if "confusion" in result:
        yield _confusion([str(own["label"]) for own in classes], result["confusion"])
    if residuals := result.get("residuals"):
        yield ScoreTable("Residuals, the truth minus the prediction:", list(residuals), [list(residuals.values())])
    if importance := result.get("importance"):
        error = "log loss" if classes else "RMSE"
        title = f"The columns that matter most, by how much the {error} rises if one is shuffled:"
        yield ScoreTable(
            title, ["column", "rise"], [[e["column"], e["error_rise"]] for e in importance[:_MOST_COLUMNS]]
        )


def example_title(example: Example) -> str:
    name = f"{example['target']} of {example['series']}" if "series" in example else example["target"]
    last = example["times"][len(example["past"]) - 1].replace("T", " ") if "times" in example else None
    return printable(f"{name}, after {last}" if last else f"{name}, after window {example['window']:,}")


def step_metric(result: Scores) -> str:
    return main_metric(result["scores"], len(result["by_target"]))


def _forecast_tables(result: Scores) -> Iterator[ScoreTable]:
    steps, metric, targets = result["by_step"], step_metric(result), result["by_target"]
    shown = [
        steps[place]
        for place in sorted({len(steps) * part // _MOST_STEPS for part in range(_MOST_STEPS)} | {len(steps) - 1})
    ]
    rows: list[list[object]] = [[own["step"], own["scores"][metric], own["baseline"][metric]] for own in shown]
    yield ScoreTable(f"The {metric} by step:", ["step", "the model", "baseline"], rows)
    if len(targets) > 1:
        lost = losing_targets(result)
        rows = [
            [
                own["target"],
                *(own[whose][name] for name in ("mae", "rmse") for whose in ("scores", "baseline")),
                "loses" if own["target"] in lost else "",
            ]
            for own in targets[:_MOST_CLASSES]
        ]
        title = "Each target" if len(targets) <= _MOST_CLASSES else f"The first {_MOST_CLASSES} targets"
        headings = ["target", "mae", "baseline's mae", "rmse", "baseline's rmse", ""]
        yield ScoreTable(f"{title}, in its own units:", headings, rows)


def losing_targets(result: Scores) -> set[str]:
    return {own["target"] for own in result["by_target"] if own["scores"]["mae"] > own["baseline"]["mae"]}


def member_table(ensemble: Ensemble) -> ScoreTable:
    rows = [[own["trial"], own["weight"], len(own["folds"]), own["value"]] for own in ensemble["members"]]
    return ScoreTable("", ["trial", "weight", "models", ensemble["metric"]], rows)


def _confusion(labels: list[str], counts: list[list[int]]) -> ScoreTable:
    if len(labels) <= _MOST_CONFUSED:
        rows = [[label, *own] for label, own in zip(labels, counts, strict=True)]
        return ScoreTable("What each class was predicted as:", ["truth", *labels], rows)
    errors = [
        (truth, chosen, count)
        for truth, own in zip(labels, counts, strict=True)
        for chosen, count in zip(labels, own, strict=True)
        if count and chosen != truth
    ]
    commonest = sorted(errors, key=lambda error: -error[2])[:_MOST_CONFUSED]
    return ScoreTable("The commonest mistakes:", ["truth", "predicted", "rows"], commonest)
