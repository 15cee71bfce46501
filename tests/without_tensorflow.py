"""Make a Python that has all of this one's packages but TensorFlow, as many machines with a GPU do."""

import sysconfig
import venv
from pathlib import Path


def make_environment(folder, also_without=()):
    """Give the new interpreter. Its packages are links to ours."""
    venv.create(folder, symlinks=True)
    theirs = Path(sysconfig.get_path("purelib", vars={"base": str(folder), "platbase": str(folder)}))
    for entry in Path(sysconfig.get_path("purelib")).iterdir():
        if not entry.name.lower().startswith(("tensorflow", "tf2onnx", *also_without)):
            (theirs / entry.name).symlink_to(entry)
    return folder / "bin" / "python"
