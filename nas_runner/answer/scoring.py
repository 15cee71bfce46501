"""Score an answer on rows that it did not train on: the study's own test or validation rows, or a later file's."""

import logging
from contextlib import nullcontext, suppress
from dataclasses import replace

import numpy as np

from nas_runner.answer.current import answer_of, store_answer, stored_answer
from nas_runner.answer.ensemble import as_answered, held_out_of
from nas_runner.answer.files import data_of
from nas_runner.answer.intervals import with_intervals
from nas_runner.answer.jobs import on_own_data
from nas_runner.answer.record import Answer
from nas_runner.api.results import Scores
from nas_runner.data.manifest import Manifest
from nas_runner.data.nested import leaves
from nas_runner.data.scoring.labelled import LabelledRows, score_rows
from nas_runner.data.splits import Split
from nas_runner.data.targets import Target
from nas_runner.errors import SearchError, UsageError
from nas_runner.store.study import StoredStudy

_log = logging.getLogger("nas_runner")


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
    held_out = held_out_of(study, answer) if answer.saw_validation or study.settings.folds else None
    with suppress(UsageError, SearchError) if held_out else nullcontext():
        if scorable:
            scorable = with_intervals(study, scorable, trust_code=trust_code)
            of_first_fold = _score_split(study, scorable, "validation", trust_code=trust_code)
    if of_first_fold and not held_out and not answer.saw_validation:
        return of_first_fold
    if not (held_out and manifest and isinstance(manifest.targets, Target)):
        cause = "The study has no arrays of rows that the model did not train on."
        if answer.saw_validation and not study.settings.ensemble and not answer.retrained:
            cause = "A ridge head is fitted to all the rows, and only --ensemble keeps its held-out predictions."
        raise UsageError(f"{cause} `evaluate` can score a file.")
    target, problem = replace(manifest.targets, threshold=answer.threshold), manifest.problem
    if of_first_fold and problem.output_shape:  # which are beside the guesses, and these cannot be
        return of_first_fold
    held_out = as_answered(study, held_out)
    truth, outputs = (target.decode(problem.shaped(own)) for own in (held_out.truth, held_out.outputs))
    scores = problem.score(target, truth, outputs[..., -target.outputs :], None, None)
    if of_first_fold and "importance" in of_first_fold:  # which takes models that can be run on held-out rows
        scores["importance"] = of_first_fold["importance"]
    return scores


def _score_split(study: StoredStudy, answer: Answer, split: str, *, trust_code: bool = True) -> Scores | None:
    folder = study.folder.data
    manifest = Manifest.read(folder)
    files = manifest.splits.get(split) if manifest else None
    if not manifest or not isinstance(files, Split):
        return None
    pairs = zip(leaves(manifest.targets), manifest.truths_of(folder, split), strict=True)
    truths = [target.decode(stored) for target, stored in pairs]
    history = manifest.history_of(folder, split)
    ends = manifest.rows_of(folder, split)
    if answer.ensemble and split == "validation" and ends is not None:  # the windows that its own scores are of
        kept = manifest.problem.thinned(np.arange(len(ends)), "ensemble")
        truths, ends = [own[kept] for own in truths], ends[kept]
    rows = LabelledRows(files.map(lambda name: folder / name).x, truths, ends, history)
    return score_rows(*on_own_data(study, answer, trust_code), rows)
