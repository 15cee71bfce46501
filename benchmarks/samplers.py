"""Samplers on tables of trained architectures, and on test functions: python -m benchmarks.samplers FOLDER

FOLDER holds nb201_cifar10.csv and nas_bench_macro.csv. A sampler sees one run's accuracy. The gap is that between the
mean accuracy of the architecture that looked best and the table's highest, in points.
"""

import argparse
import warnings
from concurrent.futures import ProcessPoolExecutor
from functools import cache
from itertools import product
from pathlib import Path

import numpy as np
import optuna
import pandas as pd

import nas_runner
from benchmarks.measure import print_table

TABLES = {"nb201_cifar10": (6, "test_acc_run"), "nas_bench_macro": (8, "test_acc_seed0")}
FUNCTIONS = {
    "sphere": lambda x: ((x - 1) ** 2).sum(),
    "rosenbrock": lambda x: (100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2).sum(),
    "rastrigin": lambda x: ((x - 1) ** 2 + 10 - 10 * np.cos(2 * np.pi * x)).sum(),
}
SAMPLERS = {"random": optuna.samplers.RandomSampler, "TPE": optuna.samplers.TPESampler}
SAMPLERS["evolution"] = nas_runner.EvolutionSampler
MARKS = (50, 100)


@cache
def table_of(folder, name):
    edges, seen = TABLES[name]
    frame = pd.read_csv(folder / f"{name}.csv")
    choices = {column: sorted(set(frame[column].tolist())) for column in frame.columns[:edges]}
    scores = zip(frame[seen], frame.test_acc_mean.max() - frame.test_acc_mean, strict=True)
    return choices, dict(zip(frame[list(choices)].itertuples(index=False, name=None), scores, strict=True))


def gaps(folder, problem, sampler, seed):
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    warnings.simplefilter("ignore")
    study, results = optuna.create_study(direction="maximize", sampler=SAMPLERS[sampler](seed=seed)), []
    for _ in range(MARKS[-1]):
        trial = study.ask()
        if problem in TABLES:
            choices, scores = table_of(folder, problem)
            results.append(scores[tuple(trial.suggest_categorical(name, own) for name, own in choices.items())])
        else:
            value = FUNCTIONS[problem](np.array([trial.suggest_float(f"x{axis}", -5, 5) for axis in range(6)]))
            results.append((-value, value))
        study.tell(trial, results[-1][0])
    return [max(results[:mark], key=lambda result: result[0])[1] for mark in MARKS]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--seeds", type=int, default=100, help="for the tables; the functions get a fifth")
    parser.add_argument("--first-seed", type=int, default=0)
    arguments, rows = parser.parse_args(), []
    with ProcessPoolExecutor() as pool:
        for problem, sampler in product([*TABLES, *FUNCTIONS], SAMPLERS):
            seeds = range(
                arguments.first_seed, arguments.first_seed + arguments.seeds // (1 if problem in TABLES else 5)
            )
            found = np.array(
                [*pool.map(gaps, *zip(*product([arguments.folder], [problem], [sampler], seeds), strict=True))]
            )
            errors = found.std(axis=0) / len(found) ** 0.5
            rows.append(
                [problem, sampler, *(f"{a:.3g} ± {b:.2g}" for a, b in zip(found.mean(axis=0), errors, strict=True))]
            )
    print_table(["problem", "sampler", *(f"after {mark}" for mark in MARKS)], rows)


if __name__ == "__main__":
    main()
