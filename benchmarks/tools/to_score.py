"""A real search of the Conv1D that makes the file `reached` at a fixed score: a space, and a script for Optuna."""

import os
import sys
from pathlib import Path

import keras
import optuna

import nas_runner
from benchmarks.tools import plain_fit

TARGET_LOSS = 0.16
workload = plain_fit.workload


def config_of(trial):
    return {"filters": trial.suggest_int("filters", 8, 64), "rate": trial.suggest_float("rate", 1e-4, 1e-1, log=True)}


def watch(epoch, logs):
    if logs["val_loss"] <= TARGET_LOSS:
        Path("reached").touch()


def load_data():
    return nas_runner.Data(*workload.data())


def build(trial):
    return workload.model(config_of(trial))


def fit_options(trial):
    return {"batch_size": workload.BATCH_SIZE, "callbacks": [keras.callbacks.LambdaCallback(on_epoch_end=watch)]}


def objective(trial):
    def report(epoch, logs):
        watch(epoch, logs)
        trial.report(logs["val_loss"], epoch)
        if trial.should_prune():
            raise optuna.TrialPruned

    return plain_fit.best_loss(
        trial.number, config_of(trial), True, [keras.callbacks.LambdaCallback(on_epoch_end=report)]
    )


if __name__ == "__main__":
    plain_fit.limit_threads(1)
    sampler = optuna.samplers.TPESampler(seed=100 * int(os.environ["SEED"]) + int(sys.argv[1]))
    optuna.load_study(study_name="peer", storage="sqlite:///optuna.db", sampler=sampler).optimize(objective)
