import csv
import io
import json
import signal
import subprocess
import sys
import urllib.request
from pathlib import Path

import pytest
from helpers import (
    DENSE,
    SHARED,
    cli,
    cli_json,
    needs_shared_data,
    processes_in,
    start_cli,
    trials_of,
    write_script,
    write_space,
)

import nas_runner

TWO_EPOCHS = "yield from [trial.suggest_float('x', 1, 2), 0.5 + trial.number]"


def loaded_after(code):
    report = "import sys; print(*sys.modules)"
    return set(subprocess.check_output([sys.executable, "-c", f"{code}\n{report}"], text=True).split())


def test_help_imports_nothing_heavy():
    code = "from nas_runner.api.cli.commands import app\napp(['--help'], standalone_mode=False)"
    assert not {"numpy", "optuna", "pandas", "sqlalchemy", "tensorflow"} & loaded_after(code)


def test_the_supervisor_imports_neither_tensorflow_nor_the_space(tiny_npz):
    modules = loaded_after("import nas_runner\nnas_runner.search('mlp', data='tiny.npz', trials=1, epochs=1)")
    assert "optuna" in modules
    assert not {"tensorflow", "keras", "mlp", "nas_runner.worker"} & modules


def test_commands_print_only_their_document_on_standard_output(tiny_npz):
    result = cli_json("search", write_script(TWO_EPOCHS), "--data", tiny_npz, "--trials", 2, scripted=True)
    assert result == cli_json("show", "space") == json.loads(json.dumps(nas_runner.show("space")))
    assert [(s["study"], s["best"]["value"]) for s in cli_json("list")] == [("space", 0.5)]
    rows = list(csv.DictReader(io.StringIO(cli("timings", "space", "--format", "csv").stdout)))
    assert [(row["trial"], row["epoch"]) for row in rows] == [("0", "0"), ("0", "1"), ("1", "0"), ("1", "1")]
    assert [row["val_loss"] for row in cli_json("timings", "space")] == pytest.approx(
        [float(row["val_loss"]) for row in rows]
    )
    assert "Did you mean 'space'" in cli_json("show", "spaec", status=2)["error"]
    assert "--help" in cli_json("show", "space", "--no-such-flag", status=2)["error"]


def test_users_text_stays_text(scripted):
    name = "[red]a'; DROP TABLE trials; $(x)"
    body = """
        trial.suggest_categorical("[/bold]", ["\\x1b]0;title\\x07"])
        yield 1
    """
    scripted(body, study=name, trials=1, metric="=cmd()", direction="minimize")
    shown = cli("show", name).stdout
    assert name in shown
    assert "[/bold]=" in shown
    assert "\x1b" not in shown
    assert "[red]" in cli("list").stdout
    assert ",'=cmd()," in cli("timings", name).stdout


def test_the_dashboard_serves_the_trials_on_loopback(scripted):
    scripted(TWO_EPOCHS, trials=3)
    with start_cli("dashboard", "--port", 0, "--json") as server:
        try:
            url = json.loads(server.stdout.readline())["url"]
            opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
            study = json.load(opener.open(f"{url}api/studies/1"))
        finally:
            server.terminate()
    assert url.startswith("http://127.0.0.1:")
    assert [trial["values"] for trial in study["trials"]][:1] == [[0.5]]
    assert len(study["trials"]) == 3
    assert {"key": "epoch_seconds", "sortable": True} in study["union_user_attrs"]


@needs_shared_data
@pytest.mark.cold
def test_a_real_search_is_interrupted_and_resumed_from_another_folder(tmp_path):
    data = SHARED / "timeseries/GunPoint/GunPoint_TRAIN.ts"
    with start_cli("search", "conv1d", "--data", data, "--trials", 3, "--epochs", 30, "--study", "gp") as search:
        next(line for line in search.stderr if line.startswith("Trial"))
        search.send_signal(signal.SIGINT)
        assert "nas-runner resume gp" in search.stderr.read()
    assert search.returncode == 130
    assert not processes_in(tmp_path)
    assert "RUNNING" not in {trial.state.name for trial in trials_of("gp")}

    Path("elsewhere").mkdir()
    result = cli_json("resume", "gp", "--storage", f"sqlite:///{tmp_path}/studies/studies.db", cwd="elsewhere")
    assert [trial.state.name for trial in trials_of("gp")] == ["COMPLETE"] * 3
    assert result["trainers"] == [{"trainer": "compiled", "trainer_reason": None, "trials": 3}]
    assert nas_runner.timings("gp").groupby("trial").epoch.agg(list).tolist() == [list(range(30))] * 3


@pytest.mark.cold
@pytest.mark.slow
def test_text_that_the_locale_lacks_is_stored_and_printed(monkeypatch):
    for name, value in {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}.items():
        monkeypatch.setenv(name, value)
    Path("rows.csv").write_text(
        "x,label\n" + "".join(f"{n % 2},{['Zoë', '京都'][n % 2]}\n" for n in range(20)), "utf-8"
    )
    space = "def build(trial, spec):\n    trial.suggest_categorical('größe', ['ß'])\n    return dense(spec)"
    search = cli("search", write_space(DENSE, space), "--data", "rows.csv", "--trials", 1, "--epochs", 1)
    assert "größe=ß" in search.stdout
    assert "京都" in cli("export", "space", "-o", "m.keras").stdout
    assert cli("predict", "m.keras", "--data", "rows.csv").stdout.split("\n")[0].endswith("Zoë,probability_京都")
