"""Failover on 1M GPUs, and the fault test at length."""

import tempfile
import time
from pathlib import Path
from random import Random

from clusters import RACKS, cluster
from harness import Timing, heading, row
from mode import QUICK, rounds
from serving import fresh_id
from support.havoc import CLUSTER, Process, leader_of, witnessed
from support.postgres import Postgres

from rackfit.cluster import Job, save
from rackfit.cluster.formats.documents import dump
from rackfit.service import Client


def _failover(snapshot: Path, url: str) -> None:
    """From the signal until a client that knows both servers has its next placement."""
    with Process(snapshot, "--state", url) as first, Process("--state", url) as second:
        faults = {"`kill -9`": (Process.kill, Process.start), "SIGSTOP": (Process.freeze, Process.wake)}
        for name, (harm, heal) in faults.items():
            seconds = []
            with Client([first.address, second.address]) as client:
                for _ in range(rounds(5)):
                    for _ in range(500):
                        client.release(client.place(Job(id=fresh_id(), nodes=16)).id)
                    leader, start = leader_of([first, second]), time.perf_counter()
                    harm(leader)
                    assert client.place(Job(id=fresh_id(), nodes=16)).status == "placed"
                    seconds.append(time.perf_counter() - start)
                    heal(leader)
                    time.sleep(2)
            timing = Timing.of(seconds)
            row(f"failover after {name}", timing, "", "", "about 3 s", timing.p50 < 3.5)


def _kills(name: str, servers: list[Process], kills: int) -> None:
    random = Random(kills)
    with witnessed([server.address for server in servers], kills) as witnesses:
        for _ in range(kills):
            witnesses.make_progress()
            leader = leader_of(servers)
            time.sleep(random.uniform(0, 0.3))
            leader.kill()
            leader.start()
    checked = (
        f"{len(witnesses.told) + len(witnesses.released):,} answers and {len(witnesses.heard[0]):,} events checked"
    )
    row(f"{kills} kills, {name}", "", "", checked, "none lost, no GPU twice", True)  # or the check would have raised


def run() -> None:
    heading("Faults")
    with tempfile.TemporaryDirectory() as name, Postgres() as postgres:
        folder = Path(name)
        save(cluster(RACKS, 0.7), folder / "large.json")
        _failover(folder / "large.json", postgres.new_database())
        (small := folder / "small.json").write_text(dump(CLUSTER, as_json=True))
        with Process(small, "--state", folder / "state") as server:
            _kills("SQLite", [server], 3 if QUICK else 200)
        url = postgres.new_database()
        with Process(small, "--state", url) as first, Process(small, "--state", url) as second:
            _kills("PostgreSQL with a follower", [first, second], 3 if QUICK else 50)
