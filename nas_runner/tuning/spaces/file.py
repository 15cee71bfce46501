"""Find and read a space's file without importing it."""

import ast
import importlib.util
import os
import platform
import traceback
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from nas_runner.diagnosis.telemetry import kernel
from nas_runner.errors import UsageError, list_choices
from nas_runner.jobs.isolation.base import Program
from nas_runner.jobs.protocol import SpaceKind, SpaceSource
from nas_runner.options import defaults
from nas_runner.options.backends import TENSORFLOW, VARIABLE, require_installed, usual_backend
from nas_runner.options.script_backend import backend_set_in
from nas_runner.tuning.spaces.bundled import bundled_spaces
from nas_runner.tuning.spaces.code import bound_names, digest_of, kind_of, reached_from
from nas_runner.tuning.spaces.function import name_of
from nas_runner.tuning.spaces.project import module_file, own_modules, package_of
from nas_runner.tuning.spaces.traits import Traits, shared_traits, traits_of
from nas_runner.utils.files import FROM_PYTHON, atomic_write

PICKLED_OBJECTIVE = "objective.pickle"
_ONEDNN = "TF_ENABLE_ONEDNN_OPTS"


@dataclass(frozen=True)
class SpaceFile:
    name: str  # as stored in the settings: a bundled space's name, or an absolute path
    source: SpaceSource
    tree: ast.Module
    neighbours: dict[str, bytes]  # the user's own modules that it imports, by their paths in a copy
    pickle: bytes | None = None  # in place of text
    families: tuple["SpaceFile", ...] = ()  # of a list

    @classmethod
    def read(cls, space: str) -> "SpaceFile":
        bundled = bundled_spaces()
        file, entry = split_entry(space)
        path = bundled.get(space) or _path_of(file)
        try:
            content = path.read_bytes()
        except OSError as error:
            choices = list_choices(space, [defaults.AUTO, *bundled], "Give a Python file, a module, or a bundled space")
            raise UsageError(f"The space {space} cannot be read: {error.strerror}. {choices}") from None
        if path.name == PICKLED_OBJECTIVE:
            return cls(str(path), SpaceSource(path, "", SpaceKind.PICKLED_OBJECTIVE), ast.parse(""), {}, content)
        try:
            text = importlib.util.decode_source(content)
            compile(text, path, "exec", dont_inherit=True)
        except (SyntaxError, ValueError) as error:
            details = "".join(traceback.format_exception_only(error)).rstrip()
            raise UsageError(f"{path.name} is not valid Python:\n{details}") from None
        tree = ast.parse(text)
        stored = f"{FROM_PYTHON}/{path.name}" if path.parent.parent.name == FROM_PYTHON else str(path)
        name = space if space in bundled else f"{stored}:{entry}" if entry else stored
        source = SpaceSource(path, text, kind_of(tree, entry), entry, package=package_of(tree, path))
        found = cls(name, source, tree, _neighbours_of(tree, source))
        if found.kind is SpaceKind.NATIVE and not found.may_define("build"):
            cure = "Add one that returns a compiled keras.Model."
            if script := next(filter(found.may_define, ("objective", "build_model")), None):
                cure = f"To run it as a script, give {file}:{script}."
            raise UsageError(f"{path} has no function build(trial, spec). {cure}")
        return found

    @classmethod
    def of_list(cls, name: str, families: list["SpaceFile"]) -> "SpaceFile":
        """Join spaces into one. The first that has a `load_data` gives the data."""
        files: dict[str, bytes] = {}
        for family in families:
            path = family.source.path
            if family.kind is not SpaceKind.NATIVE:
                raise UsageError(f"{path.name} is a script, which runs its own search. Search it by itself.")
            if [other.source.path.stem for other in families].count(path.stem) > 1:
                raise UsageError(f"Two of the spaces are named {path.stem}. Rename one's file.")
            for file, content in family.neighbours.items():
                if files.setdefault(file, content) != content:
                    raise UsageError(f"The spaces import different modules that are both named {file}. Rename one.")
        files |= {family.source.name_in_copy: family.source.text.encode() for family in families}
        main = next((family for family in families if family.may_define("load_data")), families[0])
        source = replace(main.source, kind=SpaceKind.LIST, families=tuple(family.source for family in families))
        return cls(name, source, main.tree, files, families=tuple(families))

    @property
    def kind(self) -> SpaceKind:
        return self.source.kind

    @cached_property
    def traits(self) -> Traits:
        if self.families:
            return shared_traits({family.source.path.stem: family.traits for family in self.families})
        return traits_of(self.tree, self.neighbours, self.source.path.name)

    @property
    def is_bundled(self) -> bool:
        return all(space.name in bundled_spaces() for space in self.families or [self])

    def with_arguments(self, arguments: Sequence[str]) -> "SpaceFile":
        return replace(self, source=replace(self.source, arguments=tuple(arguments)))

    def may_define(self, name: str) -> bool:
        return any({name, "*"} & bound_names(statement) for statement in self.tree.body)

    def default_backend(self) -> str:
        """Give the backend that Keras would have if this space were run by itself."""
        spaces = self.families or [self]
        chosen = {backend_set_in(own.tree, own.source.path.name, own.neighbours) for own in spaces} - {None}
        if len(chosen) > 1:
            raise UsageError("The spaces ask for different backends. Choose one for all of them with --backend.")
        return next(filter(None, chosen), None) or usual_backend()

    def program(self, backend: str, directory: Path, log: Path) -> Program:
        """Describe the process that runs this space's jobs. The backend and oneDNN are chosen before any import."""
        require_installed(backend)
        may_choose = backend == TENSORFLOW and platform.machine() == "x86_64" and _ONEDNN not in os.environ
        onednn = self.traits.onednn if may_choose else None
        if onednn and "avx512f" not in kernel.read_text("proc/cpuinfo"):
            onednn = None  # with AVX2 alone, it convolves a batch of one sample fifty times more slowly
        environment = {VARIABLE: backend} | ({} if onednn is None else {_ONEDNN: str(int(onednn))})
        return Program(defaults.PROGRAM, self.source, directory, log, environment)

    def digest(self) -> str:
        """Hash the code, so that comments and layout do not count."""
        return digest_of(self.tree.body, self.neighbours)

    def loader_digest(self) -> str:
        """Hash `load_data` and all that it can reach."""
        reached = reached_from(self.tree, "load_data")
        return digest_of(reached, _neighbours_of(ast.Module(reached, []), self.source))

    def copy_in(self, folder: Path) -> "SpaceFile":
        """Read the version of this space that `copy_to` once wrote to a folder."""
        if self.families:
            return SpaceFile.of_list(self.name, [family.copy_in(folder) for family in self.families])
        path, entry = copy_of(self.source.path, folder), self.source.entry
        return SpaceFile.read(f"{path}:{entry}" if entry else str(path)).with_arguments(self.source.arguments)

    def copy_to(self, folder: Path) -> None:
        files = {self.source.name_in_copy: self.pickle or self.source.text.encode()} | self.neighbours
        with atomic_write(folder) as draft:
            for name, content in files.items():
                (draft / name).parent.mkdir(parents=True, exist_ok=True)
                (draft / name).write_bytes(content)


def copy_of(path: Path, folder: Path) -> Path:
    """Find a space's file in a copy of its project, where it lies within its packages."""
    places = (folder.joinpath(*path.parts[start:]) for start in range(1, len(path.parts)))
    return next((place for place in places if place.is_file()), folder / path.name)


def _neighbours_of(tree: ast.Module, source: SpaceSource) -> dict[str, bytes]:
    return {name: file.read_bytes() for name, file in own_modules(tree, source.path, source.package).items()}


def _path_of(file: str) -> Path:
    path = Path(file).expanduser().absolute()
    return path if path.exists() else module_file(file) or path


def listed_spaces(given: object) -> list[Any]:
    """List the spaces, each a name, a path or a function."""
    return given if isinstance(given, list) else [given]


def name_of_list(spaces: list[Any]) -> str:
    return "+".join(name_of(space) if callable(space) else _path_of(split_entry(space)[0]).stem for space in spaces)


def split_entry(space: str) -> tuple[str, str | None]:
    """Split FILE.py:name into the file and the name."""
    file, _, entry = space.rpartition(":")
    return (file, entry) if file and entry.isidentifier() and not Path(space).exists() else (space, None)
