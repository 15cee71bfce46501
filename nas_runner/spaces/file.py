"""Find and read a space's file without importing it."""

import ast
import importlib.util
import os
import platform
import re
import traceback
from dataclasses import dataclass
from pathlib import Path

from nas_runner import defaults
from nas_runner.errors import UsageError, list_choices
from nas_runner.isolation.base import Program
from nas_runner.protocol import SpaceSource
from nas_runner.spaces.code import bound_names, digest_of, kind_of, neighbours_of, reached_from
from nas_runner.utils.files import atomic_write, output_file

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
    with output_file(path) as draft:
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
        found = cls(name, SpaceSource(path, text, kind_of(tree, entry), entry), tree, neighbours_of(tree, path))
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
        return any({name, "*"} & bound_names(statement) for statement in self.tree.body)

    def program(self, directory: Path, log: Path) -> Program:
        """oneDNN makes image convolutions 2.5 times as fast, and small 1-D ones slower. It must be chosen at import."""
        texts = (self.source.text.encode(), *self.neighbours.values())
        wanted = platform.machine() == "x86_64" and any(_IMAGE_LAYERS.search(text) for text in texts)
        environment = {_ONEDNN: "1"} if wanted and _ONEDNN not in os.environ else {}
        return Program(defaults.PROGRAM, self.source, directory, log, environment)

    def digest(self) -> str:
        """Of the code, so comments and layout do not count."""
        return digest_of(self.tree.body, {} if self.source.kind == "pickled" else self.neighbours)

    def loader_digest(self) -> str:
        """Of `load_data` and all in the file that it can reach."""
        reached = reached_from(self.tree, "load_data")
        return digest_of(reached, neighbours_of(ast.Module(reached, []), self.source.path))

    def copy_to(self, folder: Path) -> None:
        with atomic_write(folder) as draft:
            for name, content in ({self.source.path.name: self.source.text.encode()} | self.neighbours).items():
                (draft / name).parent.mkdir(parents=True, exist_ok=True)
                (draft / name).write_bytes(content)


def split_entry(space: str) -> tuple[str, str | None]:
    """FILE.py:name as the file and the name."""
    file, _, entry = space.rpartition(":")
    return (file, entry) if file and entry.isidentifier() and not Path(space).exists() else (space, None)
