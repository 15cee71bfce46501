"""Read one process's use of the machine."""

from contextlib import suppress

import psutil

from nas_runner.telemetry import kernel


def anonymous_bytes(pid: int) -> float | None:
    """Memory that no file backs. Mapped data is left out, since trials share it and the kernel can drop it."""
    status = kernel.read_fields(f"proc/{pid}/status")
    if "RssAnon" in status:
        return (status["RssAnon"] + status.get("VmSwap", 0)) * 1024
    with suppress(psutil.Error):
        return psutil.Process(pid).memory_info().rss or None
    return None


def descendants_bytes(pid: int) -> float:
    """The same for a process's descendants, with pages that they share counted once."""
    try:
        children = psutil.Process(pid).children(recursive=True)
    except psutil.Error:
        return 0.0
    return sum(
        kernel.read_fields(f"proc/{child.pid}/smaps_rollup").get("Pss_Anon", 0) * 1024
        or anonymous_bytes(child.pid)
        or 0
        for child in children
    )
