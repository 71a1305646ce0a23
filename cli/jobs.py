"""The commands about jobs: `place`, `release`, `resize`, `jobs` and `explain`."""

import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from itertools import groupby
from pathlib import Path
from typing import TYPE_CHECKING

from rackfit.cli import output
from rackfit.cli.output import print_json, print_table
from rackfit.cli.source import Source, check_output
from rackfit.cluster import InputError
from rackfit.cluster.errors import some
from rackfit.cluster.files import jobs_in
from rackfit.cluster.reservations import worded
from rackfit.engine import Engine, ExpectedStart, JobState

if TYPE_CHECKING:
    from rackfit.service import Client


def _detail(job: JobState) -> str:
    victims = output.victims(job.preempts, job.shrinks) if job.status == "preempting" else ""
    return "; ".join(filter(None, (output.where_job(job), victims or job.reason)))


def _size(job: JobState) -> int | str:
    return output.count(job.nodes, "pod") if job.roles or (job.request and job.request.roles) else job.nodes


def _print_jobs(jobs: Sequence[JobState], as_json: bool) -> None:
    if as_json:
        print_json({"jobs": list(map(output.job_json, jobs))})
    elif not jobs:
        print("There are no jobs.")
    else:
        ranked = any(job.priority for job in jobs)
        rows = ((j.id, j.status, _size(j), j.priority if ranked else "", j.tenant, _detail(j)) for j in jobs)
        print_table(("job", "status", "nodes", "priority", "tenant", "where, or why not"), rows)


def place_all(source: Source, path: Path, queue: bool) -> list[JobState]:
    if source.out:
        check_output(source.out, path)
    with jobs_in(path) as jobs, source.opened(changing=True) as scheduler:
        try:
            states = scheduler.place_batch(jobs, queue=queue)
        except InputError as error:
            if error.at:
                raise
            raise InputError(f"{path}: {error}") from None
    return states


def place(source: Source, path: Path, queue: bool, as_json: bool) -> int:
    _print_jobs(states := place_all(source, path, queue), as_json)
    return int(any(state.status == "unplaced" for state in states))


def release(source: Source, ids: list[str], as_json: bool) -> None:
    with source.opened(changing=True) as scheduler:
        ended = scheduler.release_batch(ids)
    released = [job_id for job_id, done in zip(ids, ended, strict=True) if done]
    unknown = [job_id for job_id in ids if job_id not in set(released)]
    if as_json:
        print_json({"released": released, "unknown": unknown})
    elif released:
        print(f"Released {some(released, 10, ', ')}.")
    if unknown:
        output.note(f"there is no job {some(unknown, 10, ', ')}, so there was nothing to release")


def resize(source: Source, job_id: str, size: int, role: str, as_json: bool) -> int:
    with source.opened(changing=True) as scheduler:
        job = scheduler.resize(job_id, size, role=role)
    _print_jobs([job], as_json)
    return int(job.refused or job.reason.startswith("did not grow"))  # a server of 0.1.0 says so only in words


def list_all(source: Source, tenant: str | None, statuses: list[str], nodes: str | None, as_json: bool) -> None:
    with source.opened() as scheduler:
        jobs = scheduler.jobs(tenant=tenant, status=statuses, nodes=nodes or ())
    if not jobs and not as_json and (tenant is not None or statuses or nodes):
        print("There are no such jobs.")
    else:
        _print_jobs(jobs, as_json)


def explain(source: Source, job_id: str, as_json: bool) -> None:
    with source.opened() as scheduler:
        job = scheduler.job(job_id)
        is_waiting = job.started_at is None or not job.slices
        start = _expected_start(scheduler, job_id) if is_waiting and not job.never_fits else None
    if as_json:
        print_json(output.job_json(job) | {"expected_start": start and dataclasses.asdict(start)})
        return
    print(f"{job.id} is {job.status}" + f": {job.reason}" * bool(job.reason))
    if start:
        print(_start_text(start))
    if job.request and job.request.resources:
        print(f"On each node it takes {_resources_text(job.request.resources)}.")
    if job.request and job.request.beside:
        print(f"It sits in the same {job.request.beside['level']} as {job.request.beside['job']}.")
    if job.notice:
        print(f"It must leave {output.to_leave(job.notice)}.")
    if job.roles or (job.request and job.request.roles):
        print_table(("role", "each pod", "ranks", "domain", "nodes"), _role_rows(job))
    else:
        rows = ((i, "/".join(one.path), output.slice_text(one)) for i, one in enumerate(job.slices))
        print_table(("slice", "domain", "nodes"), rows)


def _expected_start(scheduler: "Engine | Client", job_id: str) -> ExpectedStart:
    """A server that is too busy or too old to say must not cost the user the rest of the explanation."""
    if isinstance(scheduler, Engine):
        return scheduler.expected_start(job_id)
    from rackfit.service import ServerError

    try:
        return scheduler.expected_start(job_id)
    except ServerError as error:
        return ExpectedStart(reason=f"the server gave none ({error})")


def _start_text(start: ExpectedStart) -> str:
    if start.at is None:
        return f"It has no expected start: {start.reason}."
    when = f"in {output.span_text(start.wait_s)}, at {worded(start.at)}" if start.wait_s else "now"
    return f"It should start {when}" + (f"; {start.reason}." if start.reason else ".")


def _resources_text(resources: Mapping[str, object]) -> str:
    return ", ".join(f"{quantity} {name}" for name, quantity in resources.items())


def _role_rows(job: JobState) -> Iterator[tuple[str, ...]]:
    """A row for each run of a role's ranks in one rack."""
    rack_of = {node: "/".join(one.path) for one in job.slices for node in one.nodes}
    asked = {role["name"]: role for role in (job.request and job.request.roles) or ()}
    for name in job.roles or asked:
        title, needs, first = name, "", 0
        if role := asked.get(name):
            parts = (output.count(role["gpus"], "GPU"), _resources_text(role.get("resources", {})))
            needs = ", ".join(filter(None, parts))
            if not job.roles:
                yield name, needs, _ranks_text(0, role["pods"]), "", ""
        for rack, run in groupby(job.roles.get(name, ()), rack_of.get):
            nodes = list(run)
            yield title, needs, _ranks_text(first, len(nodes)), rack or "", output.pods_text(nodes)
            title, needs, first = "", "", first + len(nodes)


def _ranks_text(first: int, pods: int) -> str:
    return f"{first}-{first + pods - 1}" if pods > 1 else str(first)
