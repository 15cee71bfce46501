"""Write the user's code that a .keras file needs beside it, and take all code out of the file itself."""

import json
import zipfile
from pathlib import Path

import keras

from nas_runner.errors import UsageError
from nas_runner.utils.model_notes import ANSWERS, CONFIG, code_file_of, foreign_parts, name_in, read_config
from nas_runner.utils.stored import Document
from nas_runner.worker.code.values import Expressions

_LOADER = """def load_model(path, **options):
    return keras.saving.load_model(path, CUSTOM_OBJECTS, **options)"""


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
        head = '"""The code that the model beside this file needs. Load that model with load_model(path)."""'
        entries = "".join(f"    {name!r}: {expression},\n" for name, expression in code.items())
        text = values.file_of(head, "", [f"CUSTOM_OBJECTS = {{\n{entries}}}", _LOADER])
        code_file_of(model).write_text(text, "utf-8")


def _replace_config(model: Path, config: Document) -> None:
    with zipfile.ZipFile(model) as archive:
        members = {name: archive.read(name) for name in archive.namelist() if name != ANSWERS}  # training rows
    with zipfile.ZipFile(model, "w") as archive:
        for name, content in (members | {CONFIG: json.dumps(config).encode()}).items():
            archive.writestr(name, content)
