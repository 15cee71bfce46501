"""The building blocks for graphs, the space `cell`, and wirings that are one architecture."""

import importlib
import math
from itertools import product

import keras
import numpy as np
import optuna
import pytest
from helpers import DENSE, endings_of, trials_of, write_space
from hypothesis import given, settings
from hypothesis import strategies as st
from keras import layers

import nas_runner
from nas_runner.worker.measure.wiring import function_digest

EDGES = ("e_0_1", "e_0_2", "e_1_2", "e_0_3", "e_1_3", "e_2_3")
OPERATIONS = {"-": None, "s": lambda x: x, "d": layers.Dense(3, "tanh"), "r": layers.ReLU(negative_slope=0.3)}
GRAPH = """
    import nas_runner

    TRAITS = {"sampler": "evolution"}
    OPERATIONS = {"none": None, "skip": keras.layers.Identity(), "dense": keras.layers.Dense(4, "relu")}

    def build(trial, spec):
        inputs = keras.Input(spec.input_shape)
        x = nas_runner.cell(trial, "e", keras.layers.Flatten()(inputs), OPERATIONS, nodes=2)
        model = keras.Model(inputs, keras.layers.Dense(spec.outputs, spec.activation)(x))
        model.compile(keras.optimizers.Adam(trial.suggest_categorical("rate", [0.1, 0.2])), spec.loss)
        return model
"""


def wired(letters, operations=OPERATIONS):
    inputs = keras.Input((3,))
    trial = optuna.trial.FixedTrial(dict(zip(EDGES, letters, strict=True)))
    return keras.Model(inputs, layers.Identity()(nas_runner.cell(trial, "e", inputs, operations)))


def test_a_cell_sums_its_edges_gives_each_its_own_weights_and_drops_dead_ones():
    x = np.array([[1.0, -2, 3]], "float32")
    leaky = np.where(x > 0, x, 0.3 * x)
    assert wired("rsss-s")(x).numpy() == pytest.approx(x + (x + leaky))
    assert wired("dddddd").count_params() == 6 * 12
    assert wired("dddd--").count_params() == wired("--dddd").count_params() == 12
    assert wired("ddd---")(x).numpy() == pytest.approx(x)


@pytest.mark.parametrize(
    ("first", "second", "are_one"),
    [
        ("d---s-", "-s---d", True),
        ("---d--", "dddd--", True),
        ("dr--ss", "rd--ss", True),
        ("d-r--s", "-d---r", True),
        ("d-r--s", "-r---d", False),
        ("d-s-ss", "dd--ss", False),  # one layer twice, or two layers
        ("d-r-rs", "dd--rr", False),
        ("---s--", "s--ss-", False),
    ],
)
def test_wirings_that_compute_the_same_have_one_digest(first, second, are_one):
    assert (function_digest(wired(first)) == function_digest(wired(second))) is are_one


def test_a_layers_own_weights_and_code_are_kept_and_tell_operations_apart():
    x, scaling = np.array([[1.0, 2, 3]], "float32"), layers.Normalization()
    scaling.adapt(np.array([[0.0] * 3, [4] * 3]))
    operations = {"-": None, "n": scaling, "a": layers.Lambda(lambda x: x * 2), "b": layers.Lambda(lambda x: x**2)}
    for letter, factor in (("f", 3), ("g", 5)):
        operations[letter] = keras.Sequential([keras.Input((3,)), layers.Dense(3, use_bias=False)])
        operations[letter].set_weights([factor * np.eye(3)])
        operations[letter].trainable = False
    models = [wired(f"---{letter}--", operations) for letter in "nabfg"]
    for model, expected in zip(models, ((x - 2) / 2, x * 2, x**2, x * 3, x * 5), strict=True):
        assert model(x).numpy() == pytest.approx(expected)
        assert not model.trainable_weights
    assert len(set(map(function_digest, models)) - {None}) == 5


def test_no_two_functions_share_a_digest():
    """Without weights, the function can be seen in the outputs."""
    operations, x = {**OPERATIONS, "t": layers.Activation("tanh")}, np.array([[0.7, -1.3, 2.9]], "float32")
    by_digest = {}
    for letters in list(product("-srt", repeat=6))[::13]:
        model = wired(letters, operations)
        assert model(x).numpy() == pytest.approx(by_digest.setdefault(function_digest(model), model(x).numpy()), 1e-5)
    assert 50 < len(by_digest) < 250


@settings(max_examples=40)
@given(
    shapes=st.lists(st.lists(st.integers(1, 30), min_size=1, max_size=4), min_size=2, max_size=3), same=st.booleans()
)
def test_inputs_of_any_shapes_are_joined(shapes, same):
    shapes = [np.resize(shape, len(shapes[0])).tolist() if same else shape for shape in shapes]
    inputs = [keras.Input(shape) for shape in shapes]
    trial = optuna.trial.FixedTrial({f"i_{place}": place for place in range(len(inputs))})
    model = keras.Model(inputs, nas_runner.input_choice(trial, "i", inputs, most=len(inputs)))
    sizes = np.min(shapes, axis=0)[:-1].tolist() if len({*map(len, shapes)}) == 1 else []
    expected = (1, *sizes, max(shape[-1] for shape in shapes))
    assert model([np.ones((1, *shape)) for shape in shapes]).shape == expected


def test_repeats_choose_for_themselves_among_all_earlier_tensors():
    def build(trial):
        seen = [keras.Input((4,))]

        def block(x, index):
            x = nas_runner.input_choice(trial, f"from_{index}", seen, most=2)
            seen.append(nas_runner.layer_choice(trial, f"op_{index}", x, {"wide": layers.Dense(9), "none": None}))
            return seen[-1]

        return keras.Model(seen[0], layers.Dense(1)(nas_runner.repeat(trial, "depth", seen[0], block, 1, 3)))

    study = optuna.create_study(sampler=nas_runner.EvolutionSampler(seed=0))
    study.optimize(lambda trial: -build(trial).count_params(), n_trials=30)
    assert study.best_params["depth"] == 3
    assert all(len(trial.params) == 1 + 3 * trial.params["depth"] for trial in study.trials)
    with pytest.raises(nas_runner.UsageError, match="must be a dict of names"):
        nas_runner.layer_choice(study.ask(), "op", keras.Input((1,)), [layers.Dense(1)])


@pytest.mark.parametrize("shape", [(1,), (1, 1), (2, 1), (3, 3, 1), (1, 40, 3), (28, 28), (999, 3), (None, 2)], ids=str)
def test_every_sampled_cell_model_builds(shape):
    """A part of what `benchmarks/cells.py` tries, which takes minutes."""
    module = importlib.import_module("search_spaces.cell")
    spec = nas_runner.Spec(shape, "multiclass", 3, "softmax", "sparse_categorical_crossentropy", [], (0, 1, 2), 99)
    study = optuna.create_study(sampler=optuna.samplers.RandomSampler(math.prod(size or 7 for size in shape)))
    for turn in range(12):
        model = module.build(study.ask(), spec)
        assert all(0 not in layer.output.shape for layer in model.layers)
        if turn < 2:
            assert np.isfinite(model(np.ones((2, *(size or 5 for size in shape))))).all()


def test_an_architecture_trains_once_however_it_is_wired(tiny_npz):
    wirings = [("dense", "none", "skip", 0.1), ("none", "dense", "dense", 0.1), ("none", "dense", "none", 0.2)]
    enqueue = [dict(zip(("e_0_1", "e_0_2", "e_1_2", "rate"), own, strict=True)) for own in wirings]
    options = {"study": "s", "data": tiny_npz, "epochs": 1, "workers": 1}
    nas_runner.search(write_space(DENSE, GRAPH), trials=1, enqueue=enqueue, **options)
    study = nas_runner.resume("s", trials=3)
    assert study["settings"]["sampler"] == "evolution"
    assert endings_of() == ["completed", "duplicate", "completed"]
    assert (trials_of()[1].user_attrs["same_as_trial"], study["trials"]["failed"]) == (0, 0)
    assert nas_runner.retrain("s", top=1, seeds=2, epochs=1)["retrained"]["candidates"]
