"""The spaces that come with the package."""

from pathlib import Path

from nas_runner.errors import UsageError, list_choices
from nas_runner.options.defaults import AUTO
from nas_runner.utils.files import output_file

_PACKAGE = Path(__file__).parents[2]


def bundled_spaces() -> dict[str, Path]:
    installed = _PACKAGE / "search_spaces"
    folder = installed if installed.is_dir() else _PACKAGE.parent / "search_spaces"  # in a checkout
    return {path.stem: path for path in sorted(folder.glob("*.py"))}


def copy_bundled(name: str, path: Path) -> Path:
    bundled = bundled_spaces()
    if name == AUTO:
        raise UsageError(f"{AUTO} stands for several spaces. Copy one of them: {', '.join(bundled)}.")
    if name not in bundled:
        raise UsageError(f"There is no bundled space '{name}'. {list_choices(name, bundled, 'Spaces')}")
    if path.exists() or path.suffix != ".py":
        raise UsageError(f"{path} {'exists already' if path.exists() else 'does not end in .py'}. Choose another name.")
    with output_file(path) as draft:
        draft.write_bytes(bundled[name].read_bytes())
    return path
