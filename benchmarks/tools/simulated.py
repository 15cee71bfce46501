"""Stands in for TensorFlow: trials that sleep, and say all that a real one would. Run it as the command line."""

import math
import os
import random
import time

from nas_runner.jobs.protocol import (
    Best,
    Built,
    Call,
    Ending,
    Epoch,
    Finished,
    Measures,
    Reading,
    Report,
    Started,
    Training,
    WorthKeeping,
)
from nas_runner.worker.connection import SupervisorConnection

_SPANS = {"span_seconds": 1.0, "span_process_seconds": 1.0, "span_thread_seconds": 1.0, "canary_seconds": 1e-4}


def warm_up(_):
    return True


def run(job, channel):
    task, supervisor, draw = job.task, SupervisorConnection(channel, {}), random.Random(job.task.seed)
    supervisor.send(Started())
    supervisor.enter("build")
    with supervisor.aside("sampler"):
        params = [supervisor.ask(Call("suggest_float", {"name": name, "low": 0, "high": 1})) for name in "abcde"]
    for event in (
        Built(1000, 3, 1e4, "kind"),
        Measures({"parameters": 1000}, "layer\n" * 20),
        Training("compiled", None, 0),
    ):
        supervisor.send(event)
    supervisor.enter("training")
    pace = float(os.environ["TRIAL_SECONDS"]) * draw.uniform(0.5, 1.5) / task.epochs
    read_at = time.monotonic()
    supervisor.ask(Reading(None, 0.002, _SPANS))
    for epoch in range(task.epochs):
        time.sleep(pace)
        best = Best(epoch, loss := sum(params) + 1 / (epoch + 1), {"loss": loss, "val_loss": loss})
        supervisor.send(Epoch(epoch, pace, pace, 0.0, 10, time.time(), best.metrics))
        if (epoch + 1) % math.ceil(task.epochs / 25) == 0:
            supervisor.send(Report(epoch, loss))
            if task.warmup_epochs is not None and epoch >= task.warmup_epochs:
                supervisor.ask(Call("should_prune", {}))  # and goes on whatever the answer, to last its time
        if (since := time.monotonic() - read_at) > 2 or epoch + 1 == task.epochs:
            supervisor.ask(Reading(epoch, 0.004 * since, _SPANS))
            read_at = time.monotonic()
    supervisor.ask(WorthKeeping(best))
    return Finished(Ending.COMPLETED, best=best, seconds=supervisor.seconds())


if __name__ == "__main__":
    from nas_runner.api.cli.main import main
    from nas_runner.options import defaults

    defaults.PROGRAM = "benchmarks.tools.simulated"
    main()
