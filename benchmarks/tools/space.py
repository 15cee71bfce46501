"""A workload as a nas-runner space."""

import importlib
import os

import nas_runner

workload = importlib.import_module(f"benchmarks.workloads.{os.environ['WORKLOAD']}")


def load_data():
    return nas_runner.Data(*workload.data())


def build(trial):
    config = workload.CONFIGS[trial.number % len(workload.CONFIGS)]
    return workload.model({name: trial.suggest_int(name, value, value) for name, value in config.items()})


def fit_options(trial):
    return {"batch_size": workload.BATCH_SIZE}
