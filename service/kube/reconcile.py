"""Bringing a gang's pods and its job into line. Each look starts afresh from both, so any may be cut short.

This file has what takes pods off their nodes, or nodes from a job. starting.py has what puts them on.
"""

import time
from contextlib import nullcontext, suppress
from dataclasses import replace

from rackfit.cluster import InputError, hostlist
from rackfit.engine import JobState, Notice
from rackfit.service.kube.annotations import gang_fields
from rackfit.service.kube.budgets import objection
from rackfit.service.kube.look import LATER_S, Look, Session
from rackfit.service.kube.memory import AVOID_S
from rackfit.service.kube.pod import LEFT_TO_KUEUE
from rackfit.service.kube.ranks import nodes_by_role, ranks_in_place
from rackfit.service.kube.starting import start_pods

_LINGER_S = 30  # for the pods of a group that a plan has moved to be made again
_FIRST_BACK_OFF = 1 / 8  # of the time that a pod has to bind. It doubles with each rollback.


def reconcile(session: Session, gang_id: str) -> None:
    if gang_id == LEFT_TO_KUEUE:
        session.writes.lift_gates(pod for pod in session.view.pods_of(gang_id) if not pod.terminating)
        return
    look = Look(session, gang_id)
    state = look.state
    session.view.set_stray(gang_id, bool(look.out) and not state)
    is_over = _is_over(look)
    if is_over and look.have_left(look.out):
        _end(look)
    elif state and state.notice:
        _obey(look, state, state.notice)
    elif is_over:
        look.again(LATER_S)  # their node may fail before its last pods end
    elif look.out and not state:
        _handle_stray(look)
    elif _has_sat_idle(look):
        look.release_job()
    elif not _roll_back_if_unbound(look):
        look.evict([pod for pod in look.out if pod.uid not in look.ranks])
        _protect(look)
        with session.repelling if any(pod.pod_affinity for pod in look.gated) else nullcontext():
            start_pods(look)


def _obey(look: Look, state: JobState, notice: Notice) -> None:
    """Whichever pods have no place once the notice is answered must go. Then it is answered."""
    is_step = notice.cause == "plan"
    afterwards = nodes_by_role(notice.moves_to, notice.moves_to_roles) if is_step else look.held
    staying = ranks_in_place(look.out, afterwards)
    leavers = [pod for pod in look.out if pod.uid not in staying]
    if is_step:
        if not any(pod.terminating for pod in leavers) and look.session.writes.objection_now(leavers):
            look.client.decline_step(look.gang_id, state.generation)
            return
        look.memory.lingers_until = time.monotonic() + _LINGER_S
    why = f"{notice.cause} for {notice.by}" if notice.by else notice.cause
    if not look.evict(leavers, "Evicting", f"it must leave its node ({why})") and look.gated:
        look.tell("Waiting", f"its gang must first leave its nodes ({why}). Lift the disruption budget that stops it.")
    if look.have_left(leavers):
        look.client.vacate(look.gang_id, state.generation)


def _is_over(look: Look) -> bool:
    """A job outlives its pods while their owner may make them again."""
    if look.gated or look.running:
        return False
    if look.state and look.owner and look.owner.will_make(look.gang_id):
        return False
    if (left_s := look.memory.lingers_until - time.monotonic()) > 0:
        look.again(left_s)
    return left_s <= 0


def _end(look: Look) -> None:
    session = look.session
    look.release_job()
    session.mirror.look_again_at_staying()
    session.view.set_stray(look.gang_id, False)
    session.view.owners.forget(look.gang_id)
    if (left_s := max(look.memory.avoided.values(), default=0) - time.monotonic()) > 0:
        look.again(left_s)  # its pods may come back, and must not go where they failed
    else:
        del session.memories[look.gang_id]


def _handle_stray(look: Look) -> None:
    """The server has lost the job. The gang runs on until it needs a new pod, and then starts again whole."""
    if look.running:
        look.tell("Unknown", "rackfit does not know this gang. It runs on, but is neither repaired nor moved.")
    if any(pod.waits_for_rackfit for pod in look.gated):
        look.evict(look.out)


def _has_sat_idle(look: Look) -> bool:
    """A gang whose pods do not all come back must not keep its nodes."""
    memory, now = look.memory, time.monotonic()
    if not look.state or look.state.status != "placed" or look.out:
        memory.unused_since = None
        return False
    memory.unused_since = memory.unused_since or now
    with suppress(InputError):  # after a restart, only the owner can tell
        memory.hold_s = gang_fields((), look.owner.annotations if look.owner else {}).get("hold_s", memory.hold_s)
    left_s = memory.unused_since + max(memory.hold_s, look.session.bind_timeout_s) - now
    look.again(left_s)
    return left_s <= 0


def _roll_back_if_unbound(look: Look) -> bool:
    """If kube-scheduler won't bind a pod that its gang began with, all start again. A later pod goes alone, and so
    does one whose gang a budget keeps from going.
    """
    session, memory, now = look.session, look.memory, time.time()
    unbound = [pod for pod in look.in_place if not pod.bound_to]
    if not (late := [pod for pod in unbound if now >= pod.released_at + session.bind_timeout_s]):
        if unbound:
            look.again(min(min(pod.released_at for pod in unbound) - now, 0) + session.bind_timeout_s)
        return False
    nodes = hostlist.compress(sorted({pod.node for pod in late}))
    has_begun = any(
        pod.bound_to and pod.released_at + session.bind_timeout_s < late[0].released_at for pod in look.in_place
    )
    goes_alone = memory.has_run or has_begun or bool(session.writes.objection_now(look.out))
    message = f"no pod was bound to {nodes} in time, so {'it' if goes_alone else 'the gang'} starts again"
    is_evicted = look.evict(late if goes_alone else look.out, "RolledBack", message)
    if is_evicted and time.monotonic() > memory.backs_off_until:  # or else this is the same failure, seen again
        for pod in [] if goes_alone and memory.failures else late:  # a running gang is not sent from node to node
            memory.avoid(pod.role, [pod.node], AVOID_S)
        back_off_s = min(session.bind_timeout_s * _FIRST_BACK_OFF * 2 ** min(memory.failures, 20), AVOID_S)
        memory.failures, memory.backs_off_until = memory.failures + 1, time.monotonic() + back_off_s
    return True


def _protect(look: Look) -> None:
    """A gang that its budgets would not let go whole is no victim. Once they would, `start_pods` asks as before."""
    if not objection(look.session.view.budgets_in(look.namespace), look.in_place):
        look.memory.is_protected = False
    elif not look.memory.is_protected:
        try:
            look.see(look.client.update_job(look.gang_id, preemptible=False, movable=False))
            look.memory.is_protected = True
            look.memory.asked = look.memory.asked and replace(look.memory.asked, preemptible=False, movable=False)
        except InputError as error:
            look.tell("Unprotected", f"a disruption budget covers it, but it may still be asked to leave: {error}")
