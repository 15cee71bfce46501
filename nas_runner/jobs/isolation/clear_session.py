"""`clear-session`: long-lived workers. The program clears its own state before each job."""

from nas_runner.jobs.isolation.base import Job, Program, Worker
from nas_runner.jobs.isolation.spawn import SpawnIsolation


class ClearSessionIsolation(SpawnIsolation):
    def __init__(self, program: Program) -> None:
        super().__init__(program)
        self._idle: list[Worker] = []
        self._shares: dict[Worker, object] = {}

    def release(self, worker: Worker) -> None:
        self._idle.append(worker)

    def end(self, worker: Worker) -> None:
        super().end(worker)
        self._shares.pop(worker, None)
        if worker in self._idle:
            self._idle.remove(worker)

    def _worker_for(self, job: Job) -> Worker:
        # The latest first, so that a rerun gets the process of the trial that has just ended.
        for worker in [] if job.needs_fresh_process else self._idle[::-1]:
            if worker.poll() is not None:
                self.end(worker)
            elif self._shares[worker] == (job.slot.cores, job.slot.gpu):  # a started runtime cannot be moved
                self._idle.remove(worker)
                return worker
        worker = super()._worker_for(job)
        self._shares[worker] = (job.slot.cores, job.slot.gpu)
        return worker
