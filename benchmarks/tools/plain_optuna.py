"""A workload in plain Optuna with `clear_session`, in one process or several. Prints the best loss."""

import argparse
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import optuna

from benchmarks.tools.plain_fit import best_loss, limit_threads, workload

STORAGE = "sqlite:///optuna.db"


def work(trials, tuned):
    def objective(trial):
        config = workload.CONFIGS[trial.number]
        return best_loss(
            trial.number, {name: trial.suggest_int(name, value, value) for name, value in config.items()}, tuned
        )

    optuna.load_study(study_name="peer", storage=STORAGE).optimize(objective, n_trials=trials)


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("--processes", type=int, default=1)
    parser.add_argument("--trials", type=int, default=len(workload.CONFIGS))
    parser.add_argument("--tuned", action="store_true")
    parser.add_argument("--fresh", action="store_true", help="a new interpreter for each trial")
    parser.add_argument("--worker", type=int, help="run this many trials of the existing study")
    arguments = parser.parse_args()
    if arguments.worker:
        limit_threads(1)
        return work(arguments.worker, arguments.tuned)
    study, trials = optuna.create_study(study_name="peer", storage=STORAGE), arguments.trials
    if arguments.processes == 1:
        work(trials, arguments.tuned)
    else:
        shares = (
            [1] * trials
            if arguments.fresh
            else [len(range(first, trials, arguments.processes)) for first in range(arguments.processes)]
        )
        commands = [[sys.executable, __file__, *sys.argv[1:], "--worker", str(share)] for share in shares if share]
        with ThreadPoolExecutor(arguments.processes) as pool:
            list(pool.map(subprocess.check_call, commands))
    return print(study.best_value)


if __name__ == "__main__":
    main()
