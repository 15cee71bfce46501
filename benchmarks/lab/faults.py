"""Ways to use the CPU. As a program, it competes for a share of a core: python faults.py SHARE SEED"""

import random
import sys
import time


def spin(seconds):
    until = time.thread_time() + seconds
    while time.thread_time() < until:
        sum(range(200))


def compete(share, seed):
    """Take this share of the time, in bursts of uneven length."""
    choose, began = random.Random(seed), time.monotonic() - time.process_time() / share
    while True:
        spin(choose.uniform(0.002, 0.02))
        time.sleep(max(0, began + time.process_time() / share - time.monotonic()))


if __name__ == "__main__":
    compete(float(sys.argv[1]), int(sys.argv[2]))
