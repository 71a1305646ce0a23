"""Checks on what a call brings in: it must be small enough to work on, and readable once it is stored.

They are not applied to snapshots or journals, which may hold what an earlier release accepted.
"""

from collections.abc import Mapping, Sequence
from itertools import islice
from typing import TypeVar

from rackfit.cluster import checks, hostlist
from rackfit.cluster.errors import InputError, inside, quote
from rackfit.cluster.hostlist import Hostlist
from rackfit.cluster.job import Job
from rackfit.cluster.limits import (
    MAX_JOBS,
    MAX_LABEL_NAME_BYTES,
    MAX_LEVELS,
    MAX_NAME_CHARS,
    MAX_NODE_LABEL_BYTES,
    MAX_NODE_LABELS,
    MAX_PODS,
    MAX_ROLES,
    MAX_SELECTOR_BYTES,
    MAX_SELECTOR_LABELS,
)
from rackfit.cluster.plan import Plan, Step, units_of

T = TypeVar("T")


def check_job(job: Job) -> None:
    """Roles of the wrong shape are passed over here: making the job's Spec refuses them."""
    if job.selector is None and job.tenant is None and job.roles is None:
        return
    with inside(f"job {quote(job.id)}"):
        check_selector({} if job.selector is None else job.selector)
        check_key("tenant", job.tenant)
        for i, role in enumerate(islice(job.roles, MAX_ROLES) if isinstance(job.roles, Sequence) else ()):
            if isinstance(role, Mapping):
                with inside(f"role {quote(role['name'])}" if role.get("name") else f"roles[{i}]", "roles", i):
                    check_key("name", role.get("name"))
                    check_selector({} if role.get("selector") is None else role["selector"])


def check_selector(selector: object) -> None:
    _check_labels("selector", selector, MAX_SELECTOR_LABELS, MAX_SELECTOR_BYTES)


def check_node_labels(labels: object) -> None:
    _check_labels("labels", labels, MAX_NODE_LABELS, MAX_NODE_LABEL_BYTES)


def _check_labels(field: str, labels: object, most_labels: int, most_bytes: int) -> None:
    if not isinstance(labels, Mapping):
        raise InputError(f"{field} must map text to text, not {quote(labels)}", field)
    if len(labels) > most_labels:
        raise InputError(f"{field} has {len(labels):,} labels; the limit is {most_labels:,}", field)
    total_bytes = 0
    for name, value in labels.items():
        name_bytes = _utf8_bytes(field, name)
        if name_bytes > MAX_LABEL_NAME_BYTES or not name.isprintable():
            raise InputError(
                f"{field}: the name {quote(name)} must be at most {MAX_LABEL_NAME_BYTES} bytes of printable text", field
            )
        check_key(field, name)
        total_bytes += name_bytes + _utf8_bytes(field, value)
    if total_bytes > most_bytes:
        raise InputError(f"{field} has {total_bytes:,} bytes of text; the limit is {most_bytes:,}", field)


def _utf8_bytes(field: str, text: object) -> int:
    if not isinstance(text, str):
        raise InputError(f"{field} must map text to text, but has {quote(text)}", field)
    try:
        return len(text.encode())
    except UnicodeEncodeError:
        raise InputError(f"{field}: {quote(text)} is not valid Unicode", field) from None


def check_key(field: str, name: object) -> None:
    """For a name that a snapshot writes as the key of a mapping."""
    if name == "<<":
        raise InputError(f'{field}: "<<" is not allowed as a name, since YAML takes it to merge mappings', field)


def checked_count(names: Hostlist, limit: int) -> int:
    """How many names a hostlist has. One that is over `limit` is refused without reading it all."""
    if isinstance(names, Sequence) and not isinstance(names, str) and len(names) > limit:
        raise InputError(f"the list has {len(names):,} names; the limit is {limit:,}")
    most_chars = limit * (MAX_NAME_CHARS + 1)
    if (chars := hostlist.length(names)) > most_chars:
        raise InputError(f"the hostlist has {chars:,} characters; the limit is {most_chars:,}")
    return hostlist.count(names, limit)


def check_plan(plan: Plan, limit: int) -> None:
    """The values that are stored, whatever the state. `limit` is on the length of each list."""
    for field in ("slice", "slots_before", "slots_after"):
        checks.whole(field, getattr(plan, field), 0, 2**63 - 1)
    for field, ids in (("for_jobs", plan.for_jobs), ("waits_for", plan.waits_for)):
        for job_id in _listed(field, ids, MAX_JOBS):
            checks.name(field, job_id)
    _check_paths("keeps", plan.keeps, limit)
    _check_paths("empties", plan.empties, limit)
    for i, step in enumerate(plan.steps):
        with inside(f"step {i} (job {quote(step.job)})", "steps", i):
            _check_step(step, limit)
    check_exchanges(plan.steps)
    for i, reserve in enumerate(_listed("reserves", plan.reserves or (), limit)):
        with inside(f"reserves[{i}]"):
            checks.text("gpu_type", reserve.gpu_type)
            _check_path("path", reserve.path)
            _check_path("pool", reserve.pool)


def check_exchanges(steps: Sequence[Step]) -> None:
    ended = set[int]()
    for start, unit in units_of(steps):
        number, jobs = unit[0].exchange, set[str]()
        for i, step in enumerate(unit, start) if number else ():
            with inside(f"step {i} (job {quote(step.job)})", "steps", i):
                if number in ended:
                    raise InputError(f"the steps of exchange {number} must follow one another")
                if step.job in jobs:
                    raise InputError(f"exchange {number} has this job twice")
                if not step.moves:
                    raise InputError(f"it evicts or shrinks the job, so it can't be in exchange {number}")
            jobs.add(step.job)
        ended.add(number)


def _check_step(step: Step, limit: int) -> None:
    checks.name("job", step.job)
    checks.finite("cost", step.cost)
    checks.whole("exchange", step.exchange, 0, 2**63 - 1)
    most_ranks = max(limit, MAX_PODS) if len(step.gpu_indices) or not step.slices else limit  # pods share nodes
    for field, slices in (("before", step.before), ("slices", step.slices)):
        _listed(field, slices, most_ranks)
        with inside(field):
            checked_count(slices, most_ranks)
    _check_paths("clears", step.clears, limit)


def _check_paths(field: str, paths: Sequence[Sequence[str]], limit: int) -> None:
    for path in _listed(field, paths, limit):
        _check_path(field, path)


def _check_path(field: str, path: Sequence[str]) -> None:
    for name in _listed(f"a path in {field}", path, MAX_LEVELS):
        checks.name(field, name)


def _listed(field: str, items: Sequence[T], limit: int) -> Sequence[T]:
    if isinstance(items, str) or not isinstance(items, Sequence):
        raise InputError(f"{field} must be a list, not {quote(items)}")
    if len(items) > limit:
        raise InputError(f"{field} has {len(items):,} items; the limit is {limit:,}")
    return items
