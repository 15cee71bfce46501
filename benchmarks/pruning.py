"""Replay recorded learning curves through pruners: python -m benchmarks.pruning --data FOLDER --curves FILE.json"""

import argparse
import json
import math
import random
import statistics
import tempfile
from pathlib import Path

import optuna
from optuna import pruners

import nas_runner
from benchmarks.measure import print_table

SETS = {
    "benchmark-tables/churn.csv": "mlp",
    "benchmark-tables/concrete.csv": "mlp",
    "benchmark-tables/segment.csv": "mlp",
    "benchmark-tables/cpu_act.csv": "mlp",
    "timeseries/ECG200/ECG200_TRAIN.tsv": "conv1d",
    "timeseries/RacketSports/RacketSports_TRAIN.ts": "conv1d",
}
TRIALS, ORDERS, REPORTS, SAFE_STEPS = 20, 20, 25, 150


def percentile(share, startup=5):
    return lambda warmup: pruners.PercentilePruner(
        share, n_startup_trials=startup, n_warmup_steps=warmup, n_min_trials=min(3, startup)
    )


# Each with the share of a trial's epochs in which it is safe.
PRUNERS = {
    "median, safe for a tenth": (percentile(50), 0.1),
    "median, safe for a quarter": (percentile(50), 0.25),
    "median, safe for a half": (percentile(50), 0.5),
    "median from the third trial, safe for a quarter": (percentile(50, 2), 0.25),
    "median from the fourth trial, safe for a quarter": (percentile(50, 3), 0.25),
    "best quarter, safe for a quarter": (percentile(25), 0.25),
    "best three quarters, safe for a tenth": (percentile(75), 0.1),
    "successive halving, safe for a quarter": (lambda warmup: pruners.SuccessiveHalvingPruner(warmup, 3), 0.25),
}


def record(space, data):
    """Give each trial's validation losses and its steps an epoch, with no pruning."""
    with tempfile.TemporaryDirectory() as folder:
        where = {"study": "s", "storage": f"sqlite:///{folder}/s.db"}
        nas_runner.search(space, data=data, trials=TRIALS, sampler="random", pruner="none", seed=0, quiet=True, **where)
        trials = nas_runner.timings(**where).groupby("trial")
        return [{"losses": list(own.val_loss), "steps": int(own.steps.iloc[0])} for _, own in trials]


def replay(curves, make, safe_share):
    """Give the epochs that each trial trains for, when they run one after another."""
    epochs = max(len(curve["losses"]) for curve in curves)
    warmup, every = max(2, math.ceil(safe_share * epochs)), math.ceil(epochs / REPORTS)
    study, trained = optuna.create_study(pruner=make(warmup)), []
    for curve in curves:
        trial, losses = study.ask(), curve["losses"]
        for done in (*range(every, len(losses), every), len(losses)):
            trial.report(min(losses[:done]), done - 1)
            if warmup < done < len(losses) and done * curve["steps"] >= SAFE_STEPS and trial.should_prune():
                study.tell(trial, state=optuna.trial.TrialState.PRUNED)
                break
        else:
            study.tell(trial, min(losses))
        trained.append(done)
    return trained


def judge(curves, make, safe_share):
    """Give the share of all epochs that is trained, whether the winner is cut, and the loss over the winner's."""
    trained, bests = replay(curves, make, safe_share), [min(curve["losses"]) for curve in curves]
    kept = [best for best, curve, done in zip(bests, curves, trained, strict=True) if done == len(curve["losses"])]
    return sum(trained) / sum(len(curve["losses"]) for curve in curves), min(kept) > min(bests), min(kept) / min(bests)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="holds benchmark-tables/ and timeseries/")
    parser.add_argument("--curves", type=Path, required=True, help="the curves are recorded once, into this file")
    arguments = parser.parse_args()
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    recorded = json.loads(arguments.curves.read_text()) if arguments.curves.exists() else {}
    for file in (file for file in SETS if file not in recorded):
        recorded[file] = record(SETS[file], arguments.data / file)
        arguments.curves.write_text(json.dumps(recorded))
    orders = [random.Random(seed).sample(each, len(each)) for each in recorded.values() for seed in range(ORDERS)]
    rows = []
    for name, pruner in PRUNERS.items():
        trained, cut, ratios = zip(*(judge(curves, *pruner) for curves in orders), strict=True)
        shares = statistics.fmean(trained), statistics.fmean(cut), statistics.geometric_mean(ratios) - 1
        rows.append([name, *(f"{share:.1%}" for share in shares)])
    print_table(["pruner", "epochs trained", "winner cut", "loss above the winner's"], rows)


if __name__ == "__main__":
    main()
