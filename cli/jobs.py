"""The commands about jobs: `place`, `release`, `fail`, `jobs` and `explain`."""

from collections.abc import Sequence
from pathlib import Path

from rackfit.cli import output
from rackfit.cli.output import print_json, print_table
from rackfit.cli.source import Source, check_output
from rackfit.cluster import InputError
from rackfit.cluster.files import jobs_in
from rackfit.engine import JobState


def _detail(job: JobState) -> str:
    victims = output.victims(job.preempts, job.shrinks) if job.status == "preempting" else ""
    return "; ".join(filter(None, (output.where(job.slices), victims or job.reason)))


def _print_jobs(jobs: Sequence[JobState], as_json: bool) -> None:
    if as_json:
        print_json({"jobs": list(map(output.job_json, jobs))})
    elif not jobs:
        print("There are no jobs.")
    else:
        ranked = any(job.priority for job in jobs)
        rows = ((j.id, j.status, j.nodes, j.priority if ranked else "", j.tenant, _detail(j)) for j in jobs)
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
        print(f"Released {output.some(released, 10, ', ')}.")
    if unknown:
        output.note(f"there is no job {output.some(unknown, 10, ', ')}, so there was nothing to release")


def fail(source: Source, hostlist: str, as_json: bool) -> int:
    if not hostlist.strip():
        raise InputError("HOSTLIST is empty. Name the nodes that are down.")
    with source.opened(changing=True) as scheduler:
        repairs = scheduler.report_nodes(down=hostlist)
    if as_json:
        print_json({"repairs": list(map(output.repair_json, repairs))})
    elif not repairs:
        print("No job was damaged.")
    else:
        rows = (
            (r.job, r.slice, r.action, output.as_hostlist(r.nodes), output.victims(r.evicts, r.shrinks))
            for r in repairs
        )
        print_table(("job", "slice", "action", "nodes", "victims"), rows)
    return int(any(repair.action == "degraded" for repair in repairs))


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
    if as_json:
        print_json(output.job_json(job))
        return
    print(f"{job.id} is {job.status}" + f": {job.reason}" * bool(job.reason))
    if job.notice:
        print(f"It must leave {output.as_hostlist(job.notice.nodes)}.")
    rows = ((i, "/".join(one.path), output.slice_text(one)) for i, one in enumerate(job.slices))
    print_table(("slice", "domain", "nodes"), rows)
