"""The entry point: turns errors into messages and exit statuses."""

import atexit
import gc
import io
import signal
import sys
from typing import NoReturn

from nas_runner.errors import SearchError, UsageError


def main() -> NoReturn:
    atexit.register(gc.freeze)  # or Python spends most of a second collecting as it exits
    interrupts = []

    def interrupt(number: int, _: object) -> None:
        interrupts.append(number)
        raise KeyboardInterrupt

    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, interrupt)
    try:
        _run()
    except (KeyboardInterrupt, Exception):
        if not interrupts:
            raise
        # A library that is interrupted while it is imported may raise an error of its own.
        print("Interrupted.", file=sys.stderr)
        sys.exit(130)


def _run() -> NoReturn:
    from nas_runner.api.cli.commands import app  # only now, since Ctrl-C may come during the imports

    _let_any_text_be_printed()
    try:
        app(prog_name="nas-runner")
    except UsageError as error:
        _fail(str(error), 2)
    except (SearchError, OSError) as error:
        _fail(str(error), 1)
    except SystemExit as leaving:
        if leaving.code == 2:  # the parser has said why
            _print_as_json("The command line is wrong: see standard error, or --help.")
        raise
    sys.exit(0)


def _let_any_text_be_printed() -> None:
    """Print escapes for what a terminal's locale lacks, and UTF-8 into a pipe, whose output is data."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding=None if sys.stdout.isatty() else "utf-8", errors="backslashreplace")


def _fail(message: str, status: int) -> NoReturn:
    from nas_runner.views.words import printable

    print(f"Error: {printable(message)}", file=sys.stderr)
    _print_as_json(message)
    sys.exit(status)


def _print_as_json(error: str) -> None:
    from nas_runner.utils.json_text import strict_json

    if "--json" in sys.argv:
        print(strict_json({"error": error}))
