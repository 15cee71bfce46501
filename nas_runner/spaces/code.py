"""What can be told of a Python file from its text alone."""

import ast
import hashlib
from pathlib import Path


def kind_of(tree: ast.Module, entry: str | None) -> str:
    definition = next(
        (node for node in ast.walk(tree) if getattr(node, "name", None) == entry and hasattr(node, "body")), None
    )
    first = (
        next((argument.arg for argument in definition.args.args), "") if isinstance(definition, ast.FunctionDef) else ""
    )
    if entry is None or (entry == "build" and first == "trial"):
        return "space"
    builds = isinstance(definition, ast.ClassDef) and any(
        getattr(node, "name", "") == "build" for node in definition.body
    )
    uses_tuner = _imported_modules(tree) & {"keras_tuner", "kerastuner"} and first != "trial"
    return "tuner" if builds or uses_tuner or first in ("hp", "hps", "hyperparameters") else "objective"


def digest_of(statements: list[ast.stmt], neighbours: dict[str, bytes]) -> str:
    return hashlib.sha256(repr(([ast.unparse(s) for s in statements], sorted(neighbours.items()))).encode()).hexdigest()


def reached_from(tree: ast.Module, name: str) -> list[ast.stmt]:
    """The statements on which a function's result may depend, in their order."""
    reached: list[ast.stmt] = []
    wanted = {name, "*"}
    while more := [statement for statement in tree.body if statement not in reached and _matters(statement, wanted)]:
        reached += more
        wanted |= {node.id for statement in more for node in ast.walk(statement) if isinstance(node, ast.Name)}
    return [statement for statement in tree.body if statement in reached]


def _matters(statement: ast.stmt, wanted: set[str]) -> bool:
    """A definition matters if it is used; any other statement may have effects of its own."""
    definition = isinstance(statement, ast.FunctionDef | ast.ClassDef | ast.Import | ast.ImportFrom | ast.Assign)
    return not definition or bool(bound_names(statement) & wanted)


def bound_names(statement: ast.stmt) -> set[str]:
    if isinstance(statement, ast.FunctionDef | ast.ClassDef):
        return {statement.name}
    roots = statement.targets if isinstance(statement, ast.Assign) else [statement]
    names = set()
    for node in (node for root in roots for node in ast.walk(root)):
        if isinstance(node, ast.alias):
            names.add(node.asname or node.name.split(".")[0])
        elif isinstance(node, ast.FunctionDef | ast.Name):
            names.add(node.name if isinstance(node, ast.FunctionDef) else node.id)
    return names


def neighbours_of(tree: ast.Module, path: Path) -> dict[str, bytes]:
    folder = path.parent
    found: dict[str, bytes] = {}
    pending = [tree]
    while pending:
        for module in _imported_modules(pending.pop()):
            for file in (folder / f"{module}.py", *sorted((folder / module).rglob("*.py"))):
                name = str(file.relative_to(folder))
                if file != path and name not in found and file.is_file() and module != "nas_runner":
                    found[name] = file.read_bytes()
                    try:
                        pending.append(ast.parse(found[name]))
                    except (SyntaxError, ValueError):
                        continue  # importing the space will report it
    return found


def _imported_modules(tree: ast.Module) -> set[str]:
    names = []
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            names += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
            names.append(node.module)
    return {name.split(".")[0] for name in names}
