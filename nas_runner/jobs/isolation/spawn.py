"""`spawn`: a new interpreter for each job."""

from nas_runner.jobs.isolation.base import Isolation, Job, Worker
from nas_runner.jobs.isolation.processes import start_interpreter


class SpawnIsolation(Isolation):
    def _worker_for(self, job: Job) -> Worker:
        process, channel = start_interpreter(
            "nas_runner.jobs.isolation.worker", job.log, self._program.directory, self._program.environment
        )
        channel.send(self._program.module)
        return Worker(process.pid, channel, process.poll)
