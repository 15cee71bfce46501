"""A workload's first trial in a compiled loop, with nothing else. Prints the seconds of a steady epoch."""

import sys
import time

import tensorflow as tf

from benchmarks.tools.plain_fit import data, limit_threads, workload

limit_threads(1)
model, size = workload.model(workload.CONFIGS[0]), workload.BATCH_SIZE
train, validation = (tuple(map(tf.constant, split)) for split in data())
model.optimizer.build(model.trainable_variables)
model.test_step(tuple(tensor[:size] for tensor in validation))


def one_pass(step, tensors, order):
    def body(start):
        step(tuple(tf.gather(tensor, order[start : start + size]) for tensor in tensors))
        return (start + size,)

    model.reset_metrics()
    tf.while_loop(lambda start: start < tf.size(order), body, (0,), parallel_iterations=1)
    return model.get_metrics_result()


@tf.function(autograph=False)
def epoch(train, validation):
    logs = one_pass(model.train_step, train, tf.random.shuffle(tf.range(train[1].shape[0])))
    return logs, one_pass(model.test_step, validation, tf.range(validation[1].shape[0]))


epoch(train, validation)
epochs, began = int(sys.argv[1]) - 1, time.perf_counter()
for _ in range(epochs):
    epoch(train, validation)
print((time.perf_counter() - began) / epochs)
