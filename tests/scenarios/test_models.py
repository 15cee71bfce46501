"""From a file to a model that predicts, with real TensorFlow."""

import io
import json
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import DENSE, cli, trials_of, write_space

import nas_runner
from nas_runner.answer.jobs import model_jobs, outputs_of
from nas_runner.data.manifest import Manifest
from nas_runner.data.problems.rows import Rows
from nas_runner.jobs.isolation.base import Slot
from nas_runner.jobs.protocol import ExportTask, Predictor, WeightedModel
from nas_runner.options.formats import KERAS

BUILD = "def build(trial, spec):\n    return dense(spec, trial.suggest_int('units', 6, 12), 0.3)"


def write_sales(name, seed, rows=150):
    random = np.random.default_rng(seed)
    frame = pd.DataFrame(
        {
            "price/kg": random.normal(5000, 900, rows).round(1),
            "town": random.choice(["Köln", "Bonn", ""], rows),
            "when": pd.Timestamp("2024-01-01") + pd.to_timedelta(random.integers(0, 9000, rows), "h"),
        }
    )
    frame["label"] = np.where(frame["price/kg"] > 5000, "=high", "low")
    frame.loc[::17, "price/kg"] = np.nan
    frame.to_csv(name, index=False)
    return frame


def test_a_table_is_searched_exported_and_predicted_in_the_users_own_terms():
    import keras

    write_sales("train.csv", 0)
    test = write_sales("test.csv", 1)
    study = nas_runner.search(
        write_space(DENSE, BUILD), data="train.csv", test_data="test.csv", trials=2, epochs=30, seed=0
    )
    assert "first 10 trials at random" in study["warnings"][0]
    nas_runner.export("space", "best.keras")

    # The exported layers on raw rows give what the trial's model gives on the rows that it was scored on.
    scores = nas_runner.evaluate("best.keras", "test.csv")
    assert scores["scores"] == pytest.approx(study["test"]["scores"], rel=1e-4)
    assert scores["scores"]["accuracy"] > 0.85 > 0.6 > scores["baseline"]["accuracy"]

    Path("new.csv").write_text("WHEN;town;price/kg\n2024-03-01;Paris;9000,5\n;bonn;100\n2024-03-01;;\n")
    printed = pd.read_csv(io.StringIO(cli("predict", "best.keras", "--data", "new.csv").stdout))
    assert list(printed) == ["prediction", "probability_=high", "probability_low"]
    assert printed.prediction.tolist()[:2] == ["'=high", "low"]
    np.testing.assert_allclose(printed.iloc[:, 1:].sum(axis=1), 1, rtol=1e-6)

    with zipfile.ZipFile("best.keras") as archive:
        card = json.loads(archive.read("nas_runner.json"))
        assert b"nas_runner" not in archive.read("config.json")
    assert (card["classes"], card["target"]) == (["=high", "low"], "label")
    days = ((test.when - pd.Timestamp(0)) / pd.Timedelta(days=1)).to_numpy()
    raw = {"price_kg": test["price/kg"].to_numpy(), "town": test.town.to_numpy(object), "when": days}
    by_keras = keras.saving.load_model("best.keras").predict(raw, verbose=0)[:, 0]
    np.testing.assert_allclose(by_keras, nas_runner.predict("best.keras", "test.csv").probability_low, atol=1e-5)


def test_a_log_is_learnt_in_windows_by_either_trainer_and_predicted_in_the_files_order():
    level = np.random.default_rng(0).normal(size=260)
    frame = pd.DataFrame({"when": pd.date_range("2024-01-01", periods=260, freq="h"), "level": level})
    frame.assign(y=1000 + 50 * np.roll(level, 2))[::-1].to_csv("log.csv", index=False)
    space = """
        import keras

        def build(trial, spec):
            keras.utils.set_random_seed(0)
            model = keras.Sequential([keras.Input(spec.input_shape), keras.layers.Flatten(), keras.layers.Dense(1)])
            model.compile(keras.optimizers.SGD(0.05), spec.loss, metrics=spec.metrics)
            return model

        def fit_options(trial):
            hook = keras.callbacks.LambdaCallback(on_train_batch_end=lambda batch, logs: None)
            return {"shuffle": False, "callbacks": [hook] * trial.number}
    """
    study = nas_runner.search(
        write_space(space), data="log.csv", window=3, trials=2, epochs=6, metric="val_mae", seed=0
    )
    assert {trial["trainer"] for trial in study["top"]} == {"compiled", "fit"}
    assert study["top"][0]["value"] == pytest.approx(study["top"][1]["value"], rel=1e-3)
    nas_runner.export("space", "best.keras")
    predicted, log = nas_runner.predict("best.keras", "log.csv").prediction, pd.read_csv("log.csv")
    assert predicted.isna().tolist() == [False] * 258 + [True] * 2
    assert (predicted - log.y)[:51].abs().mean() == pytest.approx(study["best"]["value"], rel=1e-2)
    assert study["best"]["value"] < 10


def test_folds_are_scaled_apart_and_their_mean_is_the_score():
    write_sales("train.csv", 0)
    study = nas_runner.search(write_space(DENSE, BUILD), study="s", data="train.csv", folds=3, trials=1, epochs=4)
    losses = nas_runner.timings("s").val_loss.to_numpy().reshape(3, 4)
    assert study["best"]["value"] == pytest.approx(losses.min(axis=1).mean())
    folders = [Path(study["folder"], "data", name) for name in ("", "partition-1", "partition-2")]
    assert len({Manifest.read(folder).recipe.features[0].mean for folder in folders}) == 3


def test_retraining_passes_over_a_lucky_trial_and_exports_an_ensemble_on_all_the_data(tiny_npz):
    import keras

    space = """
        import os

        def build(trial, spec):
            lucky = trial.suggest_categorical("lucky", [True, False])
            with open("trained", "a") as trained:
                trained.write(f"{spec.rows}x{spec.epochs} ")
            return dense(spec, 8, (0.0 if os.path.exists("again") else 1.0) if lucky else 0.1)
    """
    options = {"study": "s", "data": tiny_npz, "trials": 2, "epochs": 20, "seed": 0, "sampler": "brute-force"}
    assert nas_runner.search(write_space(DENSE, space), **options)["best"]["params"] == {"lucky": True}
    Path("again").touch()
    retrained = nas_runner.retrain("s", seeds=2, ensemble=2, epochs=30)["retrained"]
    assert trials_of()[retrained["trial"]].params == {"lucky": False}
    assert [len(entry["reruns"]) for entry in retrained["candidates"]] == [2, 2]
    assert Path("trained").read_text().split() == ["64x20"] * 6 + ["80x30"] * 2
    assert len(trials_of()) == 2

    assert nas_runner.export("s", "best.keras")["ensemble"] == 2
    x = np.load(tiny_npz)["x"]
    members = [keras.saving.load_model(path)(x) for path in Path("studies").glob("*/retrained/*/*")]
    assert not np.allclose(*members)
    np.testing.assert_allclose(keras.saving.load_model("best.keras")(x), np.mean(members, axis=0), atol=1e-6)
    assert not nas_runner.export("s", "first.keras", trial=retrained["trial"])["retrained"]


def test_a_copied_space_learns_series_of_unequal_length_and_scale():
    random = np.random.default_rng(0)
    lines = [
        ",".join(map(str, 1000 + 9 * (n % 2) + random.normal(size=8 + n % 5))) + f":{n % 2 * 2 - 1}" for n in range(40)
    ]
    Path("a.ts").write_text("@classLabel true -1 1\n@data\n" + "\n".join(lines))
    nas_runner.new("conv1d", "mine.py")
    with pytest.raises(nas_runner.UsageError, match="exists already"):
        nas_runner.new("mlp", "mine.py")
    nas_runner.search("mine.py", data="a.ts", trials=1, epochs=30, seed=0)
    nas_runner.export("mine", "best.keras")
    assert nas_runner.predict("best.keras", "a.ts").prediction.tolist() == [-1, 1] * 20


def test_images_are_predicted_with_the_name_of_each_file():
    from PIL import Image

    for label, shade in (("dark", 10), ("light", 240)):
        Path("pictures", label).mkdir(parents=True)
        for number in range(10):
            Image.new("L", (4, 4), shade + number).save(f"pictures/{label}/{number}.png")
    space = """
        import keras

        def build(trial, spec):
            layers = [keras.Input(spec.input_shape), keras.layers.Flatten()]
            model = keras.Sequential([*layers, keras.layers.Dense(spec.outputs, spec.activation)])
            model.compile(keras.optimizers.SGD(1.0), spec.loss)
            return model
    """
    nas_runner.search(write_space(space), data="pictures", trials=1, epochs=20, seed=0)
    nas_runner.export("space", "best.keras")
    predicted = nas_runner.predict("best.keras", "pictures")
    assert [Path(file).parent.name for file in predicted.file] == predicted.prediction.tolist()
    assert predicted.file.nunique() == 20


def test_a_tie_is_pointed_out(scripted):
    assert "3 trials tie" in scripted("yield 0.5", trials=3)["warnings"][0]


def test_what_is_no_exported_model_is_refused(tiny_npz):
    for model, words in (("gone.keras", "cannot be read"), (tiny_npz, "not a model")):
        with pytest.raises(nas_runner.UsageError, match=words):
            nas_runner.predict(model, tiny_npz)


def test_a_trial_whose_model_was_not_kept_is_exported_once_it_is_retrained(tiny_npz):
    last = nas_runner.search(write_space(DENSE, BUILD), data=tiny_npz, trials=2, epochs=1, keep=1)["top"][1]["trial"]
    with pytest.raises(nas_runner.UsageError, match=f"retrain space --trial {last}"):
        nas_runner.export("space", "m.keras", trial=last)
    nas_runner.retrain("space", trial=last)
    export = nas_runner.export("space", "m.keras", trial=last)
    assert [export[key] for key in ("trial", "retrained", "value", "metrics")] == [last, True, None, None]


def test_a_predictors_members_count_by_their_weights_when_it_runs_and_when_it_is_exported(tmp_path):
    import keras

    members = []
    for factor, weight in ((1.0, 3.0), (5.0, 1.0)):
        keras.Sequential([keras.Input((1,)), keras.layers.Rescaling(factor)]).save(tmp_path / f"{factor}.keras")
        members.append(WeightedModel(tmp_path / f"{factor}.keras", weight))
    np.save("x.npy", [[10.0]])
    assert outputs_of(Predictor(members), Rows(), Slot(), "tensorflow", tmp_path / "x.npy", None)[0].item() == 20
    with model_jobs("tensorflow") as jobs:
        jobs.run("The export", ExportTask(Predictor(members), tmp_path / "one.keras", KERAS, "{}"), Slot())
    assert keras.saving.load_model("one.keras").predict(np.array([[10.0]]), verbose=0).item() == 20
