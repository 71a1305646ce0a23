"""Carrying out the remedies for a damaged job with roles. Its record changes once."""

import numpy as np
from msgspec.structs import replace

from rackfit.cluster.allocation import LOST, Allocation, in_role_order
from rackfit.cluster.arrays import NO_NODES
from rackfit.cluster.record import Record
from rackfit.engine.events import Mended
from rackfit.engine.handovers import give_notices, running_on, with_nodes, with_notices
from rackfit.engine.ledger import Ledger
from rackfit.engine.mending import lift_holds
from rackfit.heuristics.repair import failed_ranks
from rackfit.heuristics.roles.repair import Step, remedies


def mend_roles(ledger: Ledger, record: Record) -> list[Mended]:
    """What was done for each run of ranks."""
    state, before = ledger.state, record.held
    assert before and before.gpus is not None
    steps = remedies(state, record, lambda victims: with_notices(ledger, victims, record.id))
    stuck = [_told(record, step, before.only(step.ranks)) for step, _ in steps if step.action == "degraded"]
    if len(stuck) == len(steps) or (stuck and record.started_at is None):  # then it will start afresh
        return stuck

    nodes, gpus = before.nodes.copy(), before.gpus.copy()
    is_left, is_kept = np.zeros(len(nodes), np.bool_), np.ones(len(nodes), np.bool_)
    for step, pods in steps:
        is_left[step.ranks], is_kept[step.ranks] = step.action != "degraded", step.action != "shrink"
        if pods and pods.gpus is not None:
            nodes[step.ranks], gpus[step.ranks] = pods.nodes, pods.gpus
    leaving = running_on(ledger, record, before.only(is_left & ~failed_ranks(state, record)))
    after = Allocation(nodes, before.sizes, gpus, LOST in nodes, before.roles).only(is_kept)

    done = []
    for step, pods in steps:
        if pods:
            evicts, shrinks = give_notices(ledger, step.victims, record.id) if step.victims else ((), ())
            lift_holds(ledger, record, pods.nodes)
            done.append(_told(record, step, pods)._replace(evicts=evicts, shrinks=shrinks))
    dropped = [_told(record, step, None) for step, _ in steps if step.action == "shrink"]
    record = replace(record, awaiting=record.awaiting or any(step.waits for step, _ in steps))
    held = in_role_order(record.spec.roles, after)
    mended = with_nodes(ledger, record, held, leaving, "shrunk" if dropped else "moved")
    ledger.write_repairs(mended, done + dropped[::-1])  # so each rank means what it did
    return done + dropped + stuck


def _told(record: Record, step: Step, pods: Allocation | None) -> Mended:
    assert record.held
    role, ranks = record.spec.roles[step.role], step.ranks - record.held.ranks_of_role(step.role).start
    return Mended(
        slice=ranks.item(0) // (role.layers[-1].size if role.layers else 1),
        action=step.action,
        nodes=pods.nodes if pods else NO_NODES,
        gpus=pods.gpus[:, : role.gpus] if pods and pods.gpus is not None else None,
        role=role.name,
        ranks=tuple(ranks.tolist()),
    )
