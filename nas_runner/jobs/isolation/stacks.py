"""Ask another process where it stands, and put its answer into words."""

import os
import re
import signal
import time
from contextlib import suppress
from pathlib import Path

# This one is answered at once, but reads frames that may be changing, which can crash the process.
STACK_SIGNAL = signal.SIGUSR2
# This one is answered by a thread that holds the GIL: safe, but silent while native code keeps the GIL.
GENTLE_STACK_SIGNAL = signal.SIGURG
_FRAME = re.compile(r'File "(.+)", line (\d+) in (.+)')
_POLL_SECONDS = 0.02


def request_stack(pid: int, file: Path, request: int = STACK_SIGNAL) -> str | None:
    """Ask a process for its stacks. It must answer that signal by appending to `file`."""
    text, deadline = "", time.monotonic() + 1
    with suppress(OSError), file.open("rb") as answer:
        answer.seek(0, os.SEEK_END)
        os.kill(pid, request)
        while time.monotonic() < deadline:
            time.sleep(_POLL_SECONDS)
            more = answer.read(64 * 1024).decode(errors="replace")
            if text and not more:
                break
            text += more
    return text.strip() or None


def place_in(stack: str | None) -> str | None:
    """Name the innermost line of the user's as 'FILE line N in FUNCTION', with the library call under it."""
    threads = [_FRAME.findall(thread) for thread in (stack or "").split("\n\n")[::-1]]  # the main thread comes last
    threads = [[frame for frame in frames if not frame[0].startswith("<")] for frames in threads]
    for frames in threads:
        if own := next((frame for frame in frames if not is_library(Path(frame[0]))), None):
            inside = "" if own == frames[0] else f", inside {_call(frames)}"
            return f"{own[0]} line {own[1]} in {own[2]}{inside}"
    return _call(threads[0]) if threads[0] else None


def at_place(stack: str | None) -> str:
    place = place_in(stack)
    return f", at {place}" if place else ""


def _call(frames: list[tuple[str, str, str]]) -> str:
    file, _, function = frames[0]
    parts = Path(file).parts
    package = parts[parts.index("site-packages") + 1] if "site-packages" in parts[:-2] else None
    return f"{function} of {Path(file).name}" + (f" ({package})" if package else "")


def is_library(file: Path) -> bool:
    if file.parent.name == "search_spaces":
        return False
    roots = (Path(os.__file__).parent, Path(__file__).parents[2])
    return "site-packages" in file.parts or any(file.is_relative_to(root) for root in roots)
