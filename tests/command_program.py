"""A program for the isolation tests: a job is a line of Python, and its value is the result."""

import os
import signal  # noqa: F401 (for jobs)
import subprocess  # noqa: F401
import time  # noqa: F401

state = []


def warm_up(argument):
    if argument == "crash":
        os._exit(3)
    if argument is not None:
        state.append(argument)
    return argument != "unsafe"


def run(job, channel):
    return eval(job.task)
