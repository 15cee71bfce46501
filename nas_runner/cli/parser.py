"""Build a command's flags from its function's signature and the table of options."""

import inspect
from collections.abc import Callable
from typing import Annotated

import typer
from typer.core import TyperCommand, TyperGroup, TyperOption

from nas_runner.options.kinds import SWITCH
from nas_runner.options.option import flag
from nas_runner.options.table import OPTIONS, option_for

_GROUPS = list(dict.fromkeys([None, *(declared.group for declared in OPTIONS.values())]))


class _PlainHelpFlag:
    """Keeps Typer from printing <bool> after --help."""

    def get_help_option(self, ctx: typer.Context) -> TyperOption:
        found: TyperOption = super().get_help_option(ctx)  # type: ignore[misc]
        found.metavar = ""
        return found


class Command(_PlainHelpFlag, TyperCommand):  # type: ignore[misc]
    pass


class Group(_PlainHelpFlag, TyperGroup):  # type: ignore[misc]
    pass


def signature_for(function: Callable[..., object], further: dict[str, object]) -> inspect.Signature:
    """Describe a command to Typer. `further` has the defaults of the flags that only the command line has."""
    command = function.__name__
    defaults = {name: parameter.default for name, parameter in inspect.signature(function).parameters.items()}
    hidden = {"storage"} - defaults.keys()  # so that a script can pass --storage to every command
    defaults |= dict.fromkeys(hidden) | further | {"json": False}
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
