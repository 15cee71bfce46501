"""Build a command's flags from its function's signature and the table of options."""

import inspect
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Annotated

import typer
from typer.core import TyperCommand, TyperGroup, TyperOption

from nas_runner.api.cli.config import read_config
from nas_runner.errors import UsageError
from nas_runner.options.kinds import SWITCH
from nas_runner.options.option import flag
from nas_runner.options.table import FILES, OPTIONS, option_for
from nas_runner.views.words import printable

# Whoever repeats one of these wants both values. With any other flag, the second is meant to override the first.
_NO_SECOND_VALUE = (
    *FILES,
    "weight",
    "window",
    "horizon",
    "forecast",
    "quantiles",
    "warm_start",
    "log",
    "column",
)
_GROUPS = list(dict.fromkeys([None, *(declared.group for declared in OPTIONS.values())]))


class _PlainHelpFlag:
    """Keeps Typer from printing <bool> after --help."""

    def get_help_option(self, ctx: typer.Context) -> TyperOption:
        found: TyperOption = super().get_help_option(ctx)  # type: ignore[misc]
        found.metavar = ""
        return found


class Command(_PlainHelpFlag, TyperCommand):  # type: ignore[misc]
    def parse_args(self, ctx: typer.Context, args: list[str]) -> list[str]:  # type: ignore[override]
        names = {parameter.name for parameter in self.params}
        if "script_args" in names:
            args = _with_script_args(args)
        self._check_repeats(args)
        if "config" in names and self.name != "show" and (files := _values_of(["--config"], args)):
            ctx.default_map = read_config(Path(files[-1]), self.name or "", self.params)
        return super().parse_args(ctx, args)

    def _check_repeats(self, args: list[str]) -> None:
        """Speak up where a flag that takes one value is given two, of which Typer keeps the last."""
        for parameter in self.params:
            if isinstance(parameter, TyperOption) and not (parameter.multiple or parameter.is_flag):
                values = _values_of(parameter.opts, args)
                if len(set(values)) < 2:
                    continue
                words = f"{parameter.opts[0]} takes one value, but is given {' and '.join(values)}."
                if parameter.name in _NO_SECOND_VALUE:
                    raise UsageError(f"{words} Give it once.")
                print(printable(f"Warning: {words} The last is used."), file=sys.stderr)


def _with_script_args(args: list[str]) -> list[str]:
    """Hand what follows -- to the script. Where none is named before it, -- only ends the flags, as usual."""
    place = args.index("--") if "--" in args else len(args)
    if not any(".py" in word or word.startswith("--config") for word in args[:place]):
        return args
    return [*args[:place], *(f"--script-args={word}" for word in args[place + 1 :])]


def _values_of(flags: list[str], args: list[str]) -> list[str]:
    values = []
    for word, following in zip(args, [*args[1:], ""], strict=False):
        name, equals, value = word.partition("=")
        if name in flags:
            values.append(value if equals else following)
    return values


class Group(_PlainHelpFlag, TyperGroup):  # type: ignore[misc]
    pass


def signature_for(function: Callable[..., object], further: dict[str, object]) -> inspect.Signature:
    """Describe a command to Typer. `further` has the defaults of the flags that only the command line has."""
    command = function.__name__
    defaults = {name: parameter.default for name, parameter in inspect.signature(function).parameters.items()}
    defaults.pop("callbacks", None)  # which only Python can give
    hidden = {"storage"} - defaults.keys()  # so that a script can pass --storage to every command
    defaults |= dict.fromkeys(hidden) | {"config": None} | further | {"json": False}
    names = sorted(defaults, key=lambda name: _place_in_help(command, name))
    return inspect.Signature([_parameter(command, name, defaults[name], hidden=name in hidden) for name in names])


def _place_in_help(command: str, name: str) -> tuple[bool, int]:
    declared = option_for(command, name)
    return not declared.positional, _GROUPS.index(declared.group)


def _parameter(command: str, name: str, default: object, *, hidden: bool) -> inspect.Parameter:
    declared = option_for(command, name)
    kind = declared.kind
    if declared.positional:
        metavar = "ACTION" if kind.choices else kind.metavar
        info = typer.Argument(metavar=metavar, help=declared.description, show_default=False)
    else:
        flags = [flag(name)]
        if kind is SWITCH and default is None:  # leaving it out is a third choice
            flags = [f"{flag(name)}/{flag('no_' + name)}"]
        if name == "output":
            flags.append("-o")
        info = typer.Option(
            *flags,
            help=declared.description,
            metavar=kind.metavar,
            rich_help_panel=declared.group,
            show_default=False,
            hidden=hidden,
        )
    annotation = Annotated[kind.typed_as, info]  # type: ignore[name-defined]
    return inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=default, annotation=annotation)
