"""The files of one study. No path is stored, so the whole home folder can be moved."""

from pathlib import Path

from nas_runner.errors import UsageError
from nas_runner.jobs.protocol import MemberFiles
from nas_runner.utils.files import remove


class StudyFolder:
    def __init__(self, home: Path, name: str) -> None:
        if name != Path(name).name or name in ("", ".."):
            raise UsageError(f"The database names {name!r} as a study's folder, which is not inside {home}.")
        self.path = home / name
        self.data = self.path / "data"
        self.given = self.path / "given"  # data that came from a caller's memory
        self.cache = self.path / "cache"
        self.space = self.path / "space"
        self.logs = self.path / "logs"
        self.members = self.path / "members"
        self.weights = self.path / "weights"  # see `packed_weights`
        self.retrained = self.path / "retrained"
        self.retraining = self.path / "retraining"  # the work of a `retrain` that has not finished

    def create(self) -> None:
        self.logs.mkdir(parents=True, exist_ok=True)

    def clear_drafts(self) -> None:
        for draft in [*self.path.glob(".draft-*"), *self.path.glob("*/.draft-*")]:
            remove(draft)

    def name_of(self, path: Path) -> str:
        return path.relative_to(self.path).as_posix()

    def log(self, job: int | str) -> Path:
        return self.logs / f"{job}.log"

    def stack(self, job: int | str) -> Path:
        return self.logs / f"{job}.stack"

    def space_version(self, digest: str) -> Path:
        return self.path / "versions" / digest[:16]

    def checkpoint(self, trial: int) -> Path:
        return self.path / "checkpoints" / f"{trial}.npz"

    def model(self, trial: int) -> Path:
        return self.path / "models" / f"{trial}.keras"

    def picture(self, trial: int) -> Path:
        """It outlives the model, if that is dropped for a better one."""
        return self.logs / f"{trial}.svg"

    def member(self, trial: int) -> MemberFiles:
        return MemberFiles(self.members, trial)

    def checkpoints(self, trial: int) -> list[Path]:
        """List a trial's checkpoints: one for each fold, or call of `fit`."""
        return sorted(self.checkpoint(trial).parent.glob(f"{trial}.*"))
