"""What measuring costs a search and a plain `fit`: python -m benchmarks.lab.overhead"""

import time
from pathlib import Path
from unittest import mock

import numpy as np

import nas_runner
from benchmarks.lab import run
from benchmarks.measure import print_machine, print_table


def of_a_search():
    """The share of the trials' time that they spend on readings and on measuring latency."""
    command = ["-m", "nas_runner", "search", Path(__file__).with_name("random_space.py"), "--pruner", "none"]
    recording = run.record([*command, "--trials", 20], lambda search, _: search.wait(), SEED=8, TRAINING_SECONDS=1.6)
    trials = run.evidence_in(recording).trials
    return [
        f"a search, in trials of {trials.seconds.mean():.1f} s",
        f"{trials.telemetry_seconds.sum() / trials.seconds.sum():.1%}",
    ]


def of_a_fit(width, epochs):
    """The CPU time of the hooks and the stack samples, as a share of the fit. Timing whole fits is too noisy."""
    import keras

    from nas_runner.worker.measure.stack_sampler import StackSampler

    x = np.random.default_rng(0).standard_normal((6400, 64), dtype=np.float32)
    model = keras.Sequential([keras.Input((64,)), *(keras.layers.Dense(size, "relu") for size in (width, width, 1))])
    model.compile("adam", "mse")

    model.fit(x, x[:, 0], verbose=0)
    monitor, spent = nas_runner.Monitor(), []

    def timed(function):
        def call(*arguments, **options):
            began = time.thread_time()
            function(*arguments, **options)
            spent.append(time.thread_time() - began)

        return call

    for hook in [name for name in vars(nas_runner.Monitor) if name.startswith("on_")]:
        setattr(monitor, hook, timed(getattr(monitor, hook)))
    with mock.patch.object(StackSampler, "_sample", timed(vars(StackSampler)["_sample"])):
        began = time.perf_counter()
        model.fit(x, x[:, 0], epochs=epochs, verbose=0, callbacks=[monitor])
    seconds = time.perf_counter() - began
    return [f"a fit of {seconds:.0f} s, with steps of {5 * seconds / epochs:.1f} ms", f"{sum(spent) / seconds:.1%}"]


if __name__ == "__main__":
    rows = [of_a_search(), of_a_fit(32, 60), of_a_fit(512, 15)]
    print_machine()
    print_table(["measuring", "adds"], rows)
