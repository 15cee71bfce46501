"""Others use the database while a search runs; the disk fills; the study moves or its inputs change."""

import shutil
import sqlite3
import subprocess
import time
from contextlib import closing, contextmanager
from pathlib import Path

import numpy as np
import optuna
import optuna_dashboard
import pytest
from helpers import (
    DENSE,
    MODES_WITH_SLOW_REPEATS,
    STORAGE,
    cli,
    cli_command,
    cli_environment,
    endings_of,
    processes_in,
    slow_cases,
    start_cli,
    trials_of,
    wait_until,
    write_script,
    write_space,
    wsgi_get,
)

import nas_runner
from nas_runner.tuning.spaces import bundled

GATED = """
    x = trial.suggest_float("x", 0, 1)
    with open("starts", "a") as starts:
        starts.write(f"{trial.number} ")
    yield x
    while trial.number == 1 and not os.path.exists("go"):
        pathlib.Path("waiting").touch()
        time.sleep(0.05)
    yield x / 2
"""
QUICK = "yield trial.suggest_float('x', 0, 1)"


@contextmanager
def search_held_in_trial_1(mode="fork", *more):
    arguments = ["--data", "tiny.npz", "--study", "s", "--trials", 4, "--workers", 1, "--isolation", mode, *more]
    with start_cli("search", write_script(GATED), *arguments, scripted=True) as runner:
        try:
            wait_until(Path("waiting").exists)
            yield runner
            Path("go").touch()
            runner.said = runner.communicate(timeout=120)[1]
        finally:
            runner.kill()
    assert "Traceback" not in runner.said, runner.said


def sql(statement):
    with closing(sqlite3.connect("studies/studies.db")) as connection, connection:
        return connection.execute(statement).fetchall()


@pytest.mark.parametrize(("mode", "seconds"), [("spawn", 7), *slow_cases(("fork", 30), ("clear-session", 7))])
def test_a_long_lock_is_waited_for_and_not_held_against_the_trial(tiny_npz, mode, seconds):
    with (
        search_held_in_trial_1(mode, "--trial-timeout", 6) as runner,
        closing(sqlite3.connect("studies/studies.db", isolation_level=None)) as other,
    ):
        other.execute("BEGIN EXCLUSIVE")
        Path("go").touch()
        time.sleep(seconds)
    assert runner.returncode == 0
    assert "locked the database" in runner.said
    assert endings_of() == ["completed"] * 4
    assert Path("starts").read_text() == "0 1 2 3 "


def test_a_polling_dashboard_disturbs_nothing(tiny_npz):
    with search_held_in_trial_1("fork", "--trials", 25) as runner:
        application = optuna_dashboard.wsgi(STORAGE)
        Path("go").touch()
        counts = []
        while runner.poll() is None:
            counts.append(len(wsgi_get(application, "/api/studies/1")["trials"]))
    assert runner.returncode == 0
    assert len(set(counts)) > 1
    assert endings_of() == ["completed"] * 25


@pytest.mark.parametrize("mode", MODES_WITH_SLOW_REPEATS)
def test_a_trial_that_someone_finishes_is_ended_and_keeps_their_value(tiny_npz, mode):
    with search_held_in_trial_1(mode) as runner:
        optuna.load_study(study_name="s", storage=STORAGE).tell(1, 7.0)
        wait_until(lambda: "2" in Path("starts").read_text())
    assert runner.returncode == 0
    assert [trial.state.name for trial in trials_of()] == ["COMPLETE"] * 4
    assert trials_of()[1].value == 7
    assert Path("starts").read_text() == "0 1 2 3 "


@pytest.mark.parametrize("number", [0, 1])
def test_a_trial_that_someone_deletes_leaves_its_number_taken(tiny_npz, number):
    with search_held_in_trial_1() as runner:
        for table in ("trial_params", "trial_values", "trial_intermediate_values", "trial_user_attributes", "trials"):
            sql(f"DELETE FROM {table} WHERE trial_id = {number + 1}")
    assert runner.returncode == 0
    assert sorted(trial.number for trial in trials_of()) == [0, 1, 2, 3]
    assert Path("starts").read_text() == "0 1 2 3 "
    assert nas_runner.show("s")["trials"]["complete"] == 3


@pytest.mark.parametrize("mode", MODES_WITH_SLOW_REPEATS)
def test_a_study_that_someone_deletes_stops_and_writes_into_no_successor(tiny_npz, mode):
    with search_held_in_trial_1(mode) as runner:
        optuna.delete_study(study_name="s", storage=STORAGE)
        successor = optuna.create_study(study_name="other", storage=STORAGE)  # which gets the same id
    assert runner.returncode == 1
    assert "was deleted" in runner.said
    assert successor.trials == []
    assert not processes_in(Path.cwd())
    nas_runner.delete("s")
    assert not list(Path("studies").glob("s-*"))


def test_a_second_runner_is_refused_and_the_first_goes_on(tiny_npz):
    with search_held_in_trial_1() as runner:
        for verb in ("resume", "delete"):
            assert "Another runner" in cli(verb, "s", status=1).stderr
    assert runner.returncode == 0
    assert Path("starts").read_text() == "0 1 2 3 "


FILL = """
    if trial.number == 2 and not os.path.exists("filled"):
        pathlib.Path("filled").touch()
        os.system("cat /dev/zero > studies/ballast 2> /dev/null")
    yield from (trial.suggest_float("x", 0, 1) for _ in range(30))
"""
ON_A_SMALL_DISK = """
mkdir studies && mount -t tmpfs -o size=8m none studies || exit 77
"$@" 2> first.txt; echo $? > status.txt
rm studies/ballast; "$@" && cp -r studies copy
"""


@pytest.mark.parametrize("mode", MODES_WITH_SLOW_REPEATS)
def test_a_full_disk_stops_the_search_and_resume_finishes_it(tiny_npz, mode):
    if not shutil.which("unshare") or subprocess.run(["unshare", "-rm", "true"], check=False).returncode:
        pytest.skip("no mount namespace can be made here")
    arguments = ["search", write_script(FILL), "--data", tiny_npz, "--study", "s", "--trials", 5, "--workers", 1]
    command = cli_command(*arguments, "--isolation", mode, "--pruner", "none", scripted=True)
    done = subprocess.run(
        ["unshare", "-rm", "sh", "-c", ON_A_SMALL_DISK, "sh", *command], env=cli_environment(), check=False
    )
    if done.returncode == 77:
        pytest.skip("no tmpfs can be mounted here")
    said = Path("first.txt").read_text()
    assert Path("status.txt").read_text() == "1\n"
    assert "Free some space" in said
    assert "Traceback" not in said
    assert [trial.state.name for trial in trials_of("s", "sqlite:///copy/studies.db")] == ["COMPLETE"] * 5


def test_delete_removes_all_of_one_study_and_nothing_of_another(scripted):
    kept, gone = (scripted(QUICK, study=name, trials=2) for name in ("kept", "gone"))
    nas_runner.delete("gone")
    assert not Path(gone["folder"]).exists()
    assert nas_runner.show("kept") == kept
    for table in ("nas_studies", "nas_runs", "nas_trials", "nas_epochs"):
        assert sql(f"SELECT count(DISTINCT study) FROM {table}") == [(1,)]


def test_the_studies_folder_alone_can_be_moved_and_resumed(scripted, tmp_path_factory, monkeypatch):
    first = scripted(QUICK, trials=2)["top"]
    elsewhere = tmp_path_factory.mktemp("elsewhere")
    shutil.move("studies", elsewhere / "studies")
    for name in ("space.py", "tiny.npz"):
        Path(name).unlink()
    monkeypatch.chdir(elsewhere)
    result = nas_runner.resume("s", trials=4)
    assert endings_of() == ["completed"] * 4
    assert all(trial in result["top"] for trial in first)
    assert nas_runner.export("s", "m.keras", trial=0)["trial"] == 0


@pytest.mark.parametrize("name", ["../../escape", "/tmp/escape", "..", "a/b\\c"])
def test_a_name_cannot_reach_outside_the_folder(scripted, name):
    assert Path(scripted(QUICK, study=name, trials=1)["folder"]).resolve().parent == Path("studies").resolve()
    nas_runner.delete(name)
    assert Path("space.py").exists()
    assert Path("studies/studies.db").exists()


@pytest.mark.parametrize(
    "url", ["postgresql://me:hunter2@127.0.0.1:1/db", "nosuchdb://me@127.0.0.1:1/db?password=hunter2", "me:hunter2@db"]
)
def test_a_password_is_never_printed_or_stored(tiny_npz, url):
    result = cli("search", "mlp", "--data", tiny_npz, "--storage", url, "--json", status=2)
    assert "hunter2" not in result.stdout + result.stderr
    assert not any(b"hunter2" in path.read_bytes() for path in Path().rglob("*") if path.is_file())


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"metric": "val_accuracy"}, "`metric` is val_accuracy"),
        ({"direction": "maximize"}, "`direction` is maximize"),
        ({"seed": 2}, "`seed` is 2"),
    ],
)
def test_a_changed_objective_is_refused(scripted, change, words):
    scripted(QUICK, trials=2)
    with pytest.raises(nas_runner.UsageError, match=words):
        scripted(trials=3, **change)
    assert nas_runner.show("s")["trials"]["total"] == len(trials_of()) == 2


def test_changed_data_is_refused_but_a_mere_copy_is_not(scripted):
    scripted(QUICK, trials=1)
    shutil.copy("tiny.npz", "copy.npz")
    np.savez("tiny.npz", x=np.ones((10, 4)), y=np.arange(10) % 2)
    with pytest.raises(nas_runner.UsageError, match=r"tiny\.npz holds other data"):
        nas_runner.resume("s", trials=2)
    shutil.copy("copy.npz", "tiny.npz")
    assert nas_runner.resume("s", trials=2)["trials"]["complete"] == 2


def test_a_changed_source_is_refused_and_data_is_not_loaded_again():
    Path("rows.txt").write_text("30")
    loader = """
        import numpy as np, nas_runner

        def load_data():
            print(end="x", file=open("loads", "a"))
            x = np.random.randn(int(open("rows.txt").read()), 2)
            return nas_runner.Data((x, x[:, 0] > 0), sources=["rows.txt"])

        def build(trial, spec):
            return dense(spec)
    """
    nas_runner.search(write_space(DENSE, loader), study="s", trials=1, epochs=1)
    write_space(DENSE, loader.replace("dense(spec)", "dense(spec, 9)"))
    assert nas_runner.resume("s", trials=2)["trials"]["complete"] == 2
    assert Path("loads").read_text() == "x"
    Path("rows.txt").write_text("31")
    with pytest.raises(nas_runner.UsageError, match=r"rows\.txt has changed"):
        nas_runner.resume("s", trials=3)


def test_a_newer_format_is_refused_untouched(scripted):
    scripted(QUICK, trials=1)
    sql("UPDATE nas_format SET version = 99")
    before = Path("studies/studies.db").read_bytes()
    for call in (
        scripted,
        lambda: nas_runner.resume("s"),
        lambda: nas_runner.show("s"),
        lambda: nas_runner.delete("s"),
    ):
        with pytest.raises(nas_runner.UsageError, match="newer nas-runner"):
            call()
    assert Path("studies/studies.db").read_bytes() == before


def test_a_study_of_a_bundled_space_outlives_an_upgrade_that_changes_the_space(scripted, monkeypatch, capsys):
    monkeypatch.setattr(bundled, "_PACKAGE", Path.cwd())
    Path("search_spaces").mkdir()
    write_script("yield trial.suggest_categorical('c', [1, 2])", name="search_spaces/mlp.py")
    nas_runner.search("mlp", data="tiny.npz", trials=1)
    write_script("yield trial.suggest_categorical('c', [3, 4, 5])", name="search_spaces/mlp.py")
    study = nas_runner.resume("mlp", trials=2)
    assert (study["space"], study["trials"]["complete"]) == ("mlp", 2)
    assert "edited" not in capsys.readouterr().err


def test_the_stand_in_for_a_deleted_trial_has_the_right_time(scripted, monkeypatch):
    scripted("yield 1.0", trials=2)
    sql("DELETE FROM trials WHERE number = 0")
    try:
        monkeypatch.setenv("TZ", "XXX-9")
        time.tzset()
        nas_runner.resume("s", trials=3)
        starts = [trial.datetime_start for trial in trials_of()]
    finally:
        monkeypatch.undo()
        time.tzset()
    assert (max(starts) - min(starts)).total_seconds() < 3600
