"""What each released format stored opens whole, and goes on."""

import json
import sqlite3
import tarfile
from contextlib import closing
from itertools import product
from pathlib import Path

import pandas as pd
import pytest
from helpers import TESTS, endings_of

import nas_runner
from nas_runner.store import migrations
from nas_runner.store.database import Database
from nas_runner.store.location import Location
from nas_runner.store.migrations import FORMAT_VERSION


def unpack_project(name):
    """What a script in `stored/` wrote, into the working folder."""
    with tarfile.open(TESTS / "stored" / f"format-{name}.tar.gz") as tar:
        tar.extraction_filter = getattr(tarfile, "data_filter", None)  # new in Python 3.11.4
        tar.extractall()


def assert_holds(found, expected):
    """A later version may say more."""
    if isinstance(expected, dict):
        for key in expected:
            assert_holds(found[key], expected[key])
    elif isinstance(expected, list):
        for pair in zip(found, expected, strict=True):
            assert_holds(*pair)
    elif isinstance(expected, float):
        assert found == pytest.approx(expected, rel=1e-6, abs=1e-5)
    else:
        assert found == expected


@pytest.mark.parametrize("version", range(1, FORMAT_VERSION + 1))
def test_a_stored_project_is_read_predicted_with_and_resumed(version, capsys):
    unpack_project(version)
    expected = json.loads(Path("expected.json").read_text())
    facts = {
        key: value for key, value in expected["show"].items() if key not in ("storage", "folder", "health", "warnings")
    }
    assert_holds(json.loads(json.dumps(nas_runner.show("s"))), facts)
    assert_holds(nas_runner.timings("s").to_dict("list"), expected["timings"])
    assert nas_runner.export("s", "again.keras")["ensemble"] == 2
    for model in ("best.keras", "again.keras"):
        assert_holds(nas_runner.predict(model, "test.csv").to_dict("list"), expected["predictions"])

    nas_runner.resume("s")
    said = capsys.readouterr().err
    assert "Trial 4 goes on from its checkpoint, after 3 epochs" in said
    assert "edited" not in said
    assert endings_of() == ["completed", "error", *["completed"] * 4]
    before, after = pd.DataFrame(expected["timings"]), nas_runner.timings("s")
    pd.testing.assert_frame_equal(after[before.columns][: len(before)], before)
    assert after.groupby("trial").size().tolist() == [5] * 5


@pytest.mark.parametrize("kind", ["pickled", "tuner", "pipeline", "ensemble", "unscaled"])
def test_each_kind_of_study_predicts_exports_and_goes_on_as_its_own_version_did(kind, capsys):
    unpack_project(f"1-{kind}")
    expected = json.loads(Path("expected.json").read_text())
    cached = {path: path.stat().st_mtime_ns for path in Path("studies").glob("*/cache/*/entry.json")}
    assert len(cached) == (2 if kind == "pipeline" else 0)
    nas_runner.export("s", "again.keras")
    for model in ("best.keras", "again.keras"):
        for name, column in nas_runner.predict(model, "new.npy").items():
            assert column.tolist() == pytest.approx(expected["predictions"][name], rel=1e-4)
    nas_runner.resume("s")
    assert "Trial 1 goes on from its checkpoint, after 3 epochs" in capsys.readouterr().err
    assert nas_runner.timings("s").val_loss.tolist() == pytest.approx(expected["val_loss"], rel=1e-4)
    assert {path: path.stat().st_mtime_ns for path in Path("studies").glob("*/cache/*/entry.json")} == cached


@pytest.mark.parametrize("study", ["table", "images", "forecast"])
def test_a_stored_ensemble_predicts_as_it_did_and_its_search_goes_on(study):
    unpack_project("2-families")
    expected = json.loads(Path("expected.json").read_text())[study]
    for model in (f"{study}.keras", study):
        assert_holds(nas_runner.predict(model, expected["data"]).to_dict("list"), expected["predictions"])
    resumed = nas_runner.resume(study, trials=3)
    assert (resumed["trials"]["complete"] + resumed["trials"]["pruned"], resumed["failures"]) == (3, [])


@pytest.mark.parametrize(
    ("version", "study"), [*product(range(2, FORMAT_VERSION + 1), ["ensemble", "windows", "forecast"]), (3, "known")]
)
def test_a_stored_answer_keeps_its_scores_and_its_data_is_read_again_as_it_was(version, study):
    unpack_project(f"{version}-answers")
    expected = json.loads(Path("expected.json").read_text())[study]
    assert_holds(nas_runner.show(study)["test"], expected["test"])
    rows = "plan.parquet" if study == "known" else "rows.parquet"
    assert_holds(nas_runner.predict(study, rows).dropna().to_dict("list"), expected["predictions"])
    if (version, study) == (2, "ensemble"):  # whose answer stayed the search's ensemble
        assert nas_runner.export(study, "m.keras", trial=expected["retrained"]["trial"])["retrained"]
    nas_runner.cache("clear", study)
    assert_holds(nas_runner.resume(study)["test"]["scores"], expected["test"]["scores"])


@pytest.mark.parametrize("study", ["packed", "pieces"])
def test_packed_members_intervals_word_pieces_and_exports_for_other_runtimes_open_and_go_on(study, capsys):
    unpack_project("3-light")
    expected = json.loads(Path("expected.json").read_text())[study]
    assert len([*Path("studies").glob("packed-*/weights/*")]) == 1
    for model in expected["models"]:
        for name, column in nas_runner.predict(model, "rows.csv").items():
            assert column.tolist() == pytest.approx(expected["predictions"][name], rel=1e-4)
    nas_runner.cache("clear", study)
    nas_runner.resume(study, epochs=3, pretrained="weights")
    assert "goes on from its checkpoint, after 2 epochs" in capsys.readouterr().err


def test_stored_reruns_and_warnings_are_read_and_outlast_a_resume():
    unpack_project("2-slowed")
    expected = json.loads(Path("expected.json").read_text())

    def assert_kept(health):
        assert_holds(health["reruns"][: len(expected["reruns"])], expected["reruns"])
        assert health["warnings"][0]["cause"] == expected["warnings"][0]["cause"] == "process-degradation"
        assert "process-degradation" in [finding["cause"] for finding in health["findings"]]

    assert_kept(nas_runner.show("s")["health"])
    assert_kept(nas_runner.diagnose("s"))
    assert_kept(nas_runner.resume("s", trials=8, isolation="fork")["health"])


@pytest.mark.parametrize("kind", ["ensemble", "unscaled"])
def test_a_study_whose_data_is_loaded_again_keeps_the_scaling_that_it_began_with(kind):
    unpack_project(f"1-{kind}")
    nas_runner.cache("clear", "s")
    nas_runner.resume("s")
    expected = json.loads(Path("expected.json").read_text())
    assert nas_runner.timings("s").val_loss.tolist() == pytest.approx(expected["val_loss"], rel=1e-4)


def test_the_tables_do_not_change_within_a_format():
    def columns(file):
        with closing(sqlite3.connect(file)) as connection:
            tables = "sqlite_master t, pragma_table_info(t.name) c WHERE t.name LIKE 'nas%'"
            return set(connection.execute(f"SELECT t.name, c.name, c.type, c.pk FROM {tables}"))

    unpack_project(FORMAT_VERSION)
    with Database(Location.parse("new.db"), create=True):
        assert columns("new.db") == columns("studies/studies.db") != set()


def test_an_earlier_format_is_upgraded_only_by_a_command_that_writes_or_that_needs_it(monkeypatch):
    def format_and_columns():
        with closing(sqlite3.connect("studies/studies.db")) as connection:
            columns = [row[1] for row in connection.execute("PRAGMA table_info(nas_runs)")]
            return connection.execute("SELECT max(version) FROM nas_format").fetchone()[0], "added" in columns

    unpack_project(1)
    nas_runner.show("s")
    assert format_and_columns() == (1, False)
    nas_runner.resume("s", trials=4)
    assert format_and_columns() == (FORMAT_VERSION, False)
    monkeypatch.setattr(migrations, "FORMAT_VERSION", 99)
    monkeypatch.setitem(migrations.MIGRATIONS, 99, ("ALTER TABLE nas_runs ADD added TEXT", "not SQL"))
    with pytest.raises(nas_runner.UsageError, match="cannot be opened"):
        nas_runner.show("s")
    assert format_and_columns() == (FORMAT_VERSION, False)
    monkeypatch.setitem(migrations.MIGRATIONS, 99, ("ALTER TABLE nas_runs ADD added TEXT",))
    assert nas_runner.show("s")["trials"]["finished"] == 4
    assert format_and_columns() == (99, True)
