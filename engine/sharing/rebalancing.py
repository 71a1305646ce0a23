"""Fair shares between elastic jobs that already run. Without this, the first to grow would keep the cluster for good.

A job whose tenant has less than its share now has others' extra slices given notice, up to that share. It then grows
in its turn, as on any free room. Going by ranks alone would swing all the slices to and fro whenever those changed.
"""

import math

from rackfit.cluster.closures import Closure, leeway_of
from rackfit.cluster.holds import FOR_PLAN, FOR_QUEUE_HEAD
from rackfit.cluster.kernel.capacity import NO_QUOTA, UNGUARANTEED
from rackfit.cluster.kernel.tables import NO_OWNER
from rackfit.cluster.record import Record
from rackfit.engine.gathering import head_before
from rackfit.engine.handovers import give_notices
from rackfit.engine.ledger import Ledger
from rackfit.engine.sharing.charges import gpus_of_next_slice
from rackfit.engine.sharing.fair_share import Shares
from rackfit.heuristics.extend import any_node, requests_beside, shape_beside
from rackfit.heuristics.fit import most_slices
from rackfit.heuristics.kernel.prices import LOST_WORK
from rackfit.heuristics.rights import rights_by_priority
from rackfit.heuristics.victims import Preemption

_MOST_AT_ONCE = 16  # jobs that room is made for. The others have their turn when use is next aged.


def rebalance(ledger: Ledger) -> None:
    state = ledger.state
    if not (growing := [one for one in ledger.queue.growing() if not one.spec.roles and not one.spec.exclusive]):
        return
    gpus = state.gpus_by_tenant()
    shares, all_gpus, served = Shares(state.settings.tenants, gpus), sum(gpus.values()), 0
    leaving = (state.jobs[job_id].handover for _, job_id in ledger.job_timers if job_id in state.jobs)
    awaiting = {state.jobs[one.by].spec.tenant for one in leaving if one and one.by in state.jobs}
    for record in growing:
        tenant = record.spec.tenant
        if tenant in gpus and tenant not in awaiting and served < _MOST_AT_ONCE and state.jobs[record.id] is record:
            owed_gpus = shares.of_own_jobs(tenant) * all_gpus - gpus[tenant]
            if found := _slices_for(ledger, record, min(owed_gpus, ledger.quotas.terms_of(record.spec).headroom())):
                give_notices(ledger, found, record.id)
                awaiting.add(tenant)
                served += 1


def _slices_for(ledger: Ledger, record: Record, gpus: float) -> Preemption | None:
    """Extra slices of other jobs, which would let this one grow by up to so many GPUs."""
    state, spec, held = ledger.state, record.spec, record.held
    assert held
    allowed = int(gpus // max(gpus_of_next_slice(state, spec, held), 1))
    if (wanted := min((spec.nodes - len(held.nodes)) // spec.slice, allowed)) <= 0:
        return None
    account = ledger.quotas.terms_of(spec).account
    rights = rights_by_priority(state, spec)._replace(
        owner=account.owner if account else NO_OWNER,
        quota=UNGUARANTEED if account else NO_QUOTA,
        share_rank=float(ledger.quotas.share_ranks[spec.tenant]),
        only_lesser=True,
        only_extra_slices=True,
    )
    holds = FOR_PLAN | FOR_QUEUE_HEAD if head_before(ledger, record.id, spec) else FOR_PLAN
    closure = Closure(leeway_of(state, spec, record.started_at).wary)
    requests = requests_beside(state, record, any_node(held), holds, closure)
    shape = shape_beside(state, spec, held, wanted, spec.slice)
    if not (slices := min(most_slices(state, requests, shape, rights), wanted)):
        return None
    found = ledger.policy.choose_victims(state, requests, shape._replace(slices=slices), rights, LOST_WORK, math.inf)
    return found if isinstance(found, Preemption) and found.shrinks else None
