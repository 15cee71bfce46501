"""Train finished trials on: those that ran out of time, and the best ones when the study's epochs have grown.

Optuna cannot reopen a trial, so each goes on as a new one that names its parent and takes over its checkpoints.
"""

import logging

import optuna

from nas_runner.jobs.protocol import MAX_EPOCHS, PARENT, Ending, TrainerKind
from nas_runner.options.settings.settings import Settings
from nas_runner.store.rows import TrialRow
from nas_runner.store.study import CONTINUED, StoredStudy
from nas_runner.utils.words import counted

_MOST, _AMONG_THE_BEST = 3, 5
_log = logging.getLogger("nas_runner")


def enqueue(stored: StoredStudy, settings: Settings) -> None:
    """The parents are stored first and the rest can be done again, so that a kill at any point changes nothing."""
    with stored.turn():
        parents = _choose(stored, settings)
        if not parents:
            return
        study = optuna.load_study(study_name=stored.name, storage=stored.storage)
        for parent in sorted(set(parents) - _children(study).keys(), key=parents.index):
            study.enqueue_trial(stored.params(parent), user_attrs={PARENT: parent})
        children, with_checkpoints = _children(study), stored.kept_checkpoints()
        _store(stored, children=[children[parent] for parent in parents])
        for parent in with_checkpoints.keys() & children.keys():
            for path in with_checkpoints[parent]:
                stored.files.move(path, path.with_name(f"{children[parent]}.{path.name.partition('.')[2]}"))


def may_go_on(stored: StoredStudy, order: list[int]) -> set[int]:
    """Pick the complete trials, which `order` ranks, whose checkpoints a later run may need."""
    parents = set(stored.continued())
    return {*_out_of_time(stored, parents), *_best_unspent(stored, order, parents)}


def _choose(stored: StoredStudy, settings: Settings) -> list[int]:
    """Add to the stored list of the trials that are continued, and return it."""
    parents, epochs = stored.continued(), settings.planned_epochs
    order, with_checkpoints = stored.ranked(), stored.kept_checkpoints()
    late = [number for number in _out_of_time(stored, set(parents)) if number in with_checkpoints and number in order]
    for number in late:
        _log.info(f"Trial {number} ran out of time, and now goes on as a new trial.")
    best, given = [], stored.epochs_by_run()
    # Only once for these epochs, or each interruption would have three more trials continued.
    is_due = (stored.result(CONTINUED) or {}).get("epochs") != epochs
    # A runner that is still at work with fewer epochs could take a continuation, and train nothing.
    if is_due and all(given[run] == epochs for run in stored.live_runs()):
        best = [
            n
            for n in _best_unspent(stored, _still_possible(stored, order), set(parents))
            if _gets_more(stored, settings, n)
        ]
    for number in best:
        how = "goes on" if number in with_checkpoints else "has no checkpoint, so it starts again"
        _log.info(f"Trial {number} {how} as a new trial, up to {counted(epochs, 'epoch')}.")
    if late or best:
        _store(stored, parents=[*parents, *late, *best], **({"epochs": epochs} if best else {}))
    return [*parents, *late, *best]


def _store(stored: StoredStudy, **changes: object) -> None:
    stored.set_result(CONTINUED, (stored.result(CONTINUED) or {}) | changes)


def _out_of_time(stored: StoredStudy, parents: set[int]) -> list[int]:
    rows = stored.rows(TrialRow, ["architecture"], ending=Ending.TIME_UP.value)
    return [row.trial for row in rows if row.trial not in parents]


def _best_unspent(stored: StoredStudy, order: list[int], parents: set[int]) -> list[int]:
    """List the best trials that trained to their last epoch. One that stopped early has no use for more."""
    best = [number for number in order if number not in parents][:_AMONG_THE_BEST]
    rows = stored.rows(TrialRow, ["architecture"], trial=best, ending=Ending.COMPLETED.value)
    unspent = {row.trial for row in rows if not TrainerKind.needs_one_epoch(row.trainer)}
    return [number for number in best if number in unspent][:_MOST]


def _still_possible(stored: StoredStudy, order: list[int]) -> list[int]:
    """Leave out the trials with a choice that the space no longer had when it last offered several."""
    if not stored.origin.edited:
        return order
    draws, offered = stored.optuna.draws(), {}
    for own in draws.values():
        for name, draw in own.items():
            if len(choices := getattr(draw.distribution, "choices", ())) > 1:
                offered[name] = choices

    def is_possible(number: int) -> bool:
        return all(draw.value in offered.get(name, [draw.value]) for name, draw in draws.get(number, {}).items())

    return [*filter(is_possible, order)]


def _gets_more(stored: StoredStudy, settings: Settings, number: int) -> bool:
    given = stored.epochs_by_run()[stored.trial_row(number).run]
    own = stored.attributes(number).get(MAX_EPOCHS, given)
    # A space that sets its own epochs keeps them, unless --epochs says otherwise.
    return isinstance(own, int) and own < settings.planned_epochs and (own == given or settings.epochs is not None)


def _children(study: optuna.Study) -> dict[int, int]:
    return {trial.user_attrs[PARENT]: trial.number for trial in study.get_trials(False) if PARENT in trial.user_attrs}
