"""One use of a command: call its function, and print the result for people or as JSON."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from typing import Generic, TypeVar

from rich.console import Console

from nas_runner.options.calls import call_checked
from nas_runner.options.table import option_for
from nas_runner.utils.json_text import strict_json
from nas_runner.views.words import plain_console

T = TypeVar("T")
D = TypeVar("D")


@dataclass(frozen=True)
class Invocation(Generic[T]):
    function: Callable[..., T]
    flags: dict[str, object]

    @property
    def json(self) -> bool:
        return bool(self.flags["json"])

    def value_of(self, name: str) -> str:
        """Check a flag that the command needs for itself, and give it as text."""
        return str(option_for(self.function.__name__, name).checked(name, self.flags[name]))

    def call(self) -> T:
        # Unwrapped, since the public function would word its errors for a Python caller.
        function: Callable[..., T] = inspect.unwrap(self.function)
        names = inspect.signature(function).parameters
        return call_checked(function, **{name: value for name, value in self.flags.items() if name in names})

    def print(self, document: D, for_people: Callable[[Console, D], None]) -> None:
        if self.json:
            print(strict_json(document, indent=2))
        else:
            for_people(plain_console(), document)
