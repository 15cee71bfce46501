"""Read the configurations that `--enqueue` is given."""

import json
from pathlib import Path
from typing import cast

from nas_runner.api.results import Params
from nas_runner.utils.text_files import read_text


def enqueued_params(given: object) -> list[Params]:
    """Read configurations from a dict, JSON, a `.json` file, or `name=value,name=value`."""
    text = str(given).strip()
    try:
        found = given if isinstance(given, dict) else _parsed(text)
    except (ValueError, OSError) as error:
        raise ValueError(
            f"{text} cannot be read ({error}). Write it like units=64,activation=relu, or as JSON."
        ) from None
    entries: list[Params] = found if isinstance(found, list) else [cast(Params, found)]
    for entry in entries:
        if not isinstance(entry, dict) or not all(isinstance(v, int | float | str | None) for v in entry.values()):
            raise ValueError(f"{text} must give each parameter one number or word.")
    return entries


def _parsed(text: str) -> object:
    if text.startswith(("{", "[")):
        return json.loads(text)
    if text.lower().endswith(".json"):
        return json.loads(read_text(Path(text).expanduser()))
    pairs = (pair.split("=") for pair in text.split(","))
    return {name.strip(): _value(value.strip()) for name, value in pairs}


def _value(text: str) -> object:
    try:
        return json.loads({"True": "true", "False": "false", "None": "null"}.get(text, text))
    except ValueError:
        return text
