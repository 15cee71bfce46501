"""Commands that start a search, or go on with one."""

import importlib
import sys
from contextlib import nullcontext
from pathlib import Path
from typing import Annotated, Any

import typer

import nas_runner
from nas_runner import defaults
from nas_runner.cli import options as o
from nas_runner.cli.printing import interruptible, print_document, print_path
from nas_runner.defaults import STORAGE
from nas_runner.utils.hiding import hidden


def search(
    space: o.Space,
    data: o.Data = None,
    target: o.Target = None,
    trials: o.Trials = None,
    epochs: o.Epochs = None,
    metric: o.Metric = None,
    study: o.StudyName = None,
    timeout: o.Timeout = None,
    task: o.Task = None,
    test_data: o.TestData = None,
    drop: o.Drop = None,
    na_value: o.NaValue = None,
    window: o.Window = None,
    horizon: o.Horizon = None,
    cache: o.Cache = None,
    validation_split: o.ValidationSplit = None,
    validation_data: o.ValidationData = None,
    split: o.Split = None,
    group: o.Group = None,
    folds: o.Folds = None,
    direction: o.Direction = None,
    enqueue: o.Enqueue = None,
    sampler: o.Sampler = None,
    pruner: o.Pruner = None,
    pruner_warmup: o.PrunerWarmup = None,
    patience: o.Patience = None,
    seed: o.Seed = None,
    workers: o.Workers = None,
    isolation: o.Isolation = None,
    gpus: o.Gpus = None,
    trials_per_gpu: o.TrialsPerGpu = None,
    ray: o.Ray = None,
    lease: o.Lease = None,
    max_params: o.MaxParams = None,
    max_latency_ms: o.MaxLatency = None,
    trial_timeout: o.TrialTimeout = None,
    memory_limit: o.MemoryLimit = None,
    keep: o.Keep = None,
    on_slow_host: o.OnSlowHost = None,
    storage: o.Storage = STORAGE,
    quiet: o.Quiet = False,
    json: o.Json = False,
) -> None:
    """Start a study, or go on with it if it exists.

    For example: nas-runner search mlp --data sales.csv --target price
    """
    _run_search("search", **locals())


def resume(
    study: o.Study,
    trials: o.Trials = None,
    timeout: o.Timeout = None,
    enqueue: o.Enqueue = None,
    test_data: o.TestData = None,
    workers: o.Workers = None,
    isolation: o.Isolation = None,
    gpus: o.Gpus = None,
    trials_per_gpu: o.TrialsPerGpu = None,
    ray: o.Ray = None,
    lease: o.Lease = None,
    trial_timeout: o.TrialTimeout = None,
    memory_limit: o.MemoryLimit = None,
    keep: o.Keep = None,
    on_slow_host: o.OnSlowHost = None,
    storage: o.Storage = STORAGE,
    quiet: o.Quiet = False,
    json: o.Json = False,
) -> None:
    """Go on with a study, under its stored settings."""
    _run_search("resume", **locals())


def new(
    space: Annotated[str, typer.Argument(metavar="SPACE", help="conv1d, conv2d, mlp or rnn.")],
    output: Annotated[Path, typer.Argument(metavar="FILE.py", help="Where to write it.")],
    storage: o.UnusedStorage = STORAGE,
    json: o.Json = False,
) -> None:
    """Copy a bundled space, to edit it."""
    print_document(nas_runner.new(space, output), print_path, json)


def _run_search(command: str, json: bool, **arguments: Any) -> None:
    from nas_runner.isolation.head_start import head_start

    forks = command == "search" and arguments["isolation"] in (None, "fork") and sys.platform == "linux"
    with interruptible(json), head_start(defaults.PROGRAM) if forks else nullcontext():
        # optuna-dashboard would import scikit-learn, and hold trials up for a second. We compute no importances here.
        with hidden("sklearn"):
            importlib.import_module("optuna.importance")
        result = getattr(nas_runner, command)(**arguments)
    from nas_runner.views.study import print_closing

    print_document(result, print_closing, json)
