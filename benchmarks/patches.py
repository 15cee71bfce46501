"""What each patch that is only for speed saves, in a whole command that it is for: python -m benchmarks.patches"""

import argparse
import functools
import statistics
import tempfile
from pathlib import Path

from sklearn.datasets import load_diabetes

from benchmarks import workloads
from benchmarks.measure import NAS_RUNNER, measure, print_machine, print_table, spread
from nas_runner.compat.patch import SWITCH

PIPELINE = """
import keras, numpy as np, nas_runner, tensorflow as tf

def rows():
    x = np.random.default_rng(0).standard_normal((70_000, 16)).astype("float32")
    return tf.data.Dataset.from_tensor_slices((x, (x[:, 0] > 0).astype("int32")))

def filtered():
    return nas_runner.cached(rows()).filter(lambda x, y: tf.random.uniform([]) < 0.1)

def mapped():
    return rows().take(20_000).map(lambda x, y: (tf.tanh(x), y), num_parallel_calls=tf.data.AUTOTUNE)

def load_data():
    return nas_runner.Data({function})

def build(trial, spec):
    model = keras.Sequential([keras.Input(spec.input_shape), keras.layers.Dense(1, "sigmoid")])
    model.compile("sgd", spec.loss)
    return model
"""


def search(flags, write, off):
    with tempfile.TemporaryDirectory() as folder:
        write(Path(folder))
        command = [*NAS_RUNNER, "search", "space.py", "--pruner", "none", "--seed", "0", *flags.split()]
        return measure(command, folder, **{SWITCH: off}).seconds


def workload(name, flags):
    return lambda off: search(flags, lambda folder: workloads.write_space(name, folder), off)


def pipeline(function):
    def write(folder):
        (folder / "space.py").write_text(PIPELINE.format(function=function))

    return lambda off: search("--trials 4 --epochs 6 --metric loss", write, off)


def export_of_an_ensemble(off):
    folder = _searched()
    return measure([*NAS_RUNNER, "export", "auto", "-o", "best.keras"], folder.name, **{SWITCH: off}).seconds


@functools.cache
def _searched():
    folder = tempfile.TemporaryDirectory()
    load_diabetes(as_frame=True).frame.to_csv(Path(folder.name, "d.csv"), index=False)
    measure([*NAS_RUNNER, "search", "--data", "d.csv", "--target", "target", "--seed", "0"], folder.name)
    return folder


CASES = {
    "eager-variables": workload("conv1d", "--trials 12 --epochs 20"),
    "simple-executor": workload("folds", "--trials 8 --epochs 20 --folds 5"),
    "model-graph": workload("folds", "--trials 8 --epochs 20 --folds 5"),
    "saving-cache": export_of_an_ensemble,
    "first-weights": workload("conv1d", "--trials 8 --epochs 10 --backend jax"),
    "without-tensorflow": workload("conv1d", "--trials 4 --epochs 10 --backend jax"),
    "step-replay": workload("folds", "--trials 4 --epochs 20 --folds 5 --backend torch"),
    "quick-filter": pipeline("filtered"),
    "iterator-closing": pipeline("mapped"),
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--patches", nargs="+", default=list(CASES), choices=CASES)
    arguments, rows = parser.parse_args(), []
    for name in arguments.patches:
        on, off = zip(*((CASES[name](""), CASES[name](name)) for _ in range(arguments.repeats)), strict=True)
        rows.append([name, spread(on), spread(off), f"{1 - statistics.median(on) / statistics.median(off):.0%}"])
    print_machine()
    print_table(["patch", "seconds with it", "without it", "saved"], rows)


if __name__ == "__main__":
    main()
