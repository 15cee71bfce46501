"""Read a command's flags from a TOML file, and write a study's settings as one."""

import json
import tomllib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import tomli_w

from nas_runner.api.results import Study
from nas_runner.errors import UsageError, list_choices
from nas_runner.options.defaults import FROM_SCRIPT
from nas_runner.utils.text_files import read_text


def read_config(path: Path, command: str, parameters: Sequence[Any]) -> dict[str, object]:
    """Give each value as it would be typed, by its parameter's name."""
    try:
        document = tomllib.loads(read_text(path.expanduser()))
    except OSError as error:
        raise UsageError(f"--config {path} cannot be read: {error.strerror}. Check the path.") from None
    except tomllib.TOMLDecodeError as error:
        raise UsageError(f'{path} is not TOML: {error}. Write a flag a line, such as target = "price".') from None
    known = {parameter.name: parameter for parameter in parameters if parameter.name not in ("config", "json")}
    flags: dict[str, object] = {}
    for key, value in document.items():
        name = key.lstrip("-").replace("-", "_")
        if name not in known:
            raise UsageError(
                f"{path} sets '{key}', which `{command}` has no flag for. {list_choices(name, known, 'Flags')}"
            )
        if name in flags:
            raise UsageError(f"{path} sets '{key}' twice. Set it once.")
        words = _as_words(name, value)
        flags[name] = words if known[name].multiple or known[name].nargs == -1 else _as_one(words, key, path)
    return flags


def _as_words(name: str, value: object) -> list[str]:
    if name in ("type", "fix") and isinstance(value, dict):
        return [f"{column}={kind}" for column, kind in value.items()]
    entries = value if isinstance(value, list) else [value]
    words = [json.dumps(entry, default=str) if isinstance(entry, dict) else str(entry) for entry in entries]
    return [",".join(words)] if name in ("quantiles", "gpus") else words


def _as_one(words: list[str], key: str, path: Path) -> str:
    if len(words) != 1:
        raise UsageError(f"{path} gives {len(words)} values for '{key}', which takes one.")
    return words[0]


def config_text(study: Study) -> str:
    """Write what would start the same search anew. Without its name, the file serves any new study."""
    settings = study["settings"]
    if not settings:
        raise UsageError(f"The study '{study['study']}' was not made by nas-runner, so it has no settings.")
    needless = [name for name in ("sampler", "pruner") if settings[name] == FROM_SCRIPT]
    flags = {name: value for name, value in settings.items() if value not in (None, []) and name not in needless}
    return tomli_w.dumps({"study": study["study"], **flags})
