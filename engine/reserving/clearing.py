"""Telling the jobs on booked nodes to leave. An elastic job gives up slices, if that leaves it large enough."""

import math

import numpy as np
from msgspec.structs import replace

from rackfit.cluster.arrays import Int64s
from rackfit.cluster.closures import deadline_for, notice_times, starts_on
from rackfit.cluster.record import Record
from rackfit.engine import step_endings
from rackfit.engine.handovers import without_nodes, without_slices
from rackfit.engine.ledger import Ledger


def give_notices(ledger: Ledger) -> None:
    """To all that are due, in one batch."""
    due = ledger.agenda.take_due_jobs()
    for record in due:
        step_endings.call_off(ledger, record.id, "a node is reserved")
    told = [_with_notice(ledger, ledger.state.jobs[record.id]) for record in due]
    if noticed := [record for record in told if record.handover or record.held]:
        ledger.write("notice", noticed)
    if unstarted := [record for record in told if not record.handover and not record.held]:
        ledger.write("queued", [replace(record, generation=ledger.generation) for record in unstarted])


def _with_notice(ledger: Ledger, record: Record) -> Record:
    state, spec, held = ledger.state, record.spec, record.held
    assert held
    if spec.elastic:
        nodes = held.present().nodes
        starts = starts_on(state, spec, nodes)
        going = nodes[starts < math.inf][notice_times(record, starts[starts < math.inf]) <= state.now]
        slices = np.unique(held.slice_of()[np.isin(held.nodes, going)])
        is_kept = ~np.isin(held.slice_of(), slices)
        if held.roles is None:
            is_enough = int(is_kept.sum()) >= spec.min_nodes
        else:
            pods = np.bincount(held.roles[is_kept], minlength=len(spec.roles))
            is_enough = all(count >= role.min_pods for count, role in zip(pods, spec.roles, strict=True))
        if is_enough:
            return without_slices(ledger, record, slices.tolist(), "reserved")
    return without_nodes(ledger, record, "reserved")


def hurry_leavers(ledger: Ledger, nodes: Int64s) -> None:
    """Those that already have notice to leave some newly booked nodes must be gone by the start as well."""
    state, hurried = ledger.state, []
    for record in state.jobs_on(nodes, leavers_too=True) if state.fleet.totals["leaving_claims"].item() else ():
        handover = record.handover
        if handover and handover.leaving and handover.stage == "grace":
            deadline = deadline_for(state, record.spec, handover.leaving.nodes)
            if deadline < min(handover.deadline, state.now + record.spec.grace_s):
                hurried.append(replace(record, handover=replace(handover, deadline=deadline)))
    if hurried:
        ledger.write("notice", hurried)
