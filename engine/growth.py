"""Giving a job that runs more slices, on free room. Those that it has stay as they are."""

import math

from rackfit.cluster.allocation import LOST, Allocation, joined
from rackfit.cluster.closures import Closure, closures_in_turn, leeway_of
from rackfit.cluster.holds import FOR_PLAN, FOR_QUEUE_HEAD
from rackfit.cluster.record import Record
from rackfit.engine.gathering import give_up_if_taken, head_before, is_gathering_for, room_for_head
from rackfit.engine.handovers import with_nodes
from rackfit.engine.ledger import Ledger
from rackfit.engine.sharing.charges import gpus_of_next_slice
from rackfit.heuristics.completion import lacking, missing_ranks, with_ranks
from rackfit.heuristics.extend import any_node, place_near, requests_beside, shape_beside
from rackfit.heuristics.fit import most_slices
from rackfit.heuristics.roles.parts import Roles
from rackfit.heuristics.roles.place import more_pods
from rackfit.heuristics.victims import Shortfall


def grow(ledger: Ledger, record: Record) -> Shortfall | None:
    """By as many slices as fit and as its tenant may have. None if it has grown.

    `record` may have a new request, and is written only if it gets all the ranks that it then lacks.
    """
    held, spec = record.held, record.spec
    assert held
    head = head_before(ledger, record.id, spec)
    if head and not is_gathering_for(ledger, head.id):
        if isinstance(unhindered := _more(ledger, record, held, FOR_PLAN), Shortfall):
            return unhindered
        ledger.gather(room_for_head(ledger, head))
    if isinstance(more := _more(ledger, record, held, FOR_PLAN | FOR_QUEUE_HEAD if head else FOR_PLAN), Shortfall):
        return more
    grown = with_nodes(ledger, record, with_ranks(spec, held, more), None, "resized")
    ledger.write("notice" if grown.handover else "grown", [grown])  # another of its roles may have shrunk
    if not head:
        give_up_if_taken(ledger, more.nodes)
    return None


def _more(ledger: Ledger, record: Record, held: Allocation, holds: int) -> Allocation | Shortfall:
    state, spec = ledger.state, record.spec
    closures = closures_in_turn(state, spec, leeway_of(state, spec, record.started_at))
    if not (more := next(filter(None, (_more_under(ledger, record, held, holds, one) for one in closures)), None)):
        return Shortfall()
    added_gpus = state.charge_for(spec, joined([held, more])) - state.charged_gpus(state.jobs[record.id])
    return Shortfall(blocked_by_quota=True) if added_gpus > max(ledger.quotas.terms_of(spec).headroom(), 0) else more


def _more_under(ledger: Ledger, record: Record, held: Allocation, holds: int, closure: Closure) -> Allocation | None:
    state, spec = ledger.state, record.spec
    if any(lacking(spec, held)):
        return missing_ranks(state, ledger.policy.place, record, holds, closure)
    headroom = math.inf if spec.exclusive else max(ledger.quotas.terms_of(spec).headroom(), 0)
    if spec.roles:
        return more_pods(Roles(state, spec, holds, state.number_of[record.id], closure), held, headroom)
    allowed = headroom / max(gpus_of_next_slice(state, spec, held), 1)
    if not (wanted := int(min((spec.nodes - len(held.nodes)) // spec.slice, allowed))):
        return None
    shape = shape_beside(state, spec, held, wanted, spec.slice)
    requests = requests_beside(state, record, any_node(held), holds, closure)
    slices = min(most_slices(state, requests, shape), shape.slices)
    if not slices:
        return None
    present = held.present().nodes
    near = present.item(-1) if len(present) else LOST
    return place_near(state, ledger.policy.place, requests, shape._replace(slices=slices), near)
