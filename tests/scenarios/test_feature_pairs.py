"""Every two of these features meet in some study, and all commands must then agree on its answer."""

import random
from itertools import combinations, product

import numpy as np
import pandas as pd
import pytest
from helpers import write_space

import nas_runner

FEATURES = {
    "kind": ["classes", "quantity", "windows", "forecast"],
    "weights": [False, True],
    "ensemble": [False, True],
    "retrain": [None, "all-data", "held-out"],
    "resume": [False, True],
    "export": ["keras", "onnx"],
}
SPACE = """
    import keras
    TRAITS = {"scale": "all"}
    def build(trial, spec):
        last = keras.layers.Dense(spec.outputs, spec.activation)
        model = keras.Sequential([keras.Input(spec.input_shape), keras.layers.Flatten(), last])
        model.compile(keras.optimizers.SGD(trial.suggest_float("rate", 0.01, 0.05)), spec.loss, metrics=spec.metrics)
        return model
"""
OPTIONS = {
    "classes": {"target": "high", "drop": ["level", "day"], "metric": "val_f1"},
    "quantity": {"target": "level", "drop": ["high", "day"]},
    "windows": {"target": "high", "window": 3, "horizon": 1},
    "forecast": {"target": "level", "drop": "high", "window": 4, "forecast": 2, "quantiles": "0.1,0.9"},
}


def pairs_in(case):
    return set(combinations(case.items(), 2))


def covering_cases():
    """Take the case that has the most pairs that are still missing, until none is."""
    cases = [dict(zip(FEATURES, values, strict=True)) for values in product(*FEATURES.values())]
    cases = [case for case in cases if not (case["kind"] == "forecast" and case["weights"])]  # which is refused
    random.Random(0).shuffle(cases)
    missing = set().union(*map(pairs_in, cases))
    while missing:
        case = max(cases, key=lambda case: len(pairs_in(case) & missing))
        missing -= pairs_in(case)
        yield case


def table(rows=200):
    chance = np.random.default_rng(0)
    frame = pd.DataFrame({"day": pd.date_range("2024-01-01", periods=rows), "size": chance.normal(50, 9, rows)})
    frame["town"], frame["share"] = pd.Categorical(chance.choice([10115, 80331], rows)), chance.uniform(1, 2, rows)
    frame["level"] = frame["size"] + 5 * (frame.town == 10115) + chance.normal(0, 3, rows)
    return frame.assign(high=frame.level > 56)


@pytest.mark.parametrize("case", [*covering_cases()], ids=lambda case: "-".join(map(str, case.values())))
def test_show_evaluate_predict_and_export_give_the_same_answer(case):
    train, test = table()[:140], table()[140:]
    options = OPTIONS[case["kind"]] | {"ensemble": case["ensemble"], "folds": 2 if case["ensemble"] else None}
    if case["weights"]:
        options |= {"weight": "share", "class_weight": "balanced" if options["target"] == "high" else None}
    study = nas_runner.search(write_space(SPACE), data=train, test_data=test, trials=1, epochs=2, seed=0, **options)
    if case["resume"]:
        study = nas_runner.resume(study, trials=2)
    if case["retrain"]:
        study = nas_runner.retrain(study, all_data=case["retrain"] == "all-data", top=None if case["ensemble"] else 1)
    exported = nas_runner.export(study, f"model.{case['export']}")
    model = exported if case["export"] == "keras" else study

    assert nas_runner.show(study)["test"] == study["test"]
    assert exported["retrained"] == study["test"]["retrained"] == bool(case["retrain"])
    assert (exported["value"] is None) == (case["retrain"] == "all-data")
    assert exported["ensemble"] == (
        sum(len(own["folds"]) for own in study["ensemble"]["members"]) if case["ensemble"] else 1
    )
    assert exported["check"]["largest_difference"] < 1e-3
    evaluated = nas_runner.evaluate(model, test)
    assert evaluated["scores"] == pytest.approx(study["test"]["scores"], rel=1e-3)
    assert evaluated.get("coverage") == study["test"].get("coverage")
    if case["kind"] == "classes":
        predicted = nas_runner.predict(model, test).prediction
        assert predicted.dtype == bool
        assert (predicted == test.high).mean() == evaluated["scores"]["accuracy"]
