"""Read the kernel's counter files, cgroups of both versions included."""

from collections.abc import Iterator
from functools import cache
from pathlib import Path

ROOT = Path("/")


def read_text(path: str | Path) -> str:
    """Read a file under `ROOT`, or nothing if this system has none."""
    try:
        return (ROOT / path).read_text(errors="replace")
    except OSError:
        return ""


def list_folder(path: str | Path) -> list[Path]:
    try:
        return [Path(path, entry.name) for entry in (ROOT / path).iterdir()]
    except OSError:
        return []


def read_number(path: str | Path) -> float | None:
    try:
        return float(read_text(path))
    except ValueError:
        return None


def read_fields(path: str | Path) -> dict[str, float]:
    """Read the first number of each `name value` or `name: value` line."""
    rows = (line.split() for line in read_text(path).splitlines())
    return {row[0].rstrip(":"): float(row[1]) for row in rows if len(row) > 1 and row[1].isdigit()}


def cgroup_folders(controller: str) -> tuple[Path, ...]:
    """List this process's cgroup and its ancestors, any of which may set a limit."""
    return _cgroup_folders(ROOT, controller)


@cache
def _cgroup_folders(root: Path, controller: str) -> tuple[Path, ...]:
    return tuple(folder for folder in _candidates(controller) if (root / folder).is_dir())


def _candidates(controller: str) -> Iterator[Path]:
    # A container often sees its own cgroup at the mount's top, so missing levels are passed over.
    for line in read_text("proc/self/cgroup").splitlines():
        _, controllers, path = line.split(":", 2)
        if not controllers:
            mounts = ["", "unified"]
        elif controller in controllers.split(","):
            mounts = list(dict.fromkeys([controller, controllers]))
        else:
            continue
        own = Path(path.lstrip("/"))
        for mount in mounts:
            yield from (Path("sys/fs/cgroup", mount, level) for level in (own, *own.parents))
