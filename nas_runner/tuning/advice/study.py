"""Gather a stored study's trials, and give all the advice that they bear out."""

import math
from collections.abc import Iterator

from optuna.trial import TrialState

from nas_runner.api.results import Advice, Retrained
from nas_runner.jobs.protocol import MAX_EPOCHS, Ending, TrainerKind
from nas_runner.options.defaults import AUTO
from nas_runner.store.curves import curves_of
from nas_runner.store.rows import TrialRow
from nas_runner.store.study import StoredStudy
from nas_runner.tuning.advice.effects import Tried
from nas_runner.tuning.advice.parameters import advice_on_parameters
from nas_runner.tuning.advice.winner import is_still_improving, lead_in_reruns, wavering
from nas_runner.utils.words import plain_number

_MOST_TRIALS = 600  # the best and the latest, so that a long study is summed up as quickly as a short one
_LEADERS = 3
_NO_VERDICT = (Ending.DUPLICATE, Ending.ENDED_ELSEWHERE, Ending.INFEASIBLE, Ending.KILLED_RUNNER)


def advice_for(study: StoredStudy, retrained: Retrained | None) -> list[Advice]:
    """`auto` gets none, since its ranges and epochs are not the user's to set. Nor do several objectives."""
    if len(study.directions) > 1 or (study.key and study.settings.space == AUTO):
        return []
    found = advice_on_parameters(tried_in(study))
    superseded = study.superseded()
    leaders = [number for number in study.ranked() if number not in superseded][:_LEADERS]
    if study.key and len(leaders) == _LEADERS:
        curves = {number: _losses(study, number) for number in leaders}
        found += _on_epochs(study, curves)
        if not study.settings.ensemble:  # which has no single winner
            found += _on_reruns(retrained) if retrained else _on_lead(study, curves)
    return found


def tried_in(study: StoredStudy) -> list[Tried]:
    """Rank complete trials by their first value, then pruned ones by how far they came, and failed ones last."""
    draws, values, superseded = study.optuna.draws(), study.optuna.values(), study.superseded()
    rows = {row.trial: row for row in study.rows(TrialRow, ["architecture", "pipeline", "params"])}
    epochs, sign = study.epochs_by_run(), -1 if study.directions[0] == "maximize" else 1
    metric, found = study.settings.metric[0] if study.key else "", []
    for number, state in study.optuna.states().items():
        row = rows.get(number, TrialRow(number))
        if number not in draws or number in superseded or not state.is_finished() or row.ending in _NO_VERDICT:
            continue
        standing: tuple[float, ...] = (2,)
        if number in values:
            standing = (0, sign * values[number][0])
        elif state is TrialState.PRUNED:
            last = (row.metrics or {}).get(metric)
            standing = (1, -(row.epochs or 0), math.inf if last is None else sign * last)
        found.append(Tried(number, draws[number], standing, state is TrialState.FAIL, epochs.get(row.run, 0)))
    best = {trial.number for trial in sorted(found, key=lambda trial: trial.standing)[:5]}
    step = math.ceil(len(found) / _MOST_TRIALS)
    return [trial for place, trial in enumerate(found) if place % step == 0 or trial.number in best]


def _losses(study: StoredStudy, number: int) -> list[float]:
    """Give the curve of a trial's first fold, turned so that lower is better."""
    objective, first = study.settings.objective, curves_of(study, number).get(0, {})
    if MAX_EPOCHS not in study.attributes(number) or not TrainerKind.takes_steps(study.trial_row(number).trainer):
        return []
    values = [epoch.metrics.get(objective.metric) for epoch in first.values()]
    return [-value if objective.maximize else value for value in values if value is not None]


def _on_epochs(study: StoredStudy, curves: dict[int, list[float]]) -> Iterator[Advice]:
    epochs = study.settings.planned_epochs
    improving = [
        number
        for number, losses in curves.items()
        if study.trial_row(number).ending == Ending.COMPLETED
        and study.attributes(number).get(MAX_EPOCHS) == epochs
        and is_still_improving(losses)
    ]
    if len(improving) > 1 and next(iter(curves)) in improving:
        yield Advice(
            kind="still-improving",
            names=[],
            text=f"The best trials ({', '.join(map(str, improving))}) were still improving at their last epoch.",
            next_step=f"{study.command('resume', '--epochs', str(2 * epochs))} gives them more.",
        )


def _on_lead(study: StoredStudy, curves: dict[int, list[float]]) -> Iterator[Advice]:
    (winner, second, *_), values = curves, study.optuna.values()
    lead = abs(values[winner][0] - values[second][0])
    noise = math.hypot(wavering(curves[winner]), wavering(curves[second])) / math.sqrt(study.settings.folds or 1)
    if 0 < lead < noise:
        yield Advice(
            kind="noise",
            names=[],
            text=f"Trial {winner} leads trial {second} by {plain_number(lead, 2)}, but their scores waver by "
            f"{plain_number(noise, 2)} from epoch to epoch, so another seed could reverse that.",
            next_step=f"{study.command('retrain')} trains the best trials with new seeds, to tell them apart.",
        )


def _on_reruns(retrained: Retrained) -> Iterator[Advice]:
    rerun = {own["trial"]: own for own in retrained["candidates"] if own["mean"] is not None}
    winner = rerun.pop(retrained["trial"], None)
    if not (winner and rerun):
        return
    second = min(rerun.values(), key=lambda own: abs((own["mean"] or 0) - (winner["mean"] or 0)))
    if verdict := lead_in_reruns(winner, second):
        lead, is_real = verdict
        yield Advice(
            kind="lead" if is_real else "noise",
            names=[],
            text=f"Over {len(winner['reruns'])} seeds, trial {winner['trial']} leads trial {second['trial']} by "
            f"{plain_number(lead, 2)}, which is {'more than' if is_real else 'within'} the noise between seeds.",
            next_step="Use the winner." if is_real else "Either will do, so take the smaller or the faster.",
        )
