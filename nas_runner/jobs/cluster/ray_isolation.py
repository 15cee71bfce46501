"""`--ray`: each trial is forked on one of a running cluster's nodes."""

import importlib.util
import itertools
import logging
import os
import signal
import socket
import threading
import time
from typing import TYPE_CHECKING

from nas_runner.errors import SearchError, UsageError
from nas_runner.jobs.isolation.base import Isolation, Job, Program, Slot, Worker
from nas_runner.jobs.protocol import TrialTask
from nas_runner.options.settings.settings import Settings
from nas_runner.store.folder import StudyFolder

if TYPE_CHECKING:
    from nas_runner.jobs.cluster.relay import Relay

_LOOK_SECONDS = 1.0
_PATIENCE_SECONDS = 30.0
_log = logging.getLogger("nas_runner")


class RayIsolation(Isolation):
    def __init__(self, program: Program, settings: Settings, folder: StudyFolder) -> None:
        self._settings, self._folder = settings, folder
        self._relays: dict[str, Relay] = {}
        self._keys = itertools.count(-1, -1)  # in the place of process ids, which they must not be taken for
        self._looked_at = 0.0
        self._disconnects = _connect(str(settings.ray))
        super().__init__(program)

    def wait_until_ready(self) -> None:
        warn_at = time.monotonic() + _PATIENCE_SECONDS
        while not self.slots():
            if self._relays and all(relay.problem for relay in self._relays.values()):
                raise SearchError("No node of the cluster can run trials. Install this version of nas-runner on each.")
            if time.monotonic() > warn_at:
                warn_at = float("inf")
                _log.warning("No node is ready yet. Each must have CPUs, all of them free: see `ray status`.")
            time.sleep(0.1)

    def slots(self) -> list[Slot]:
        if time.monotonic() - self._looked_at > _LOOK_SECONDS:
            self._look_for_nodes()
        by_turns = itertools.zip_longest(*(relay.slots for relay in self._relays.values()))
        return [slot for turn in by_turns for slot in turn if slot][: self._settings.workers]

    def end(self, worker: Worker) -> None:
        worker.channel.close()  # which its relay passes on

    def start(self, job: Job, worker: Worker | None = None) -> Worker:
        return self._worker_for(job)

    def close(self) -> None:
        import ray

        for relay in self._relays.values():
            relay.close()
        if self._disconnects:
            ray.shutdown()
        super().close()

    def _worker_for(self, job: Job) -> Worker:
        assert isinstance(job.task, TrialTask)
        relay = next(relay for relay in self._relays.values() if relay.label == job.slot.node)
        key = next(self._keys)
        return Worker(key, relay.start_job(key, job, self._folder.checkpoints(job.task.number)), lambda: None)

    def _look_for_nodes(self) -> None:
        import ray

        from nas_runner.jobs.cluster.relay import Relay

        self._looked_at = time.monotonic()
        try:
            nodes = ray.nodes()
        except Exception as error:
            raise SearchError(
                f"The cluster's head does not answer ({error}). Nothing is lost: resume the study."
            ) from None
        for node in nodes:
            if node["Alive"] and node["Resources"].get("CPU", 0) >= 1 and node["NodeID"] not in self._relays:
                self._relays[node["NodeID"]] = relay = Relay(node, self._program, self._settings, self._folder)
                relay.start()


def _connect(address: str) -> bool:
    """Join a running cluster, and say whether the connection is ours to close. None is ever started here."""
    if importlib.util.find_spec("ray") is None:
        raise UsageError("--ray needs Ray: pip install 'nas-runner[ray]'.")
    host, _, port = address.removeprefix("ray://").rpartition(":")
    try:
        if address != "auto":  # Ray itself would retry for minutes
            socket.create_connection((host, int(port)), 5).close()
    except (OSError, ValueError, OverflowError) as error:
        raise UsageError(
            f"--ray {address} does not answer ({error}). Give a running head's HOST:PORT, or auto."
        ) from None
    os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
    os.environ.setdefault("RAY_ENABLE_UV_RUN_RUNTIME_ENV", "0")
    import ray

    if ray.is_initialized():
        return False
    handler = signal.getsignal(signal.SIGTERM)
    try:
        ray.init(address, log_to_driver=False, logging_level=logging.ERROR)
    except Exception as error:
        raise UsageError(f"Ray cannot join the cluster at {address}: {error}") from None
    if threading.current_thread() is threading.main_thread():
        signal.signal(signal.SIGTERM, handler)  # Ray's own would exit without putting trials back
    return True
