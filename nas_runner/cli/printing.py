"""Print a command's result for people or as JSON, and an interrupt likewise."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

import typer

from nas_runner.utils.json_text import strict_json


@contextmanager
def interruptible(json: bool) -> Iterator[None]:
    try:
        yield
    except KeyboardInterrupt as interrupt:
        message = " ".join(["Interrupted.", *getattr(interrupt, "__notes__", [])])
        with suppress(OSError):  # the terminal may be gone
            print(message, file=sys.stderr)
            if json:
                print(strict_json({"error": message}))
        raise typer.Exit(130) from None


def print_document(document: Any, for_people: Callable[[Any, Any], None], json: bool) -> None:
    from nas_runner.views.words import plain_console

    if json:
        print(strict_json(document, indent=2))
    else:
        for_people(plain_console(), document)


def print_path(console: Any, document: dict[str, Any]) -> None:
    console.print(f"Wrote {document['path']}.")
