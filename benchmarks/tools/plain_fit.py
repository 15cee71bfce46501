"""One trial of a workload through `Model.fit`, as every peer runs it."""

import os
from functools import cache

from benchmarks import workloads

workload = workloads.chosen()
data = cache(workload.data)


def limit_threads(threads):
    import tensorflow as tf

    tf.config.threading.set_intra_op_parallelism_threads(threads)
    tf.config.threading.set_inter_op_parallelism_threads(threads)


def best_loss(number, config, tuned=False, callbacks=()):
    import keras

    keras.backend.clear_session()
    keras.utils.set_random_seed(int(os.environ["SEED"]) * 1000 + number)
    train, validation = data()
    options = {"epochs": workload.EPOCHS, "batch_size": workload.BATCH_SIZE, "verbose": 0, "callbacks": list(callbacks)}
    if tuned:
        options["validation_batch_size"] = 512
    model = workload.model(config, **(workload.TUNED if tuned else {}))
    return min(model.fit(*train, validation_data=validation, **options).history["val_loss"])
