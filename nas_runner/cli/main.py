"""The entry point: turns errors into messages and exit statuses."""

import io
import sys
from typing import NoReturn

from nas_runner.cli.commands import app
from nas_runner.errors import SearchError, UsageError
from nas_runner.utils.json_text import strict_json
from nas_runner.views.words import printable


def main() -> NoReturn:
    _let_any_text_be_printed()
    try:
        app(prog_name="nas-runner")
    except UsageError as error:
        _fail(str(error), 2)
    except (SearchError, OSError) as error:
        _fail(str(error), 1)
    except SystemExit as leaving:
        if leaving.code == 2 and "--json" in sys.argv:  # the parser has said why
            print(strict_json({"error": "The command line is wrong: see standard error, or --help."}))
        raise
    sys.exit(0)


def _let_any_text_be_printed() -> None:
    """Print escapes for what a terminal's locale lacks, and UTF-8 into a pipe, whose output is data."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding=None if sys.stdout.isatty() else "utf-8", errors="backslashreplace")


def _fail(message: str, status: int) -> NoReturn:
    print(f"Error: {printable(message)}", file=sys.stderr)
    if "--json" in sys.argv:
        print(strict_json({"error": message}))
    sys.exit(status)
