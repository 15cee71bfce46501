"""A study has one answer. Every command gives that one, and each score is its own."""

import os
import signal
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import DENSE, cli, write_space

import nas_runner

LINEAR = """
    import keras
    TRAITS = {{"scale": "inputs"}}
    def build(trial, spec):
        last = keras.layers.Dense(spec.outputs, spec.activation, kernel_initializer="zeros")
        model = keras.Sequential([keras.Input(spec.input_shape), last])
        model.compile({optimizer}, spec.loss)
        return model
    def fit_options(trial):
        return {options}
"""


def linear(optimizer, **options):
    return write_space(LINEAR.format(optimizer=f"keras.optimizers.{optimizer}", options=options))


def write_lines(rows=200):
    random = np.random.default_rng(0)
    for name in ("train.csv", "test.csv"):
        x = random.normal(size=rows)
        pd.DataFrame({"x": x, "y": x + random.normal(size=rows)}).to_csv(name, index=False)
    return {"data": "train.csv", "test_data": "test.csv", "study": "s", "seed": 0, "workers": 1}


def test_test_scores_go_with_the_ensemble_that_earned_them():
    def interrupt(study, trial):
        if trial.number == 2:
            os.kill(os.getpid(), signal.SIGINT)

    space = linear("SGD(0.1 if trial.number == 0 else trial.suggest_float('rate', 1e-4, 1e-3))")
    assert nas_runner.search(space, **write_lines(), ensemble=True, folds=2, trials=1, epochs=4)["test"]
    with pytest.raises(KeyboardInterrupt):
        nas_runner.resume("s", trials=50, callbacks=[interrupt])
    shown = nas_runner.show("s")
    assert (shown["best"]["trial"], len(shown["ensemble"]["members"]) > 1, shown["test"]) == (0, True, None)


def test_retraining_improves_the_ensemble_and_lasts_until_the_search_chooses_anew(capsys):
    space = linear("SGD(trial.suggest_float('rate', 0.01, 0.02))")
    before = nas_runner.search(space, **write_lines(), ensemble=True, folds=2, trials=2, epochs=2)
    after = nas_runner.retrain("s", epochs=30)
    assert after["ensemble"]["value"] < 0.95 * before["ensemble"]["value"]
    assert after["test"]["scores"]["rmse"] < 0.95 * before["test"]["scores"]["rmse"]
    assert nas_runner.retrain("s", epochs=1)["ensemble"]["value"] == pytest.approx(after["ensemble"]["value"])
    assert nas_runner.resume("s")["test"] == after["test"]
    assert "Retrained: the ensemble" in cli("show", "s").stdout

    on_all_rows = nas_runner.retrain("s", all_data=True)["test"]
    assert on_all_rows["scores"]["rmse"] < 0.95 * before["test"]["scores"]["rmse"]

    one = nas_runner.retrain("s", trial=0, epochs=3)
    assert (one["ensemble"], one["test"]["retrained"], one["test"]["trial"]) == (None, True, 0)
    assert nas_runner.evaluate("s", "test.csv")["scores"] == pytest.approx(one["test"]["scores"])
    assert len(list(Path(one["folder"]).glob("retrained/*/*"))) == 1
    assert nas_runner.resume("s", trials=3)["retrained"] is None
    assert "in place of the retrained one" in capsys.readouterr().err


def test_the_validation_rows_keep_their_class_weights_when_they_are_trained_on():
    random = np.random.default_rng(0)
    rare = pd.DataFrame({"x": random.normal(size=1500)})
    rare["y"] = rare.x / 2 + random.normal(size=1500) > 1.85
    options = {"class_weight": "balanced", "metric": "loss", "trials": 1, "epochs": 150, "seed": 1}
    study = nas_runner.search(linear("Adam(0.03)", batch_size=2000), data=rare, target="y", **options)
    assert nas_runner.retrain(study)["retrained"]["all_data"]
    assert "before it was retrained" in Path(nas_runner.report(study, "r.html")["path"]).read_text()
    # Balanced, the two classes' errors cancel out at the optimum.
    found = nas_runner.predict(study, rare).probability_True
    assert found[~rare.y].mean() == pytest.approx(1 - found[rare.y].mean(), abs=0.01)


def test_intervals_do_not_come_from_windows_that_retraining_has_learned():
    days = pd.date_range("2020-01-01", periods=1500)
    load = pd.DataFrame(
        {"date": days, "load": 8 * (days.day_of_week < 5) + np.random.default_rng(0).normal(50, 3, 1500)}
    )
    space = write_space(
        DENSE,
        """
        TRAITS = {"scale": "all"}
        def build(trial, spec):
            model = keras.Sequential([keras.Input(spec.input_shape), keras.layers.Flatten(), keras.layers.Dense(7)])
            model.compile(keras.optimizers.Adam(0.002), spec.loss)
            return model
        """,
    )
    options = {"target": "load", "forecast": 7, "window": 14, "quantiles": "0.1,0.9", "trials": 1, "epochs": 30}
    study = nas_runner.search(space, data=load[:300], test_data=load[300:], seed=1, **options)

    def widths():
        forecast = nas_runner.predict(study, load)
        return (forecast["load_q0.9"] - forecast["load_q0.1"]).tolist()

    before, retrained = widths(), nas_runner.retrain(study)
    assert retrained["retrained"]["all_data"]
    assert widths() == pytest.approx(before, rel=1e-4)
    assert retrained["test"]["coverage"] > 0.75


def test_a_long_forecast_keeps_little_beside_its_models():
    walks = pd.DataFrame(np.random.default_rng(0).normal(size=(9000, 7)).cumsum(axis=0), columns=list("abcdefg"))
    options = {"forecast": 96, "window": 8, "ensemble": True, "trials": 1, "epochs": 1}
    study = nas_runner.search("linear", data=walks, target=list(walks), **options)
    assert Path(study["folder"], "members/0.npz").stat().st_size < 600_000
    assert study["baseline"]["name"] == "the last value"


def test_a_quantized_model_is_not_scored_on_rows_that_it_trained_on():
    random = np.random.default_rng(0)
    noise = [(random.normal(size=(60, 100)).astype("float32"), np.arange(60) % 2) for _ in range(2)]
    study = nas_runner.search(linear("SGD()", ridge=True), data=noise[0], folds=3, trials=1)
    assert "no fair score" in cli("export", study["study"], "-o", "m.tflite", "--quantize").stdout
    test = nas_runner.resume(study, test_data=noise[1])["test"]
    check = nas_runner.export(study, "m.tflite", quantize=True)["check"]
    assert check["scored_on"] == "test"
    assert check["scores_unquantized"]["accuracy"] == test["scores"]["accuracy"] < 0.7


@pytest.mark.parametrize(("classes", "activation"), [(2, None), (3, None), (3, "softmax")])
def test_a_model_that_is_trained_on_logits_predicts_probabilities(classes, activation):
    x = np.random.default_rng(0).normal(50, 9, size=(150, 1)).astype("float32")
    data = x, np.digitize(x[:, 0], [50, 56][: classes - 1])
    space = f"""
        import keras
        TRAITS = {{"scale": "all"}}
        def build(trial, spec):
            model = keras.Sequential([keras.Input((1,)), keras.layers.Dense(spec.outputs, {activation!r})])
            losses = keras.losses.BinaryCrossentropy, keras.losses.SparseCategoricalCrossentropy
            model.compile(keras.optimizers.SGD(0.5), losses[spec.outputs > 1](from_logits=True))
            return model
    """
    study = nas_runner.search(
        write_space(space), data=(x + 0.01, data[1]), validation_data=data, test_data=data, trials=1, epochs=3
    )
    probabilities = nas_runner.predict(nas_runner.export(study, "m.keras"), x).drop(columns="prediction").to_numpy()
    log_loss = -np.log(probabilities[np.arange(len(x)), data[1]]).mean()
    assert [log_loss, study["test"]["scores"]["log_loss"]] == pytest.approx([study["best"]["value"]] * 2, rel=1e-3)
