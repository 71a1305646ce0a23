"""`rackfit slurm`."""

import os
import subprocess
import time
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

from rackfit.cli.jobs import place_all
from rackfit.cli.output import note
from rackfit.cli.source import Source, check_output, write_snapshot
from rackfit.cluster import InputError, load_plan
from rackfit.cluster.errors import inside, quote
from rackfit.cluster.formats import slurm_live, slurm_writer
from rackfit.cluster.formats.text import decode, read_text

T = TypeVar("T")


def _read(saved: Path | None, command: list[str], reader: Callable[[str], T]) -> T:
    with inside(str(saved or command[0])):
        if saved:
            return reader(read_text(saved))
        # A user's own defaults, such as SQUEUE_USERS, would hide jobs.
        env = {name: value for name, value in os.environ.items() if not name.startswith(("SINFO_", "SQUEUE_"))}
        try:
            result = subprocess.run(command, capture_output=True, env=env, timeout=300)
        except (OSError, subprocess.TimeoutExpired) as error:
            raise InputError(f"it can't be run: {error}. Give its saved output with --{command[0]}.") from None
        if result.returncode:
            raise InputError(f"it failed: {result.stderr.decode(errors='replace').strip()[-500:]}")
        return reader(decode(result.stdout))


def snapshot(source: Source, sinfo: Path | None, squeue: Path | None, as_json: bool) -> None:
    if source.out:
        check_output(source.out, *filter(None, (sinfo, squeue)))
    topology = source.read().topology
    nodes = _read(sinfo, slurm_live.SINFO, slurm_live.read_sinfo)
    jobs = _read(squeue, slurm_live.SQUEUE, slurm_live.read_squeue)
    write_snapshot(slurm_live.live_snapshot(topology, nodes, jobs, round(time.time()), note), source.out, as_json)


def place(source: Source, path: Path) -> int:
    states = place_all(source, path, queue=False)
    lines = [
        slurm_writer.nodelist_arguments([node for one in job.slices for node in one.nodes])
        if job.status == "placed"
        else ""
        for job in states
    ]
    if not all(lines):  # arguments for only some of the jobs would be taken for those of others
        for job in (job for job in states if job.status != "placed"):
            note(f"job {quote(job.id)} is {job.status}: {job.reason}")
        return 1
    print("\n".join(lines))
    return 0


def script(path: Path) -> None:
    plan = load_plan(path)
    with inside(str(path)):
        print(slurm_writer.plan_script(plan), end="")
    if plan.reserves:
        note("the script only moves jobs. Slurm holds no nodes back unless you reserve them.")
