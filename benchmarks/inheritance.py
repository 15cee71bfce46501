"""Do inherited weights or a training-free score pay in equal time? python -m benchmarks.inheritance

Each way searches the space `cell` on 4,000 images of Fashion-MNIST, with the evolution sampler on one thread. The
winner by validation loss is scored on 10,000 other images.
"""

import sys
import time
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from itertools import product

import numpy as np
import optuna

import nas_runner
from benchmarks.measure import print_table
from benchmarks.workloads.real_data import fashion_mnist

WAYS = ["plain", "inherited", "screened", "longer"]
ROWS, CANDIDATES = 4000, 3
EPOCHS = {"longer": 9}  # and 3 for the others: what inheriting gains may be only more training


def layers_by_place(model):
    """Name each layer by its kind, its weights' shapes, and how many such came before it."""
    seen, found = Counter(), {}
    for layer in (layer for layer in model.layers if layer.weights):
        look = type(layer), *(tuple(weight.shape) for weight in layer.weights)
        seen[look] += 1
        found[look, seen[look]] = layer
    return found


def untrained_score(model, x):
    """How differently the ReLUs answer the samples of a batch (Mellor et al., 2021)."""
    import keras

    outputs = [layer.output for layer in model.layers if isinstance(layer, keras.layers.ReLU)]
    codes = np.hstack([np.reshape(own > 0, (len(x), -1)) for own in keras.Model(model.input, outputs)(x)]).astype("f4")
    return np.linalg.slogdet(codes @ codes.T + (1 - codes) @ (1 - codes).T)[1]


def search(way, seed, seconds):
    import tensorflow as tf  # only now, since a process that has it cannot fork

    from search_spaces import cell

    tf.config.threading.set_intra_op_parallelism_threads(1)
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    (x, y), later = fashion_mnist(60_000)
    epochs, validation = EPOCHS.get(way, 3), (x[ROWS : ROWS + 1000], y[ROWS : ROWS + 1000])
    spec = nas_runner.Spec(
        (28, 28), "multiclass", 10, "softmax", "sparse_categorical_crossentropy", ["accuracy"], None, ROWS, epochs
    )
    study, best = optuna.create_study(sampler=nas_runner.EvolutionSampler(seed)), None
    for params in cell.TRAITS["portfolio"]:
        study.enqueue_trial(params)
    deadline = time.time() + seconds
    while time.time() < deadline:
        count = (
            CANDIDATES
            if way == "screened" and len(study.get_trials(states=[optuna.trial.TrialState.WAITING])) == 0
            else 1
        )
        built = [(trial := study.ask(), cell.build(trial, spec)) for _ in range(count)]
        (trial, model), *rejected = sorted(built, key=lambda own: -untrained_score(own[1], x[:32]) if count > 1 else 0)
        for other, _ in rejected:
            study.tell(other, state=optuna.trial.TrialState.PRUNED)
        parents = layers_by_place(best) if best and way == "inherited" else {}
        for place, layer in layers_by_place(model).items():
            if place in parents:
                layer.set_weights(parents[place].get_weights())
        for _ in range(epochs):
            if time.time() < deadline:
                order = np.random.default_rng().permutation(ROWS)
                model.fit(x[order], y[order], cell.batch_size(spec), verbose=0)
        study.tell(trial, model.evaluate(*validation, 128, verbose=0)[0])
        best = model if study.best_trial.number == trial.number else best
    return len(study.get_trials(states=[optuna.trial.TrialState.COMPLETE])), best.evaluate(*later, 128, verbose=0)[1]


if __name__ == "__main__":
    seconds, seeds = map(int, sys.argv[1:] or (120, 3))
    with ProcessPoolExecutor(max_tasks_per_child=1) as pool:
        runs = {key: pool.submit(search, *key, seconds) for key in product(WAYS, range(seeds))}
    found = {way: [runs[way, seed].result() for seed in range(seeds)] for way in WAYS}
    rows = [[way, *(", ".join(f"{own[at]:.4g}" for own in found[way]) for at in (0, 1))] for way in WAYS]
    print_table(["way", "trials", "accuracy"], rows)
