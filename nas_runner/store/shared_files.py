"""A study's files as every host sees them. With SQLite that is the folder itself."""

from contextlib import AbstractContextManager, nullcontext
from pathlib import Path

import filelock
import sqlalchemy as sa

from nas_runner.store.folder import StudyFolder
from nas_runner.store.tables import files
from nas_runner.utils.files import atomic_write, remove

_PART_BYTES = 32 * 2**20


class SharedFiles:
    def __init__(self, folder: StudyFolder, key: str, server: sa.Engine | None) -> None:
        self._root, self._key, self._server = folder.path, key, server
        self._lock = filelock.FileLock(folder.path.parent / ".locks" / folder.path.name)

    def turn(self) -> AbstractContextManager[object]:
        """Commands on one host share the folder, and would remove each other's drafts. Take it after the study's."""
        return nullcontext() if self._server is None else self._lock

    def share(self, path: Path) -> None:
        """Copy a file, or all in a folder, to the server."""
        if self._server is None or not path.exists():
            return
        with self.turn(), self._server.begin() as connection:
            connection.execute(files.delete().where(self._under(path)))
            for file in filter(Path.is_file, [path, *path.rglob("*")]):
                with file.open("rb") as content:
                    for part in range(1 + file.stat().st_size // _PART_BYTES):
                        row = {"name": self._name(file), "part": part, "content": content.read(_PART_BYTES)}
                        connection.execute(files.insert().values(study=self._key, **row))

    def listed(self, folder: Path) -> list[Path]:
        if self._server is None:
            return sorted(folder.glob("[!.]*"))
        with self._server.connect() as connection:
            names = connection.scalars(sa.select(files.c.name).where(self._under(folder), files.c.part == 0))
            return sorted(self._root / name for name in names if ".." not in Path(name).parts)

    def fetch(self, path: Path) -> list[Path]:
        """Bring a file, or all in a folder, up to date from the server. Returns the files."""
        if self._server is None:
            return [path] if path.is_file() else self.listed(path)
        with self.turn():
            found = self.listed(path)
            for file in found:
                parts = sa.select(files.c.content).filter_by(study=self._key, name=self._name(file))
                with self._server.connect() as connection, atomic_write(file) as draft, draft.open("wb") as output:
                    output.writelines(connection.scalars(parts.order_by(files.c.part)))
        return found

    def move(self, path: Path, target: Path) -> None:
        if self._server is not None:
            with self._server.begin() as connection:
                connection.execute(files.update().where(self._under(path)).values(name=self._name(target)))
        if path.exists():
            path.replace(target)

    def remove(self, path: Path) -> None:
        remove(path)
        if self._server is not None:
            with self._server.begin() as connection:
                connection.execute(files.delete().where(self._under(path)))

    def _name(self, path: Path) -> str:
        return path.relative_to(self._root).as_posix()

    def _under(self, path: Path) -> sa.ColumnElement[bool]:
        name = self._name(path)
        return (files.c.study == self._key) & (
            (files.c.name == name) | files.c.name.startswith(f"{name}/", autoescape=True)
        )
