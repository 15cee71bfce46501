"""Read the configurations that `--enqueue` is given."""

import json
from pathlib import Path
from typing import Any

from nas_runner.data.text import read_text
from nas_runner.errors import UsageError


def enqueued_params(given: Any) -> list[dict[str, Any]]:
    """From a dict, JSON, a `.json` file, or `name=value,name=value`."""
    text = str(given).strip()
    try:
        if isinstance(given, dict):
            found: Any = given
        elif text.startswith(("{", "[")):
            found = json.loads(text)
        elif text.lower().endswith(".json"):
            found = json.loads(read_text(Path(text).expanduser()))
        else:
            found = {
                name.strip(): _value(value.strip()) for name, value in (pair.split("=") for pair in text.split(","))
            }
    except (ValueError, OSError) as error:
        raise UsageError(
            f"--enqueue {text} cannot be read ({error}). Write it like units=64,activation=relu, or as JSON."
        ) from None
    entries = found if isinstance(found, list) else [found]
    plain = bool | int | float | str | None
    if not all(
        isinstance(entry, dict) and all(isinstance(value, plain) for value in entry.values()) for entry in entries
    ):
        raise UsageError(f"--enqueue {text} must give each parameter one number or word.")
    return entries


def _value(text: str) -> Any:
    try:
        return json.loads({"True": "true", "False": "false", "None": "null"}.get(text, text))
    except ValueError:
        return text
