"""Score a model on labelled rows, wherever it runs."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from nas_runner.api.results import Scores
from nas_runner.data.history import History
from nas_runner.data.manifest import Manifest
from nas_runner.data.nested import Array, Nested
from nas_runner.data.scoring.importance import Shuffles
from nas_runner.data.scoring.scores import class_numbers, predictions_in, score_each
from nas_runner.data.targets import Target

Run = Callable[[Nested[Any], Array | None], list[Array]]  # gives each output, for some rows of the inputs or for all


@dataclass(frozen=True)
class LabelledRows:
    x: Nested[Array] | Nested[Path]
    truths: list[Array]  # for each output, a row a sample: encoded classes, or values in the target's own units
    ends: Array | None = None  # the rows of `x` that are samples, if not all
    history: History | None = None


def score_rows(manifest: Manifest, run: Run, rows: LabelledRows) -> Scores:
    target, count = manifest.targets, len(rows.truths[0])
    if not isinstance(target, Target):
        return score_each(target, rows.truths, run(rows.x, rows.ends))
    shuffles = Shuffles.plan(manifest.recipe, count)
    outputs = run(shuffles.appended_to(rows.x) if shuffles else rows.x, rows.ends)[0]
    truth = class_numbers(target, rows.truths[0], outputs)
    scores = manifest.problem.score(target, truth, outputs[:count], rows.history, rows.ends)
    if shuffles:
        scores["importance"] = shuffles.importance(target, truth, predictions_in(target, outputs))
    return scores
