"""What a server would plan for, unasked."""

from rackfit.cluster import Job
from rackfit.cluster.summary import slots_by_rack
from rackfit.engine.ledger import Ledger
from rackfit.engine.reasons import refusal_now
from rackfit.solver.requests import Wish


def wishes(ledger: Ledger) -> list[Wish]:
    """What moving jobs could help with now, most pressing first."""
    state = ledger.state
    head, floor, size = ledger.queue.head(), state.settings.planning.floor_slots, state.settings.slice
    found: list[Wish] = []
    if any(count > 0 and pool.nodes >= size for pool, count in state.standbys.lacking.items()):
        found.append({"refill": True})
    if head and refusal_now(ledger, head.spec).scattered:
        found.append({"jobs": [Job(id=head.id)]})
    if floor and slots_by_rack(state, size).sum() < floor:
        found.append({"slots": floor})
    return found if found and any(r.spec.movable and r.held and not r.awaiting for r in state.jobs.values()) else []
