"""Where a `--storage` URL points, and how it may be shown."""

import shlex
from dataclasses import dataclass
from pathlib import Path

import sqlalchemy as sa

from nas_runner.errors import UsageError
from nas_runner.options.defaults import STORAGE

_SECRET_WORDS = ("pass", "pwd", "secret", "token", "key")


@dataclass(frozen=True)
class Location:
    url: sa.URL
    file: Path | None  # for SQLite

    @classmethod
    def parse(cls, storage: str | Path) -> "Location":
        text = str(storage)
        if "://" not in text and text.endswith((".db", ".sqlite", ".sqlite3")):
            text = f"sqlite:///{text}"
        try:
            url = sa.make_url(text)
        except (sa.exc.ArgumentError, ValueError):
            raise UsageError(f"--storage is not a database URL. Write it like {STORAGE}.") from None
        if url.get_backend_name() in ("postgres", "postgresql"):
            return cls(url if "+" in url.drivername else url.set(drivername="postgresql+psycopg"), None)
        if url.get_backend_name() != "sqlite":
            raise UsageError(f"--storage must be SQLite or PostgreSQL, but is {url.get_backend_name()}.")
        if url.host or url.database in (None, "", ":memory:"):
            raise UsageError(f"--storage must name a file, after three slashes: {STORAGE}.")
        file = Path(str(url.database)).expanduser().absolute()
        return cls(url.set(database=str(file)), file)

    @property
    def home(self) -> Path:
        """The folder that holds each study's own folder."""
        return self.file.parent if self.file else Path("studies").absolute()

    @property
    def is_shared(self) -> bool:
        """Whether runners on other hosts may be at work in it."""
        return self.file is None

    @property
    def artifacts(self) -> Path:
        return self.home / "artifacts"

    @property
    def is_default(self) -> bool:
        return self == Location.parse(STORAGE)

    def command(self, verb: str, study: str | None, *options: str) -> str:
        """Write a command on a study here, which can be pasted into a shell."""
        flags = [*options] if self.is_default else [*options, "--storage", str(self)]
        words = [*flags, "--", study] if study and study.startswith("-") else [study, *flags]
        return shlex.join(["nas-runner", verb, *(word for word in words if word)])

    def __str__(self) -> str:
        if self.file:
            return f"sqlite:///{self.file}"
        hidden = {name: "***" for name in self.url.query if any(word in name.lower() for word in _SECRET_WORDS)}
        url = self.url.update_query_dict(hidden).set(drivername=self.url.drivername.removesuffix("+psycopg"))
        return url.render_as_string(hide_password=True)

    __repr__ = __str__
