"""What measuring costs a search and a plain `fit`: python -m benchmarks.lab.overhead"""

import time
from pathlib import Path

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


def of_a_fit(width, epochs, pairs):
    """Fits with and without a `Monitor` alternate. Noise only adds time, so their lower quartiles are compared."""
    import keras

    x = np.random.default_rng(0).standard_normal((6400, 64), dtype=np.float32)
    model = keras.Sequential([keras.Input((64,)), *(keras.layers.Dense(size, "relu") for size in (width, width, 1))])
    model.compile("adam", "mse")

    def seconds(*callbacks):
        began = time.perf_counter()
        model.fit(x, x[:, 0], epochs=epochs, verbose=0, callbacks=list(callbacks))
        return time.perf_counter() - began

    seconds(nas_runner.Monitor())
    times = [(seconds(nas_runner.Monitor()), seconds()) for _ in range(pairs)]
    watched, plain = np.quantile(times, 0.25, axis=0)
    return [f"a fit of {plain:.1f} s, with layers of {width} units", f"{watched / plain - 1:.1%}"]


if __name__ == "__main__":
    rows = [of_a_search(), of_a_fit(32, 8, 16), of_a_fit(512, 2, 16)]
    print_machine()
    print_table(["measuring", "adds"], rows)
