"""Real data, read alike for every tool. `SERIES` names the folder that holds the UCR and UEA sets."""

import os
from pathlib import Path

import numpy as np

from nas_runner.data.readers.registry import read_file
from nas_runner.options.table import DataOptions

FASHION_MNIST = Path("/usr/share/datasets/fashion-mnist")  # Debian's dataset-fashion-mnist


def series(name):
    samples = _read(Path(os.environ["SERIES"], name, f"{name}_TRAIN.ts"))
    return _split(np.nan_to_num(samples.x), samples.y, held_out=0.2)


def fashion_mnist(rows):
    samples = _read(FASHION_MNIST)
    return _split(samples.x[:rows] / np.float32(255), samples.y[:rows], held_out=1 / 6)


def _read(path):
    return read_file(path, DataOptions(), []).splits["train"]


def _split(x, labels, held_out):
    y = np.unique(labels, return_inverse=True)[1].astype(np.int32)
    validation, train = np.split(np.random.default_rng(0).permutation(len(y)), [round(held_out * len(y))])
    return (x[train], y[train]), (x[validation], y[validation])
