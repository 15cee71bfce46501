"""The supervisor's end of one node: a thread that ships the study there, then carries its trials' messages."""

import json
import logging
import queue
import socket
import threading
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from multiprocessing.connection import wait
from pathlib import Path
from typing import Any

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from nas_runner.data.manifest import Manifest
from nas_runner.diagnosis.telemetry.machine import library_versions
from nas_runner.errors import UsageError
from nas_runner.jobs.cluster.node import File, Mail, Node, Stop
from nas_runner.jobs.isolation.base import Job, Program, Slot
from nas_runner.jobs.isolation.channel import Channel
from nas_runner.jobs.protocol import Call, Claim, Ending, Finished, Flush, IsLeading, WorthKeeping
from nas_runner.options.settings.settings import Settings
from nas_runner.store.folder import StudyFolder
from nas_runner.utils.files import atomic_write
from nas_runner.utils.words import counted

_PART_BYTES = 64 * 2**20
_ANSWER_SECONDS = 0.1
_log = logging.getLogger("nas_runner")


class Relay(threading.Thread):
    def __init__(self, node: dict[str, Any], program: Program, settings: Settings, folder: StudyFolder) -> None:
        """Make an agent on a node, which is given as `ray.nodes` lists it."""
        super().__init__(daemon=True)
        self.slots: list[Slot] = []
        self.problem: str | None = None
        self.label = f"{node['NodeManagerHostname']} (node {node['NodeID'][:6]})"
        self._program, self._settings, self._folder = program, settings, folder
        self._cores = int(node["Resources"]["CPU"])
        self._arrivals: queue.SimpleQueue[tuple[int, Channel, Mail]] = queue.SimpleQueue()
        self._channels: dict[int, Channel] = {}
        self._lock, self._closing = threading.Lock(), threading.Event()
        self._agent = (
            ray.remote(Node)
            .options(
                num_cpus=self._cores,
                num_gpus=node["Resources"].get("GPU", 0),
                scheduling_strategy=NodeAffinitySchedulingStrategy(node["NodeID"], soft=False),
            )
            .remote()
        )

    def start_job(self, key: int, job: Job, checkpoints: list[Path]) -> Channel:
        ours, theirs = map(Channel, socket.socketpair())
        files = [File(str(path.relative_to(self._folder.path)), path.read_bytes()) for path in checkpoints]
        with self._lock:
            self._arrivals.put((key, ours, [(key, order) for order in (*files, job)]))
            if self.problem:
                self._fail_all()
        return theirs

    def close(self) -> None:
        self._closing.set()
        with suppress(ray.exceptions.RayError):
            ray.get(self._agent.close.remote(), timeout=3 if self.slots else 0.01)
        ray.kill(self._agent)
        self.join(5)

    def run(self) -> None:
        try:
            self._set_up()
            while not self._closing.is_set():
                self._exchange()
        except Exception as error:
            cause = getattr(error, "cause", None) or error
            lost = self.slots and isinstance(error, ray.exceptions.RayActorError)
            with self._lock:
                self.slots = []
                self.problem = "is lost" if lost else f"cannot be used: {str(cause).strip().splitlines()[-1]}"
                self._fail_all()
            if not self._closing.is_set():
                _log.warning(f"{self.label} {self.problem}.")

    def _set_up(self) -> None:
        home, version = ray.get(self._agent.describe.remote())
        ours = library_versions().get("nas-runner")
        if version != ours:
            raise UsageError(f"it has nas-runner {version}, not {ours}")
        for name, content in self._parts(home):
            ray.get(self._agent.append.remote(name, content))
        slots = ray.get(self._agent.begin.remote(self._program, self._settings, self._cores))
        self.slots = [replace(slot, node=self.label) for slot in slots]
        _log.info(f"{self.label} has joined, with {counted(len(slots), 'worker')}.")

    def _parts(self, home: Path) -> Iterator[tuple[str, bytes]]:
        """Yield the code and the data in parts. A large file that the study maps in place is copied too."""
        root, manifest = self._folder.path, Manifest.read(self._folder.data)
        own = [
            path for folder in (self._folder.space, self._folder.data) for path in folder.rglob("*") if path.is_file()
        ]
        layouts = json.dumps(manifest.splits) if manifest else ""
        mapped = [source for source in manifest.sources if json.dumps(source) in layouts] if manifest else []
        places = {source: f"data/mapped-{index}.npy" for index, source in enumerate(mapped)}
        names = {path: str(path.relative_to(root)) for path in own} | {Path(s): n for s, n in places.items()}
        for path, name in names.items():
            with path.open("rb") as file:
                for _ in range(1 + path.stat().st_size // _PART_BYTES):
                    content = file.read(_PART_BYTES)
                    for source, place in places.items() if path.name == "manifest.json" else []:
                        content = content.replace(json.dumps(source).encode(), json.dumps(str(home / place)).encode())
                    yield name, content

    def _exchange(self) -> None:
        orders: Mail = []
        while not self._arrivals.empty():
            key, channel, first = self._arrivals.get()
            self._channels[key] = channel
            orders += first
        for key, channel in list(self._channels.items()):
            orders += [(key, reply) for reply in channel.receive_ready()]
            if channel.ended:  # the supervisor has ended the job
                self._channels.pop(key).close()
                orders.append((key, Stop()))
        news, warnings = ray.get(self._agent.exchange.remote(orders))
        for warning in warnings:
            _log.warning(f"{self.label}: {warning}", extra={"once": True})
        for key, message in (entry for entry in news if entry[0] in self._channels):
            if isinstance(message, File):
                with atomic_write(self._folder.path / message.name) as draft:
                    draft.write_bytes(message.content)
            else:
                self._channels[key].send(message)
        if any(isinstance(message, Call | Claim | Flush | IsLeading | WorthKeeping) for _, message in news):
            wait([channel.socket for channel in self._channels.values()], _ANSWER_SECONDS)

    def _fail_all(self) -> None:
        while not self._arrivals.empty():
            key, channel, _ = self._arrivals.get()
            self._channels[key] = channel
        while self._channels:
            channel = self._channels.popitem()[1]
            channel.send(Finished(Ending.NODE_LOST, f"{self.label} {self.problem}"))
            channel.close()
