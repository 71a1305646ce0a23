"""Keeping a gang's job like the gang: submitting it, and amending it as the gang scales, rolls or is annotated."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace
from enum import Enum, auto
from functools import partial

from rackfit.cluster import InputError, Job
from rackfit.service.kube.exclusions import exclusions
from rackfit.service.kube.gang import Gang, GangRole
from rackfit.service.kube.look import LATER_S, Look
from rackfit.service.kube.request import Form, Site, gpus_of, job_of


class Answer(Enum):
    TAKEN = auto()
    NOT_NOW = auto()  # for want of room to grow, most often
    NOT_IN_PLACE = auto()  # the gang would have to start again


def site_of(look: Look) -> Site:
    session, fleet = look.session, look.session.view.fleet
    return Site(
        levels=session.mirror.levels,
        widths=session.mirror.widths,
        slice=session.slice,
        tenant=look.state.tenant if look.state and look.in_place else fleet.tenant_of(look.namespace),
        gpus_of=partial(fleet.gpus_of, look.namespace),
    )


def request_of(look: Look, gang: Gang, *, default_slices: bool = True) -> Job:
    form = None
    if (state := look.state) and look.in_place:
        form = Form(has_roles=bool(state.roles), shares_nodes=bool(state.slices[0].gpus))
    job = job_of(gang, site_of(look), exclusions(look, gang), form, default_slices=default_slices)
    if look.memory.failures:
        job = replace(job, may_preempt=False)
    return replace(job, preemptible=False, movable=False) if look.memory.is_protected else job


def submit(look: Look, gang: Gang) -> None:
    """For a gang that does not run. A job that it has keeps its age and its nodes, if they will do."""
    if look.state and _amend(look, gang) is not Answer.TAKEN:
        look.release_job()
    elif not look.state:
        look.session.mirror.sync()
        look.see(look.client.place(job := request_of(look, gang), queue=True))
        look.memory.asked = job


def amend(look: Look, gang: Gang, complete: Collection[str]) -> bool:
    """For a gang that runs. Only the roles in `complete` may grow. Returns False if its new pods can't join it."""
    sizes = {role.name: _size_for_now(look, role, role.name in complete) for role in gang.roles}
    held = {role.name: len(look.held.get(role.name, ())) for role in gang.roles}
    try:
        answer = _amend(look, gang.resized(sizes))
    except InputError as error:  # a wrong size must not hold up the replacement of a pod
        answer = _amend(look, gang.resized(held))
        look.tell("Refused", f"{error}. The gang keeps the size that it has.")
    if answer is Answer.NOT_NOW:
        assert look.state
        look.tell("Waiting", f"job {look.gang_id} is {look.state.reason}")
        look.again(LATER_S)
        for smaller in _smaller_steps(gang, sizes, held):
            if (answer := _amend(look, gang.resized(smaller))) is Answer.TAKEN:
                break
    if answer is Answer.NOT_IN_PLACE:
        _start_again(look, gang)
    return answer is Answer.TAKEN


def _size_for_now(look: Look, role: GangRole, is_complete: bool) -> int:
    """A role gives up no rank that still runs: its owner chooses when those pods end, and in Ray's case which."""
    held, ranks = len(look.held.get(role.name, ())), _ranks_running(look, role)
    if role.size > held:
        return role.size if is_complete else held
    if role.is_interchangeable:
        return max(role.size, len({rank // role.replica_size for rank in ranks}) * role.replica_size)
    return held if max(ranks, default=-1) >= role.size else role.size


def _ranks_running(look: Look, role: GangRole) -> list[int]:
    return [look.ranks[pod.uid] for pod in role.pods if pod.uid in look.ranks]


def _smaller_steps(gang: Gang, sizes: Mapping[str, int], held: Mapping[str, int]) -> Iterator[dict[str, int]]:
    """Replicas that stand alone come one at a time, as room allows. The last step changes all but the growth."""
    no_growth = {name: min(size, held[name]) for name, size in sizes.items()}
    for role in gang.roles:
        if role.is_interchangeable and sizes[role.name] > held[role.name]:
            yield no_growth | {role.name: held[role.name] + role.replica_size}
    yield no_growth


def _amend(look: Look, gang: Gang) -> Answer:
    if not _keeps_its_gpus(look, gang):
        return Answer.NOT_IN_PLACE
    if (job := request_of(look, gang)) == look.memory.asked:
        return Answer.TAKEN
    drop = _ranks_to_drop(look, gang)
    state = look.client.amend(job, drop=drop)
    if state.refused and state.never_fits and look.in_place:  # slices that nobody asked for are not worth a restart
        state = look.client.amend(request_of(look, gang, default_slices=False), drop=drop)
    look.see(state)
    if state.refused:
        return Answer.NOT_IN_PLACE if state.never_fits else Answer.NOT_NOW
    look.memory.asked = job
    return Answer.TAKEN


def _keeps_its_gpus(look: Look, gang: Gang) -> bool:
    """Whether every pod that runs is still of a role of the gang, and has the GPUs that the role asks for."""
    site, roles = site_of(look), {role.name: role for role in gang.roles}
    running = {(pod.role, pod.demand) for pod in look.in_place}
    return all(name in roles and site.gpus_of(demand) == gpus_of(roles[name], site) for name, demand in running)


def _ranks_to_drop(look: Look, gang: Gang) -> dict[str, list[int]]:
    """Those of the last replicas that have no pod running, where a role of interchangeable ones shrinks."""
    drop = {}
    for role in gang.roles:
        held = len(look.held.get(role.name, ()))
        if role.is_interchangeable and 0 < role.size < held:
            busy = {rank // role.replica_size for rank in _ranks_running(look, role)}
            idle = [rank for rank in range(held) if rank // role.replica_size not in busy]
            drop[role.name] = idle[role.size - held :]
    return drop


def _start_again(look: Look, gang: Gang) -> None:
    """But only for a pod that waits for it. Until then, what runs is left in peace."""
    why = look.state.reason if look.state and look.state.refused else "its pods ask for other GPUs or roles"
    if not any(len(pod.gates) == 1 for pod in look.gated):
        look.tell("Deferred", f"the change waits until a pod is made anew, and then the whole gang starts again: {why}")
        return
    look.memory.stand_ins = {pod.member.role: pod.template for role in gang.roles for pod in role.pods}
    look.evict(
        look.out, "Restarting", f"the gang can't have what it now asks for where it runs, and starts again: {why}"
    )
