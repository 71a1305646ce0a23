"""`rackfit demo --live`: a real server with its dashboard, and a made-up orchestrator that keeps it busy."""

import dataclasses
import tempfile
import threading
import time
from collections import deque
from contextlib import suppress
from itertools import count
from pathlib import Path
from random import Random

from msgspec.structs import replace

from rackfit.cli.serve import until_signalled
from rackfit.cluster import Cluster, InputError, Job, generate, save
from rackfit.cluster.kernel import compiling
from rackfit.cluster.record import Record
from rackfit.cluster.settings import Planning
from rackfit.cluster.state import State
from rackfit.cluster.summary import room_figures
from rackfit.service import Client, ServerError
from rackfit.service.process import running_server

_TENANTS = ("vision", "speech", "robotics", "research", "inference")
_TICK_S = 0.25
_LIFE_S = 240  # of a job, on average
_LARGE_EVERY_S = 60
_OUTAGE_S = 45
_VACATING_S = 2


class _Orchestrator:
    def __init__(self, client: Client, cluster: Cluster) -> None:
        self._client, self._random, self._ids = client, Random(0), count(1)
        self._names, self._racks = cluster.topology.all_names(), len(cluster.topology.racks)
        self._jobs = {record.id: record.spec.nodes for record in cluster.records}
        self._events = client.watch()
        self._notices: deque[tuple[float, str, int]] = deque()  # when to answer each
        self._outages: deque[tuple[float, str]] = deque()
        self._large: list[str] = []  # one at most
        self._large_at = time.monotonic() + 10

    def tick(self) -> None:
        random, client, now = self._random, self._client, time.monotonic()
        ending = [job_id for job_id in self._jobs if random.random() < _TICK_S / _LIFE_S]
        if self._large and now >= self._large_at - _LARGE_EVERY_S / 3:
            ending.append(self._large.pop())
        for job_id in ending:
            self._jobs.pop(job_id, None)
        client.release_batch(ending)
        asked, arriving = sum(self._jobs.values()), list[Job]()
        while asked < 0.84 * len(self._names) and len(arriving) < max(2, self._racks // 100):
            arriving.append(job := self._job())
            self._jobs[job.id] = job.nodes or 0
            asked += job.nodes or 0
        if now >= self._large_at:  # too large for the free slots, so that the planner has work
            slots = room_figures(State(client.snapshot())).slots
            self._large_at, size = now + _LARGE_EVERY_S, 16 * (slots + 6)
            arriving.append(Job(id=f"pretrain-{next(self._ids)}", nodes=size, tenant=random.choice(_TENANTS)))
            self._large.append(arriving[-1].id)
        client.place_batch(arriving, queue=True)
        failing = [random.choice(self._names)] * (random.random() < 0.08)
        self._outages.extend((now + _OUTAGE_S, name) for name in failing)
        back = [self._outages.popleft()[1] for at, _ in list(self._outages) if at <= now]
        client.report_nodes(down=[name for name in failing if name not in back], up=back)
        while self._notices and self._notices[0][0] <= now:
            with suppress(InputError):  # it may have ended meanwhile
                client.vacate(*self._notices.popleft()[1:])

    def _job(self) -> Job:
        random = self._random
        job = Job(id="", tenant=random.choice(_TENANTS), movable=True, restart_s=random.choice([30, 120, 600]))
        if random.random() < 0.2:
            return dataclasses.replace(job, id=f"filler-{next(self._ids)}", nodes=2, borrow=True, priority=-1)
        return dataclasses.replace(
            job, id=f"{job.tenant}-{next(self._ids)}", nodes=random.choice([1, 2, 3, 4, 6, 8, 12, 16])
        )

    def listen(self) -> None:
        with suppress(ServerError, ValueError):  # the server, or the client, has been closed
            for event in self._events:
                if event.job and event.job.notice and event.kind in ("notice", "repaired"):
                    self._notices.append((time.monotonic() + _VACATING_S, event.job.id, event.job.generation))


def _fleet(racks: int) -> Cluster:
    cluster, random = generate(racks, racks_per_block=32, fill=0.8, spares="pooled"), Random(0)
    planning = Planning(
        "apply", floor_slots=racks // 40, time_limit_s=2, pause_s=8, move_interval_s=60, moves_in_flight=4
    )

    def owned(record: Record) -> Record:
        given = {**record.spec.given, "tenant": random.choice(_TENANTS), "priority": 0}
        return replace(record, spec=dataclasses.replace(record.spec, given=given))

    settings = dataclasses.replace(cluster.settings, planning=planning)
    return dataclasses.replace(cluster, settings=settings, records=tuple(map(owned, cluster.records)))


def run(racks: int) -> None:
    compiling.load_all()  # while Ctrl-C can still end a first compilation
    cluster, stop = _fleet(racks), until_signalled()
    with tempfile.TemporaryDirectory() as folder:
        save(cluster, path := Path(folder, "cluster.json"))
        with running_server(path) as (address, server), Client(address, retry_s=1) as client:
            orchestrator = _Orchestrator(client, cluster)
            threading.Thread(target=orchestrator.listen, daemon=True).start()
            print(f"{racks * 72:,} simulated GPUs, with jobs, faults and defragmentation. Ctrl-C stops.")
            print(f"Dashboard: {server.url}\nCommands:  rackfit status grpc://{address}", flush=True)
            while not stop.wait(_TICK_S):
                orchestrator.tick()
