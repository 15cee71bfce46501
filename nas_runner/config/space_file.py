"""Find and read a space's file without importing it."""

import ast
import hashlib
import importlib.util
import os
import platform
import re
import traceback
from dataclasses import dataclass
from pathlib import Path

from nas_runner import defaults
from nas_runner.errors import UsageError, list_choices
from nas_runner.files import published
from nas_runner.isolation.base import Program
from nas_runner.protocol import SpaceSource

_PACKAGE = Path(__file__).parents[1]
_IMAGE_LAYERS = re.compile(rb"Conv[23]D|keras\.applications")
PICKLED_OBJECTIVE = "objective.pickle"
_OWN_SCALING = re.compile(rb"\b(Embedding|Rescaling|Normalization)\b|keras\.applications")
_ONEDNN = "TF_ENABLE_ONEDNN_OPTS"


def bundled_spaces() -> dict[str, Path]:
    installed = _PACKAGE / "search_spaces"
    folder = installed if installed.is_dir() else _PACKAGE.parent / "search_spaces"  # in a checkout
    return {path.stem: path for path in sorted(folder.glob("*.py"))}


def copy_bundled(name: str, path: Path) -> Path:
    if name not in (bundled := bundled_spaces()):
        raise UsageError(f"There is no bundled space '{name}'. {list_choices(name, bundled, 'Spaces')}")
    if path.exists() or path.suffix != ".py":
        raise UsageError(f"{path} {'exists already' if path.exists() else 'does not end in .py'}. Choose another name.")
    with published(path) as draft:
        draft.write_bytes(bundled[name].read_bytes())
    return path


@dataclass(frozen=True)
class SpaceFile:
    name: str  # as stored in the settings: a bundled space's name, or an absolute path
    source: SpaceSource
    tree: ast.Module
    neighbours: dict[str, bytes]  # the local modules that it imports, by relative path

    @classmethod
    def read(cls, space: str) -> "SpaceFile":
        bundled = bundled_spaces()
        file, entry = split_entry(space)
        path = bundled.get(space) or Path(file).expanduser().absolute()
        try:
            content = path.read_bytes()
        except OSError as error:
            choices = list_choices(space, bundled, "Give a Python file, or a bundled space")
            raise UsageError(f"The space {space} cannot be read: {error.strerror}. {choices}") from None
        if path.name == PICKLED_OBJECTIVE:
            return cls(str(path), SpaceSource(path, "", "pickled"), ast.parse(""), {path.name: content})
        try:
            text = importlib.util.decode_source(content)
            compile(text, path, "exec", dont_inherit=True)
        except (SyntaxError, ValueError) as error:
            details = "".join(traceback.format_exception_only(error)).rstrip()
            raise UsageError(f"{path.name} is not valid Python:\n{details}") from None
        tree = ast.parse(text)
        name = space if space in bundled else f"{path}:{entry}" if entry else str(path)
        found = cls(name, SpaceSource(path, text, _kind(tree, entry), entry), tree, _neighbours(tree, path))
        if found.source.kind == "space" and not found.may_define("build"):
            script = next((name for name in ("objective", "build_model") if found.may_define(name)), None)
            cure = (
                f"To run it as a script, give {file}:{script}."
                if script
                else "Add one that returns a compiled keras.Model."
            )
            raise UsageError(f"{path} has no function build(trial, spec). {cure}")
        return found

    @property
    def scales_its_inputs(self) -> bool:
        """Or takes them as indices. Arrays from a file are then left as they are."""
        return any(_OWN_SCALING.search(text) for text in (self.source.text.encode(), *self.neighbours.values()))

    @property
    def is_bundled(self) -> bool:
        return self.name in bundled_spaces()

    def may_define(self, name: str) -> bool:
        return any({name, "*"} & _bound_names(statement) for statement in self.tree.body)

    def program(self, directory: Path, log: Path) -> Program:
        """oneDNN makes image convolutions 2.5 times as fast, and small 1-D ones slower. It must be chosen at import."""
        texts = (self.source.text.encode(), *self.neighbours.values())
        wanted = platform.machine() == "x86_64" and any(_IMAGE_LAYERS.search(text) for text in texts)
        environment = {_ONEDNN: "1"} if wanted and _ONEDNN not in os.environ else {}
        return Program(defaults.PROGRAM, self.source, directory, log, environment)

    def digest(self) -> str:
        """Of the code, so comments and layout do not count."""
        return _digest(self.tree.body, {} if self.source.kind == "pickled" else self.neighbours)

    def loader_digest(self) -> str:
        """Of `load_data` and all in the file that it can reach."""
        reached: list[ast.stmt] = []
        wanted = {"load_data", "*"}
        while more := [s for s in self.tree.body if s not in reached and _matters(s, wanted)]:
            reached += more
            wanted |= {node.id for statement in more for node in ast.walk(statement) if isinstance(node, ast.Name)}
        in_order = [statement for statement in self.tree.body if statement in reached]
        return _digest(in_order, _neighbours(ast.Module(in_order, []), self.source.path))

    def copy_to(self, folder: Path) -> None:
        with published(folder) as draft:
            for name, content in {
                self.source.path.name: self.source.text.encode(),
                **self.neighbours,
            }.items():
                (draft / name).parent.mkdir(parents=True, exist_ok=True)
                (draft / name).write_bytes(content)


def split_entry(space: str) -> tuple[str, str | None]:
    """FILE.py:name as the file and the name."""
    file, _, entry = space.rpartition(":")
    return (file, entry) if file and entry.isidentifier() and not Path(space).exists() else (space, None)


def _kind(tree: ast.Module, entry: str | None) -> str:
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


def _digest(statements: list[ast.stmt], neighbours: dict[str, bytes]) -> str:
    return hashlib.sha256(repr(([ast.unparse(s) for s in statements], sorted(neighbours.items()))).encode()).hexdigest()


def _matters(statement: ast.stmt, wanted: set[str]) -> bool:
    """A definition matters if it is used; any other statement may have effects of its own."""
    definition = isinstance(statement, ast.FunctionDef | ast.ClassDef | ast.Import | ast.ImportFrom | ast.Assign)
    return not definition or bool(_bound_names(statement) & wanted)


def _bound_names(statement: ast.stmt) -> set[str]:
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


def _neighbours(tree: ast.Module, path: Path) -> dict[str, bytes]:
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
