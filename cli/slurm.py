"""`rackfit slurm`."""

import math
import os
import subprocess
import time
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

from rackfit.cli.output import note
from rackfit.cli.source import Source, check_output, write_snapshot
from rackfit.cluster import InputError, load_plan
from rackfit.cluster.errors import inside, quote
from rackfit.cluster.files import jobs_in
from rackfit.cluster.formats import slurm_live, slurm_writer
from rackfit.cluster.formats.slurm_blocks import Blocks
from rackfit.cluster.formats.slurm_script import plan_script
from rackfit.cluster.formats.text import decode, read_text
from rackfit.engine import Engine, JobState
from rackfit.service import Client, ServerError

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


def place(source: Source, path: Path, assume_blocks: bool) -> int:
    if source.out:
        check_output(source.out, path)
    with jobs_in(path) as jobs, source.opened(changing=True) as scheduler:
        with inside(source.name):
            blocks = _blocks(scheduler, assume_blocks)
        try:
            states = scheduler.place_batch(jobs, queue=False)
        except InputError as error:
            if error.at:  # jobs_in adds the file and the line
                raise
            raise InputError(f"{path}: {error}") from None
    if unplaced := [job for job in states if job.status != "placed"]:
        for job in unplaced:
            note(f"job {quote(job.id)} is {job.status}: {job.reason}")
        return 1  # arguments for only some of the jobs would be taken for those of others
    print("\n".join([_arguments(job, blocks, assume_blocks) for job in states]))
    return 0


def _blocks(scheduler: Engine | Client, assume_blocks: bool) -> Blocks | None:
    try:
        topology = scheduler.snapshot().topology
    except ServerError as error:
        if error.code != "PERMISSION_DENIED":
            raise
        if not assume_blocks:
            note("your role may not read the topology. If Slurm has blocks, add --blocks to get --segment.")
        return None
    return Blocks.of(topology) or (Blocks(topology, (topology.widest,)) if assume_blocks else None)


def _arguments(job: JobState, blocks: Blocks | None, assume_blocks: bool) -> str:
    slices = [one.nodes for one in job.slices]
    if job.roles:
        note(f"job {quote(job.id)}: Slurm is told its nodes, but not its roles. rackfit place shows where each goes.")
    segment = None
    if blocks:
        segment = blocks.segment_for(slices)
    elif assume_blocks:  # without the topology, each slice is taken to be in one block
        segment = math.gcd(*map(len, slices))
    if segment and segment < max(map(len, slices)):
        note(
            f"job {quote(job.id)}: no segment matches its slices, as segments are equal and each is in one block. "
            f"With --segment={segment} it gets these nodes, but Slurm knows nothing of the slices."
        )
    return slurm_writer.nodelist_arguments([node for nodes in slices for node in nodes], segment)


def script(path: Path, cluster: Source | None) -> None:
    plan = load_plan(path)
    topology = cluster.read().topology if cluster else None
    with inside(str(path)):
        print(plan_script(plan, topology, note), end="")
    if plan.reserves:
        note("the script only moves jobs. Slurm holds no nodes back unless you reserve them.")
