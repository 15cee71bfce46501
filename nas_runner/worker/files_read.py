"""Find the files behind a `load_data` that lists none, so that a later run notices when they change."""

import ast
import glob
import os
import sys
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from nas_runner.jobs.protocol import SpaceSource
from nas_runner.tuning.spaces.code import reached_from
from nas_runner.tuning.spaces.project import is_installed

_CODE = (".py", ".pyc", ".so")
_SYSTEM = ("/proc", "/sys", "/dev", "/etc", "/usr", "/run")
_LONGEST_NAME = 255
_MOST_APART = 20  # files of one folder. More are watched as that folder


class FilesRead:
    """Python tells of each file that it opens. Those that a library opens by itself are known only by their names."""

    def __init__(self, space: SpaceSource, study: Path) -> None:
        self._read, self._written, self._is_on = set(_named_in(space)), set[str](), False
        self._not_data = [Path.cwd(), space.path, study]
        sys.addaudithook(self._note)

    @contextmanager
    def watching(self) -> Iterator[None]:
        self._is_on = True
        try:
            yield
        finally:
            self._is_on = False

    def sources(self) -> list[Path]:
        read, written = ({Path(os.path.abspath(name)) for name in names} for names in (self._read, self._written))  # noqa: PTH100
        found = {path for path in read - written if self._may_be_data(path)}
        for _ in range(2):  # as for images in a folder for each class
            by_folder = defaultdict(set)
            for path in found:
                by_folder[path.parent].add(path)
            for folder, paths in by_folder.items():
                if len(paths) > _MOST_APART and self._may_be_data(folder):
                    found = (found - paths) | {folder}
        found -= {folder for path in written for folder in path.parents}
        return sorted(path for path in found if found.isdisjoint(path.parents))

    def _note(self, event: str, arguments: tuple[object, ...]) -> None:
        if (
            self._is_on
            and event in ("open", "os.listdir", "os.scandir")
            and isinstance(arguments[0], str | os.PathLike)
        ):
            is_written = event == "open" and isinstance(arguments[2], int) and arguments[2] & (os.O_WRONLY | os.O_RDWR)
            # The import system lists the folders in which it looks for modules.
            if not sys._getframe(1).f_code.co_filename.startswith("<frozen importlib"):  # noqa: SLF001
                (self._written if is_written else self._read).add(os.fsdecode(arguments[0]))

    def _may_be_data(self, path: Path) -> bool:
        if path.suffix in _CODE or is_installed(path) or any(map(path.is_relative_to, _SYSTEM)):
            return False
        return (path.is_file() or path.is_dir()) and not any(own.is_relative_to(path) for own in self._not_data)


def _named_in(space: SpaceSource) -> Iterator[str]:
    """Find the files that texts in `load_data`, or in what it uses, name: alone, as a pattern, or behind folders."""
    nodes = (node for statement in reached_from(ast.parse(space.text), "load_data") for node in ast.walk(statement))
    texts = {node.value for node in nodes if isinstance(node, ast.Constant) and isinstance(node.value, str)}
    texts = {text for text in texts if text.isprintable() and 0 < len(text.encode()) < _LONGEST_NAME}
    folders = {Path.cwd(), space.path.parent}
    names = [name for text in texts if "/" in text for own in folders for name in glob.glob(f"{own / text}")]  # noqa: PTH207
    for _ in range(2):
        folders |= {folder / text for folder in folders for text in texts if os.path.isdir(folder / text)}  # noqa: PTH112
    names += [str(folder / text) for folder in folders for text in texts if "." in text]
    return filter(os.path.isfile, names)
