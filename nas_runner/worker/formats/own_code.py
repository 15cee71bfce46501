"""Write the user's code that a .keras file needs beside it, and take all code out of the file itself."""

import json
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import keras

from nas_runner.errors import UsageError
from nas_runner.utils.model_notes import CODE_MARK, code_file_of
from nas_runner.utils.stored import Document
from nas_runner.worker.code.values import Expressions

_CONFIG = "config.json"
_LOADER = """def load_model(path, **options):
    return keras.saving.load_model(path, CUSTOM_OBJECTS, **options)"""


def foreign_parts(config: Any) -> Iterator[Document]:
    """Find each class, function and lambda in a model's configuration that is not Keras's own."""
    if isinstance(config, dict) and "class_name" in config and "config" in config:
        is_plain_value = str(config["class_name"]).startswith("__") and config["class_name"] != "__lambda__"
        if not is_plain_value and not str(config.get("module")).startswith("keras"):
            yield config
    for part in config.values() if isinstance(config, dict) else config if isinstance(config, list) else ():
        yield from foreign_parts(part)


def name_in(part: Document) -> str:
    """Give the name by which Keras looks a class or a function up."""
    return str(
        part["config"] if part["class_name"] == "function" else part.get("registered_name") or part["class_name"]
    )


def read_config(model: Path) -> Document:
    with zipfile.ZipFile(model) as archive:
        return dict(json.loads(archive.read(_CONFIG)))


def move_code_out(model: Path, values: Expressions, custom: dict[str, object]) -> None:
    """Do nothing if the model is stock Keras. A lambda, which Keras saves as bytecode, becomes a name in the code."""
    config, code = read_config(model), dict[str, str]()
    if not any(foreign_parts(config)):
        return

    def write_code_for(parts: list[Document]) -> None:
        for part in parts:
            if part["class_name"] == "__lambda__":
                code[name := f"lambda_{len(code) + 1}"] = values.of(part)
                part |= {"module": "builtins", "class_name": "function", "config": name, "registered_name": "function"}
            elif found := keras.saving.get_registered_object(name_in(part), custom):
                code[name_in(part)] = values.name_of(found)
            else:
                raise UsageError(f"{name_in(part)} cannot be written as code. Define it at the top of its file.")

    training = config.pop("compile_config", {})
    write_code_for([*foreign_parts(config)])
    try:
        write_code_for([*foreign_parts(training)])
        config["compile_config"] = training
    except UsageError:
        pass  # predicting needs no loss, so the model is written as one that is not compiled
    _replace_config(model, config)
    if code:
        head = f'{CODE_MARK} the model beside this file needs. Load that model with load_model(path)."""'
        entries = "".join(f"    {name!r}: {expression},\n" for name, expression in code.items())
        text = values.file_of(head, "", [f"CUSTOM_OBJECTS = {{\n{entries}}}", _LOADER])
        code_file_of(model).write_text(text, "utf-8")


def _replace_config(model: Path, config: Document) -> None:
    with zipfile.ZipFile(model) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    with zipfile.ZipFile(model, "w") as archive:
        for name, content in (members | {_CONFIG: json.dumps(config).encode()}).items():
            archive.writestr(name, content)
