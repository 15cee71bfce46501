from pathlib import Path

import pytest

from nas_runner.diagnosis.telemetry import capacity, kernel
from nas_runner.jobs import slots


@pytest.fixture
def machine(tmp_path, monkeypatch):
    """Fake kernel files, on a machine of eight cores."""
    monkeypatch.setattr(kernel, "ROOT", tmp_path)
    monkeypatch.setattr(capacity, "allowed_cores", lambda: tuple(range(8)))

    def write(files):
        for name, content in ({"proc/meminfo": "MemTotal: 64000000 kB\nMemAvailable: 32000000 kB"} | files).items():
            Path(name).parent.mkdir(parents=True, exist_ok=True)
            Path(name).write_text(content)

    return write


V2 = {"proc/self/cgroup": "0::/jobs/mine\n", "sys/fs/cgroup/jobs/mine/cpu.max": "max 100000"}
V1 = {"proc/self/cgroup": "2:cpu,cpuacct:/docker/abc\n", "sys/fs/cgroup/cpu,cpuacct/cpu.cfs_period_us": "100000"}


@pytest.mark.parametrize(
    ("files", "cores"),
    [
        ({}, 8),
        (V2, 8),
        (V2 | {"sys/fs/cgroup/jobs/cpu.max": "250000 100000"}, 2),
        (V1 | {"sys/fs/cgroup/cpu,cpuacct/cpu.cfs_quota_us": "-1"}, 8),
        (V1 | {"sys/fs/cgroup/cpu,cpuacct/cpu.cfs_quota_us": "50000"}, 1),
    ],
)
def test_a_quota_caps_the_cores(machine, files, cores):
    machine(files)
    assert capacity.usable_cores() == slots.default_workers(100, None) == cores


def test_workers_get_cores_of_their_own(machine):
    machine({})
    assert [(slot.threads, slot.cores) for slot in slots.make_slots(3)] == [(2, (0, 1)), (2, (2, 3)), (2, (4, 5))]
    assert {(slot.threads, slot.cores) for slot in slots.make_slots(9)} == {(1, ())}


def test_under_a_quota_workers_share_it_unpinned(machine):
    machine(V2 | {"sys/fs/cgroup/jobs/cpu.max": "400000 100000"})
    assert [(slot.threads, slot.cores) for slot in slots.make_slots(2)] == [(2, ()), (2, ())]


def test_a_cgroups_memory_caps_the_workers(machine):
    limit = {
        "sys/fs/cgroup/jobs/memory.max": "4000000000",
        "sys/fs/cgroup/jobs/memory.stat": "anon 500000000\nfile 3000000000",
    }
    machine(V2 | limit)
    assert capacity.memory() == (3.5e9, 4e9)
    assert slots.default_workers(100, None) == 3


def test_memory_high_is_a_limit_too(machine):
    own = {"memory.max": "max", "memory.high": "4000000000", "memory.stat": "anon 3900000000"}
    machine(V2 | {f"sys/fs/cgroup/jobs/mine/{name}": content for name, content in own.items()})
    assert capacity.memory() == (1e8, 4e9)
