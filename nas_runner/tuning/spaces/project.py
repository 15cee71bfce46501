"""Find the package that a space belongs to, and the user's own modules that it imports. Nothing is imported."""

import ast
import importlib.util
import site
import sys
import sysconfig
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

_INIT = "__init__.py"
# These are not the project's own even where they are installed from a checkout.
_LIBRARIES = {"nas_runner", "search_spaces", "keras", "keras_tuner", "tensorflow", "torch", "jax", "optuna"}


def package_of(tree: ast.Module, path: Path) -> tuple[str, ...]:
    """Name the packages around a file, the outermost first. A file that uses none of them is a script by itself."""
    folders = path.parents[:-1]
    depth = max((node.level for node in ast.walk(tree) if isinstance(node, ast.ImportFrom)), default=0)
    while 0 < depth < len(folders) and (folders[depth] / _INIT).exists() and (folders[depth - 1] / _INIT).exists():
        depth += 1
    for top, *inner in (module.split(".") for module in _imports(tree, ())):
        for place, folder in enumerate(folders):
            if folder.name == top and inner and _file_of(folder.joinpath(*inner)) and not _holds(path.parent, top):
                depth = max(depth, place + 1)
    return tuple(folder.name for folder in reversed(folders[:depth]))


def own_modules(tree: ast.Module, path: Path, package: tuple[str, ...]) -> dict[str, Path]:
    """Find the files that a space imports, directly or not, by their paths from where Python looks for them."""
    near = list(dict.fromkeys([path.parent, path.parents[len(package)]]))
    found: dict[str, Path] = {}
    pending = [".".join(package), *_imports(tree, package)] if package else [*_imports(tree, ())]
    while pending:
        for name, file in _files_behind(pending.pop(), near, package):
            if file != path and name.as_posix() not in found:
                found[name.as_posix()] = file
                with suppress(SyntaxError, ValueError):  # importing the space will report it
                    pending += set(_imports(ast.parse(file.read_bytes()), name.parent.parts))
    return found


def module_file(module: str) -> Path | None:
    """Find a module such as proj.space: in the working directory, in its folder src, or where Python finds it."""
    parts = module.split(".")
    if len(parts) < 2 or not all(part.isidentifier() for part in parts):
        return None
    roots = [Path.cwd(), Path.cwd() / "src", *_installed_at(parts[0])]
    return next(filter(None, (_file_of(root.joinpath(*parts)) for root in roots)), None)


def is_installed(path: Path) -> bool:
    """Tell a library's file from one of the user's."""
    folders = [sysconfig.get_path("stdlib"), *site.getsitepackages(), site.getusersitepackages()]
    return bool({"site-packages", "dist-packages"} & {*path.parts}) or any(map(path.is_relative_to, folders))


def imported_packages(tree: ast.Module) -> set[str]:
    return {module.partition(".")[0] for module in _imports(tree, ())}


def _imports(tree: ast.Module, package: tuple[str, ...]) -> Iterator[str]:
    """Give the full names of what is imported. `from a import b` gives a.b too, which may be a module."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and node.level <= len(package):
            base = package[: len(package) - node.level + 1] if node.level else ()
            module = ".".join([*base, *filter(None, [node.module])])
            yield from [module, *(f"{module}.{alias.name}" for alias in node.names)]


def _files_behind(module: str, near: list[Path], package: tuple[str, ...]) -> Iterable[tuple[Path, Path]]:
    """Give each file that importing a module runs, with its name in a copy of the project."""
    parts = module.split(".")
    top = parts[0]
    root = next((folder for folder in near if _holds(folder, top)), None)
    if top == "nas_runner" or (root is None and top in _LIBRARIES):
        return []
    roots = [root] if root else [own for own in _installed_at(top) if not is_installed(own)]
    files = []
    for own in roots:
        run = [_file_of(own.joinpath(*parts[:end])) for end in range(1, len(parts) + 1)]
        # A folder beside the space is taken whole, since it may be imported from by a computed name.
        whole = sorted((own / top).rglob("*.py")) if own == near[0] else []
        prefix = package if own == near[0] else ()
        files += [(Path(*prefix, file.relative_to(own)), file) for file in [*run, *whole] if file and file.is_file()]
    return files


def _holds(folder: Path, name: str) -> bool:
    return (folder / f"{name}.py").is_file() or any((folder / name).rglob("*.py"))


def _installed_at(top: str) -> list[Path]:
    """List the folders in which Python finds a top-level module, as through PYTHONPATH or an editable install."""
    spec = None
    if top not in sys.stdlib_module_names:
        with suppress(ImportError, ValueError):
            spec = importlib.util.find_spec(top)
    if spec is None:
        return []
    return [Path(place).parent for place in spec.submodule_search_locations or filter(None, [spec.origin])]


def _file_of(stem: Path) -> Path | None:
    return next((file for file in (stem / _INIT, stem.with_name(f"{stem.name}.py")) if file.is_file()), None)
