"""Lay a model's scores out as tables, for the terminal and the report alike."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from nas_runner.documents import Ensemble, Scores
from nas_runner.views.words import number

_MOST_CLASSES, _MOST_CONFUSED, _MOST_COLUMNS = 30, 12, 10


class ScoreTable(NamedTuple):
    title: str
    headings: list[str]
    rows: Sequence[Sequence[object]]


def score_tables(result: Scores) -> Iterator[ScoreTable]:
    headings = [f"on {result['rows']:,} rows", "the model", f"baseline ({result['baseline_is']})"]
    yield ScoreTable(
        "", headings, [[name, value, result["baseline"][name]] for name, value in result["scores"].items()]
    )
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
