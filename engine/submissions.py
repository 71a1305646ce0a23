"""Jobs arriving and ending."""

import dataclasses
from collections.abc import Iterator, Mapping, Sequence

from msgspec.structs import replace

from rackfit.cluster import checks, new_input
from rackfit.cluster.closures import own_booking
from rackfit.cluster.errors import InputError, JobExistsError, quote
from rackfit.cluster.job import Job, Spec
from rackfit.cluster.limits import MAX_JOBS
from rackfit.cluster.record import Record
from rackfit.cluster.state import State
from rackfit.cluster.transaction import Transaction
from rackfit.engine import handovers
from rackfit.engine.admission import Decision, decide, packs_with, start, start_packed
from rackfit.engine.answers import JobState, job_state, show_nodes
from rackfit.engine.ledger import Ledger
from rackfit.engine.reasons import has_reason, reason, refusal_now
from rackfit.engine.schedule import schedule

_WORTH_PACKING = 4


def answer(ledger: Ledger, record: Record) -> JobState:
    state = ledger.state
    told = job_state(state.topology, record, state.revision)
    if has_reason(record):
        told.reason, told.never_fits, _ = reason(ledger, record)
    return told


def checked(ledger: Ledger, job: Job) -> Spec:
    state = ledger.state
    new_input.check_job(job)
    known = state.jobs.get(job.id) if isinstance(job.id, str) else None
    spec = state.specs.of(job, stored=known is not None and (job.gpus is None or job.nodes is None))
    if known and not _same(known, spec):
        raise JobExistsError(f"job {quote(job.id)} exists, and asks for something else. Release it or use another id.")
    if not known:
        check_reservation(state, job.id, spec)
    if not known and len(state.jobs) >= MAX_JOBS:
        raise InputError(f"the cluster has {MAX_JOBS:,} jobs, which is the limit")
    return spec


def check_reservation(state: State, job_id: str, spec: Spec) -> None:
    if spec.reservation and not own_booking(state, spec):
        whose = f"tenant {quote(spec.tenant)}" if spec.tenant else "a job with no tenant"
        raise InputError(
            f"job {quote(job_id)}: there is no reservation {quote(spec.reservation)} for {whose}", "reservation"
        )


def _same(known: Record, spec: Spec) -> bool:
    """As it is now or as it was submitted."""
    if known.spec == spec or not known.origin:
        return known.spec == spec
    nodes, min_nodes, priority = known.origin
    pairs = zip(known.spec.roles, spec.roles, strict=False)
    roles = tuple(role._replace(pods=asked.pods, min_pods=asked.min_pods) for role, asked in pairs)
    as_submitted = dataclasses.replace(known.spec, nodes=nodes, min_nodes=min_nodes, priority=priority, roles=roles)
    return len(roles) == len(known.spec.roles) and as_submitted == spec


def _new_record(ledger: Ledger, job_id: str, spec: Spec) -> Record:
    order, now = ledger.last_order + 1, ledger.state.now
    return Record(id=job_id, spec=spec, submitted_at=now, order=order, generation=ledger.generation)


def admit(ledger: Ledger, job_id: str, spec: Spec, queue: bool) -> bool:
    """Start or queue a new job. Returns False if it is neither."""
    record = _new_record(ledger, job_id, spec)
    decision = decide(ledger, record, ledger.gather)
    if not isinstance(decision, Decision) and not queue:
        return False
    ledger.last_order += 1
    if record.generation != ledger.generation:
        record = replace(record, generation=ledger.generation)
    if isinstance(decision, Decision):
        start(ledger, record, decision)
    else:
        needed_pass = ledger.needs_pass
        ledger.write("queued", [record])
        ledger.queue.list.note_failure(job_id, decision)
        # It has just been tried, and it changes nothing for the others unless it is the new head.
        ledger.needs_pass = needed_pass or ledger.queue.head() is record
    schedule(ledger)
    return True


def submit(ledger: Ledger, job_id: str, spec: Spec, queue: bool) -> JobState:
    if job_id in ledger.state.jobs or admit(ledger, job_id, spec, queue):
        return answer(ledger, ledger.state.jobs[job_id])
    return _unplaced(ledger, job_id, spec)


def _unplaced(ledger: Ledger, job_id: str, spec: Spec) -> JobState:
    refused = refusal_now(ledger, spec)
    told = job_state(ledger.state.topology, Record(id=job_id, spec=spec), ledger.state.revision)
    told.status, told.reason, told.never_fits = "unplaced", refused.reason, refused.never
    return told


def rehearse(ledger: Ledger, job_id: str, spec: Spec, queue: bool) -> JobState:
    """What `submit` would answer, with nothing changed."""
    state = ledger.state
    if job_id in state.jobs:
        return answer(ledger, state.jobs[job_id])
    with Transaction(state) as transaction:
        decision = decide(ledger, _new_record(ledger, job_id, spec), transaction.gather)
        if not isinstance(decision, Decision):
            told = _unplaced(ledger, job_id, spec)
            told.status = "queued" if queue else "unplaced"
            return told
    told = job_state(state.topology, Record(id=job_id, spec=spec), state.revision)
    told.status = "placed"
    show_nodes(told, state.topology, spec, decision.allocation)
    if found := decision.preemption:
        told.status, told.preempts = "preempting", tuple(record.id for record in found.evicts)
        told.shrinks = tuple(record.id for record, _ in found.shrinks)
    return told


def submit_all(ledger: Ledger, jobs: Sequence[Job], queue: bool) -> list[JobState]:
    """All are checked before any is placed."""
    specs: dict[str, Spec] = {}
    for i, job in enumerate(jobs):
        try:
            spec = checked(ledger, job)
            if specs.setdefault(job.id, spec) is not spec and specs[job.id] != spec:
                raise JobExistsError(f"job {quote(job.id)} is listed twice, asking for different things", "id")
        except InputError as error:
            error.at = (i, *error.at)
            raise
    state, told = ledger.state, dict[str, JobState]()
    for run in _runs(specs, state.jobs):
        started = start_packed(ledger, run) if len(run) >= _WORTH_PACKING else []
        schedule(ledger)
        for record in started:
            told[record.id] = job_state(state.topology, record, state.revision)
        for job_id, spec in run[len(started) :]:
            told[job_id] = submit(ledger, job_id, spec, queue)
    return [told[job.id] for job in jobs]


def _runs(specs: Mapping[str, Spec], known: Mapping[str, Record]) -> Iterator[list[tuple[str, Spec]]]:
    """Neighbouring new jobs that pack together."""
    run: list[tuple[str, Spec]] = []
    for job_id, spec in specs.items():
        if run and (job_id in known or run[-1][0] in known or not packs_with(run[-1][1], spec)):
            yield run
            run = []
        run.append((job_id, spec))
    if run:
        yield run


def release(ledger: Ledger, jobs: Sequence[tuple[str, int | None]]) -> list[bool]:
    """`jobs` are ids, each with the generation that it must have or None."""
    known, ending, released = ledger.state.jobs, dict[str, Record](), []
    for job_id, generation in jobs:
        record = known.get(job_id if isinstance(job_id, str) and job_id in known else checks.name("id", job_id))
        if ends := bool(record and generation in (None, record.generation) and job_id not in ending):
            ending[job_id] = known[job_id]
        released.append(ends)
    if ending:
        ledger.write("released", list(ending.values()))
        handovers.hand_on(ledger, ending)
    return released
