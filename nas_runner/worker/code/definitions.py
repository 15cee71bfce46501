"""Copy definitions out of the user's own modules, so that an export needs none of those."""

import ast
import importlib.util
import sys
from contextlib import suppress
from pathlib import PurePath

from nas_runner.errors import UsageError
from nas_runner.jobs.protocol import SpaceSource
from nas_runner.tuning.spaces.code import bound_names, reached_from
from nas_runner.tuning.spaces.project import own_modules

_DEFINITIONS = ast.FunctionDef | ast.ClassDef | ast.Import | ast.ImportFrom | ast.Assign | ast.AnnAssign


class OwnDefinitions:
    def __init__(self, space: SpaceSource | None) -> None:
        self.statements: dict[str, None] = {}  # each after those that it needs
        self.trees: dict[str, ast.Module] = {}  # by file
        self._packages: dict[str, str] = {}  # likewise
        self._defined: dict[str, tuple[str, str]] = {}  # each name's file and statement
        self._seen: set[tuple[str, str]] = set()
        for source in (space.families or [space]) if space else []:
            tree = self.trees[str(source.path)] = ast.parse(source.text)
            self._packages[str(source.path)] = ".".join(source.package)
            for name, file in own_modules(tree, source.path, source.package).items():
                with suppress(SyntaxError):  # then it was never imported
                    self.trees[str(file)] = ast.parse(file.read_bytes())
                    self._packages[str(file)] = ".".join(PurePath(name).parent.parts)

    def copy(self, file: str, name: str) -> None:
        """Copy a definition with all that it uses."""
        if (file, name) not in self._seen:
            self._seen.add((file, name))
            self._copy_with_uses(file, name, [])

    def copy_what_is_used(self, file: str, expression: ast.expr) -> None:
        for node in ast.walk(expression):
            if isinstance(node, ast.Name):
                self._copy_with_uses(file, node.id, [expression])

    def _copy_with_uses(self, file: str, name: str, users: list[ast.AST]) -> None:
        definitions = [one for each in self.trees[file].body if isinstance(each, _DEFINITIONS) for one in _plain(each)]
        reached = reached_from(ast.Module(definitions, []), name)
        nodes = [node for user in (*users, *reached) for node in ast.walk(user)]
        for statement in reached:
            if not (isinstance(statement, ast.Import | ast.ImportFrom) and self._follow(statement, file, nodes, name)):
                self._claim_names(statement, file)
                self.statements[ast.unparse(statement)] = None

    def _claim_names(self, statement: ast.stmt, file: str) -> None:
        """The copies share one file, in which a name can have only one meaning."""
        is_import, text = isinstance(statement, ast.Import | ast.ImportFrom), ast.unparse(statement)
        for name in set() if is_import else bound_names(statement):
            other, theirs = self._defined.setdefault(name, (file, text))
            if other != file and theirs != text:
                raise UsageError(
                    f"{PurePath(other).name} and {PurePath(file).name} both define '{name}', but an export's code is "
                    "one file. Rename one and retrain, or export .onnx, .tflite or .savedmodel, which need no code."
                )

    def _follow(self, statement: ast.Import | ast.ImportFrom, file: str, uses: list[ast.AST], wanted: str) -> bool:
        """Put copies in the place of an import. Say no if it is from a library."""
        (alias,) = statement.names
        bound, module = alias.asname or alias.name, alias.name
        if isinstance(statement, ast.ImportFrom):
            source = importlib.util.resolve_name("." * statement.level + (statement.module or ""), self._packages[file])
            module = f"{source}.{alias.name}"
            if not self._file_of(module) and (other := self._file_of(source)):
                every = [wanted, *(node.id for node in uses if isinstance(node, ast.Name))]
                for name in every if alias.name == "*" else [alias.name]:
                    self.copy(other, name)
                self.statements |= {f"{bound} = {alias.name}": None} if alias.asname else {}
                return True
        if (other := self._file_of(module)) is None:
            return False
        # The module itself is imported, so a namespace stands in for it.
        self.statements["from types import SimpleNamespace"] = None
        parts = bound.split(".")
        for end in range(1, len(parts) + 1):
            self.statements[f"{'.'.join(parts[:end])} = SimpleNamespace()"] = None
        for node in uses:
            if isinstance(node, ast.Attribute) and ast.unparse(node.value) == bound:
                self.copy(other, node.attr)
                self.statements[f"{bound}.{node.attr} = {node.attr}"] = None
        return True

    def _file_of(self, module: str) -> str | None:
        file = getattr(sys.modules.get(module), "__file__", None)
        return file if file in self.trees else None


def _plain(statement: ast.stmt) -> list[ast.stmt]:
    """Leave out an annotation, and give each imported name a statement of its own."""
    if isinstance(statement, ast.AnnAssign):
        return [ast.Assign([statement.target], statement.value or ast.Constant(None), lineno=statement.lineno)]
    if isinstance(statement, ast.Import):
        return [ast.Import([alias]) for alias in statement.names]
    if isinstance(statement, ast.ImportFrom):
        return [ast.ImportFrom(statement.module, [alias], statement.level) for alias in statement.names]
    return [statement]
