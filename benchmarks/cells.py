"""Build 1,000 sampled models of the space `cell` for each of several shapes: python -m benchmarks.cells"""

import sys
from concurrent.futures import ProcessPoolExecutor

import optuna

import nas_runner
from benchmarks.measure import print_table

SHAPES = [(1, 1), (3, 2), (500, 3), (2, 2, 3), (28, 28), (64, 48, 3)]


def failures(shape, count):
    import keras  # only now, since a process that has TensorFlow cannot fork

    from search_spaces import cell

    optuna.logging.set_verbosity(optuna.logging.ERROR)
    spec = nas_runner.Spec(shape, "multiclass", 3, "softmax", "sparse_categorical_crossentropy", [], (0, 1, 2), 99)
    study = optuna.create_study(sampler=optuna.samplers.RandomSampler(0))

    def smallest_size(trial):
        keras.backend.clear_session(free_memory=False)  # or naming a layer takes ever longer
        return min(min(own.output.shape[1:]) for own in cell.build(trial, spec).layers)

    study.optimize(smallest_size, count, catch=Exception)
    return sum(not trial.value for trial in study.trials)


if __name__ == "__main__":
    count = int(sys.argv[1]) if sys.argv[1:] else 1000
    with ProcessPoolExecutor() as pool:
        found = pool.map(failures, SHAPES, [count] * len(SHAPES))
        print_table(["shape", "models", "failed or empty"], [[s, count, n] for s, n in zip(SHAPES, found, strict=True)])
