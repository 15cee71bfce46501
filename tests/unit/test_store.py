"""One suite for both databases."""

import math
import zipfile
from pathlib import Path

import pytest
import sqlalchemy as sa
from helpers import STORAGE, trials_of

import nas_runner
from nas_runner.store import tables
from nas_runner.store.database import Database
from nas_runner.store.location import Location


@pytest.fixture(params=["sqlite", "postgres"])
def storage(request):
    return STORAGE if request.param == "sqlite" else request.getfixturevalue("postgres")


def test_a_study_is_stored_resumed_read_exported_and_deleted(scripted, storage):
    body = """
        x = trial.suggest_float("x", 0, 1)
        trial.report(float("nan"), 50)
        if trial.number == 1:
            raise ValueError("a \\0 and a \\udc80")
        yield from (x + 1, x)
    """
    scripted(body, storage=storage, trials=3, keep=2, pruner="median", enqueue="x=0")
    study = nas_runner.resume("s", storage=storage, trials=6)
    assert [study["trials"][state] for state in ("complete", "failed")] == [5, 1]
    assert (study["best"]["trial"], study["best"]["value"]) == (0, 0)
    assert study["failures"][0]["reason"] == "ValueError: a  and a ?"
    assert [trial["model_kept"] for trial in study["top"]] == [True] * 2 + [False] * 3
    assert nas_runner.timings("s", storage=storage).groupby("trial").size().to_dict() == dict.fromkeys(
        [0, 2, 3, 4, 5], 2
    )
    reports = trials_of(storage=storage)[0].intermediate_values
    assert (reports[1], math.isnan(reports[50])) == (0, True)
    shown = nas_runner.show("s", storage=storage)
    assert shown["health"] | {"phase_seconds": shown["phase_seconds"]} == nas_runner.diagnose("s", storage=storage)
    assert [entry["study"] for entry in nas_runner.list_studies(storage=storage)] == ["s"]
    nas_runner.export("s", "m.keras", storage=storage)
    assert zipfile.ZipFile("m.keras").read("trial") == b"0"

    nas_runner.delete("s", storage=storage)
    with Database(Location.parse(storage)) as database, database.engine.connect() as connection:
        left = {name for name, table in tables.metadata.tables.items() if connection.execute(sa.select(table)).first()}
    assert left == {"nas_format"}
    assert not [*Path("studies").glob("s-*"), *Path("studies").glob("artifacts/*")]


def test_a_newer_format_is_refused_unchanged(storage):
    with Database(Location.parse(storage), create=True) as database, database.engine.begin() as connection:
        connection.execute(tables.format_version.insert().values(version=99))
    with pytest.raises(nas_runner.UsageError, match="format 99"):
        nas_runner.list_studies(storage=storage)
