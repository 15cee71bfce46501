"""Where a study's space and data came from, and whether they are still the same."""

import os
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from nas_runner.data.fingerprint import Fingerprint, fingerprint, has_changed


@dataclass
class Origin:
    home: str  # where the studies were, so that paths can follow a project that has moved
    directory: str  # in which the search was started
    space_digest: str | None = None
    edited: bool = False
    loader_digest: str | None = None
    data_digest: str | None = None
    probe_seconds: float | None = None  # at the start: latencies are corrected to this speed
    sources: dict[str, Fingerprint] = field(default_factory=dict)

    def as_dict(self) -> dict[str, Any]:
        return asdict(self)

    def follow(self, path: str, home: Path) -> Path | None:
        """Where a stored path is now: in the same place relative to the studies, or where it was."""
        moved = Path(os.path.normpath(home / os.path.relpath(path, self.home)))
        return next((candidate for candidate in (moved, Path(path)) if candidate.exists()), None)

    def move_to(self, home: Path) -> None:
        self.directory = str(self.follow(self.directory, home) or Path.cwd())
        self.sources = {str(self.follow(path, home) or path): known for path, known in self.sources.items()}
        self.home = str(home)

    def changed_sources(self) -> list[str]:
        """A source that is gone has not changed: the study has its own copy of the data."""
        return [path for path, known in self.sources.items() if Path(path).exists() and has_changed(Path(path), known)]

    def record_sources(self, paths: list[str]) -> None:
        self.sources = {path: fingerprint(Path(path)) for path in paths}
