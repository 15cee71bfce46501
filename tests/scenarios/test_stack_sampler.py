"""Looking at another thread's stack does it no harm."""

import gc
import subprocess
import sys

from nas_runner.utils.collector import no_collections

# Frames of two sizes take turns in the same memory, and the main thread runs during each of the sampler's collections.
BUSY_STACK = """
import gc, sys, threading, time
from nas_runner.worker.measure import stack_sampler

def narrow(depth):
    return narrow(depth - 1) if depth else None

def wide(depth, a=1.5, b="b", c=(), d=2):
    return wide(depth - 1) if depth else None

stack_sampler._PERIOD_SECONDS = 0.0001
sampler = stack_sampler.StackSampler()
gc.callbacks.append(lambda *_: threading.current_thread() is sampler and time.sleep(0.0001))
gc.freeze()
gc.set_threshold(30)
sys.setswitchinterval(0.0001)
sampler.start()
end = time.monotonic() + 1
while time.monotonic() < end:
    narrow(50), wide(50)
sampler.stopped.set()
sampler.join()
"""


def test_a_collection_during_a_sample_does_not_crash_the_process():
    ended = subprocess.run([sys.executable, "-c", BUSY_STACK], capture_output=True, text=True, timeout=120)
    assert (ended.returncode, ended.stderr) == (0, "")


def test_the_collector_is_left_as_it_was_found():
    with no_collections():
        with no_collections():
            pass
        assert not gc.isenabled()
    assert gc.isenabled()
