"""Tell a Python file that `export` wrote, and so may write again, from one that its user has written or edited."""

import hashlib
from pathlib import Path

from nas_runner.errors import UsageError

_SIGNATURE = "# Written by nas-runner export, which replaces this file unless it is edited: "


def signed(code: str) -> str:
    return f"{code}\n\n{_SIGNATURE}{hashlib.sha256(code.encode()).hexdigest()[:12]}\n"


def require_not_the_users(path: Path) -> None:
    text = path.read_text("utf-8", "replace") if path.is_file() else ""
    if text and text != signed(text.rpartition(f"\n\n{_SIGNATURE}")[0]):
        raise UsageError(f"{path} is a file of your own or has been edited, and would be lost. Choose another name.")
