"""The kinds of value that an option can take, each with its check."""

import math
import numbers
import os
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any, cast

from nas_runner.errors import list_choices
from nas_runner.options.enqueue import enqueued_params

CLEARED = object()  # a checked value that unsets what the study has stored
# What --type may say of a column: its kind, and how that is written.
COLUMN_TYPES = {
    **{kind: (kind, None) for kind in ("number", "category", "text", "image", "date", "time", "duration")},
    "number-decimal-point": ("number", "."),
    "number-decimal-comma": ("number", ","),
    **{f"date-{part}-first": ("date", f"{part} first") for part in ("day", "month", "year")},
}


@dataclass(frozen=True)
class Kind:
    """How to read and check a value.

    `check` returns the value in its stored form. If it is wrong, `check` raises a `ValueError` whose text goes on
    from the option's name: "must be…".
    """

    check: Callable[[object], object]
    metavar: str  # stands for the value in the help
    typed_as: object = str  # on the command line
    choices: tuple[str, ...] = ()


def text(metavar: str) -> Kind:
    def check(value: object) -> str:
        if not isinstance(value, str | os.PathLike | numbers.Real) or isinstance(value, bool):
            raise ValueError(f"must be text, but is a {type(value).__name__}.")
        return str(value)

    return Kind(check, metavar)


def path(metavar: str = "PATH") -> Kind:
    return instance(metavar, "text or a path", lambda value: isinstance(value, str | os.PathLike), str)


def instance(
    metavar: str, wanted: str, is_right: Callable[[Any], bool], stored: Callable[[Any], object] = lambda value: value
) -> Kind:
    """Make a kind that only looks at a value's type."""

    def check(value: object) -> object:
        if not is_right(value):
            raise ValueError(f"must be {wanted}, but is a {type(value).__name__}.")
        return stored(value)

    return Kind(check, metavar)


def whole(least: int, metavar: str = "N") -> Kind:
    def check(value: object) -> int:
        if not isinstance(value, numbers.Integral) or isinstance(value, bool) or int(value) < least:
            raise ValueError(f"must be a whole number, {least} or more, but is {value!r}.")
        return int(value)

    return Kind(check, metavar, int)


def positive(metavar: str, wanted: str = "a time above 0", below: float = math.inf) -> Kind:
    def check(value: object) -> float:
        if not isinstance(value, numbers.Real) or isinstance(value, bool) or not 0 < float(value) < below:
            raise ValueError(f"must be {wanted}, but is {value!r}.")
        return float(value)

    return Kind(check, metavar, float)


def one_of(*choices: str) -> Kind:
    def check(value: object) -> str:
        choice = str(value).lower().replace("_", "-")
        if choice not in choices:
            raise ValueError(f"'{value}' is unknown. {list_choices(choice, choices, 'Choices')}")
        return choice

    return Kind(check, "NAME", choices=choices)


def several(kind: Kind, *, distinct: bool = False) -> Kind:
    """Make a kind whose flag may be repeated, and whose argument may be a list."""

    def check(value: object) -> list[object] | None:
        entries = [kind.check(entry) for entry in _as_list(value)]
        if distinct and len(set(entries)) < len(entries):
            raise ValueError("is given twice with one value. Give each once.")
        return entries or None

    return replace(kind, check=check, typed_as=list[str])


def _as_list(value: object) -> list[object]:
    is_column = getattr(value, "ndim", 0) == 1  # such as a DataFrame's `columns`
    return [*cast(Iterable[object], value)] if isinstance(value, list | tuple) or is_column else [value]


def _is_data(value: object) -> bool:
    is_table_or_pipeline = any(hasattr(value, name) for name in ("to_pandas", "toarray", "element_spec", "validation"))
    is_array = getattr(value, "ndim", 0) > 0 and hasattr(value, "__array__")
    return isinstance(value, str | os.PathLike | tuple | list | Mapping) or is_table_or_pipeline or is_array


def _path_as_text(value: object) -> object:
    return str(value) if isinstance(value, os.PathLike) else value


def _is_switch(value: Any) -> bool:
    return (isinstance(value, numbers.Integral) or type(value).__name__ == "bool") and value in (0, 1)


def _is_optuna_study(value: object) -> bool:
    import optuna

    return isinstance(value, optuna.Study)


def _callbacks(value: object) -> object:
    found = [*value] if isinstance(value, Iterable) else [value]
    if not all(map(callable, found)):
        raise ValueError(f"must be a list of functions that take a study and a trial, but is {value!r}.")
    return found


def _is_exceptions(value: object) -> bool:
    entries = value if isinstance(value, Iterable) else [value]
    return all(isinstance(entry, type) and issubclass(entry, BaseException) for entry in entries)


def _address(value: object) -> object:
    return CLEARED if str(NAME.check(value)).lower() == "none" else str(value)


def _bytes(size: object) -> int:
    match = re.fullmatch(r"(\d+\.?\d*)\s*(?:([kmgt])(i?))?b?", str(size).strip().lower())
    count = 0
    if match:
        base = 1024 if match[3] else 1000
        count = int(float(match[1]) * base ** " kmgt".index(match[2] or " "))
    if count < 10**7:
        raise ValueError(f"must be a size such as 4GB or 1500MB, but is {size!r}.")
    return count


def _column_types(value: object) -> list[str] | None:
    entries = [f"{name}={kind}" for name, kind in value.items()] if isinstance(value, Mapping) else _as_list(value)
    types: dict[str, object] = {}
    for entry in entries:
        name, _, kind = str(entry).rpartition("=")
        if not name.strip():
            raise ValueError(f"must be COLUMN=KIND, such as zip=category, but is {entry!r}.")
        checked = one_of(*COLUMN_TYPES).check(kind.strip())
        if types.setdefault(name.strip(), checked) != checked:
            raise ValueError(f"gives two kinds for '{name}'. Give one.")
    return [f"{name}={kind}" for name, kind in types.items()] or None


def _fixed_params(value: object) -> list[str]:
    """Give NAME=VALUE for each, and nothing for `none`. Only the space can tell what type a value has."""
    if isinstance(value, Mapping):
        return [f"{name}={own}" for name, own in value.items()]
    found = {}
    for entry in (part for given in _as_list(value) for part in re.split(r",(?=[^,=]+=)", str(given))):
        name, _, own = map(str.strip, entry.partition("="))
        if name and own:
            found[name] = own
        elif entry.strip().lower() != "none":
            raise ValueError(f"must be NAME=VALUE, such as optimizer=adam, or none, but is {entry!r}.")
    return _fixed_params(found)


def _columns(value: object) -> object:
    """Keep one column as plain text, which is how a study's settings show it."""
    names = [COLUMN.check(entry) for entry in _as_list(value)]
    return names[0] if len(names) == 1 else names or None


def _shares(value: object) -> list[float] | None:
    try:
        shares = sorted({float(part) for entry in _as_list(value) for part in str(entry).split(",")})
    except ValueError:
        shares = [math.nan]
    if not all(0 < share < 1 for share in shares):
        raise ValueError(f"must be shares between 0 and 1, such as 0.1,0.9, but is {value!r}.")
    return shares or None


def _configurations(value: object) -> object:
    return [params for entry in _as_list(value) for params in enqueued_params(entry)] or None


NAME, PATH, COLUMN = text("NAME"), path(), text("COLUMN")
DATA = instance("PATH", "a path, a DataFrame, (x, y), a dict of arrays or a tf.data.Dataset", _is_data, _path_as_text)
SPACE = instance(
    "SPACE",
    "a name, a path or a function",
    lambda value: isinstance(value, str | os.PathLike) or (callable(value) and not hasattr(value, "layers")),
    _path_as_text,
)
COLUMNS = Kind(_columns, "COLUMN", list[str])
SHARES = Kind(_shares, "SHARES")
SECONDS = positive("SECONDS")
SWITCH = replace(instance("", "True or False", _is_switch, bool), typed_as=bool)
SIZE = Kind(_bytes, "SIZE")
TYPES = Kind(_column_types, "COLUMN=KIND", list[str])
FIXED = Kind(_fixed_params, "NAME=VALUE", list[str])
PARAMS = Kind(_configurations, "PARAMS", list[str])
LIST = Kind(lambda value: ",".join(str(NAME.check(entry)) for entry in _as_list(value)) or None, "LIST")
ADDRESS = Kind(_address, "ADDRESS")
FUNCTION = instance("", "a function", callable)
CALLBACKS = Kind(_callbacks, "")
OPTUNA_STUDY = instance("", "an optuna.Study", _is_optuna_study)
EXCEPTIONS = instance("", "classes of exceptions", _is_exceptions)
WORDS = Kind(lambda value: [NAME.check(entry) for entry in _as_list(value)], "ARGUMENT", list[str])
