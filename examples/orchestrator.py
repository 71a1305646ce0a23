"""A small orchestrator: one local process for each placed rank, started and stopped as rackfit's events say.

    rackfit serve examples/cluster.yaml --state state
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
from typing import NamedTuple

from rackfit.cluster import UnknownJobError
from rackfit.engine import Event, JobState
from rackfit.service import Client, ServerError

WORKER = [sys.executable, "-S", "-c", "import time; time.sleep(1e6)"]  # stands for one rank of a training run


class Pod(NamedTuple):
    """What one process is for. If any of this changes, it is stopped and another is started."""

    role: str  # "" in a job without roles
    rank: int
    node: str
    gpus: tuple[int, ...] | None  # None: the whole node

    def __str__(self) -> str:
        return f"{self.role} rank {self.rank} on {self.node}".lstrip()


Workers = dict[Pod, subprocess.Popen]


def pods_of(job: JobState) -> list[Pod]:
    if job.roles:
        return [
            Pod(role, rank, node, tuple(job.role_gpus[role][rank]))
            for role, nodes in job.roles.items()
            for rank, node in enumerate(nodes)
        ]
    nodes = [node for one in job.slices for node in one.nodes]
    gpus = [tuple(indices) for one in job.slices for indices in one.gpus]
    return [Pod("", rank, node, gpus[rank] if gpus else None) for rank, node in enumerate(nodes)]


class Orchestrator:
    def __init__(self, client: Client) -> None:
        self.client = client
        self.stopping: dict[str, threading.Thread] = {}  # by job: its latest answer to a notice
        self.workers: dict[str, Workers] = {}  # by job
        self.inbox: queue.SimpleQueue[Event | Exception | None] = queue.SimpleQueue()  # None ends the loop

    def run(self) -> None:
        self.catch_up()
        while (event := self.inbox.get()) is not None:
            if isinstance(event, ServerError) and event.code == "OUT_OF_RANGE":  # events have been missed
                self.catch_up()
            elif isinstance(event, Exception):
                raise event
            elif event.job:
                self.follow(event.job.id)

    def catch_up(self) -> None:
        events = self.client.watch()  # before listing, so that nothing falls between the two
        for job_id in [*self.workers, *(job.id for job in self.client.jobs())]:
            self.follow(job_id)
        say("ready")
        threading.Thread(target=self.listen, args=(events,), daemon=True).start()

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
        # A job's state leaves out the ranks under notice, unless a plan moves it. Then the whole gang stops.
        pods = [] if job.notice and job.notice.moves_to else pods_of(job)
        workers, staying = self.workers.setdefault(job_id, {}), set(pods)
        unwanted = {pod: workers.pop(pod) for pod in list(workers) if pod not in staying}
        if job.notice:  # on a thread, so that one job's grace holds up no other
            self.stopping[job_id] = threading.Thread(
                target=self.vacate, args=(job, unwanted, self.stopping.get(job_id))
            )
            self.stopping[job_id].start()
        else:
            stop(job_id, unwanted, deadline=0)
        if job.status == "placed":  # while it is "preempting", others may still run on its nodes
            for pod in pods:
                if pod not in workers:
                    workers[pod] = start(job_id, pod)

    def vacate(self, job: JobState, workers: Workers, earlier: threading.Thread | None) -> None:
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


def start(job_id: str, pod: Pod) -> subprocess.Popen:
    devices = {} if pod.gpus is None else {"CUDA_VISIBLE_DEVICES": ",".join(map(str, pod.gpus))}
    worker = subprocess.Popen([*WORKER, job_id, pod.role, str(pod.rank), pod.node], env=os.environ | devices)
    say(f"started {job_id} {pod} (pid {worker.pid})")
    return worker


def stop(job_id: str, workers: Workers, deadline: float) -> None:
    for worker in workers.values():
        worker.terminate()
    for pod, worker in workers.items():
        with suppress(subprocess.TimeoutExpired):
            worker.wait(max(deadline - time.time(), 0))
        worker.kill()
        worker.wait()
        say(f"stopped {job_id} {pod}")


def say(line: str) -> None:
    with suppress(BrokenPipeError):  # processes must be stopped even if nobody reads of it
        os.write(sys.stdout.fileno(), f"{line}\n".encode())


if __name__ == "__main__":
    with Client(*sys.argv[1:2], retry_s=60) as client:  # long enough for the server to restart
        orchestrator = Orchestrator(client)
        # A signal waits its turn. As an exception it could come between starting a process and taking note of it.
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, lambda *_: orchestrator.inbox.put(None))
        try:
            orchestrator.run()
        finally:
            orchestrator.close()
