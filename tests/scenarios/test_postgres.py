"""Several runners on one real PostgreSQL server."""

import os
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import optuna
import pytest
from helpers import DENSE, start_cli, trials_of, wait_until, write_script, write_space
from optuna_dashboard import get_note

import nas_runner
from nas_runner.store.database import Database
from nas_runner.store.location import Location
from nas_runner.store.postgres import LeaseLost
from nas_runner.views.dashboard_feed import publish

# Each trial says where it runs, and the first that a folder with `hold` in it starts waits there.
BODY = """
    trial.set_user_attr("folder", pathlib.Path.cwd().name)
    yield trial.suggest_float("x", 1, 2)
    pathlib.Path("busy").touch()
    while os.path.exists("hold"):
        time.sleep(0.02)
    yield 0.0 if pathlib.Path.cwd().name == "late" else 1.0
"""


@pytest.fixture
def runner(postgres, tiny_npz):
    with ExitStack() as stack:

        def start(folder, *flags, scripted=True):
            Path(folder).mkdir(exist_ok=True)
            Path(folder, "space.py").write_text(Path("space.py").read_text())
            common = ["--study", "s", "--storage", postgres, "--data", Path(tiny_npz).absolute(), "--workers", 1]
            process = stack.enter_context(
                start_cli("search", "space.py", *common, *flags, cwd=folder, scripted=scripted)
            )
            stack.callback(process.kill)
            return process

        yield start


def finishes(process):
    _, errors = process.communicate(timeout=120)
    assert process.returncode == 0, errors
    return errors


def test_two_runners_start_at_once_one_is_killed_and_the_other_finishes_its_trial(runner, postgres, monkeypatch):
    import keras

    space = """
        import os, time
        from nas_runner.worker.fit import recorder

        recorder.CHECKPOINT_SECONDS = 0

        def build(trial, spec):
            return dense(spec, trial.suggest_int("units", 2, 9))

        def pause(epoch, logs):
            here = os.path.basename(os.getcwd())
            if here == "doomed" and epoch == 3:
                time.sleep(4)  # for its checkpoint to reach the server
                open("../busy", "w").close()
            while (here == "doomed" and epoch == 3) or not os.path.exists("../busy"):
                if here == "doomed" and epoch < 3:
                    break
                time.sleep(0.05)

        def fit_options(trial):
            return {"callbacks": [keras.callbacks.LambdaCallback(on_epoch_begin=pause)]}
    """
    write_space(DENSE, space)
    flags = ["--trials", 3, "--epochs", 5, "--lease", 5]
    doomed, survivor = (runner(folder, *flags, scripted=False) for folder in ("doomed", "survivor"))
    wait_until(Path("busy").exists)
    doomed.kill()
    assert "goes on from its checkpoint, after 3 epochs" in finishes(survivor)
    assert [trial.state.name for trial in trials_of(storage=postgres)] == ["COMPLETE"] * 3
    assert nas_runner.timings("s", storage=postgres).epoch.tolist() == list(range(5)) * 3
    nas_runner.export("s", "best.keras", storage=postgres)  # from a third folder
    assert keras.saving.load_model("best.keras").output_shape == (None, 1)


def test_a_runner_that_comes_back_late_cannot_write_over_its_trial(runner, postgres):
    write_script(BODY)
    Path("late").mkdir()
    Path("late/hold").touch()
    late = runner("late", "--trials", 3, "--lease", 2)
    wait_until(Path("late/busy").exists)
    os.kill(late.pid, signal.SIGSTOP)
    Path("late/hold").unlink()
    assert "Trial 0 is taken over" in finishes(runner("other", "--trials", 3))
    os.kill(late.pid, signal.SIGCONT)
    finishes(late)
    assert [(trial.value, trial.user_attrs["folder"]) for trial in trials_of(storage=postgres)] == [(1, "other")] * 3


def test_a_write_under_a_lost_lease_is_rolled_back(scripted, postgres):
    scripted("yield 1.0", storage=postgres, trials=1)
    with Database(Location.parse(postgres)) as database:
        stored = database.get("s")
        with stored.lease(0, 60):
            with pytest.raises(nas_runner.SearchError, match="Another runner"):
                nas_runner.delete("s", storage=postgres)
            with Database(Location.parse(postgres)) as others:
                others.get("s").lease(0, 60).give_up()
            for write in (
                lambda: stored.set_result("late", {}),
                lambda: stored.storage.create_new_trial(stored.study_id),
            ):
                with pytest.raises(LeaseLost):
                    write()
        assert (stored.result("late"), len(stored.optuna.states())) == (None, 1)


def test_a_restart_of_the_database_loses_nothing(runner, postgres, postgres_server):
    write_script(BODY + "    if trial.number == 1:\n        pathlib.Path('hold').touch()\n        os.remove('busy')")
    process = runner("only", "--trials", 4)
    wait_until(
        lambda: Path("only/hold").exists() and Path("only/busy").exists() and len(trials_of(storage=postgres)) == 3
    )
    before = trials_of(storage=postgres)
    postgres_server.stop()
    try:
        assert any("does not answer" in line for line in process.stderr)
        Path("only/hold").unlink()
    finally:
        postgres_server.start()
    finishes(process)
    after = trials_of(storage=postgres)
    assert [trial.state.name for trial in after] == ["COMPLETE"] * 4
    assert (after[:2], after[2].params) == (before[:2], before[2].params)


@pytest.mark.slow
def test_busy_runners_never_take_each_others_trials(runner, postgres):
    write_script(
        "with open('../started', 'a') as file:\n    file.write(f'{trial.number} ')\nyield trial.suggest_float('x', "
        "0, 1)"
    )
    for process in [runner(folder, "--trials", 40, "--keep", 2) for folder in "ab"]:
        finishes(process)
    assert sorted(map(int, Path("started").read_text().split())) == list(range(40))
    assert [trial["model_kept"] for trial in nas_runner.show("s", storage=postgres)["top"]][:2] == [True, True]


def test_runners_that_end_at_once_can_all_write_the_dashboards_note(scripted, postgres):
    scripted("yield 1.0", storage=postgres, trials=1)

    def write(digit):
        finding = {"cause": "retracing", "trials": [], "slowdown": 2, "spells": 1, "seconds_lost": 0, "advice": ""}
        with Database(Location.parse(postgres)) as database:
            stored = database.get("s")
            together.wait()
            findings = [finding | {"summary": "Slow.", "evidence": str(digit) * 30_000}]
            publish(stored, {"verdict": "degraded", "findings": findings, "remedies": [], "warnings": [], "notes": []})

    together = threading.Barrier(3)
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(write, range(3)))
    note = get_note(optuna.load_study(study_name="s", storage=postgres))
    assert any(str(digit) * 30_000 in note for digit in range(3))


def test_commands_in_one_folder_can_fetch_a_studys_space_while_a_runner_starts(runner, postgres):
    write_script("yield 1.0")
    finishes(runner(".", "--trials", 1))

    def fetch(_):
        with Database(Location.parse(postgres)) as database:
            stored, seen = database.get("s"), set()
            while not seen or process.poll() is None:
                seen.add(tuple(path.name for path in stored.files.fetch(stored.folder.space)))
            return seen

    with ThreadPoolExecutor(3) as pool:
        process = runner(".", "--trials", 2)
        assert list(pool.map(fetch, range(3))) == [{("space.py",)}] * 3
    finishes(process)
