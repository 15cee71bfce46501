"""Tell things about a Python file from its text alone."""

import ast
import hashlib

from nas_runner.jobs.protocol import SpaceKind
from nas_runner.tuning.spaces.project import imported_packages


def kind_of(tree: ast.Module, entry: str | None) -> SpaceKind:
    """Tell how a file is to be run, from the definition that FILE.py:entry names."""
    definitions = (node for node in ast.walk(tree) if isinstance(node, ast.FunctionDef | ast.ClassDef))
    definition = next((node for node in definitions if node.name == entry), None)
    arguments = definition.args.args if isinstance(definition, ast.FunctionDef) else []
    first = arguments[0].arg if arguments else ""
    if entry is None or (entry == "build" and first == "trial"):
        return SpaceKind.NATIVE
    methods = definition.body if isinstance(definition, ast.ClassDef) else []
    builds = any(getattr(node, "name", "") == "build" for node in methods)
    uses_tuner = imported_packages(tree) & {"keras_tuner", "kerastuner"} and first != "trial"
    if builds or uses_tuner or first in ("hp", "hps", "hyperparameters"):
        return SpaceKind.TUNER_SCRIPT
    return SpaceKind.OPTUNA_SCRIPT


def code_of(source: str | bytes) -> str:
    """Give a file's code without its comments and docstrings, or nothing if it is not valid Python."""
    try:
        tree = ast.parse(source)
    except (SyntaxError, ValueError):
        return ""
    for node in ast.walk(tree):
        if isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant):
            node.value = ast.Constant(None)
    return ast.unparse(tree)


def digest_of(statements: list[ast.stmt], neighbours: dict[str, bytes]) -> str:
    return hashlib.sha256(repr(([ast.unparse(s) for s in statements], sorted(neighbours.items()))).encode()).hexdigest()


def reached_from(tree: ast.Module, name: str) -> list[ast.stmt]:
    """List the statements on which a function's result may depend, in their order."""
    reached: list[ast.stmt] = []
    wanted = {name, "*"}
    while more := [statement for statement in tree.body if statement not in reached and _matters(statement, wanted)]:
        reached += more
        wanted |= {node.id for statement in more for node in ast.walk(statement) if isinstance(node, ast.Name)}
    return [statement for statement in tree.body if statement in reached]


def _matters(statement: ast.stmt, wanted: set[str]) -> bool:
    """Say whether a statement may matter: a definition does if it is used, and any other may have effects."""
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
