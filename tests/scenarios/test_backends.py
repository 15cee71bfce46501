"""One suite of behaviour on all three backends. JAX and PyTorch also run where TensorFlow is not installed."""

import ast
import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import DENSE, MODES, TESTS, cli, cli_environment, endings_of, trials_of, write_space
from without_tensorflow import make_environment

import nas_runner
from nas_runner.options.backends import BACKENDS, usual_backend
from nas_runner.options.script_backend import backend_set_in

OTHERS = ["jax", "torch"]
on_each = pytest.mark.parametrize("backend", BACKENDS)
on_the_others = pytest.mark.parametrize("backend", OTHERS)


@pytest.fixture(scope="session")
def bare_python(tmp_path_factory):
    return make_environment(tmp_path_factory.mktemp("without-tensorflow"))


def run(python, *arguments, status=0, **variables):
    environment = {name: value for name, value in cli_environment().items() if name != "KERAS_BACKEND"} | variables
    ran = subprocess.run([python, *map(str, arguments)], env=environment, capture_output=True, text=True, check=False)
    assert ran.returncode == status, ran.stdout[-6000:] + ran.stderr[-3000:]
    return ran


def write_table(name="table.csv", rows=90):
    random = np.random.default_rng(0)
    frame = pd.DataFrame({"size": random.normal(50, 9, rows).round(1), "town": random.choice(["Bonn", "Graz"], rows)})
    frame = frame.assign(label=np.where(frame.town == "Bonn", "north", "south"))
    frame.to_csv(name, index=False)
    return frame


@pytest.mark.slow
@on_each
def test_inside_a_trials_process(backend, bare_python):
    python = sys.executable if backend == "tensorflow" else bare_python
    options = ["--noconftest", "-p", "no:cacheprovider", "--basetemp", "inner", "--tb", "short"]
    assert (
        "skipped"
        not in run(python, "-m", "pytest", TESTS / "in_one_backend.py", *options, KERAS_BACKEND=backend).stdout
    )


KILLED_ONCE = """
    import os, signal, time, keras, psutil
    from nas_runner.worker.fit import recorder

    recorder.CHECKPOINT_SECONDS = 0

    def build(trial, spec):
        inputs = keras.Input(spec.input_shape)
        x = keras.layers.Dropout(0.3)(keras.layers.BatchNormalization()(keras.layers.Dense(6)(inputs)))
        model = keras.Model(inputs, keras.layers.Dense(1, "sigmoid")(x))
        model.compile("adam", spec.loss)
        return model

    def kill(epoch, logs):
        if epoch == 3 and os.path.exists("kill"):
            os.remove("kill")
            psutil.Process().parent().parent().kill()
            time.sleep(600)

    def fit_options(trial):
        return {"callbacks": [keras.callbacks.LambdaCallback(on_epoch_begin=kill)]}
"""
SLOWS_DOWN = """
    import time

    class Logger(keras.callbacks.Callback):
        def on_train_batch_end(self, batch, logs=None):
            time.sleep(0.01 if self.epoch < 14 else 0.1)

        def on_epoch_begin(self, epoch, logs=None):
            self.epoch = epoch

    def build(trial, spec):
        return dense(spec)

    def fit_options(trial):
        return {"callbacks": [Logger()], "batch_size": 8}
"""
WHOLE_WAY = """
import json, nas_runner

nas_runner.resume("s")
nas_runner.search("space.py", study="whole", data="tiny.npz", trials=1, epochs=6, seed=3)
slow = nas_runner.search("slow.py", data="tiny.npz", trials=1, epochs=24, seed=0, workers=1)
found = {"causes": [finding["cause"] for finding in slow["health"]["findings"]]}
for study, data, new in (("table", "table.csv", "table.csv"), ("series", "series.npz", "series.npz")):
    searched = nas_runner.search(data=data, study=study, trials=3, epochs=12, folds=2, seed=0)
    found[study] = [searched["settings"]["backend"], searched["failures"], nas_runner.export(study, f"{study}.keras")]
    found[study].append(nas_runner.predict(f"{study}.keras", new).prediction.tolist())
print(json.dumps(found))
"""


@pytest.mark.slow
@on_the_others
def test_the_whole_way_where_tensorflow_is_not_installed(backend, bare_python, tiny_npz):
    write_space(KILLED_ONCE)
    write_space(DENSE, SLOWS_DOWN, name="slow.py")
    table, kinds = write_table(), np.arange(60) % 2
    waves = np.sin(np.arange(32) * (0.3 + kinds[:, None])) + np.random.default_rng(0).normal(0, 0.1, (60, 32))
    np.savez("series.npz", x=waves[..., None], y=kinds)
    Path("kill").touch()
    search = ["search", "space.py", "--study", "s", "--data", tiny_npz, "--trials", 1, "--epochs", 6, "--seed", 3]
    run(bare_python, "-m", "nas_runner", *search, "--backend", backend, status=-signal.SIGKILL)

    ran = run(bare_python, "-c", WHOLE_WAY, KERAS_BACKEND=backend)

    assert "Trial 0 goes on from its checkpoint, after 3 epochs" in ran.stderr
    np.testing.assert_allclose(*(nas_runner.timings(name)[["loss", "val_loss"]] for name in ("s", "whole")), rtol=1e-5)
    found = json.loads(ran.stdout)
    assert "slow-callback" in found["causes"]
    for study, truth in (("table", table.label), ("series", kinds)):
        stored, failures, _, predicted = found[study]
        assert (stored, failures) == (backend, [])
        assert np.mean(np.array(predicted) == truth) > 0.9
    assert "cannot look up text, so this one takes encoded inputs" in ran.stderr
    assert found["table"][2]["steps"][-1] == "Then encode the inputs as table.keras.json says."
    assert [column["name"] for column in json.loads(Path("table.keras.json").read_text())["columns"]] == [
        "size",
        "town",
    ]


def test_a_missing_backend_is_named_with_its_install_command(tmp_path):
    python = make_environment(tmp_path / "python", also_without=("jax",))
    for flags, words in ((["--backend", "jax"], "pip install 'nas-runner[jax]'"), ([], "TensorFlow is not installed")):
        said = " ".join(run(python, "-m", "nas_runner", "search", "mlp", *flags, status=2).stderr.split())
        assert words in said
        assert "--backend torch" in said
    assert not Path("studies").exists()


ENDINGS = """
    import sys

    def build(trial, spec):
        trial.set_user_attr("has", [keras.config.backend(), "tensorflow" in sys.modules])
        if trial.number == 1:
            keras.ops.convert_to_numpy(keras.ops.ones((2**24, 2**24)) + 1)
        if trial.number == 2:
            keras.layers.Conv1D(1, 9)(keras.Input((4, 1)))
        return dense(spec, learning_rate=float("nan") if trial.number == 3 else 0.1)
"""


@on_each
def test_each_ending_is_told_and_only_its_own_backend_imports_tensorflow(backend, tiny_npz):
    options = {"data": tiny_npz, "backend": backend, "trials": 4, "epochs": 2, "workers": 1}
    nas_runner.search(write_space(DENSE, ENDINGS), study="s", **options)
    assert endings_of() == ["completed", "out-of-memory", "invalid-architecture", "diverged"]
    assert {tuple(trial.user_attrs["has"]) for trial in trials_of()} == {(backend, backend == "tensorflow")}


@pytest.mark.slow
@on_the_others
def test_every_isolation_mode_gives_the_same_scores(backend, tiny_npz):
    write_space(DENSE, "def build(trial, spec):\n    return dense(spec, trial.suggest_int('units', 3, 4))")
    options = {"data": tiny_npz, "backend": backend, "trials": 2, "epochs": 2, "seed": 0, "workers": 1, "folds": 2}
    for mode in MODES:
        nas_runner.search("space.py", study=mode, isolation=mode, **options)
    first, *others = ([trial.value for trial in trials_of(mode)] for mode in MODES)
    assert others == [pytest.approx(first, rel=1e-6)] * 2


@pytest.mark.parametrize(
    ("backend", "at_import", "imports"),
    [("jax", "pass", 1), ("jax", "keras.ops.ones(3)", 3), ("torch", "pass", 1), ("torch", "keras.ops.ones(3)", 3)],
)
def test_the_space_is_imported_once_unless_that_starts_the_runtime(backend, at_import, imports, tiny_npz):
    note = "with open('imports', 'a') as file:\n    file.write('.')"
    write_space(DENSE, at_import, note, "def build(trial, spec):\n    return dense(spec)")
    study = nas_runner.search("space.py", data=tiny_npz, backend=backend, trials=2, epochs=1, scale="none")
    assert (study["trials"]["complete"], len(Path("imports").read_text())) == (2, imports)


@pytest.mark.slow
@pytest.mark.parametrize(("backend", "other"), [("tensorflow", "jax"), ("jax", "torch"), ("torch", "tensorflow")])
def test_a_model_predicts_the_same_on_another_backend(backend, other):
    write_table()
    write_space(DENSE, "def build(trial, spec):\n    return dense(spec)")
    nas_runner.search("space.py", study="s", data="table.csv", backend=backend, trials=1, epochs=2)
    written = nas_runner.export("s", "best.keras", backend=other)
    assert written["files"] == ([] if other == "tensorflow" else ["best.keras.json"])
    ours, theirs = (nas_runner.predict(model, "table.csv") for model in ("s", "best.keras"))
    pd.testing.assert_frame_equal(ours, theirs, atol=1e-5)


SCRIPT = """
    import os
    os.environ["KERAS_BACKEND"] = "jax"
    import jax.numpy as jnp, keras, numpy as np, optuna

    x = np.random.default_rng(0).normal(size=(64, 4)).astype("float32")

    def objective(trial):
        model = keras.Sequential([keras.Input((4,)), keras.layers.Dense(trial.suggest_int("units", 1, 3))])
        model.compile("adam", lambda truth, guess: LOSS)
        return model.fit(x, x[:, :1], epochs=2, validation_split=0.2, verbose=0).history["val_loss"][-1]

    optuna.create_study().optimize(objective, n_trials=1)
    print("It ran on", keras.backend.backend())
"""


def test_a_script_runs_on_the_backend_that_it_chooses_and_its_study_keeps_that(capsys):
    write_space(SCRIPT.replace("LOSS", "jnp.mean((truth - guess) ** 2, axis=-1)"), name="train.py")
    study = nas_runner.search("train.py:objective", study="s")
    assert (study["settings"]["backend"], study["best"]["trainer"]) == ("jax", "compiled")
    assert "It ran on jax" in capsys.readouterr().out
    assert nas_runner.resume("s", trials=2)["trials"]["complete"] == 2
    assert "KERAS_BACKEND is tensorflow, but the study goes on with its own, jax" in capsys.readouterr().err
    with pytest.raises(nas_runner.UsageError, match=r"backend.* is torch, but the study was made with jax"):
        nas_runner.search("train.py:objective", study="s", backend="torch")


def test_the_flag_overrides_a_script_and_says_so(capsys):
    write_space(SCRIPT.replace("LOSS", "keras.ops.square(truth - guess)"), name="train.py")
    assert nas_runner.search("train.py:objective", backend="torch")["best"]["trainer"] == "loop"
    said = capsys.readouterr()
    assert "train.py asks for the backend jax, but this study runs on torch" in " ".join(said.err.split())
    assert "It ran on torch" in said.out


SET = "os.environ['KERAS_BACKEND'] = "


@pytest.mark.parametrize(
    ("code", "variable", "chosen"),
    [
        (f"{SET}'torch'\nimport keras", "jax", "torch"),
        (f"import keras\n{SET}'torch'", "", None),
        (f"import numpy, setup\nimport keras\n{SET}'torch'", "", "jax"),
        ("environ.setdefault('KERAS_BACKEND', 'jax')", "", "jax"),
        ("environ.setdefault('KERAS_BACKEND', 'jax')", "torch", None),
        ("os.environ.update({'A': '1', 'KERAS_BACKEND': 'jax'})", "", "jax"),
        ("os.environ.update(KERAS_BACKEND='jax')", "", "jax"),
        ("import keras\nkeras.config.set_backend('torch')", "", "torch"),
        (f"# {SET}'jax'\nprint(os.environ['KERAS_BACKEND'])", "", None),
    ],
)
def test_a_scripts_choice_is_read_as_keras_would_meet_it(code, variable, chosen, monkeypatch):
    monkeypatch.setenv("KERAS_BACKEND", variable)
    assert backend_set_in(ast.parse(code), "train.py", {"setup.py": f"{SET}'jax'".encode()}) == chosen


@pytest.mark.parametrize("code", [f"{SET}arguments.backend", f"if fast:\n  {SET}'jax'\nelse:\n  {SET}'torch'"])
def test_a_choice_that_is_worked_out_asks_for_the_flag(code):
    with pytest.raises(nas_runner.UsageError, match="works out Keras's backend as it runs"):
        backend_set_in(ast.parse(code), "train.py", {})


def test_keras_own_file_of_settings_counts_when_the_variable_is_not_set(monkeypatch):
    Path("keras.json").write_text('{"backend": "torch"}')
    monkeypatch.delitem(sys.modules, "keras", raising=False)
    monkeypatch.setenv("KERAS_HOME", str(Path.cwd()))
    assert usual_backend() == os.environ["KERAS_BACKEND"]
    monkeypatch.delenv("KERAS_BACKEND")
    assert usual_backend() == "torch"


LOADER = """
    import time, nas_runner, torch

    class Slow(torch.utils.data.Dataset):
        def __len__(self):
            return 96

        def __getitem__(self, index):
            time.sleep(0.01)
            return torch.full((3,), index / 96), index % 2

    def train():
        return torch.utils.data.DataLoader(Slow(), batch_size=16, shuffle=True)

    def validation():
        return torch.utils.data.DataLoader(torch.utils.data.Subset(Slow(), range(4)), batch_size=4)

    def load_data():
        return nas_runner.Data(train, validation)

    def build(trial, spec):
        assert (spec.input_shape, spec.task) == ((3,), "binary")
        return dense(spec)
"""


def test_the_wait_for_a_data_loader_is_measured_and_the_cache_ends_it():
    options = {"backend": "torch", "trials": 1, "epochs": 4, "workers": 1}
    findings = nas_runner.search(write_space(DENSE, LOADER), study="s", **options)["health"]["findings"]
    assert "num_workers" in {finding["cause"]: finding["advice"] for finding in findings}["input-bound"]
    assert nas_runner.timings("s").input_wait_seconds[1:].min() > 0.8 * 96 * 0.01
    assert nas_runner.search("space.py", study="cached", cache=True, **options)["best"]["trainer"] == "loop"


@on_the_others
def test_what_only_tensorflow_can_do_is_refused_before_any_trial(backend):
    text = "import numpy as np\ndef load_data():\n    return np.array(['a', 'b'] * 20), np.arange(40) % 2"
    write_space(DENSE, text, "def build(trial, spec):\n    return dense(spec)")
    with pytest.raises(nas_runner.UsageError, match="text, which only TensorFlow"):
        nas_runner.search("space.py", study="s", backend=backend)
    assert cli("list").stdout.count("space.py") == 0


HOLDS_A_MODULE = """
    import keras, torch
    TRAITS = {"scale": "none"}
    class Holder(keras.Layer):
        def __init__(self, **options):
            super().__init__(**options)
            self.inner = torch.nn.Linear(4, 1)
        def call(self, x):
            return self.inner(x)
    def build(trial, spec):
        last = Holder() if trial.number else keras.layers.TorchModuleWrapper(torch.nn.Linear(4, 1))
        model = keras.Sequential([keras.Input((4,)), last])
        model.compile("sgd", "mse")
        return model
"""


def test_a_pytorch_module_that_cannot_be_exported_is_refused_with_its_cure(tiny_npz):
    study = nas_runner.search(write_space(HOLDS_A_MODULE), data=tiny_npz, backend="torch", trials=2, epochs=1)
    with pytest.raises(nas_runner.UsageError, match="saves a TorchModuleWrapper as a pickle"):
        nas_runner.export(study, "m.keras", trial=0)
    with pytest.raises(nas_runner.UsageError, match="code of your own that was trained on PyTorch"):
        nas_runner.export(study, "m.onnx", trial=1)
