"""A workload as a nas-runner space. See `workloads.write_space`."""

import workload

import nas_runner


def load_data():
    return nas_runner.Data(*workload.data())


def build(trial):
    config = workload.CONFIGS[trial.number % len(workload.CONFIGS)]
    return workload.model({name: trial.suggest_int(name, value, value) for name, value in config.items()})


def fit_options(trial):
    return {"batch_size": workload.BATCH_SIZE}
