"""Read one process's use of the machine."""

from contextlib import suppress

import psutil

from nas_runner.diagnosis.telemetry import kernel


def anonymous_bytes(pid: int) -> float | None:
    """Measure the memory that no file backs. Trials share mapped data, and the kernel can drop it."""
    status = kernel.read_fields(f"proc/{pid}/status")
    if "RssAnon" in status:
        return (status["RssAnon"] + status.get("VmSwap", 0)) * 1024
    with suppress(psutil.Error):
        return psutil.Process(pid).memory_info().rss or None
    return None


def descendants(pid: int) -> list[psutil.Process]:
    """List a process's descendants. psutil reads every process for this, so first ask the kernel if there are any."""
    lists = [task / "children" for task in kernel.list_folder(f"proc/{pid}/task")]
    if lists and (kernel.ROOT / lists[0]).exists() and not any(map(kernel.read_text, lists)):
        return []
    try:
        return psutil.Process(pid).children(recursive=True)
    except psutil.Error:
        return []


def descendants_bytes(pid: int) -> float:
    """Measure the memory of a process's descendants, with pages that they share counted once."""
    children = descendants(pid)
    return sum(
        kernel.read_fields(f"proc/{child.pid}/smaps_rollup").get("Pss_Anon", 0) * 1024
        or anonymous_bytes(child.pid)
        or 0
        for child in children
    )


def cpu_seconds(pid: int) -> float | None:
    with suppress(psutil.Error):
        times = psutil.Process(pid).cpu_times()
        return times.user + times.system + times.children_user + times.children_system
    return None


def counters(pid: int) -> dict[str, float]:
    """Read the totals that only grow, though a thread that ends takes its waiting time with it."""
    cpu = cpu_seconds(pid)
    totals = {} if cpu is None else {"cpu_seconds": cpu}
    if stat := _stat(pid):
        totals |= {"minor_faults": int(stat[7]), "major_faults": int(stat[9])}
    threads = [kernel.read_text(task / "schedstat").split() for task in kernel.list_folder(f"proc/{pid}/task")]
    if waits := [int(fields[1]) for fields in threads if len(fields) > 1]:
        totals["run_queue_seconds"] = sum(waits) / 1e9
    return totals


def levels(pid: int) -> dict[str, float]:
    size = anonymous_bytes(pid)
    values = {} if size is None else {"memory_mb": size / 1e6}
    with suppress(psutil.Error):
        process = psutil.Process(pid)
        values |= {"threads": process.num_threads(), "open_files": process.num_fds()}
    return values


def last_core(pid: int) -> int | None:
    stat = _stat(pid)
    return int(stat[36]) if len(stat) > 36 else None


def waits_for_disk(thread: int) -> bool:
    """`thread` is the native id of one of this process's own."""
    return _stat(f"self/task/{thread}")[:1] == ["D"]


def thread_cpu_seconds(thread: int | None) -> float:
    fields = kernel.read_text(f"proc/self/task/{thread}/schedstat").split()
    return int(fields[0]) / 1e9 if fields else 0.0


def _stat(pid: int | str) -> list[str]:
    """Read the fields after the process's name, which may hold spaces."""
    return kernel.read_text(f"proc/{pid}/stat").rpartition(")")[2].split()
