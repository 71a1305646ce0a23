"""Beside a real slurmctld."""

import tempfile
import time
from pathlib import Path

import grpc
import numpy as np
from harness import Timing, faster, heading, row
from mode import QUICK
from serving import fresh_id
from support import slurm
from support.havoc import Process

from rackfit.cluster import save
from rackfit.cluster.formats.slurm_writer import topology_conf
from rackfit.cluster.formats.snapshot_reader import read_snapshot
from rackfit.proto import scheduler_pb2 as pb
from rackfit.proto.scheduler_pb2_grpc import SchedulerStub


def _beside_slurm(racks: int, least: float | None, folder: Path) -> None:
    """The same jobs in the same order, each kept. Slurm has no slices, so rackfit is given none either."""
    # Slurm is several times slower where each rack's names have a prefix of their own, so all share one.
    nodes = [{"names": f"n[{r * 18:05}-{r * 18 + 17:05}]", "path": [f"b{r // 64}", f"r{r}"]} for r in range(racks)]
    cluster = read_snapshot({"nodes": nodes})
    topology, sizes = cluster.topology, np.random.default_rng(0).choice([1, 2, 4, 8, 16, 16, 32, 64, 128], 60).tolist()
    save(cluster, file := folder / "cluster.json")

    def racks_of(names) -> int:
        return len(set(topology.rack_of[topology.nodes_named(names)].tolist()))

    with slurm.Slurm(topology_conf(topology), topology.all_names()) as peer:
        ids = [peer.allocate(f"--nodes={size}", "--exclusive") for size in sizes]
        where = dict(line.split() for line in peer.run("squeue", "--noheader", "--format=%i %N").splitlines())
        theirs, their_racks = (
            Timing.of(list(peer.seconds_to_allocate().values())),
            [racks_of(where[job]) for job in ids],
        )
    seconds, placed = [], []
    with Process(file, "--planner", "off") as server, grpc.insecure_channel(server.address) as channel:
        stub = SchedulerStub(channel)
        for _ in range(200):  # Slurm's figure has no connecting in it either
            stub.Place(pb.PlaceRequest(job=pb.Job(id="warm", nodes=1, slice=1), dry_run=True))
        for size in sizes:
            request, start = (
                pb.PlaceRequest(job=pb.Job(id=fresh_id(), nodes=size, slice=1), request_id=fresh_id()),
                time.perf_counter(),
            )
            placed.append(stub.Place(request))
            seconds.append(time.perf_counter() - start)
    our_racks = [racks_of([name for one in job.slices for name in one.nodes]) for job in placed]
    name, ours = f"{topology.size:,} nodes", Timing.of(seconds)
    if least:
        faster(f"`Place`, {name}", ours, "slurmctld", theirs, least)
    else:
        row(f"`Place`, {name}", ours, f"slurmctld, {theirs.p50 * 1e3:.3g} ms", f"{theirs.p50 / ours.p50:.0f}× faster")
    worse = sum(ours > theirs for ours, theirs in zip(our_racks, their_racks, strict=True))
    row(
        f"racks used by {len(sizes)} jobs, {name}",
        sum(our_racks),
        f"slurmctld, {sum(their_racks)}",
        f"more for {worse} jobs",
        "never more",
        not worse,
    )


def run() -> None:
    heading("Slurm")
    if slurm.is_installed():
        with tempfile.TemporaryDirectory() as folder:
            _beside_slurm(256, None, Path(folder))
            if not QUICK:
                _beside_slurm(3472, 300, Path(folder))
    else:
        row("Slurm", f"not measured. {slurm.INSTALL}")
