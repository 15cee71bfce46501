"""What is declared of an option, and how a declared one is checked."""

import dataclasses
from dataclasses import dataclass
from typing import Any

from nas_runner.errors import UsageError
from nas_runner.options.kinds import Kind


@dataclass(frozen=True)
class Option:
    kind: Kind
    help: str
    group: str | None = None  # its heading in the help; those with none come first
    default: str | None = None  # in words
    fixed: bool = False  # trials made under different values could not be compared, so a study keeps its own
    needs: str | None = None  # another option, without which this one means nothing
    positional: bool = False  # on the command line

    def checked(self, name: str, value: object) -> object:
        """Return the value in its stored form, or raise a `UsageError` that names the option."""
        try:
            return self.kind.check(value)
        except ValueError as error:
            label = f"The {name}" if self.positional else flag(name)
            raise UsageError(f"{label} {error}") from None

    @property
    def description(self) -> str:
        choices = f" One of: {', '.join(self.kind.choices)}." if self.kind.choices else ""
        default = f" Default: {self.default}." if self.default else ""
        repeats = " May be repeated." if self.kind.typed_as == list[str] else ""
        return self.help + choices + repeats + default


def option(
    kind: Kind,
    help: str,
    group: str | None = None,
    *,
    value: object = None,
    default: str | None = None,
    fixed: bool = False,
    needs: str | None = None,
) -> Any:  # as `dataclasses.field` returns
    """Declare a dataclass's field as an option. `value` is its default, and `default` says that in words."""
    if default is None and value:
        default = ", ".join(value) if isinstance(value, tuple) else str(value)
    return dataclasses.field(default=value, metadata={"option": Option(kind, help, group, default, fixed, needs)})


def options_of(record: type) -> dict[str, Option]:
    return {field.name: field.metadata["option"] for field in dataclasses.fields(record) if field.metadata}


def flag(name: str) -> str:
    return f"--{name.replace('_', '-')}"
