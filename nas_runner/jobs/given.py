"""Stand files in for the data and the functions that a Python caller gives."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import cast

from nas_runner.data.container import Data
from nas_runner.options.calls import Overrides
from nas_runner.options.defaults import AUTO
from nas_runner.options.settings.origin import Origin
from nas_runner.options.settings.settings import Settings
from nas_runner.options.table import FILES
from nas_runner.store.folder import StudyFolder
from nas_runner.tuning.spaces.bundled import bundled_spaces
from nas_runner.tuning.spaces.file import listed_spaces
from nas_runner.tuning.spaces.function import write_space
from nas_runner.utils.files import FROM_PYTHON, atomic_write, scratch_folder


@contextmanager
def as_files(overrides: Overrides, earlier: Settings | None = None) -> Iterator[Overrides]:
    """`earlier` are the settings of a study that is resumed."""
    with scratch_folder() as folder:
        overrides = dict(overrides)
        if isinstance(data := overrides.get("data"), Data):
            parts = {"data": data.train, "validation_data": data.validation, "test_data": data.test, "task": data.task}
            overrides |= {name: part for name, part in parts.items() if part is not None}
        if any(map(callable, listed_spaces(overrides.get("space")))):
            overrides["space"] = [
                write_space(space, folder / f"space-{place}", has_data="data" in overrides)
                if callable(space)
                else space
                for place, space in enumerate(listed_spaces(overrides["space"]))
            ]
        if any(not isinstance(overrides.get(name, ""), str) for name in FILES):
            _write_data(overrides, folder, earlier)
        yield overrides


def keep_files(settings: Settings, origin: Origin, folder: StudyFolder) -> Settings:
    """Copy such data into the study, which has accepted it, so that it can be read again after the caller is gone."""
    for name, text in settings.files.items():
        if (path := Path(text)).parent.parent.name == FROM_PYTHON:
            with atomic_write(kept := folder.given / path.name) as draft:
                shutil.copyfile(path, draft)
            if text in origin.sources:
                origin.sources[str(kept)] = origin.sources.pop(text)
            settings = settings.with_values({name: str(kept)})
    return settings


def _write_data(overrides: Overrides, folder: Path, earlier: Settings | None) -> None:
    from nas_runner.data import in_memory  # which imports pandas
    from nas_runner.jobs.datasets import arrays_of

    spaces = listed_spaces(overrides.get("space", []))
    needs_one_input = any(space == AUTO or space in bundled_spaces() for space in spaces)
    given = overrides.get("target") or (earlier and earlier.target) or in_memory.target_name(overrides.get("data"))
    targets = (given,) if isinstance(given, str) else tuple(cast(list[str], given or ()))
    dropped = tuple(cast(list[str], overrides.get("drop") or (earlier.drop if earlier else ())))
    for name in FILES:
        data = overrides.get(name, "")
        if isinstance(data, str):
            continue
        data = arrays_of(data, name)
        expected = in_memory.Expected(targets, is_table=needs_one_input or None, dropped=dropped)
        path, table = in_memory.write(data, folder / name, name, expected)
        overrides[name] = str(path)
        if name != "data":
            continue
        if table is None:
            if isinstance(data, dict):
                overrides.pop("target", None)  # which has done its work
            continue
        if isinstance(data, tuple | list):
            overrides.setdefault("target", next(iter(targets), "target"))
