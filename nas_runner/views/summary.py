"""Sum a study up, as the documents that `list` and `show` return."""

from collections import Counter
from collections.abc import Collection
from typing import cast

from optuna.trial import TrialState

from nas_runner.answer.baselines import baseline_of
from nas_runner.answer.current import answer_of, newer_choice
from nas_runner.answer.files import data_of
from nas_runner.api.results import (
    AnswerSummary,
    Diagnosis,
    FailedTrial,
    ListedStudy,
    Params,
    Run,
    ScoredTrial,
    Study,
    StudyHeading,
    TestScores,
)
from nas_runner.data.manifest import Manifest
from nas_runner.data.targets import Target
from nas_runner.jobs.protocol import MAX_EPOCHS, PARENT, PHASES, Ending, TrainerKind
from nas_runner.options.defaults import FROM_SCRIPT
from nas_runner.options.settings.settings import WITHOUT_FLAGS
from nas_runner.store.ranking import pareto_front, ranked
from nas_runner.store.rows import RunRow, TrialRow
from nas_runner.store.study import StoredStudy
from nas_runner.tuning.advice.study import advice_for
from nas_runner.tuning.samplers.kind import sampler_kind
from nas_runner.tuning.samplers.wrapper import is_enqueued
from nas_runner.tuning.starts import stored_starts
from nas_runner.utils.stored import Document, to_stored
from nas_runner.utils.words import counted, first_few

_TOP = 5


def overview(study: StoredStudy) -> ListedStudy:
    values = study.optuna.values()
    best = next(iter(ranked(values, study.directions)), None)
    return {**_heading(study), "best": None if best is None else {"trial": best, "value": values[best][0]}}


def summarise(study: StoredStudy, health: Diagnosis) -> Study:
    heading, values, kept = _heading(study), study.optuna.values(), study.kept_models()
    rows = {row.trial: row for row in study.rows(TrialRow, leave_out=("architecture", "pipeline"))}

    def scored(number: int) -> ScoredTrial:
        return _scored(study, rows.get(number, TrialRow(number)), values[number], number in kept)

    order = ranked(values, study.directions)
    best = order[0] if order else None
    front = pareto_front(values, study.directions) if len(study.directions) > 1 else []
    failed = [number for number, state in study.optuna.states().items() if state == TrialState.FAIL]
    trainers = Counter((row.trainer, row.trainer_reason) for row in rows.values() if row.trainer)
    answer = answer_of(study)
    manifest = data_of(study, answer)[0] if answer else study.manifest
    ensemble, retrained = (answer.ensemble, answer.retrained) if answer else (None, None)
    test = answer and answer.test and {"trial": answer.trial, "retrained": bool(retrained), **answer.test}
    about: AnswerSummary | None = None
    if answer:
        about = {"models": len(answer.members), "trials": answer.trials, "predicts": _predicts(manifest)}
        if quantiles := study.settings.quantiles:
            about["predicts"] += f", with the quantiles {first_few([*map(str, quantiles)], 9)}"
    superseded = study.superseded()  # each ties with its continuation, if that has gained nothing
    warnings = _warnings(
        study,
        heading["trials"]["finished"],
        [values[n] for n in order if n not in superseded],
    )
    warnings += _unlike_budgets(study, [rows[number] for number in order if number in rows])
    if (
        ensemble
        and not retrained
        and all(rows[member["trial"]].ending == Ending.TIME_UP for member in ensemble["members"])
    ):
        warnings.append("The time was up before any member had finished training. Resume with a longer --timeout.")
    if answer and answer.later_data and newer_choice(study, answer):
        warnings.append(
            "The search has found a better answer since the one in use was fitted to later data. "
            f"{study.command('retrain', '--data', 'FILE')} fits that one."
        )
    return {
        **heading,
        "best": None if best is None else scored(best),
        "storage": str(study.location),
        "folder": str(study.folder.path) if study.key else None,
        "settings": _as_flags(to_stored(study.settings)) if study.key else {},
        "classes": manifest and manifest.classes,
        "top": [scored(number) for number in order[:_TOP]],
        "pareto_front": [scored(number) for number in front],
        "answer": about,
        "ensemble": ensemble,
        "baseline": baseline_of(study, answer) if answer else None,
        "retrained": retrained,
        "test": cast(TestScores | None, test),
        "advice": advice_for(study, retrained),
        "warnings": warnings,
        "failures": [_failed(study, rows.get(number, TrialRow(number))) for number in failed],
        "trainers": [
            {"trainer": name, "trainer_reason": why, "trials": count} for (name, why), count in trainers.most_common()
        ],
        "phase_seconds": phase_seconds(rows.values()),
        "runs": [_run(row) for row in study.rows(RunRow)],
        "health": health,
    }


def _predicts(manifest: Manifest | None) -> str:
    if manifest is None or not isinstance(target := manifest.targets, Target):
        return "predicts what its script trained it to" if manifest is None else "predicts several outputs"
    layout = manifest.problem.layout
    if layout.forecast:
        return f"forecasts {first_few([*layout.forecast.targets], 8)} for {counted(layout.forecast.steps, 'step')}"
    named = (layout.table or layout).target
    if target.classes:
        return f"predicts {f'{named.name}, as ' if named else ''}one of {len(target.classes):,} classes"
    return f"predicts {named.name if named else counted(target.outputs, 'number')}"


def phase_seconds(rows: Collection[TrialRow]) -> dict[str, float]:
    return {phase: sum((row.phase_seconds or {}).get(phase, 0.0) for row in rows) for phase in PHASES}


def params_of(study: StoredStudy, row: TrialRow) -> Params:
    return row.params if row.ending and row.params is not None else study.params(row.trial)


def _heading(study: StoredStudy) -> StudyHeading:
    states, settings = study.optuna.state_counts(), study.settings if study.key else None
    # Optuna has no state for infeasible trials. An objective's are complete there, and others pruned.
    infeasible = [row.trial for row in study.rows(TrialRow, ending=Ending.INFEASIBLE.value)]
    by_number = study.optuna.states() if infeasible else {}
    feasible = states - Counter(by_number[number] for number in infeasible if number in by_number)
    finished = sum(count for state, count in states.items() if state.is_finished())
    names = settings.metric if settings else [None] * len(study.directions)
    return {
        "study": study.name,
        "space": settings.space if settings else None,
        "metric": names[0],
        "direction": study.directions[0],
        "objectives": [{"metric": name, "direction": way} for name, way in zip(names, study.directions, strict=True)],
        "trials": {
            "total": finished if _is_used_up(study, finished) else study.total_trials() if settings else None,
            "finished": finished,
            "complete": feasible[TrialState.COMPLETE],
            "pruned": feasible[TrialState.PRUNED],
            "infeasible": len(infeasible),
            "failed": states[TrialState.FAIL],
            "running": states[TrialState.RUNNING],
            "waiting": states[TrialState.WAITING],
        },
    }


def _is_used_up(study: StoredStudy, finished: int) -> bool:
    return study.result("used_up") == {"trials": finished}


def _scored(study: StoredStudy, row: TrialRow, values: list[float], model_kept: bool) -> ScoredTrial:
    own = {"params": params_of(study, row), "value": values[0], "values": values, "model_kept": model_kept}
    attributes = study.attributes(row.trial) if row.trainer else {}
    own |= {name: value if isinstance(value := attributes.get(name), int) else None for name in (MAX_EPOCHS, PARENT)}
    return cast(ScoredTrial, _picked(vars(row) | own, ScoredTrial))


def _unlike_budgets(study: StoredStudy, ranking: list[TrialRow]) -> list[str]:
    """Say which of the ranked trials did not have the same chance."""
    given, best_of = study.epochs_by_run(), dict[int, int]()
    for row in ranking:
        if row.run in given and row.trainer and not TrainerKind.needs_one_epoch(row.trainer):
            best_of.setdefault(given[row.run], row.trial)
    # By the trials' own epochs, which a space may set for itself whatever the study gives.
    own = {study.attributes(trial).get(MAX_EPOCHS, epochs): trial for epochs, trial in best_of.items()}
    warnings = []
    if len(own) > 1:
        each = ", ".join(f"trial {trial} with {epochs}" for epochs, trial in sorted(own.items()))
        warnings.append(f"The trials did not all get the same number of epochs. The best of each kind: {each}.")
    continued = study.superseded()
    late = [row.trial for row in ranking[:_TOP] if row.ending == Ending.TIME_UP and row.trial not in continued]
    if late and len(ranking) > 1:
        which = " and ".join(f"trial {trial}" for trial in late)
        warnings.append(f"Among the best trials, {which} ran out of time and so trained less.")
    return warnings


def _failed(study: StoredStudy, row: TrialRow) -> FailedTrial:
    return cast(FailedTrial, _picked(vars(row) | {"params": params_of(study, row)}, FailedTrial))


def _run(row: RunRow) -> Run:
    return cast(Run, _picked(vars(row) | {"settings": _as_flags(row.settings)}, Run))


def _picked(fields: Document, document: type) -> Document:
    return {name: fields[name] for name in document.__annotations__}


def _as_flags(settings: Document) -> Document:
    flags = {name: value for name, value in settings.items() if name not in WITHOUT_FLAGS}
    return {name: list(value) if isinstance(value, tuple) else value for name, value in flags.items()}


def _warnings(study: StoredStudy, finished: int, values: list[list[float]]) -> list[str]:
    warnings, tied = [], sum(own == values[0] for own in values)
    if not values and study.optuna.state_counts()[TrialState.COMPLETE]:
        warnings.append("No trial has finite values and meets its constraints, so there is no best one.")
    if study.key and study.settings.ensemble:  # which has no single winner, and gains from trials that differ
        return warnings
    if tied > 1:
        warnings.append(
            f"{tied} trials tie for the best score, so the winner among them is arbitrary.{_tie_cure(study)}"
        )
    sampler = study.settings.sampler if study.key else FROM_SCRIPT
    random_trials = 0 if sampler == FROM_SCRIPT else sampler_kind(sampler).random_trials
    if 0 < finished <= random_trials and not _is_used_up(study, finished) and not _began_with_choices(study):
        warnings.append(
            f"The sampler ({sampler}) draws its first {random_trials} trials at random, so it has not yet learned from "
            "any result. Give it more --trials."
        )
    return warnings


def _began_with_choices(study: StoredStudy) -> bool:
    """Say whether some trials were not drawn at all, since they came from another study, a portfolio or --enqueue."""
    return bool(stored_starts(study).params) or any(is_enqueued(study.stored_trial(n)) for n in study.optuna.states())


def _tie_cure(study: StoredStudy) -> str:
    if study.key is None or study.trial_row(study.ranked()[0]).parameters is None:
        return ""
    return f" {study.command('retrain')} trains them again to tell them apart."
