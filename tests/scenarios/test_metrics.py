"""The metrics that the runner works out itself, the weights of rows and classes, and what `evaluate` explains."""

import json
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import DENSE, cli, write_space
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics as sklearn

import nas_runner
from nas_runner.data.prepare import prepare
from nas_runner.data.readers.registry import read_file
from nas_runner.data.scoring.metrics import best_threshold, measure
from nas_runner.options.table import DataOptions

BUILD = "def build(trial, spec): return dense(spec, 8, 0.3)"
LOGITS = """
    def build(trial, spec):
        model = keras.Sequential([keras.Input(spec.input_shape), keras.layers.Dense(1)])
        model.compile(keras.optimizers.SGD(0.3), keras.losses.BinaryCrossentropy(from_logits=True))
        return model

    def fit_options(trial):
        return {"callbacks": [keras.callbacks.EarlyStopping("val_auc", mode="max", patience=99)]}
"""


def write_table(name="train.csv", seed=0, rows=300):
    random = np.random.default_rng(seed)
    frame = pd.DataFrame({"id": [f"{n:05}" for n in range(rows)], "signal": random.normal(size=rows).round(3)})
    frame["noise"], frame["town"] = random.normal(size=rows).round(3), random.choice(["Bonn", "Graz"], rows)
    frame["label"] = np.where(frame.signal + random.normal(0, 0.5, rows) > 1.3, "yes", "no")
    frame.to_csv(name, index=False)
    return frame


def prepared(frame, **options):
    frame.to_csv("t.csv", index=False)
    settings, notes = DataOptions(target="label", **options), []
    return prepare(read_file(Path("t.csv"), settings, notes), Path("data"), settings, notes)


@given(st.integers(0, 10**6), st.integers(2, 4))
def test_each_metric_is_scikit_learns(seed, classes):
    random = np.random.default_rng(seed)
    truth = random.permutation(np.r_[np.arange(classes), random.integers(classes, size=30)])
    outputs = random.integers(1, 5, (len(truth), classes)).astype(float)  # with many ties
    outputs /= outputs.sum(axis=1, keepdims=True)
    chosen, is_binary = outputs.argmax(axis=1), classes == 2
    flags, scores = (truth, outputs[:, 1]) if is_binary else (np.eye(classes)[truth], outputs)
    expected = {
        "accuracy": sklearn.accuracy_score(truth, chosen),
        "balanced_accuracy": sklearn.balanced_accuracy_score(truth, chosen),
        "f1": sklearn.f1_score(truth, chosen, average="binary" if is_binary else "macro"),
        "log_loss": sklearn.log_loss(truth, outputs),
        "auc": sklearn.roc_auc_score(flags, scores),
        "average_precision": sklearn.average_precision_score(flags, scores),
    }
    assert {name: measure(name, truth, outputs) for name in expected} == pytest.approx(expected)
    values = random.normal(size=outputs.shape)
    of_values = {"mae": sklearn.mean_absolute_error, "r2": sklearn.r2_score}
    of_values["rmse"] = lambda *pair: sklearn.mean_squared_error(*pair) ** 0.5
    for name, theirs in of_values.items():
        assert measure(name, values, outputs) == pytest.approx(theirs(values, outputs))


@given(st.integers(0, 10**6), st.sampled_from(["f1", "balanced_accuracy"]))
def test_no_threshold_beats_the_tuned_one(seed, name):
    random = np.random.default_rng(seed)
    truth, second = np.r_[0, 1, random.integers(2, size=20)], random.integers(1, 10, 22) / 10
    outputs = np.c_[1 - second, second]
    most = max(measure(name, truth, outputs, threshold) for threshold in np.arange(0.05, 1, 0.1))
    assert measure(name, truth, outputs, best_threshold(name, truth, outputs)) == pytest.approx(most)


def test_a_metric_that_the_model_does_not_log_and_its_threshold_travel_to_the_predictions(capsys):
    write_table()
    held = write_table("held.csv", 1)
    options = {"data": "train.csv", "validation_data": "held.csv", "test_data": "held.csv", "drop": "id"}
    study = nas_runner.search(write_space(DENSE, BUILD), metric="val_f1", trials=1, epochs=6, **options)
    assert "Rows of each class: no has 2" in capsys.readouterr().err
    threshold = nas_runner.export("space", "m.keras")["threshold"]
    assert threshold == json.loads(zipfile.ZipFile("m.keras").read("nas_runner.json"))["threshold"] != 0.5

    cli("predict", "m.keras", "--data", "held.csv", "--keep", "ID", "-o", "p.csv")
    predicted = pd.read_csv("p.csv", dtype={"id": str})
    assert list(predicted.id) == list(held.id)
    assert list(predicted.prediction == "yes") == list(predicted.probability_yes > threshold)
    f1 = sklearn.f1_score(held.label, predicted.prediction, pos_label="yes")
    scores = nas_runner.evaluate("m.keras", "held.csv")
    assert [study["best"]["value"], scores["scores"]["f1"], study["test"]["scores"]["f1"]] == pytest.approx([f1] * 3)
    assert scores["confusion"] == sklearn.confusion_matrix(held.label, predicted.prediction).tolist()
    precision = sklearn.precision_score(held.label, predicted.prediction, pos_label="yes")
    assert scores["by_class"][1]["precision"] == pytest.approx(precision)
    for importance in (scores["importance"], study["test"]["importance"]):
        assert importance[0]["column"] == "signal"
        assert importance[0]["error_rise"] > 5 * importance[1]["error_rise"]
    with pytest.raises(nas_runner.UsageError, match="'idd' is not a column"):
        nas_runner.predict("m.keras", "held.csv", keep="idd")


def test_logits_are_scored_as_probabilities_and_a_callback_sees_the_metric():
    write_table()
    space = write_space("import keras", LOGITS)
    study = nas_runner.search(space, data="train.csv", drop="id", metric="val_auc", trials=1, epochs=5, seed=0)
    assert study["best"]["value"] > 0.8
    assert "not available" not in Path(study["folder"], "logs/0.log").read_text()


def test_a_regressions_errors_are_in_the_targets_units():
    frame = write_table().assign(label=lambda own: 1000 * own.signal + 300 * own.noise + 0.5)
    frame[:200].to_csv("train.csv", index=False)
    frame[200:].to_csv("held.csv", index=False)
    space = write_space(DENSE, "def build(trial, spec): return dense(spec, 8, 0.03)")
    options = {"data": "train.csv", "validation_data": "held.csv", "test_data": "held.csv", "drop": "id"}
    study = nas_runner.search(space, metric=["val_rmse", "val_r2"], trials=1, epochs=3, **options)
    test = study["test"]
    assert study["best"]["values"] == pytest.approx([test["scores"]["rmse"], test["scores"]["r2"]], rel=1e-4)
    assert test["residuals"]["lowest"] < -test["scores"]["mae"] < test["scores"]["mae"] < test["residuals"]["highest"]
    with pytest.raises(nas_runner.UsageError, match="val_auc needs one class for each row"):
        nas_runner.search(space, study="other", metric="val_auc", trials=1, epochs=1, **options)
    with pytest.raises(nas_runner.UsageError, match="needs one class for each row"):
        nas_runner.search(space, study="other", class_weight="balanced", **options)


@pytest.mark.parametrize(
    ("options", "share"), [({}, 0.1), ({"class_weight": "balanced"}, 0.5), ({"weight": "cost"}, 0.75)]
)
def test_weights_move_what_a_model_learns(options, share, capsys):
    """A model that is told nothing learns the classes' weighted shares."""
    rare = np.arange(400) % 10 == 0
    frame = pd.DataFrame({"side": np.where(np.arange(400) < 200, "left", "right"), "label": rare * 1})
    (frame.assign(cost=np.where(rare, 27, 1)) if "weight" in options else frame).to_csv("t.csv", index=False)
    space = write_space(DENSE, BUILD, "def fit_options(trial): return {'batch_size': 400}")
    nas_runner.search(space, data="t.csv", target="label", metric="loss", trials=1, epochs=150, seed=0, **options)
    nas_runner.export("space", "m.keras")
    frame.to_csv("new.csv", index=False)
    assert nas_runner.predict("m.keras", "new.csv").probability_1.mean() == pytest.approx(share, abs=0.04)


def test_imbalance_is_warned_of_unless_the_flags_deal_with_it(scripted, capsys):
    write_table()
    for study, options, is_warned in (("a", {}, True), ("b", {"class_weight": "balanced"}, False)):
        scripted("yield 1", study=study, data="train.csv", trials=1, **options)
        assert ("of the rows are 'yes'" in capsys.readouterr().err) == is_warned


@pytest.mark.parametrize(("bad", "words"), [(-1, "line 5 has no weight"), (None, "line 5 has no weight")])
def test_a_bad_weight_is_named(bad, words):
    frame = write_table().assign(cost=2.0)
    frame.loc[3, "cost"] = bad
    with pytest.raises(nas_runner.UsageError, match=words):
        prepared(frame, weight="cost")
    with pytest.raises(nas_runner.UsageError, match="Give a column of numbers"):
        prepared(frame, weight="town")


LEAKS = {
    "a category": lambda own: own.assign(leak=own.label.map({"yes": "refunded", "no": "kept"})),
    "a number": lambda own: own.assign(leak=(own.label == "yes") * 50 + own.noise),
    "a gap": lambda own: own.assign(leak=own.noise.where(own.label == "yes")),
    "a quantity in another unit": lambda own: own.assign(
        label=own.signal + own.noise, leak=np.exp(own.signal + own.noise)
    ),
}


@pytest.mark.parametrize("leak", LEAKS)
def test_a_column_that_gives_the_target_away_is_named_and_a_merely_good_one_is_not(leak):
    notes = prepared(LEAKS[leak](write_table())).notes
    assert [note.split("'")[1] for note in notes if "alone tells the target" in note] == ["leak"]
