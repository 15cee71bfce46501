"""Write a function of a notebook or a script as a space's file, with all that it uses."""

import ast
import base64
import inspect
import linecache
import symtable
import sys
import textwrap
from contextlib import suppress
from pathlib import Path
from types import FunctionType, ModuleType
from typing import Any

import cloudpickle

from nas_runner.errors import UsageError
from nas_runner.tuning.spaces.project import is_installed

_MOST_VALUE_BYTES = 20 * 10**6
_LONGEST_LITERAL = 10_000


def name_of(function: object) -> str:
    name = getattr(getattr(function, "func", function), "__name__", "")
    return name if name.isidentifier() else "space"


def write_space(function: Any, folder: Path, *, has_data: bool) -> str:
    """Give the space as it is named on the command line. `TRAITS` and `fit_options` beside the function count too."""
    file, names = _File(getattr(function, "__module__", None)), getattr(function, "__globals__", {})
    is_for_keras_tuner = next(iter(inspect.signature(function).parameters), "") == "hp"
    entry = "build_model" if is_for_keras_tuner else "build"
    own_name = name_of(function)
    if own_name != entry:
        file.defined[entry] = function  # so that no helper takes this name
    file.define(own_name, function)
    if own_name != entry:
        file.statements.append(f"{entry} = {own_name}")
    for name in ("TRAITS", "fit_options", *([] if has_data else ["load_data"])):
        if name in names:
            file.define(name, names[name])
    folder.mkdir(parents=True)
    path = folder / f"{own_name}.py"
    path.write_text("\n\n".join(dict.fromkeys([*sorted(file.imports), *file.statements])) + "\n", "utf-8")
    for module in file.local_modules - {path.name}:
        (folder / Path(module).name).symlink_to(module)  # so that the study keeps a copy
    return f"{path}:{entry}" if is_for_keras_tuner else str(path)


class _File:
    """Gathers statements, each after those that it needs."""

    def __init__(self, own_module: str | None) -> None:
        self.imports: set[str] = set()
        self.statements: list[str] = []
        self.local_modules: set[str] = set()
        self.defined: dict[str, object] = {}
        self._own_modules = {"__main__", own_module}

    def define(self, name: str, value: Any) -> None:
        if name in self.defined:
            return
        self.defined[name] = value
        if isinstance(value, ModuleType):
            self._import(value.__name__, f"import {value.__name__}", value.__name__, name)
        elif inspect.isclass(value) or (inspect.isroutine(value) and hasattr(value, "__name__")):  # a partial has none
            self._define_code(name, value)
        else:
            self.statements.append(f"{name} = {_literal(value) or self._pickled(name, value)}")

    def _define_code(self, name: str, value: Any) -> None:
        module, own_name = getattr(value, "__module__", None), value.__name__
        if module not in self._own_modules and getattr(sys.modules.get(module or ""), own_name, None) is value:
            self._import(str(module), f"from {module} import {own_name}", own_name, name)
        elif (source := _source_of(value)) and _says_all(source, value) and self._define_needs(source, value):
            self.statements += [source, *([f"{name} = {own_name}"] if name != own_name else [])]
        else:
            self.statements.append(f"{name} = {self._pickled(name, value)}")

    def _define_needs(self, source: str, value: Any) -> bool:
        """Define what a source uses. False if a name is taken by something else, as by another closure's variable."""
        if self.defined.setdefault(value.__name__, value) is not value:
            return False
        visible = _names_seen_by(value)
        used = sorted(_outer_names(source) & visible.keys())
        for name in used:
            self.define(name, visible[name])
        return all(self.defined[name] is visible[name] for name in used)

    def _import(self, module: str, statement: str, bound: str, name: str) -> None:
        self.imports.add(statement if bound == name else f"{statement} as {name}")
        root = Path(getattr(sys.modules.get(module.partition(".")[0]), "__file__", None) or sys.prefix)
        if root.is_file() and not is_installed(root) and not root.is_relative_to(Path(__file__).parents[2]):
            self.local_modules.add(str(root.parent if root.name == "__init__.py" else root))

    def _pickled(self, name: str, value: object) -> str:
        try:
            content = cloudpickle.dumps(value)
        except Exception as error:
            raise UsageError(
                f"The space uses '{name}', which cannot be sent to a trial's process ({error}). "
                "Make it inside the function."
            ) from None
        if len(content) > _MOST_VALUE_BYTES:
            raise UsageError(
                f"The space uses '{name}', which is over {_MOST_VALUE_BYTES // 10**6} MB. Take shapes from "
                "spec.input_shape and rows from spec.sample, or load it inside the function."
            )
        self.imports |= {"import base64", "import pickle"}
        return f"pickle.loads(base64.b64decode({base64.b64encode(content)!r}))"


def _literal(value: object) -> str | None:
    if type(value) not in (bool, int, float, str, tuple, list, dict, type(None)):
        return None
    with suppress(ValueError, SyntaxError):
        if len(text := repr(value)) < _LONGEST_LITERAL and ast.literal_eval(text) == value:
            return text
    return None


def _functions_of(definition: Any) -> list[FunctionType]:
    parts = vars(definition).values() if inspect.isclass(definition) else [definition]
    plain = (inspect.unwrap(getattr(part, "__func__", part)) for part in parts if callable(part))
    return [part for part in plain if isinstance(part, FunctionType) and part.__module__ == definition.__module__]


def _source_of(definition: Any) -> str | None:
    """Find a def or a class in its file or cell. `inspect` cannot, for a class of a notebook."""
    for function in _functions_of(definition):
        code = function.__code__
        lines = linecache.getlines(code.co_filename)
        with suppress(SyntaxError):
            for node in ast.walk(ast.parse("".join(lines))):
                if isinstance(node, ast.FunctionDef | ast.ClassDef) and node.name == definition.__name__:
                    first = min(part.lineno for part in (node, *node.decorator_list))
                    if first <= code.co_firstlineno <= (node.end_lineno or 0):
                        source = textwrap.dedent("".join(lines[first - 1 : node.end_lineno])).rstrip()
                        return ast.unparse(node) if source[0].isspace() else source
    return None


def _says_all(source: str, definition: object) -> bool:
    """Whether running a source gives this function: not if it was wrapped later, or a default may have changed."""
    node = ast.parse(source).body[0]
    if not isinstance(node, ast.FunctionDef):
        return True
    defaults = filter(None, [*node.args.defaults, *node.args.kw_defaults])
    has_variable_default = any(isinstance(part, ast.Name) for default in defaults for part in ast.walk(default))
    return not has_variable_default and (bool(node.decorator_list) or not hasattr(definition, "__wrapped__"))


def _outer_names(source: str) -> set[str]:
    """List the names that a definition takes from outside, which its own variables are not."""
    tables, names = [symtable.symtable(source, "space", "exec")], set[str]()
    while tables:
        table = tables.pop()
        names |= {own.get_name() for own in table.get_symbols() if own.is_global() and own.is_referenced()}
        tables += table.get_children()
    return names


def _names_seen_by(definition: Any) -> dict[str, object]:
    names: dict[str, object] = {}
    for function in _functions_of(definition):
        names |= {**function.__globals__, **inspect.getclosurevars(function).nonlocals}
    return names
