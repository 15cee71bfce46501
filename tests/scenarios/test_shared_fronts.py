"""Members that have the same frozen layers store them once and run them once."""

from pathlib import Path

import keras
import numpy as np
import pytest
from helpers import cli, write_space

import nas_runner
from nas_runner.answer.blending import is_as_good
from nas_runner.answer.work import Work, together
from nas_runner.api.common import opened
from nas_runner.data.scoring.held_out import HeldOut
from nas_runner.jobs.protocol import Predictor, WeightedModel
from nas_runner.utils import packed_weights
from nas_runner.worker.assembly import assemble

WIDTH = 640
SPACE = f"""
    import keras, numpy as np

    def load_data():
        x = np.random.default_rng(0).standard_normal((400, {WIDTH}), "f4")
        return x, x[:, 0]

    def build(trial, spec):
        x = inputs = keras.Input(spec.input_shape)
        for seed in range(trial.suggest_int("depth", 2, 3)):
            start = keras.initializers.GlorotUniform(seed)
            x = keras.layers.Dense({WIDTH}, "tanh", kernel_initializer=start, trainable=False)(x)
        model = keras.Model(inputs, keras.layers.Dense(1)(x))
        model.compile("sgd", "mse")
        return model
"""


def member(depth, head, activation=None, steps=None):
    x = inputs = keras.Input((4, 400))
    x = x[:, :steps] if steps else x
    for seed in range(depth):
        x = keras.layers.Dense(400, "tanh", kernel_initializer=keras.initializers.GlorotUniform(seed), trainable=False)(
            x
        )
    x = keras.layers.Dropout(0.5)(keras.layers.GlobalAveragePooling1D()(x))
    y = keras.layers.Dense(
        3, activation, kernel_initializer=keras.initializers.GlorotUniform(head), bias_initializer="ones"
    )(x)
    return keras.Model(inputs, y if activation else keras.layers.Rescaling(head + 1.0, head)(y))


@pytest.mark.parametrize(("activation", "heads"), [(None, 3), ("softmax", 4)])
def test_a_joined_model_answers_as_its_members_do_with_one_copy_of_each_layer(activation, heads):
    models = [member(2, 0, activation), member(2, 1, activation), member(1, 2, activation), member(1, 3, activation, 2)]
    weights, x = [0.4, 0.3, 0.2, 0.1], np.random.default_rng(0).standard_normal((5, 4, 400), "f4")
    expected = np.average([model(x) for model in models], axis=0, weights=weights)
    assemble(Predictor([WeightedModel(Path(), weight) for weight in weights]), models).save("m.keras")
    joined = keras.saving.load_model("m.keras")
    np.testing.assert_allclose(joined(x), expected, atol=1e-5)
    assert joined.count_params() == 2 * 401 * 400 + heads * 401 * 3
    config = joined.get_layer("shared").get_config()["layers"]
    calls = [len(own["inbound_nodes"]) for own in config if own["config"].get("units") == 400]
    assert sorted(calls) == [1, 2]  # the first runs again only on the shorter input


def test_a_study_keeps_one_copy_and_goes_on_from_it(capsys):
    options = {"ensemble": True, "folds": 2, "epochs": 2, "seed": 0, "enqueue": ["depth=2", "depth=3"]}
    study = nas_runner.search(write_space(SPACE), trials=2, **options)
    folder, layer = Path(study["folder"]), 4 * WIDTH**2

    def size(name):
        return sum(path.stat().st_size for path in (folder / name).iterdir())

    assert size("weights") == 3 * layer
    assert size("members") + size("checkpoints") < layer
    assert nas_runner.export(study, "best.keras")["check"]["size_mb"] < 3.2 * layer / 1e6
    nas_runner.resume(study, epochs=3)
    assert "goes on from its checkpoint, after 2 epochs" in capsys.readouterr().err
    with opened("studies/studies.db") as database:
        stored = database.get(study["study"])
        shallow, deep = (Work.of(stored, stored.trial_row(trial), 2) for trial in range(2))
    assert shallow.frozen < together([shallow, deep]) == pytest.approx(deep.frozen, rel=0.01)
    archive = next(path for path in (folder / "members").glob("*.keras") if len(packed_weights.parts_of(path)) == 3)
    packed_weights.unpack(archive, spare := folder / "members" / "spare.keras")
    next(iter((folder / "weights").iterdir())).write_bytes(b"damaged")
    with pytest.raises(nas_runner.UsageError, match="gone or damaged"):
        packed_weights.unpack(archive, Path("whole.keras"))
    packed_weights.pack(spare)  # which has the lost part
    packed_weights.unpack(archive, Path("whole.keras"))
    spare.write_bytes(b"unreadable")
    packed_weights.remove_unused(folder / "weights", [spare])
    assert size("weights") == 3 * layer
    packed_weights.remove_unused(folder / "weights", [])
    assert size("weights") == 0


def test_a_loss_is_as_good_only_within_the_noise():
    random = np.random.default_rng(0)
    truth, errors, others = random.standard_normal((3, 400, 1))

    def with_errors(own):
        return HeldOut(truth, truth + own, np.ones(400))

    assert is_as_good(with_errors(1.01 * others * errors.std() / others.std()), with_errors(errors))
    assert not is_as_good(with_errors(1.2 * others), with_errors(errors))


def test_a_far_slower_member_that_is_no_better_is_left_out_and_show_says_so():
    space = write_space(
        """
        import keras, numpy as np

        def load_data():
            random = np.random.default_rng(0)
            return random.standard_normal((200, 200, 1), "f4"), random.standard_normal(200, "f4")

        def build(trial, spec):
            width = trial.suggest_categorical("width", [2, 1000])
            layers = [keras.layers.Dense(width), keras.layers.Dense(width), keras.layers.GlobalAveragePooling1D()]
            head = keras.layers.Dense(1, kernel_initializer="zeros")
            model = keras.Sequential([keras.Input(spec.input_shape), *layers, head])
            model.compile(keras.optimizers.SGD(0.0), "mse")
            return model
        """
    )
    study = nas_runner.search(space, ensemble=True, trials=2, epochs=1, enqueue=["width=1000", "width=2"])
    assert [member["trial"] for member in study["ensemble"]["members"]] == [1]
    assert "in place of a far slower one" in cli("show", study["study"]).stdout
