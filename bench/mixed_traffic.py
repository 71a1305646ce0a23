"""An orchestrator that makes a busy hour's calls without pausing between them, and times each."""

import time
from collections import deque
from collections.abc import Callable, Iterator
from itertools import count
from queue import SimpleQueue
from random import Random
from typing import NamedTuple

import grpc
from grpc_health.v1.health_pb2 import HealthCheckRequest
from grpc_health.v1.health_pb2_grpc import HealthStub
from worst_day_clusters import NODES_PER_RACK, POOLS, SLICE, TENANTS, Fleet, node_name, rack_path

from rackfit.proto import scheduler_pb2 as pb
from rackfit.proto.scheduler_pb2_grpc import SchedulerStub


class Call(NamedTuple):
    seconds: float
    kind: str


class Traffic:
    """`notices` brings the id and generation of each job that must vacate, from whoever watches the server."""

    def __init__(self, fleet: Fleet, channel: grpc.Channel, running: list[str], notices: SimpleQueue) -> None:
        self.calls: list[Call] = []
        self.empty_calls_s: list[float] = []
        self._fleet, self._notices, self._random, self._ids = fleet, notices, Random(0), count()
        self._stub, self._health = SchedulerStub(channel), HealthStub(channel)
        self._jobs = list(running)  # that have not been released, whether they run or wait; but no giant or sandbox
        self._usual_jobs = len(running)
        self._giant = pb.Job()  # the latest
        self._ended: set[str] = set()
        self._sandboxes: deque[list[str]] = deque()  # by batch, oldest first
        self._unhealthy: deque[list[str]] = deque()  # by report, oldest first

    def fill_queue(self, depth: int) -> None:
        """Untimed: the hour starts with a deep queue."""
        jobs = [self._gang() for _ in range(depth)]
        for start in range(0, depth, 500):
            self._stub.PlaceBatch(pb.PlaceBatchRequest(jobs=jobs[start : start + 500], queue=True))
        self._jobs += [job.id for job in jobs]
        self._usual_jobs = len(self._jobs)

    def play(self, calls: int, giants: int) -> None:
        """One call after another. The answers to notices take turns with all else, while there are any."""
        weights = {
            self._arrive_or_end: 800,
            self._sandbox_batch: 20,
            self._checkpoint: 80,
            self._look_up: 50,
            self._fault: 40,
            self._update_node: 3,
        }
        rare = deque(self._rare_events(calls, giants))
        while len(self.calls) < calls:
            if rare and len(self.calls) >= rare[0][0]:
                rare.popleft()[1]()
            self._random.choices(list(weights), list(weights.values()))[0]()
            self._answer_notice()
            if self._random.random() < 0.1:
                start = time.perf_counter()
                self._health.Check(HealthCheckRequest())
                self.empty_calls_s.append(time.perf_counter() - start)

    def _rare_events(self, calls: int, giants: int) -> Iterator[tuple[int, Callable[[], None]]]:
        """In order, each with the number of calls after which it happens. Giants are there for half of the time."""
        period = calls // giants
        yield period // 10, self._defragment
        for giant in range(giants):
            yield giant * period + period // 4, self._giant_arrives
            yield giant * period + period * 3 // 4, self._giant_ends

    def _call(self, method: str, kind: str = "", **fields):
        request = getattr(pb, f"{method}Request")(**fields)
        if method != "GetJob":
            request.request_id = f"request{next(self._ids)}"
        start = time.perf_counter()
        reply = getattr(self._stub, method)(request)
        self.calls.append(Call(time.perf_counter() - start, f"`{method}` {kind}".strip()))
        return reply

    def _job(self, **fields) -> pb.Job:
        tenant = f"t{self._random.randrange(TENANTS)}"
        return pb.Job(id=f"new{next(self._ids)}", tenant=tenant, **fields)

    def _gang(self) -> pb.Job:
        nodes = self._random.choice([4, 8, 12, 16, 16, 16, 32, 64, 256])
        return self._job(nodes=nodes, priority=-self._random.randrange(3))

    def _random_node(self) -> int:
        return self._random.randrange(self._fleet.nodes)

    def _arrive_or_end(self) -> None:
        if len(self._jobs) > self._usual_jobs:
            job_id = self._jobs.pop(self._random.randrange(len(self._jobs)))
            assert self._call("Release", id=job_id).released
            self._ended.add(job_id)
            return
        random = self._random
        shapes = {
            "a few nodes": {"nodes": random.randint(1, 12)},
            "a part of a node": {"gpus": random.randint(1, 3)},
            "one slice": {"nodes": SLICE},
            "a gang": {"nodes": SLICE * random.choice([2, 4, 16])},
            "a gang within a block": {"nodes": 2 * SLICE, "within": "block"},
            "an elastic job": {"nodes": 4 * SLICE, "min_nodes": SLICE},
            "scattered nodes": {"nodes": 24, "slice": 1, "compact": False},
            "an exclusive job": {"nodes": SLICE, "exclusive": True},
            "a borrower": {"nodes": 2, "borrow": True},
            "a job with a selector": {"nodes": 4, "selector": {"pool": f"p{random.randrange(POOLS)}"}},
            "a job with an `exclude`": {"nodes": 8, "exclude": [node_name(self._random_node())]},
        }
        (shape,) = random.choices(list(shapes), [30, 20, 20, 6, 3, 3, 3, 3, 4, 4, 4])
        job = self._job(priority=random.choice([-2, -1, 0, 0, 0, 0, 1, 3]), **shapes[shape])
        assert self._call("Place", f"of {shape}", job=job, queue=True).status != "unplaced"
        self._jobs.append(job.id)

    def _sandbox_batch(self) -> None:
        if len(self._sandboxes) > 5:
            ids = self._sandboxes.popleft()
            self._call("ReleaseBatch", "of 50 sandboxes", ids=ids)
            self._ended.update(ids)
        else:
            jobs = [pb.Job(id=f"sandbox{next(self._ids)}", gpus=1) for _ in range(50)]
            self._call("PlaceBatch", "of 50 sandboxes", jobs=jobs)
            self._sandboxes.append([job.id for job in jobs])

    def _checkpoint(self) -> None:
        self._call("UpdateJob", id=self._random.choice(self._jobs), checkpoint_at=time.time())

    def _look_up(self) -> None:
        self._call("GetJob", id=self._random.choice(self._jobs))

    def _fault(self) -> None:
        """Mostly one node fails or is drained, and now and then a rack. They come back 20 reports later."""
        node, chance = self._random_node(), self._random.random()
        if len(self._unhealthy) > 20:
            self._call("ReportNodes", "of nodes that are up", up=self._unhealthy.popleft())
            return
        if chance < 0.05:
            names = [f"r{node // NODES_PER_RACK}n[00-17]"]
            self._call("ReportNodes", "of a rack that is down", down=names)
        elif chance < 0.25:
            names = [node_name(node)]
            self._call("ReportNodes", "of a node that is drained", drained=names)
        else:
            names = [node_name(node)]
            self._call("ReportNodes", "of a node that is down", down=names)
        self._unhealthy.append(names)

    def _update_node(self) -> None:
        node = self._random_node()
        rack = node // NODES_PER_RACK
        name = self._random.choice([node_name(node), f"added{next(self._ids)}"])
        labels = {"pool": f"p{rack % POOLS}", "firmware": "new"}
        self._call("UpdateNodes", nodes=[pb.Nodes(names=[name], path=rack_path(rack), labels=labels)])

    def _answer_notice(self) -> None:
        while not self._notices.empty():
            job_id, generation = self._notices.get()
            if job_id not in self._ended:
                self._call("Vacate", id=job_id, generation=generation)
                return

    def _giant_arrives(self) -> None:
        self._giant = self._job(nodes=self._fleet.gang_nodes, priority=9)
        assert self._call("Place", "of a giant gang", job=self._giant).status == "preempting"

    def _giant_ends(self) -> None:
        assert self._call("Release", "of a giant gang", id=self._giant.id).released
        self._ended.add(self._giant.id)

    def _defragment(self) -> None:
        """Gathers the small holes that the queue leaves. `Plan` takes as long as it may, so it is not timed."""
        plan = self._stub.Plan(pb.PlanRequest(slice=4, budget_gpu_s=200_000, time_limit_s=1))
        assert plan.steps, plan.reason
        self._call("ApplyPlan", plan=plan)
