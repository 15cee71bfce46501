"""Read from a script's code which backend it gives Keras. That must be known before Keras is imported."""

import ast
import os
from collections.abc import Iterator, Mapping
from pathlib import PurePath

from nas_runner.errors import UsageError
from nas_runner.options.backends import BACKENDS, VARIABLE

_IMPORTS_KERAS = ("keras", "keras_tuner", "keras_hub", "keras_cv", "tensorflow.keras")


def backend_set_in(tree: ast.Module, name: str, neighbours: Mapping[str, bytes]) -> str | None:
    """Give the backend that a script chooses, if it does. `neighbours` are its local modules, by relative path."""
    modules = {".".join(PurePath(path).with_suffix("").parts): code for path, code in neighbours.items()}
    chosen: list[ast.expr] = []
    has_keras = False
    for node in _run_at_import(tree, {own.removesuffix(".__init__"): code for own, code in modules.items()}):
        has_keras |= any(own in _IMPORTS_KERAS for own in _modules_imported_by(node))
        if isinstance(node, ast.Call) and ast.unparse(node.func).endswith("config.set_backend"):
            chosen = [*node.args, *(keyword.value for keyword in node.keywords)]
        elif not has_keras:  # Keras reads the variable only as it is imported
            chosen += _values_given_by(node, is_set=bool(chosen or os.environ.get(VARIABLE)))
    values = {own.value if isinstance(own, ast.Constant) else None for own in chosen}
    if len(values) > 1 or None in values:
        raise UsageError(
            f"{name} works out Keras's backend as it runs, but that must be known beforehand. "
            f"Pass --backend with one of: {', '.join(BACKENDS)}."
        )
    return str(values.pop()) if values else None


def _run_at_import(node: ast.AST, modules: dict[str, bytes]) -> Iterator[ast.AST]:
    """List the code outside functions in its order, with that of each local module where it is first imported."""
    yield node
    for name in _modules_imported_by(node):
        try:
            yield from _run_at_import(ast.parse(modules.pop(name, b"")), modules)
        except (SyntaxError, ValueError):
            continue  # the import will say so
    if not isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda):
        for child in ast.iter_child_nodes(node):
            yield from _run_at_import(child, modules)


def _modules_imported_by(node: ast.AST) -> list[str]:
    if not isinstance(node, ast.Import | ast.ImportFrom):
        return []
    package = [node.module] if isinstance(node, ast.ImportFrom) and node.module else []
    paths = [".".join([*package, alias.name]).split(".") for alias in node.names]
    return [".".join(path[: length + 1]) for path in paths for length in range(len(path))]


def _values_given_by(node: ast.AST, *, is_set: bool) -> list[ast.expr]:
    """List what a statement or a call of `os.environ` gives the variable."""
    match node:
        case ast.Assign(targets, value) if any(
            isinstance(own, ast.Subscript) and _names_it(own.slice) for own in targets
        ):
            return [value]
        case ast.Call(ast.Attribute(attr="setdefault"), [key, value]) if _names_it(key) and not is_set:
            return [value]
        case ast.Call(ast.Attribute(attr="update"), arguments, keywords):
            dicts = [own for own in arguments if isinstance(own, ast.Dict)]
            values = [value for own in dicts for key, value in zip(own.keys, own.values, strict=True) if _names_it(key)]
            return values + [keyword.value for keyword in keywords if keyword.arg == VARIABLE]
    return []


def _names_it(key: ast.expr | None) -> bool:
    return isinstance(key, ast.Constant) and key.value == VARIABLE
