"""Giving a job that runs more slices, on free room. Those that it has stay as they are."""

import math

from msgspec.structs import replace

from rackfit.cluster.allocation import LOST, Allocation, in_role_order, joined
from rackfit.cluster.closures import Closure, closures_in_turn, leeway_of
from rackfit.cluster.holds import FOR_PLAN, FOR_QUEUE_HEAD
from rackfit.cluster.job import Spec
from rackfit.cluster.record import Record
from rackfit.engine.gathering import give_up_if_taken, head_before, is_gathering_for, room_for_head
from rackfit.engine.handovers import with_nodes
from rackfit.engine.ledger import Ledger
from rackfit.engine.sharing.charges import gpus_of_next_slice
from rackfit.heuristics.extend import any_node, place_near, requests_beside, shape_beside
from rackfit.heuristics.fit import most_slices
from rackfit.heuristics.roles.parts import Roles
from rackfit.heuristics.roles.place import more_pods
from rackfit.heuristics.victims import Shortfall


def grow(ledger: Ledger, record: Record, spec: Spec) -> Shortfall | None:
    """By as many slices as fit and as its tenant may have, towards the size in `spec`. None if it has grown.

    It does not grow at all, unless it then has the least size in `spec`.
    """
    held, record = record.held, replace(record, spec=spec)
    assert held
    head = head_before(ledger, record.id, spec)
    if head and not is_gathering_for(ledger, head.id):
        if isinstance(unhindered := _more(ledger, record, held, FOR_PLAN), Shortfall):
            return unhindered
        ledger.gather(room_for_head(ledger, head))
    if isinstance(more := _more(ledger, record, held, FOR_PLAN | FOR_QUEUE_HEAD if head else FOR_PLAN), Shortfall):
        return more
    grown = in_role_order(spec.roles, joined([held, more])) if spec.roles else joined([held, more])
    ledger.write("grown", [with_nodes(ledger, record, grown, None, "resized")])
    if not head:
        give_up_if_taken(ledger, more.nodes)
    return None


def _more(ledger: Ledger, record: Record, held: Allocation, holds: int) -> Allocation | Shortfall:
    state, spec = ledger.state, record.spec
    closures = closures_in_turn(state, spec, leeway_of(state, spec, record.started_at))
    if not (more := next(filter(None, (_more_under(ledger, record, held, holds, one) for one in closures)), None)):
        return Shortfall()
    topology = state.topology
    newly_shut = joined([held, more]).shut_gpus(topology) - held.shut_gpus(topology) if spec.exclusive else 0
    return Shortfall(blocked_by_quota=True) if newly_shut > max(ledger.quotas.terms_of(spec).headroom(), 0) else more


def _more_under(ledger: Ledger, record: Record, held: Allocation, holds: int, closure: Closure) -> Allocation | None:
    state, spec = ledger.state, record.spec
    headroom = math.inf if spec.exclusive else max(ledger.quotas.terms_of(spec).headroom(), 0)
    if spec.roles:
        return more_pods(Roles(state, spec, holds, state.number_of[record.id], closure), held, headroom)
    allowed = headroom / max(gpus_of_next_slice(state, spec, held), 1)
    if not (wanted := int(min((spec.nodes - len(held.nodes)) // spec.slice, allowed))):
        return None
    shape = shape_beside(state, spec, held, wanted, spec.slice)
    requests = requests_beside(state, record, any_node(held), holds, closure)
    slices = min(most_slices(state, requests, shape), shape.slices)
    if not slices or len(held.nodes) + slices * spec.slice < spec.min_nodes:
        return None
    present = held.present().nodes
    near = present.item(-1) if len(present) else LOST
    return place_near(state, ledger.policy.place, requests, shape._replace(slices=slices), near)
