"""Writing and looking up claims. Each is in two chains: that of its node, and that of its job."""

from rackfit.cluster.arrays import Int64s
from rackfit.cluster.kernel.capacity import role_row, slice_size
from rackfit.cluster.kernel.compiling import compiled, inlined, inner
from rackfit.cluster.kernel.rows import Table
from rackfit.cluster.kernel.summaries import begin_write, end_write, touch
from rackfit.cluster.kernel.tables import (
    ALL_GPUS,
    IDLE,
    NO_CLAIM,
    NO_NODE,
    NO_OWNER,
    NO_RACK,
    NO_ROLE,
    NO_ROWS,
    ClaimRow,
    Fleet,
    JobRow,
    Standing,
)

# Bits for why a rank must wait.
FOR_ITS_GPUS, FOR_ITS_RACK, FOR_EVER, FOR_ITS_RESOURCES = 1, 2, 4, 8


@inlined
def _gpu_bits(indices: Int64s, start: int, count: int) -> int:
    if count == 0:
        return ALL_GPUS
    bits = 0
    for i in range(start, start + count):
        bits |= 1 << indices[i] if indices[i] >= 0 else 0
    return bits


@inlined
def _new_claim(fleet: Fleet, job: int) -> int:
    totals = fleet.totals[0]
    index = totals.first_unused_claim
    if index == NO_CLAIM:
        totals.highest_claim += 1
        index = totals.highest_claim
    else:
        totals.first_unused_claim = fleet.claims[index].next_of_job
    totals.claims += 1
    claim = fleet.claims[index]
    claim.job, claim.node, claim.next_of_job, claim.leaving, claim.gone = job, NO_NODE, NO_CLAIM, False, False
    return index


@inlined
def _give_back_resources(fleet: Fleet, claim: ClaimRow, times: int) -> None:
    if claim.role != NO_ROLE:
        row = role_row(fleet, claim)
        for resource in range(fleet.asks.shape[1]):
            if fleet.asks[row, resource]:
                fleet.amounts[IDLE, resource, claim.node] += times * fleet.asks[row, resource]


@inlined
def _attach(fleet: Fleet, index: int, node_id: int, gpus: int, role: int, leaving: bool) -> None:
    claim, node = fleet.claims[index], fleet.nodes[node_id]
    claim.node, claim.gpus, claim.role, claim.leaving = node_id, gpus, role, leaving
    _give_back_resources(fleet, claim, -1)
    before, after = NO_CLAIM, node.first_claim
    while after != NO_CLAIM and fleet.claims[after].gpus < gpus:
        before, after = after, fleet.claims[after].next_on_node
    claim.next_on_node = after
    if before == NO_CLAIM:
        node.first_claim = index
    else:
        fleet.claims[before].next_on_node = index
    fleet.totals[0].leaving_claims += leaving
    # A repair that shares a spare opens its other GPUs to ordinary jobs.
    touch(fleet, node, leaving or (fleet.spares > 0 and gpus != ALL_GPUS))


@inlined
def _detach(fleet: Fleet, index: int) -> None:
    claim = fleet.claims[index]
    if claim.node == NO_NODE:
        return
    node = fleet.nodes[claim.node]
    if node.first_claim == index:
        node.first_claim = claim.next_on_node
    else:
        before = node.first_claim
        while fleet.claims[before].next_on_node != index:
            before = fleet.claims[before].next_on_node
        fleet.claims[before].next_on_node = claim.next_on_node
    fleet.totals[0].leaving_claims -= claim.leaving
    _give_back_resources(fleet, claim, 1)
    claim.node = NO_NODE
    touch(fleet, node, True)


@inner
def _free_chain(fleet: Fleet, first: int) -> None:
    """The chain keeps its order among the unused rows, so that a large job finds them side by side again."""
    totals, index = fleet.totals[0], first
    while index != NO_CLAIM:
        claim = fleet.claims[index]
        _detach(fleet, index)
        totals.claims -= 1
        index = claim.next_of_job
        if index == NO_CLAIM:
            claim.next_of_job, totals.first_unused_claim = totals.first_unused_claim, first


@inlined
def _shuts_racks(job: JobRow) -> int:
    return int(job.exclusive and job.staying_claims + job.leaving_claims > 0)


@inlined
def _gives_way_sooner(old: JobRow, new: JobRow) -> bool:
    return (
        new.yields_above < old.yields_above
        or new.priority < old.priority
        or (new.steady and not old.steady)
        or new.droppable_nodes > old.droppable_nodes
        or (new.yields_to_head and not old.yields_to_head)
        or (old.unresponsive and not new.unresponsive)
    )


@inlined
def _prices_differ(old: JobRow, new: JobRow) -> bool:
    return (
        old.yields_above != new.yields_above
        or old.priority != new.priority
        or old.checkpoint_at != new.checkpoint_at
        or old.ends_at != new.ends_at
        or old.restart_s != new.restart_s
        or old.gpus != new.gpus
        or old.nodes != new.nodes
        or old.slice_nodes != new.slice_nodes
        or old.droppable_nodes != new.droppable_nodes
        or old.steady != new.steady
        or old.yields_to_head != new.yields_to_head
        or old.unresponsive != new.unresponsive
    )


@inlined
def _forget_standing(fleet: Fleet, standing: Standing) -> None:
    fleet.totals[0].jobs_in_excess -= standing.has_excess
    standing.owner, standing.share_rank, standing.excess_from_slice = NO_OWNER, 0, 0
    standing.has_excess = standing.unguaranteed = False


@compiled
def write_standings(fleet: Fleet, rows: Table[Standing]) -> None:
    """The racks of a job that may now give way to others count as improved."""
    begin_write(fleet)
    for i in range(len(rows)):
        row, old = rows[i], fleet.standings[rows[i].number]
        may_give_way = row.has_excess or row.unguaranteed or row.share_rank > 0
        index = fleet.chains[row.number].first_claim
        fleet.totals[0].jobs_in_excess += int(row.has_excess) - int(old.has_excess)
        fleet.standings[row.number] = row
        while index != NO_CLAIM:
            claim = fleet.claims[index]
            if claim.node != NO_NODE:
                touch(fleet, fleet.nodes[claim.node], may_give_way)
            index = claim.next_of_job
    end_write(fleet)


@compiled
def write_jobs(fleet: Fleet, rows: Table[JobRow], nodes: Int64s, gpu_indices: Int64s, roles: Int64s) -> None:
    """Give each job its new row and claims. Only the claims that differ from its present ones are touched.

    `nodes` has each job's staying claims and then its leaving ones, one job after another. `gpu_indices` has the GPUs
    of those claims in the same order, for the jobs that share nodes. `roles` has their `role`, for the jobs that take
    resources.
    """
    begin_write(fleet)
    first_node = first_gpu = first_role = 0
    for i in range(len(rows)):
        row = rows[i]
        number, old, chain = row.number, fleet.jobs[row.number], fleet.chains[row.number]
        sooner, repriced = _gives_way_sooner(old, row), _prices_differ(old, row)
        if row.order != old.order:  # the job has ended, and its number is free for another
            _forget_standing(fleet, fleet.standings[number])
        fleet.totals[0].exclusive_jobs += _shuts_racks(row) - _shuts_racks(old)
        fleet.jobs[number], takes_resources = row, row.roles_after != NO_ROWS
        _free_chain(fleet, chain.first_tentative)
        chain.first_tentative = NO_CLAIM

        previous, index = NO_CLAIM, chain.first_claim
        slice_index, first_of_slice, left_in_slice = -1, 0, 0
        for rank in range(row.staying_claims + row.leaving_claims):
            if index == NO_CLAIM:
                index = _new_claim(fleet, number)
                if previous == NO_CLAIM:
                    chain.first_claim = index
                else:
                    fleet.claims[previous].next_of_job = index
            claim, node, leaving = fleet.claims[index], nodes[first_node + rank], rank >= row.staying_claims
            gpus = _gpu_bits(gpu_indices, first_gpu + rank * row.shared_gpus, row.shared_gpus)
            role = roles[first_role + rank] if takes_resources else NO_ROLE
            if claim.node != node or claim.gpus != gpus or claim.role != role:
                _detach(fleet, index)
                claim.role = role
                if node != NO_NODE:
                    _attach(fleet, index, node, gpus, role, leaving)
            elif claim.leaving != leaving and node != NO_NODE:
                fleet.totals[0].leaving_claims += 1 if leaving else -1
                claim.leaving = leaving
                touch(fleet, fleet.nodes[node], True)
            elif repriced and node != NO_NODE:
                touch(fleet, fleet.nodes[node], sooner)
            if left_in_slice == 0:
                slice_index, first_of_slice, left_in_slice = slice_index + 1, index, slice_size(fleet, claim)
            claim.slice, claim.first_of_slice = slice_index, first_of_slice
            left_in_slice -= 1
            previous, index = index, claim.next_of_job

        _free_chain(fleet, index)
        if previous == NO_CLAIM:
            chain.first_claim = NO_CLAIM
        else:
            fleet.claims[previous].next_of_job = NO_CLAIM
        first_node += row.staying_claims + row.leaving_claims
        first_role += (row.staying_claims + row.leaving_claims) * takes_resources
        first_gpu += (row.staying_claims + row.leaving_claims) * row.shared_gpus
    end_write(fleet)


@compiled
def move_tentatively(fleet: Fleet, job: int, dropped: Int64s, leaving: Int64s, taken: Int64s, gpus: Int64s) -> None:
    """Until the job is next written, it is off `dropped`, has notice on `leaving`, and stays on `taken`.

    It must have no roles.
    """
    begin_write(fleet)
    for i in range(len(dropped) + len(leaving)):
        node = dropped[i] if i < len(dropped) else leaving[i - len(dropped)]
        index = fleet.nodes[node].first_claim
        while fleet.claims[index].job != job or fleet.claims[index].leaving:
            index = fleet.claims[index].next_on_node
        _detach(fleet, index)
        if i >= len(dropped):
            _attach(fleet, index, node, fleet.claims[index].gpus, fleet.claims[index].role, True)
    chain, shared_gpus = fleet.chains[job], fleet.jobs[job].shared_gpus
    role = NO_ROLE if fleet.jobs[job].roles_after == NO_ROWS else 1
    for rank in range(len(taken)):
        index = _new_claim(fleet, job)
        fleet.claims[index].next_of_job, chain.first_tentative = chain.first_tentative, index
        _attach(fleet, index, taken[rank], _gpu_bits(gpus, rank * shared_gpus, shared_gpus), role, False)
    end_write(fleet)


@inlined
def _list_once(fleet: Fleet, job: int, count: int) -> int:
    if fleet.chains[job].listed:
        return count
    fleet.chains[job].listed, fleet.found[count] = True, job
    return count + 1


@inlined
def _end_list(fleet: Fleet, count: int) -> int:
    for i in range(count):
        fleet.chains[fleet.found[i]].listed = False
    return count


@compiled
def find_jobs_on(fleet: Fleet, nodes: Int64s, leavers_too: bool) -> int:
    """Lists them in `fleet.found`, and returns how many they are."""
    count = 0
    for node in nodes:
        index = fleet.nodes[node].first_claim
        while index != NO_CLAIM:
            claim = fleet.claims[index]
            if leavers_too or not claim.leaving:
                count = _list_once(fleet, claim.job, count)
            index = claim.next_on_node
    return _end_list(fleet, count)


@inner
def _list_for_resources(fleet: Fleet, node_id: int, count: int) -> tuple[int, int]:
    """List the leavers who have a resource that is overdrawn on the node. Returns the count, and why to wait."""
    waits = 0
    for resource in range(fleet.asks.shape[1]):
        lacking, some_never_leave = -fleet.amounts[IDLE, resource, node_id], False
        index = fleet.nodes[node_id].first_claim if lacking > 0 else NO_CLAIM
        while index != NO_CLAIM:
            claim = fleet.claims[index]
            amount = fleet.asks[role_row(fleet, claim), resource] if claim.role != NO_ROLE else 0
            if claim.leaving and amount:
                count, waits = _list_once(fleet, claim.job, count), waits | FOR_ITS_RESOURCES
                some_never_leave |= fleet.jobs[claim.job].unresponsive
                lacking -= 0 if fleet.jobs[claim.job].unresponsive else amount
            index = claim.next_on_node
        waits |= FOR_EVER if some_never_leave and lacking > 0 else 0
    return count, waits


@compiled
def find_blockers(
    fleet: Fleet,
    job: int,
    exclusive: bool,
    for_resources: bool,
    nodes: Int64s,
    gpu_indices: Int64s,
    shared_gpus: int,
    waits: Int64s,
) -> int:
    """List in `fleet.found` the jobs that must leave before `job` can use `nodes`, and return how many they are.

    They are those with notice on the same GPUs, and those with notice in the same rack if either job is exclusive.
    `for_resources` adds those who have resources that it was promised; its claims must then be written. `waits` gets
    the reasons of each rank.
    """
    count, last_rack, rack_waits = 0, NO_RACK, 0
    for rank in range(len(nodes)):
        waits[rank] = 0
        if nodes[rank] == NO_NODE:
            continue
        node = fleet.nodes[nodes[rank]]
        rack = fleet.racks[node.rack]
        if node.rack != last_rack:
            last_rack, rack_waits = node.rack, 0
            may_clash = rack.leaving_nodes > 0 and (exclusive or rack.exclusive_nodes > 0)
            for place in range(rack.first, rack.first + rack.width if may_clash else rack.first):
                index = fleet.nodes[fleet.members[place]].first_claim
                while index != NO_CLAIM:
                    claim = fleet.claims[index]
                    leaver = fleet.jobs[claim.job]
                    if claim.leaving and claim.job != job and (exclusive or leaver.exclusive):
                        count = _list_once(fleet, claim.job, count)
                        rack_waits |= FOR_ITS_RACK | (FOR_EVER if leaver.unresponsive else 0)
                    index = claim.next_on_node
        waits[rank] = rack_waits
        if for_resources and node.leaving_claims:
            count, for_them = _list_for_resources(fleet, nodes[rank], count)
            waits[rank] |= for_them
        gpus = _gpu_bits(gpu_indices, rank * shared_gpus, shared_gpus)
        index = node.first_claim if node.leaving_claims else NO_CLAIM
        while index != NO_CLAIM:
            claim = fleet.claims[index]
            if claim.leaving and claim.gpus & gpus:
                count = _list_once(fleet, claim.job, count)
                waits[rank] |= FOR_ITS_GPUS | (FOR_EVER if fleet.jobs[claim.job].unresponsive else 0)
            index = claim.next_on_node
    return _end_list(fleet, count)
