"""A small orchestrator: one local process for each placed node, started and stopped as rackfit's events say.

    rackfit serve examples/cluster.yaml
    python examples/orchestrator.py 127.0.0.1:7272

Then place jobs and fail nodes from another terminal, with `rackfit place` and `rackfit fail`. It runs one loop:
take a job's latest state, stop the processes that should not run, answer its notice, and start those that should.
"""

import os
import queue
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import suppress

from rackfit.cluster import UnknownJobError
from rackfit.engine import Event, JobState
from rackfit.service import Client

WORKER = [sys.executable, "-S", "-c", "import time; time.sleep(1e6)"]  # stands for one rank of a training run


class Orchestrator:
    def __init__(self, client: Client) -> None:
        self.client = client
        self.stopping: dict[str, threading.Thread] = {}  # by job: its latest answer to a notice
        self.workers: dict[str, dict[str, subprocess.Popen]] = {}  # by job, then node
        self.inbox: queue.SimpleQueue[Event | Exception | None] = queue.SimpleQueue()  # None ends the loop

    def run(self) -> None:
        events = self.client.watch()  # before listing, so that nothing falls between the two
        for job in self.client.jobs():
            self.follow(job.id)
        say("ready")
        threading.Thread(target=self.listen, args=(events,), daemon=True).start()
        while (event := self.inbox.get()) is not None:
            if isinstance(event, Exception):
                raise event
            if event.job:
                self.follow(event.job.id)

    def listen(self, events: Iterator[Event]) -> None:
        try:
            for event in events:
                self.inbox.put(event)
        except Exception as error:
            self.inbox.put(error)

    def follow(self, job_id: str) -> None:
        try:
            job = self.client.job(job_id)
        except UnknownJobError:
            job = JobState(id=job_id, status="unplaced")
        ranks = [node for one in job.slices for node in one.nodes]
        workers = self.workers.setdefault(job_id, {})
        leaving = job.notice.nodes if job.notice else []
        unwanted = {node: workers.pop(node) for node in list(workers) if node in leaving or node not in ranks}
        if job.notice:  # on a thread, so that one job's grace holds up no other
            self.stopping[job_id] = threading.Thread(
                target=self.vacate, args=(job, unwanted, self.stopping.get(job_id))
            )
            self.stopping[job_id].start()
        else:
            stop(job_id, unwanted, deadline=0)
        if job.status == "placed":  # while it is "preempting", others may still run on its nodes
            for rank, node in enumerate(ranks):
                if node not in workers:
                    workers[node] = subprocess.Popen([*WORKER, job_id, str(rank), node])
                    say(f"started {job_id} rank {rank} on {node} (pid {workers[node].pid})")

    def vacate(self, job: JobState, workers: dict[str, subprocess.Popen], earlier: threading.Thread | None) -> None:
        stop(job.id, workers, job.notice.deadline if job.notice.stage == "grace" else 0)
        if earlier:  # it may still be stopping processes on nodes of this notice
            earlier.join()
        with suppress(UnknownJobError):
            self.client.vacate(job.id, job.generation)

    def close(self) -> None:
        for job_id, workers in self.workers.items():
            stop(job_id, workers, deadline=0)
        for thread in self.stopping.values():  # they still need the client
            thread.join()


def stop(job_id: str, workers: dict[str, subprocess.Popen], deadline: float) -> None:
    for worker in workers.values():
        worker.terminate()
    for node, worker in workers.items():
        with suppress(subprocess.TimeoutExpired):
            worker.wait(max(deadline - time.time(), 0))
        worker.kill()
        worker.wait()
        say(f"stopped {job_id} on {node}")


def say(line: str) -> None:
    with suppress(BrokenPipeError):  # processes must be stopped even if nobody reads of it
        os.write(sys.stdout.fileno(), f"{line}\n".encode())


if __name__ == "__main__":
    with Client(*sys.argv[1:2]) as client:
        orchestrator = Orchestrator(client)
        # A signal waits its turn. As an exception it could come between starting a process and taking note of it.
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, lambda *_: orchestrator.inbox.put(None))
        try:
            orchestrator.run()
        finally:
            orchestrator.close()
