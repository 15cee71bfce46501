import math

import numpy as np
import optuna
import pytest

from nas_runner.tuning.halving import FOR_AN_ENSEMBLE, Curve, Halving
from nas_runner.tuning.pruners import HalvingPruner

EPOCHS = 54


def replay(curves, direction="minimize", **options):
    """Give the epochs that each trial trains for."""
    study, trained = optuna.create_study(direction=direction, pruner=HalvingPruner(**options)), []
    for curve in curves:
        trial = study.ask()
        for epoch, value in enumerate(curve):
            trial.report(value, epoch)
            if trial.should_prune():
                study.tell(trial, state=optuna.trial.TrialState.PRUNED)
                break
        else:
            study.tell(trial, curve[-1])
        trained.append(epoch + 1)
    return trained


def falling(level):
    return level + 1 / np.arange(1, EPOCHS + 1)


@pytest.mark.parametrize(("direction", "sign"), [("minimize", 1), ("maximize", -1)])
def test_the_second_trial_can_be_cut_and_a_leader_never_is(direction, sign):
    assert replay([sign * falling(level) for level in (1, 2)], direction) == [EPOCHS, 9]
    assert replay([sign * falling(level) for level in (4, 3, 2, 1)], direction) == [EPOCHS] * 4


def test_trials_are_cut_earlier_once_the_curves_show_that_to_be_safe():
    assert replay([falling(level) for level in (1, 2, 3, 4)]) == [EPOCHS, 9, 1, 1]


def test_networks_that_start_slowly_are_not_judged_by_their_first_epochs():
    levels = np.random.default_rng(0).random(30)
    levels[-1] = -1
    # For two epochs the better one is, the worse it looks.
    trained = replay([[9 - level, 8 - level, *falling(level)[2:]] for level in levels])
    assert min(trained) >= 3
    assert trained[-1] == EPOCHS
    assert sum(trained) < 0.4 * EPOCHS * len(levels)


def test_a_warmup_holds_and_a_loss_that_is_no_number_is_the_worst():
    assert replay([falling(1), falling(2)], warmup=20) == [EPOCHS, 21]
    assert replay([falling(1), [math.nan] * EPOCHS, falling(0)]) == [EPOCHS, 9, EPOCHS]


def test_a_trial_that_was_behind_at_a_rung_stays_if_it_has_caught_up():
    peers = [Curve([1 / 6, 0.3, 1], [2, 1.5, 1], is_whole=True)]
    assert Halving().should_stop(Curve([1 / 6, 0.3], [3, 1.6]), peers)
    assert not Halving().should_stop(Curve([1 / 6, 0.3], [3, 1.4]), peers)


def test_an_ensemble_keeps_the_better_half():
    peers = [Curve([0.2, 0.6, 1], [loss] * 3, is_whole=True) for loss in range(5)]
    stops = [FOR_AN_ENSEMBLE.should_stop(Curve([0.2], [loss]), peers) for loss in (1.5, 2.5)]
    assert stops == [False, True]
    assert not FOR_AN_ENSEMBLE.should_stop(Curve([0.2], [9]), peers[:1])


def test_curves_with_one_report_for_two_rungs_do_not_open_the_first():
    peers = [Curve([0.2, 0.6, 1], [5 + n, 2, 1 - n / 9], is_whole=True) for n in range(4)]
    assert not Halving().should_stop(Curve([1 / 54], [99]), peers)
