"""Read the host: who else uses it, and what the hypervisor and the cgroup withhold."""

import re
from contextlib import suppress
from statistics import mean

import psutil

from nas_runner.diagnosis.telemetry import capacity, kernel

Values = dict[str, float]


def counters() -> Values:
    """Read the totals that only grow. `rates` turns two readings of them into shares."""
    totals = _cpu_ticks() | _throttling()
    for resource in ("cpu", "memory", "io"):
        if match := re.match(r"some .*total=(\d+)", kernel.read_text(f"proc/pressure/{resource}")):
            totals[f"{resource}_stalled"] = int(match[1]) / 1e6
    if match := re.search(r"^pswpin (\d+)", kernel.read_text("proc/vmstat"), re.MULTILINE):
        totals["swapped_in"] = int(match[1])
    return totals


def rates(growth: Values, seconds: float, own_cpu_seconds: float) -> Values:
    """Turn the growth of `counters` over `seconds` into shares and rates."""
    values = {
        f"{resource}_pressure": growth[f"{resource}_stalled"] / seconds
        for resource in ("cpu", "memory", "io")
        if f"{resource}_stalled" in growth
    }
    if growth.get("all_ticks"):
        busy_cores = growth["busy_ticks"] / growth["all_ticks"] * len(capacity.allowed_cores())
        values["others_cores"] = max(0.0, busy_cores - own_cpu_seconds / seconds)
        # Of the time that was asked for: an idle core has none stolen.
        values["steal_share"] = growth["steal_ticks"] / max(1, growth["steal_ticks"] + growth["busy_ticks"])
    if "throttled_periods" in growth:
        values["throttled_share"] = growth["throttled_periods"] / max(1, growth["periods"])
    if "swapped_in" in growth:
        values["swap_ins_per_second"] = growth["swapped_in"] / seconds
    return values


def levels() -> Values:
    values = {"available_mb": capacity.memory()[0] / 1e6}
    memory = kernel.read_fields("proc/meminfo")
    if "SwapFree" in memory:
        values["swap_mb"] = (memory["SwapTotal"] - memory["SwapFree"]) * 1024 / 1e6
    else:
        with suppress(OSError, RuntimeError):
            values["swap_mb"] = psutil.swap_memory().used / 1e6
    if quota := capacity.cpu_quota():
        values["quota_cores"] = quota[0]
    return values


def clock_mhz(core: int) -> float | None:
    if khz := kernel.read_number(f"sys/devices/system/cpu/cpu{core}/cpufreq/scaling_cur_freq"):
        return khz / 1000
    # In a virtual machine this is often the nominal clock, which never moves.
    listed = re.findall(r"^cpu MHz\s*:\s*([\d.]+)", kernel.read_text("proc/cpuinfo"), re.MULTILINE)
    return mean(map(float, listed[core : core + 1] or listed)) if listed else None


def _cpu_ticks() -> Values:
    own_cores = {f"cpu{core}" for core in capacity.allowed_cores()}
    rows = [line.split() for line in kernel.read_text("proc/stat").splitlines() if line.startswith("cpu")]
    ticks = [[int(field) for field in row[1:9]] for row in rows if row[0] in own_cores and len(row) > 8]
    if not ticks:
        return {}
    user, nice, system, idle, io_wait, irq, soft_irq, steal = map(sum, zip(*ticks, strict=True))
    busy = user + nice + system + irq + soft_irq
    return {"busy_ticks": busy, "steal_ticks": steal, "all_ticks": busy + steal + idle + io_wait}


def _throttling() -> Values:
    """Sum the throttling of every cgroup level, since a quota may be set at any. Both versions use these names."""
    stats = [kernel.read_fields(folder / "cpu.stat") for folder in kernel.cgroup_folders("cpu")]
    stats = [stat for stat in stats if "nr_throttled" in stat and "nr_periods" in stat]
    if not stats:
        return {}
    return {
        "periods": sum(stat["nr_periods"] for stat in stats),
        "throttled_periods": sum(stat["nr_throttled"] for stat in stats),
    }
