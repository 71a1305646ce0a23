"""Keeping a gang's job like the gang: submitting it, and amending it as the gang scales, rolls or is annotated."""

from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from enum import Enum, auto
from functools import partial

from rackfit.cluster import InputError, Job, hostlist
from rackfit.service.kube.exclusions import exclusions
from rackfit.service.kube.gang import Correction, Gang, GangRole, revision_of
from rackfit.service.kube.look import LATER_S, Look
from rackfit.service.kube.request import Site, gpus_of, job_of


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


def request_of(look: Look, gang: Gang) -> Job:
    job = job_of(gang, site_of(look), exclusions(look, gang), look.memory.asked if look.in_place else None)
    if look.memory.failures:  # or a gang that can't bind would evict others for nothing, again and again
        job = replace(job, may_preempt=False)
    return replace(job, preemptible=False, movable=False) if look.memory.is_protected else job


def submit(look: Look, gang: Gang) -> None:
    """For a gang that does not run. A job that it has keeps its age and its nodes, if they will do.

    If not, that job is released, and the event of that brings the gang up again.
    """
    if look.state and _ask(look, gang) is not Answer.TAKEN:
        look.release_job()
    elif not look.state:
        look.session.mirror.sync()
        look.see(look.client.place(job := request_of(look, gang), queue=True))
        look.memory.asked = job


def amend(look: Look, gang: Gang, complete: Collection[str]) -> bool:
    """For a gang that runs. Only the roles in `complete` may grow. Returns False if its new pods can't join it."""
    if gang.lacks_a_role:
        return True  # the server would take that role's nodes away
    sizes = {role.name: _size_for_now(look, role, role.name in complete) for role in gang.roles}
    held = {role.name: len(look.held.get(role.name, ())) for role in gang.roles}
    try:
        answer = _ask(look, gang.resized(sizes))
    except InputError as error:  # a wrong size must not hold up the replacement of a pod
        answer = _ask(look, gang.resized(held))
        look.tell("Refused", f"{error}. The gang keeps the size that it has.")
    if answer is Answer.NOT_NOW:
        assert look.state
        look.tell("Waiting", f"job {look.gang_id} is {look.state.reason}")
        look.again(LATER_S)
        for smaller in _smaller_steps(gang, sizes, held):
            if (answer := _ask(look, gang.resized(smaller))) is Answer.TAKEN:
                break
    if answer is Answer.NOT_IN_PLACE:
        _start_again(look, gang)
    return answer is Answer.TAKEN


def abandon(look: Look, gang: Gang, ranks: Mapping[str, list[int]], nodes: Collection[str]) -> None:
    """Has these ranks repaired, off these nodes. If the gang's whole request can't be sent now, the nodes still are."""
    with suppress(InputError):
        if not gang.lacks_a_role and amend(look, gang, complete=()):
            look.client.update_job(look.gang_id, abandon=ranks)
            return
    if asked := look.memory.asked:
        excluded = sorted(look.session.mirror.known([*nodes, *hostlist.expand(asked.exclude or "")]))
        look.client.update_job(look.gang_id, abandon=ranks, exclude=excluded)
        look.memory.asked = replace(asked, exclude=excluded)


def _size_for_now(look: Look, role: GangRole, is_complete: bool) -> int:
    """A role gives up no rank that still runs: its owner chooses when those pods end, and in Ray's case which."""
    held, ranks = len(look.held.get(role.name, ())), _ranks_running(look, role)
    if role.size > held:
        return role.size if is_complete else held
    if role.is_interchangeable:
        return max(role.size, len({rank // role.step for rank in ranks}) * role.step)
    return held if max(ranks, default=-1) >= role.size else role.size


def _ranks_running(look: Look, role: GangRole) -> list[int]:
    return [look.ranks[pod.uid] for pod in role.pods if pod.uid in look.ranks]


def _smaller_steps(gang: Gang, sizes: Mapping[str, int], held: Mapping[str, int]) -> Iterator[dict[str, int]]:
    """Replicas that stand alone come one at a time, as room allows. The last step changes all but the growth."""
    no_growth = {name: min(size, held[name]) for name, size in sizes.items()}
    for role in gang.roles:
        if role.is_interchangeable and sizes[role.name] > held[role.name]:
            yield no_growth | {role.name: held[role.name] + role.step}
    yield no_growth


def _ask(look: Look, gang: Gang) -> Answer:
    """One try at having the server take the gang at just these sizes."""
    if not _can_stay(look, gang):
        return Answer.NOT_IN_PLACE
    if (job := request_of(look, gang)) == look.memory.asked:
        return Answer.TAKEN
    look.see(state := look.client.amend(job, drop=_ranks_to_drop(look, gang)))
    if state.refused:
        return Answer.NOT_IN_PLACE if state.never_fits else Answer.NOT_NOW
    look.memory.asked = job
    return Answer.TAKEN


def _can_stay(look: Look, gang: Gang) -> bool:
    """Whether every pod that runs still has the rank and the GPUs that its role would give it."""
    site, roles = site_of(look), {role.name: role for role in gang.roles}
    indexes = (pair for role in gang.roles if not role.is_interchangeable for pair in role.indexes.items())
    if any(index >= 0 and look.ranks.get(uid, index) != index for uid, index in indexes):
        return False
    running = {(pod.role, pod.demand) for pod in look.in_place}
    return all(name in roles and site.gpus_of(demand) == gpus_of(roles[name], site) for name, demand in running)


def _ranks_to_drop(look: Look, gang: Gang) -> dict[str, list[int]]:
    """Those of the last replicas that have no pod running, where a role of interchangeable ones shrinks."""
    drop = {}
    for role in gang.roles:
        held = len(look.held.get(role.name, ()))
        if role.is_interchangeable and 0 < role.size < held:
            busy = {rank // role.step for rank in _ranks_running(look, role)}
            idle = [rank for rank in range(held) if rank // role.step not in busy]
            drop[role.name] = idle[len(idle) - (held - role.size) :]
    return drop


def _start_again(look: Look, gang: Gang) -> None:
    """But only for a pod that waits for it. Until then, what runs is left in peace."""
    why = look.state.reason if look.state and look.state.refused else "its pods ask for other GPUs, roles or ranks"
    if not any(pod.waits_for_rackfit for pod in look.gated):
        look.tell("Deferred", f"the change waits until a pod is made anew, and then the whole gang starts again: {why}")
    elif len({revision_of(pod, look.session.view.owners) for role in gang.roles for pod in role.pods}) > 1:
        look.tell("Refused", f"this change needs the Deployment's strategy to be Recreate: {why}")
    else:
        written = {one.name: one.template for one in gang.owner.pod_sets} if gang.owner else {}
        real = {pod.member.role: pod.template for role in gang.roles for pod in role.pods}
        look.memory.corrected = {name: Correction(written.get(name), template) for name, template in real.items()}
        look.evict(look.out, "Restarting", f"the gang starts again, as it can't change so where it runs: {why}")
