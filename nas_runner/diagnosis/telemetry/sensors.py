"""The names of all that a reading can hold. A sensor that cannot be read is left out."""

from typing import TypedDict


class GpuValues(TypedDict, total=False):
    uuid: str
    utilisation: float
    memory_mb: float
    clock_mhz: float
    celsius: float
    watts: float
    other_processes: int
    slowed_by: list[str]
    used: bool  # by the trial that is being read


class SensorValues(TypedDict, total=False):
    """In the order of the columns of `timings --by reading`."""

    interval_seconds: float
    canary_seconds: float
    probe_seconds: float
    span_seconds: float
    span_process_seconds: float
    span_thread_seconds: float
    memory_mb: float
    cpu_seconds: float
    threads: float
    open_files: float
    collector_seconds: float
    minor_faults: float
    major_faults: float
    run_queue_seconds: float
    traces: float
    stops: float
    steal_share: float
    quota_cores: float
    throttled_share: float
    cpu_pressure: float
    memory_pressure: float
    io_pressure: float
    others_cores: float
    available_mb: float
    swap_mb: float
    swap_ins_per_second: float
    clock_mhz: float
    callback_seconds: float
    input_seconds: float
    python_seconds: float
    other_threads_seconds: float
    disk_seconds: float
    system_seconds: float
    gpus: list[GpuValues]
    places: dict[str, str]  # where most of an activity's time went
