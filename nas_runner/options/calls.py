"""Apply the table of options to a call: check its arguments, and word its errors for whoever made it."""

import functools
import inspect
import re
import textwrap
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import ParamSpec, TypeVar

from nas_runner.errors import SearchError, UsageError
from nas_runner.options.kinds import CLEARED
from nas_runner.options.table import OPTIONS, option_for

P = ParamSpec("P")
T = TypeVar("T")
Overrides = dict[str, object]  # checked options by name: only those that the user has set
_BY_NAME = {key.rpartition(".")[2]: declared for key, declared in OPTIONS.items()}
# A command in backticks, or else a flag and the word after it.
_FLAG = re.compile(r"`[^`]*`|(?<![\w'\"-])--(?P<name>[a-z][a-z-]*)(?: (?P<next>'[^']*'|[\w-]+(?:\.\w+)?(?![\w/])))?")


def public(function: Callable[P, T]) -> Callable[P, T]:
    """Make a function public: its arguments are checked and documented by the table, and its errors name them."""

    @functools.wraps(function)
    def call(*positional: P.args, **keywords: P.kwargs) -> T:
        with worded_for_python():
            return call_checked(function, *positional, **keywords)

    names = inspect.signature(function).parameters
    lines = [f"{name}: {option_for(function.__name__, name).description}" for name in names]
    call.__doc__ = f"{inspect.getdoc(function)}\n\nArgs:\n" + textwrap.indent("\n".join(lines), "    ")
    return call


@contextmanager
def worded_for_python() -> Iterator[None]:
    try:
        yield
    except (UsageError, SearchError) as error:
        error.args = (in_python_terms(str(error)),)
        raise


def call_checked(function: Callable[..., T], *positional: object, **keywords: object) -> T:
    """Call a function with each argument in its stored form. An error names the flag."""
    signature = inspect.signature(function)
    arguments = signature.bind(*positional, **keywords).arguments
    _name_results(arguments, signature)
    for name, value in arguments.items():
        if value is not None or signature.parameters[name].default is inspect.Parameter.empty:
            arguments[name] = option_for(function.__name__, name).checked(name, value)
    return function(**arguments)


def _name_results(arguments: dict[str, object], signature: inspect.Signature) -> None:
    """Let what `search` or `export` returned stand for its study or its file."""
    for name in arguments.keys() & {"study", "model", "warm_start"}:
        given = arguments[name]
        names = []
        for result in given if isinstance(given, list | tuple) else [given]:
            if isinstance(result, dict) and "study" in result:
                if "storage" in result and "storage" in signature.parameters:
                    arguments.setdefault("storage", result["storage"])
                result = result.get("path", result["study"]) if name == "model" else result["study"]
            names.append(result)
        arguments[name] = names if isinstance(given, list | tuple) else names[0]


def overrides_among(arguments: Mapping[str, object]) -> Overrides:
    """Pick the checked arguments that the user has set, apart from those that say where and how to report."""
    given = {name: value for name, value in arguments.items() if name not in ("study", "storage", "quiet", "callbacks")}
    return {name: None if value is CLEARED else value for name, value in given.items() if value is not None}


def in_python_terms(message: str) -> str:
    return _FLAG.sub(_as_argument, message)


def _as_argument(match: re.Match[str]) -> str:
    """Reword '--split time' as "split='time'", and a lone '--trials' as '`trials`'."""
    name, word = (match["name"] or "").replace("-", "_"), match["next"] or ""
    if name not in _BY_NAME:
        return match[0]
    if word in _BY_NAME[name].kind.choices:
        return f"{name}={word!r}"
    if word.isupper() or word.startswith("'") or re.fullmatch(r"-?[\d.]+|\w+_\w+", word):
        return f"{name}={word}"
    return f"`{name}` {word}".rstrip()
