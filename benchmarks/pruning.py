"""Replay recorded learning curves through pruners, for equal time: python -m benchmarks.pruning FOLDER"""

import argparse
import math
from concurrent.futures import ProcessPoolExecutor
from itertools import product
from pathlib import Path

import numpy as np
import optuna
import pandas as pd

from benchmarks.measure import print_table
from nas_runner.tuning.pruners import HalvingPruner

BUDGETS = (6, 12)  # in mean full trainings
PRUNERS = {"Optuna's default": optuna.pruners.MedianPruner, "ours": HalvingPruner}


def read(path):
    """Give each configuration's best loss so far at each epoch, and the share of a mean training that one costs."""
    table = pd.read_csv(path)
    values = table.filter(regex=r"^epoch_\d+$").to_numpy(float)
    rises = np.nanmedian(values[:, -1]) > np.nanmedian(values[:, 0])  # an accuracy
    losses = np.minimum.accumulate(np.where(np.isfinite(values), -values if rises else values, np.inf), axis=1)
    seconds = table.seconds_per_epoch.fillna(1).to_numpy()
    return losses, seconds / seconds.mean() / losses.shape[1]


def replay(losses, costs, pruner, seed):
    """Train random configurations one after another, and give the best loss of a kept trial at each budget."""
    study = optuna.create_study(pruner=pruner, sampler=optuna.samplers.RandomSampler())
    spent, best, found = 0.0, math.inf, []
    for row in np.random.default_rng(seed).permutation(len(losses)):
        trial, latest = study.ask(), math.inf
        for epoch, loss in enumerate(losses[row]):
            spent += costs[row]
            if spent > BUDGETS[len(found)]:
                found.append(min(best, latest))  # a trial that the clock cuts short keeps its model
                if len(found) == len(BUDGETS):
                    return found
            trial.report(latest := loss, epoch)
            if not math.isfinite(loss) or (epoch + 1 < losses.shape[1] and trial.should_prune()):
                study.tell(trial, state=optuna.trial.TrialState.PRUNED)
                break
        else:
            study.tell(trial, latest)
            best = min(best, latest)
    return found + [best] * (len(BUDGETS) - len(found))


def regrets(path, pruner, orders):
    """0 is the best configuration's loss, and 1 the median one's or worse."""
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    losses, costs = read(path)
    found = np.array([replay(losses, costs, PRUNERS[pruner](), seed) for seed in range(orders)])
    least, median = losses[:, -1].min(), np.median(losses[:, -1])
    return np.clip((found - least) / (median - least), 0, 1)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="of CSV files with seconds_per_epoch, and epoch_1 and so on")
    parser.add_argument("--orders", type=int, default=40)
    arguments = parser.parse_args()
    paths = sorted(arguments.folder.glob("*.csv"))
    with ProcessPoolExecutor() as pool:
        runs = [pool.submit(regrets, path, name, arguments.orders) for path, name in product(paths, PRUNERS)]
    found = np.array([run.result() for run in runs]).reshape(len(paths), len(PRUNERS), arguments.orders, -1)
    rows = []
    for name, (theirs, ours) in [*zip((path.stem for path in paths), found, strict=True), ("mean", found.mean(axis=0))]:
        errors = (ours - theirs * ours.mean(0) / theirs.mean(0)).std(0) / theirs.mean(0) / math.sqrt(len(ours))
        cells = zip(theirs.mean(0), ours.mean(0), errors, strict=True)
        rows.append([name, *(text for a, b, e in cells for text in (f"{a:.2f}", f"{b:.2f}", f"{b / a:.2f} ± {e:.2f}"))])
    print_table(["task", *(f"{name} after {budget}" for budget in BUDGETS for name in (*PRUNERS, "ratio"))], rows)


if __name__ == "__main__":
    main()
