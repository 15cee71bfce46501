"""Score an answer on rows that it did not train on: the study's own test or validation rows, or a later file's."""

import logging
from collections.abc import Callable
from contextlib import nullcontext, suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, cast

import numpy as np

from nas_runner.answer.current import answer_of, before_retraining, store_answer, stored_answer
from nas_runner.answer.ensemble import held_out_of
from nas_runner.answer.files import data_of, predictor_for
from nas_runner.answer.jobs import outputs_of
from nas_runner.answer.record import Answer
from nas_runner.api.results import Scores
from nas_runner.data.history import History
from nas_runner.data.manifest import Manifest
from nas_runner.data.nested import Array, Nested, leaves
from nas_runner.data.problems.forecast.intervals import Errors, Intervals
from nas_runner.data.problems.forecast.problem import Forecasting
from nas_runner.data.scoring.importance import Shuffles
from nas_runner.data.scoring.scores import class_numbers, score_each
from nas_runner.data.splits import Split
from nas_runner.data.targets import Target
from nas_runner.errors import SearchError, UsageError
from nas_runner.jobs.slots import side_slot
from nas_runner.options.backends import installed_backend
from nas_runner.store.study import StoredStudy

Run = Callable[[Nested[Any], Array | None], list[Array]]  # gives each output, for some rows of the inputs or for all
_log = logging.getLogger("nas_runner")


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
        scores["importance"] = shuffles.importance(target, truth, outputs)
    return scores


def settle_answer(study: StoredStudy) -> None:
    """Store the answer with its intervals and its test scores. A failure to work those out is only a warning."""
    earlier, answer = stored_answer(study), answer_of(study)
    if answer is None:
        return
    if earlier and earlier.retrained and not answer.retrained:
        _log.warning(f"The search has a new answer in place of the retrained one. See {study.command('retrain')}.")
    store_answer(study, answer := replace(answer, test=None))  # since the test data may be new
    manifest, _ = data_of(study, answer)
    try:
        answer = with_intervals(study, answer)
        if manifest and "test" in manifest.splits:
            answer = replace(answer, test=_score_split(study, answer, "test"))
    except (UsageError, SearchError) as error:
        _log.warning(f"The final model is not scored. {error}")
    store_answer(study, answer)


def validation_scores(study: StoredStudy, answer: Answer, *, trust_code: bool = True) -> Scores:
    """Score the answer on the rows that it held out, or raise an error that says why that cannot be done."""
    manifest, scorable, of_first_fold = study.manifest, answer.as_validated().without_validation(), None
    held_out = held_out_of(study, answer) if answer.saw_validation else None
    with suppress(UsageError, SearchError) if held_out else nullcontext():
        if scorable:
            scorable = with_intervals(study, scorable, trust_code=trust_code)
            of_first_fold = _score_split(study, scorable, "validation", trust_code=trust_code)
    if of_first_fold and not answer.saw_validation:
        return of_first_fold
    if not (held_out and manifest and isinstance(manifest.targets, Target)):
        raise UsageError(
            "The study has no arrays of rows that the model did not train on. `evaluate` can score a file."
        )
    target, problem = replace(manifest.targets, threshold=answer.threshold), manifest.problem
    if of_first_fold and problem.output_shape:  # which are beside the guesses, and these cannot be
        return of_first_fold
    truth, outputs = (target.decode(problem.shaped(own)) for own in (held_out.truth, held_out.outputs))
    scores = problem.score(target, truth, outputs[..., -target.outputs :], None, None)
    if of_first_fold and "importance" in of_first_fold:  # which takes models that can be run on held-out rows
        scores["importance"] = of_first_fold["importance"]
    return scores


def with_intervals(study: StoredStudy, answer: Answer, *, trust_code: bool = True) -> Answer:
    """Fit the quantiles that the study asks for to the errors of models that did not train on the validation rows."""
    if answer.intervals or not study.settings.quantiles:
        return answer
    folder = study.folder.data
    manifest = Manifest.read(folder)
    if manifest is None:
        raise UsageError(f"The quantiles need the study's copy of its data in {folder}. Resume to load it again.")
    judged = before_retraining(study, answer) if answer.retrained and answer.saw_validation else answer.as_validated()
    _, run = _runner(study, judged.without_validation() or judged, trust_code)
    target, problem = manifest.targets, cast(Forecasting, manifest.problem)

    def errors_in(split: str) -> Errors:
        files, ends = manifest.splits[split], manifest.rows_of(folder, split)
        assert isinstance(target, Target) and isinstance(files, Split) and ends is not None
        ends = np.unique(ends[np.linspace(0, len(ends) - 1, manifest.rows["validation"]).astype(int)])
        x, truth = folder / str(files.x), np.load(folder / str(files.y))[problem.target_rows(ends)]
        values = np.load(x, mmap_mode="r")[:, : truth.shape[-1]]
        return problem.errors_in(values, ends, truth - target.encode(run(x, ends)[0]))

    training = None if problem.forecast.by_series else errors_in("train")
    intervals = Intervals.fit(errors_in("validation"), training, study.settings.quantiles)
    return replace(answer, intervals=intervals)


def _score_split(study: StoredStudy, answer: Answer, split: str, *, trust_code: bool = True) -> Scores | None:
    folder = study.folder.data
    manifest = Manifest.read(folder)
    files = manifest.splits.get(split) if manifest else None
    if not manifest or not isinstance(files, Split):
        return None
    pairs = zip(leaves(manifest.targets), manifest.truths_of(folder, split), strict=True)
    truths = [target.decode(stored) for target, stored in pairs]
    history = manifest.history_of(folder, split)
    rows = LabelledRows(files.map(lambda name: folder / name).x, truths, manifest.rows_of(folder, split), history)
    return score_rows(*_runner(study, answer, trust_code), rows)


def _runner(study: StoredStudy, answer: Answer, trust_code: bool) -> tuple[Manifest, Run]:
    """Run the answer on the study's own copy of its data, which is encoded already."""
    predictor = replace(predictor_for(study, answer, trust_code=trust_code), takes_encoded=True)
    slot, backend = side_slot(study.settings), installed_backend(study.settings.backend)
    manifest = predictor.data
    assert manifest is not None
    run = partial(outputs_of, predictor, manifest.problem, slot, backend)
    return manifest, lambda x, ends: manifest.as_probabilities(run(x, ends))
