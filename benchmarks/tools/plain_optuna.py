"""A workload in plain Optuna with `clear_session`, in one process or several. Prints the best loss."""

import argparse
import importlib
import os
import subprocess
import sys

import optuna

STORAGE = "sqlite:///optuna.db"

workload = importlib.import_module(f"benchmarks.workloads.{os.environ['WORKLOAD']}")


def work(trials, threads):
    import keras
    import tensorflow as tf

    if threads:
        tf.config.threading.set_intra_op_parallelism_threads(threads)
        tf.config.threading.set_inter_op_parallelism_threads(threads)
    train, validation = workload.data()

    def objective(trial):
        keras.backend.clear_session()
        keras.utils.set_random_seed(int(os.environ["SEED"]) * 1000 + trial.number)
        config = workload.CONFIGS[trial.number]
        model = workload.model({name: trial.suggest_int(name, value, value) for name, value in config.items()})
        options = {"epochs": workload.EPOCHS, "batch_size": workload.BATCH_SIZE, "verbose": 0}
        return min(model.fit(*train, validation_data=validation, **options).history["val_loss"])

    optuna.load_study(study_name="peer", storage=STORAGE).optimize(objective, n_trials=trials)


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("--processes", type=int, default=1)
    parser.add_argument("--worker", type=int, help="run this many trials of the existing study")
    arguments = parser.parse_args()
    if arguments.worker:
        return work(arguments.worker, threads=1)
    study = optuna.create_study(study_name="peer", storage=STORAGE)
    if arguments.processes == 1:
        work(len(workload.CONFIGS), threads=None)
    else:
        shares = [len(workload.CONFIGS[first :: arguments.processes]) for first in range(arguments.processes)]
        workers = [subprocess.Popen([sys.executable, __file__, "--worker", str(share)]) for share in shares if share]
        if any([worker.wait() for worker in workers]):  # noqa: C419 (wait for all)
            sys.exit(1)
    return print(study.best_value)


if __name__ == "__main__":
    main()
