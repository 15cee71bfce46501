"""Real data, read alike for every tool. `SERIES` names the folder that holds the UCR and UEA sets."""

import os
from pathlib import Path

import numpy as np

from nas_runner.data.readers import read_file

FASHION_MNIST = Path("/usr/share/datasets/fashion-mnist")  # Debian's dataset-fashion-mnist


def series(name):
    return _split(*read_file(Path(os.environ["SERIES"], name, f"{name}_TRAIN.ts"), []).train, held_out=0.2)


def fashion_mnist(rows):
    x, y = read_file(FASHION_MNIST, []).train
    return _split(x[:rows], y[:rows], held_out=1 / 6)


def _split(x, labels, held_out):
    y = np.unique(labels, return_inverse=True)[1].astype(np.int32)
    validation, train = np.split(np.random.default_rng(0).permutation(len(y)), [round(held_out * len(y))])
    return (x[train], y[train]), (x[validation], y[validation])
