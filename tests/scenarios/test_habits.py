"""Configuration files, TensorBoard, a script's arguments and the code after its search."""

import json
import tomllib
from pathlib import Path

import pytest
from helpers import DENSE, cli, cli_json, trials_of, write_script, write_space
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from tensorboard.plugins.hparams.metadata import parse_session_start_info_plugin_data

import nas_runner

OPTUNA = """
    import argparse, optuna
    parser = argparse.ArgumentParser()
    parser.add_argument("--centre", type=int, required=True)
    centre = parser.parse_args().centre
    def objective(trial):
        return (trial.suggest_int("x", 0, 9) - centre) ** 2
    def main():
        print("before")
        study = optuna.create_study()
        study.enqueue_trial({"x": centre})
        study.optimize(objective, n_trials=2, callbacks=[lambda study, trial: print("saw", trial.number)])
        print("best", study.best_params, len(study.trials))
        raise KeyError("a plot failed")
    if __name__ == "__main__":
        main()
"""
TUNER = """
    import keras_tuner, numpy as np
    x = np.random.default_rng(0).random((20, 2)); y = x.sum(1)
    def build_model(hp):
        model = keras.Sequential([keras.layers.Dense(hp.Int("units", 2, 64, sampling="reverse_log"))])
        model.add(keras.layers.Lambda(lambda t: keras.ops.mean(t, 1, keepdims=True)))
        model.compile("sgd", "mse")
        return model
    tuner = keras_tuner.RandomSearch(build_model, "val_loss", max_trials=2)
    tuner.search(x, y, validation_data=(x, y), epochs=2)
    tuner.results_summary()
    best, hp = tuner.get_best_models()[0], tuner.get_best_hyperparameters()[0]
    assert best.layers[0].units == hp.get("units") == tuner.hypermodel.build(hp).layers[0].units
    print("loss", best.evaluate(x, y, verbose=0))
"""


def test_a_studys_own_config_starts_the_same_search(scripted):
    write_script('yield trial.suggest_float("x", 0, 1)')
    Path("flags.toml").write_text(
        '\ufeffspace = "space.py"\r\ndata = "tiny.npz"\r\ntrials = 9\r\nmetric = "val_loss"\r\n'
        'enqueue = [{x = 0.5}]\r\npruner-warmup = 3\r\nworkers = 1\r\nquiet = true\r\nmemory_limit = "8GB"'
    )
    first = cli_json("search", "--config", "flags.toml", "--trials", 2, scripted=True)
    assert (first["settings"]["trials"], first["settings"]["pruner_warmup"]) == (2, 3)
    Path("own.toml").write_text(text := cli("show", "space", "--config").stdout)
    second = cli_json("search", "--config=own.toml", "--study", "again", scripted=True)
    third = nas_runner.search(**tomllib.loads(text) | {"study": "python"})
    assert first["settings"] == second["settings"] == json.loads(json.dumps(third["settings"]))
    assert trials_of("space")[0].params == {"x": 0.5}


@pytest.mark.parametrize(
    ("text", "words"),
    [("trails = 3", "Did you mean 'trials'"), ("trials: 3", "is not TOML"), ("trials = [1, 2]", "takes one")],
)
def test_a_bad_config_is_refused(text, words):
    Path("flags.toml").write_text(text)
    assert words in cli("search", "mlp", "--config", "flags.toml", status=2).stderr


def test_tensorboard_gets_every_trial_also_those_from_before(scripted):
    scripted('trial.suggest_categorical("kind", [None])\nyield 3.0\nyield 1.0\nyield 2.0', trials=1, epochs=3)
    nas_runner.resume("s", trials=2, tensorboard="logs")
    for number in range(2):
        events = EventAccumulator(f"logs/s/trial-{number}").Reload()
        assert [event.value for event in events.Scalars("val_loss")] == [3, 1, 2]
        assert [event.value for event in events.Scalars("best/val_loss")] == [1]
        assert len(events.Scalars("time/seconds")) == 3
        (content,) = events.PluginTagToContent("hparams").values()
        assert parse_session_start_info_plugin_data(content).hparams["kind"].string_value == "None"


def test_an_optuna_script_gets_its_arguments_and_goes_on_after_its_search():
    write_space(OPTUNA, name="train.py")
    result = cli("search", "train.py:objective", "--", "--centre", 7)
    assert result.stdout.startswith("saw 0\nsaw 1\nbest {'x': 7} 2\n")
    assert "KeyError: 'a plot failed'" in result.stderr
    assert nas_runner.resume("train", trials=3)["best"]["value"] == 0
    with pytest.raises(nas_runner.UsageError, match="study was made with --centre, 7"):
        nas_runner.search("train.py:objective", script_args=["--centre", 1])


def test_a_keras_tuner_script_gets_its_best_model(capsys):
    study = nas_runner.search(write_space(DENSE, TUNER) + ":build_model")
    assert float(capsys.readouterr().out.rpartition("loss")[2]) == pytest.approx(study["best"]["value"], rel=1e-4)
