"""Where a study's space and data came from, and whether they are still the same."""

import os
from dataclasses import dataclass, field
from pathlib import Path

from nas_runner.data.fingerprint import Fingerprint, fingerprint, has_changed


@dataclass
class Origin:
    home: str  # where the studies were, so that paths can follow a project that has moved
    directory: str  # in which the search was started
    space_digest: str | None = None
    edited: bool = False
    loader_digest: str | None = None
    data_digest: str | None = None
    scale: str | None = None  # what was standardised: see `Traits`
    probe_seconds: float | None = None  # at the start: latencies are corrected to this speed
    sources: dict[str, Fingerprint] = field(default_factory=dict)
    weights: dict[str, str] = field(default_factory=dict)  # the SHA-256 of each pretrained model that it has used

    def follow(self, path: str, home: Path) -> Path | None:
        """Find a stored path: in the same place relative to the studies, or where it was."""
        moved = Path(os.path.normpath(home / os.path.relpath(path, self.home)))
        return next((candidate for candidate in (moved, Path(path)) if candidate.exists()), None)

    def move_to(self, home: Path) -> None:
        self.directory = str(self.follow(self.directory, home) or Path.cwd())
        self.sources = {str(self.follow(path, home) or path): known for path, known in self.sources.items()}
        self.home = str(home)

    def changed_sources(self) -> list[str]:
        """List the sources that have changed. One that is gone has not, since the study has its own copy."""
        return [path for path, known in self.sources.items() if Path(path).exists() and has_changed(Path(path), known)]

    def record_sources(self, paths: list[str]) -> None:
        self.sources = {path: fingerprint(Path(path)) for path in paths}
