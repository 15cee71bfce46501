"""One suite for every isolation mode."""

import os
import signal
import socket

import psutil
import pytest
from helpers import is_alive, processes_in, wait_until

from nas_runner.jobs.isolation.base import Job, Program, Slot
from nas_runner.jobs.isolation.channel import Channel
from nas_runner.jobs.isolation.modes import MODES
from nas_runner.jobs.isolation.processes import describe_exit
from nas_runner.jobs.isolation.stacks import STACK_SIGNAL

pytestmark = pytest.mark.cold


@pytest.fixture
def make(tmp_path):
    return lambda mode, argument="warm": MODES[mode](Program("command_program", argument, tmp_path, tmp_path / "t.log"))


@pytest.fixture(params=MODES)
def isolation(request, make, tmp_path):
    with make(request.param) as isolation:
        yield isolation
    wait_until(lambda: not processes_in(tmp_path), 10)


@pytest.fixture
def job(tmp_path):
    return lambda code, name="job", **more: Job(code, tmp_path / f"{name}.log", tmp_path / f"{name}.stack", **more)


def result_of(isolation, job):
    worker = isolation.start(job)
    result = worker.channel.receive()
    isolation.release(worker)
    return result


def test_a_job_gives_its_result_from_another_process(isolation, job):
    pid, answer = result_of(isolation, job("os.getpid(), 6 * 7"))
    assert answer == 42
    assert pid != os.getpid()


def test_a_job_can_ask_and_be_answered(isolation, job):
    worker = isolation.start(job("(channel.send('?'), channel.receive())[1] * 2"))
    assert worker.channel.receive() == "?"
    worker.channel.send(21)
    assert worker.channel.receive() == 42


def test_each_job_prints_to_its_own_log(isolation, job, tmp_path):
    for name in ("a", "b"):
        result_of(isolation, job(f"print('{name}'), os.write(2, b'native')", name))
    assert [(tmp_path / f"{name}.log").read_text() for name in "ab"] == ["a\nnative", "b\nnative"]


@pytest.mark.parametrize(
    ("code", "words"),
    [
        ("os._exit(0)", "status 0"),
        ("os.abort()", "SIGABRT"),
        ("os.kill(os.getpid(), 9)", "SIGKILL"),
        ("1 / 0", "status 1"),
    ],
)
def test_a_death_is_named_and_the_next_job_runs(isolation, job, code, words):
    worker = isolation.start(job(code))
    wait_until(lambda: worker.poll() is not None)
    assert words in describe_exit(worker.poll())
    isolation.end(worker)
    assert result_of(isolation, job("'next'")) == "next"


def test_ending_a_job_takes_children_that_left_its_group(isolation, job):
    code = "channel.send(subprocess.Popen(['sleep', '60'], start_new_session=True).pid), time.sleep(60)"
    worker = isolation.start(job(code))
    child = worker.channel.receive()
    isolation.end(worker)
    wait_until(lambda: not is_alive(child) and not is_alive(worker.pid), 10)


def test_a_stuck_job_gives_its_stack(isolation, job, tmp_path):
    worker = isolation.start(job("channel.send('up'), time.sleep(60)"))
    worker.channel.receive()
    os.kill(worker.pid, STACK_SIGNAL)
    wait_until(lambda: "command_program.py" in (tmp_path / "job.stack").read_text(), 10)
    assert worker.poll() is None


def test_a_job_keeps_to_its_cores(isolation, job):
    for core in sorted(os.sched_getaffinity(0))[:2]:
        assert result_of(isolation, job("os.sched_getaffinity(0)", slot=Slot(cores=(core,)))) == {core}


@pytest.mark.parametrize(("mode", "left"), [("fork", ["warm", 1]), ("spawn", [1]), ("clear-session", [1, 1])])
def test_what_a_job_leaves_behind_is_seen_only_by_a_long_lived_worker(make, job, mode, left):
    with make(mode) as isolation:
        assert [result_of(isolation, job("state.append(1) or state")) for _ in range(2)][1] == left


@pytest.mark.parametrize("argument", ["unsafe", "crash"])
def test_a_template_that_cannot_be_forked_is_replaced_by_a_plain_one(make, job, argument):
    with make("fork", argument) as isolation:
        assert result_of(isolation, job("state")) == []


def test_a_killed_template_costs_neither_the_running_job_nor_the_next(make, job):
    with make("fork") as isolation:
        worker = isolation.start(job("channel.receive()"))
        os.kill(template := psutil.Process(worker.pid).ppid(), signal.SIGKILL)
        wait_until(lambda: not is_alive(template))
        assert worker.poll() is None
        worker.channel.send("still here")
        assert worker.channel.receive() == "still here"
        assert result_of(isolation, job("state")) == ["warm"]


def test_half_a_message_does_not_block_the_reader():
    near, far = socket.socketpair()
    with near, far:
        Channel(far).send("whole")
        wire = near.recv(1000)
        reader = Channel(near)
        far.sendall(wire[:-3])
        assert reader.receive_ready() == []
        far.sendall(wire[-3:])
        assert reader.receive_ready() == ["whole"]
