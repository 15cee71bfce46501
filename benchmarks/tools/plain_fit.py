"""One trial of a workload through `Model.fit`, as every peer runs it."""

import os
import sys
from functools import cache

import numpy as np

from benchmarks import workloads

workload = workloads.chosen()
data = cache(workload.data)


def limit_threads(threads):
    backend = os.environ.get("KERAS_BACKEND", "tensorflow")
    if backend != "tensorflow":
        # As where it is not installed, or Keras would spend seconds on importing it.
        sys.modules["tensorflow"] = None
    if backend == "jax":
        os.environ["PJRT_NPROC"] = str(threads)
    elif backend == "torch":
        import torch

        torch.set_num_threads(threads)
    else:
        import tensorflow as tf

        tf.config.threading.set_intra_op_parallelism_threads(threads)
        tf.config.threading.set_inter_op_parallelism_threads(threads)


def splits():
    if not hasattr(workload, "FOLDS"):
        return [data()]
    ((x, y),) = data()
    fold = np.arange(len(y)) % workload.FOLDS
    return [((x[fold != k], y[fold != k]), (x[fold == k], y[fold == k])) for k in range(workload.FOLDS)]


def best_loss(number, config, tuned=False):
    import keras

    keras.backend.clear_session()
    keras.utils.set_random_seed(int(os.environ["SEED"]) * 1000 + number)
    options = {"epochs": workload.EPOCHS, "batch_size": workload.BATCH_SIZE, "verbose": 0}
    if tuned:
        options["validation_batch_size"] = getattr(workload, "VALIDATION_BATCH_SIZE", 512)
    losses = []
    for train, validation in splits():
        model = workload.model(config, **(workload.TUNED if tuned else {}))
        losses.append(min(model.fit(*train, validation_data=validation, **options).history["val_loss"]))
    return float(np.mean(losses))
