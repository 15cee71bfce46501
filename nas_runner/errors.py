"""The errors that users see, and the wording they share."""

import difflib
from collections.abc import Iterable, Iterator
from types import UnionType


class UsageError(ValueError):
    """The command or its input is wrong. The message names the cause and the cure (exit status 2)."""


class SearchError(RuntimeError):
    """The search cannot go on. What it has stored can be resumed (exit status 1)."""


def list_choices(given: str, choices: Iterable[str], label: str) -> str:
    """Write 'Columns: a, b. Did you mean 'a'?', to follow a sentence that says `given` is unknown."""
    names = list(choices)
    text = f"{label}: {', '.join(names) or 'none'}."
    close = difflib.get_close_matches(given, names, n=1)
    return f"{text} Did you mean '{close[0]}'?" if close else text


def causes(error: BaseException | None) -> Iterator[BaseException]:
    """Yield an error and all that lie behind it, since libraries wrap one in another."""
    while error is not None:
        yield error
        error = error.__cause__ or error.__context__


def require_type(name: str, value: object, kind: type | UnionType, wanted: str) -> None:
    """Check an argument that is not in the table of options."""
    if not isinstance(value, kind):
        raise UsageError(f"`{name}` must be {wanted}, but is a {type(value).__name__}.")
