"""`rackfit demo`: a real server in its own process, driven over gRPC. Every time shown is measured on the spot."""

import statistics
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

from rackfit.cli.output import as_hostlist, console, count, roles_text, victims, where
from rackfit.cli.plan_report import compared, gpu_hours
from rackfit.cluster import Job, generate, save
from rackfit.cluster.kernel import compiling
from rackfit.cluster.state import State
from rackfit.cluster.summary import summary
from rackfit.service import Client
from rackfit.service.process import running_server

T = TypeVar("T")

_SERVER = Job(
    id="serve",
    within="block",
    priority=5,
    roles=[
        {"name": "router", "pods": 1, "gpus": 0, "resources": {"cpu": 8}},
        {"name": "prefill", "pods": 8, "gpus": 2, "resources": {"cpu": 30, "memory": "200Gi"}, "within": "rack"},
        {"name": "decode", "pods": 32, "gpus": 4, "resources": {"cpu": 120}, "layers": [{"level": "rack", "size": 16}]},
    ],
)


def _timed(call: Callable[[], T]) -> tuple[T, float]:
    start = time.perf_counter()
    return call(), time.perf_counter() - start


def _say(seconds: float | None, what: str, outcome: str = "") -> None:
    shown = "" if seconds is None else f"{seconds:.1f} s" if seconds >= 1 else f"{seconds * 1000:.1f} ms"
    print(f"{shown:>9}  {what}" + f"\n{'':11}  {outcome}" * bool(outcome), flush=True)


def _heading(text: str) -> None:
    console.print(f"\n{text}", style="bold")


def run(racks: int) -> None:
    compiling.load_all()  # here, so that a first compilation is not counted in the server's start
    console.print(f"A cluster of {racks * 72:,} GPUs: {racks:,} NVL72 racks, 2 spare nodes in each", style="bold")
    with tempfile.TemporaryDirectory() as folder:
        path, start = Path(folder, "cluster.json"), time.perf_counter()
        save(generate(racks, spares="per-rack:2", resources={"cpu": 144, "memory": "900Gi"}), path)
        with running_server(path) as (address, _), Client(address) as client:
            _say(time.perf_counter() - start, f"made it, and started a server on {address}")
            _place(client, racks)
            _repair(client)
            _preempt(client, racks)
        _defragment(Path(folder, "fragmented.json"))
    print(
        "\nThe servers have stopped. Next: rackfit generate --fill 0.7 --out cluster.yaml; rackfit status cluster.yaml"
    )


def _place(client: Client, racks: int) -> None:
    _heading("Placing, over gRPC")
    times = [_timed(lambda: client.place(Job(id=f"small-{i}", nodes=16)))[1] for i in range(21)]  # noqa: B023
    _say(statistics.median(times), "one slice of 64 GPUs (the median of 21)", where(client.job("small-0").slices))
    job, seconds = _timed(lambda: client.place(Job(id="finetune", nodes=256, within="block", priority=5)))
    _say(seconds, "1,024 GPUs inside one block", where(job.slices))
    job, seconds = _timed(lambda: client.place(_SERVER))
    _say(seconds, "a server of three roles in one block, each pod with its CPUs and memory", roles_text(job.roles))
    sandboxes = [Job(id=f"sandbox-{i}", gpus=1) for i in range(min(1000, racks))]
    jobs, seconds = _timed(lambda: client.place_batch(sandboxes))
    nodes = {job.slices[0].nodes[0] for job in jobs}
    _say(seconds, f"{len(jobs):,} one-GPU jobs in one call", f"packed onto {count(len(nodes), 'node')}")
    gpus = min(200_000, racks // 4 * 64)
    job, seconds = _timed(lambda: client.place(Job(id="pretrain", gpus=gpus, priority=10)))
    blocks = {one.path[0] for one in job.slices}
    _say(seconds, f"a gang of {gpus:,} GPUs", f"{count(len(job.slices), 'slice')} in {count(len(blocks), 'block')}")
    job, seconds = _timed(lambda: client.place(Job(id="too-wide", nodes=1600, within="block")))
    _say(seconds, "a job that is refused", job.reason)


def _repair(client: Client) -> None:
    _heading("Nodes fail under the large gang")
    nodes = client.job("pretrain").slices[1].nodes
    for failed, what in (
        (nodes[3:4], "a spare takes its rank"),
        (nodes[4:8], "the spares are too few, so one slice moves"),
    ):
        (repair,), seconds = _timed(lambda: client.report_nodes(down=failed))  # noqa: B023
        _say(
            seconds,
            f"{as_hostlist(failed)} down: {what}",
            f"{repair.action}: slice {repair.slice} is {as_hostlist(repair.nodes)}",
        )
    client.vacate("pretrain", client.job("pretrain").generation)


def _preempt(client: Client, racks: int) -> None:
    _heading("The cluster is full, and an urgent job arrives")
    filler = client.place(Job(id="batch", nodes=racks * 16, min_nodes=16, priority=-1))
    _say(None, f"an elastic job takes the {len(filler.slices):,} free slots")
    job, seconds = _timed(lambda: client.place(Job(id="urgent", nodes=64, priority=20)))
    _say(seconds, f"256 GPUs at a higher priority: {job.status}", victims(job.preempts, job.shrinks))
    for victim in map(client.job, (*job.preempts, *job.shrinks)):
        assert victim.notice
        _, seconds = _timed(lambda: client.vacate(victim.id, victim.generation))  # noqa: B023
        job = client.job("urgent")
        _say(
            seconds,
            f"{victim.id} vacates {count(len(victim.notice.nodes), 'node')}",
            f"urgent is {job.status} on {where(job.slices)}",
        )


def _defragment(path: Path) -> None:
    _heading("On a second cluster, of 256 racks, churn has left holes")
    save(generate(256, fill=0.85), path)
    with running_server(path, "--planner", "off") as (address, _), Client(address) as client:
        slots = summary(State(client.snapshot()))["slots"]
        wanted = Job(id="research", nodes=16 * (slots + 8))
        job, seconds = _timed(lambda: client.place(wanted, queue=True))
        _say(seconds, f"a gang of {count(slots + 8, 'slice')} is {job.status}", job.reason)
        plan, seconds = _timed(lambda: client.plan(jobs=[wanted], time_limit_s=5))
        _say(
            seconds,
            f"CP-SAT plans {count(len(plan.steps), 'move')}",
            f"they lose {gpu_hours(plan.cost)}" + compared(plan),
        )
        events, start = client.watch(), time.perf_counter()
        client.apply_plan(plan)
        for event in events:
            if event.kind == "notice" and event.job:
                client.vacate(event.job.id, event.job.generation)
            elif event.kind == "plan_ended":
                break
        job = client.job(wanted.id)
        _say(
            time.perf_counter() - start,
            "each job vacates when told",
            f"research is {job.status} on {where(job.slices)}",
        )
