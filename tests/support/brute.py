"""The rules of placement in plain Python, by exhaustive search. It shares no code with the heuristics."""

from collections import Counter, defaultdict
from functools import cache


def holdings(state, allocation):
    """The (node, GPU) pairs of an allocation."""
    if allocation is None:
        return []
    return [
        (node, int(gpu))
        for rank, node in enumerate(allocation.nodes.tolist())
        if node >= 0
        for gpu in (range(state.topology.gpus[node]) if allocation.gpus is None else allocation.gpus[rank])
    ]


def occupants(state, gone=(), dropped=None, answered=lambda record: False):
    """By node: the GPUs in use and the records using them, without the `gone` jobs and the `dropped` slices."""
    busy, users = defaultdict(set), defaultdict(list)
    for record in state.jobs.values():
        held, handover = record.held, record.handover
        pairs = [] if record.id in gone else holdings(state, held)
        for index in (dropped or {}).get(record.id, ()):
            pairs = list(set(pairs) - set(holdings(state, held.only(held.ranks(index)))))
        if handover:
            pairs += holdings(state, handover.target) + ([] if answered(record) else holdings(state, handover.leaving))
        for node, gpu in pairs:
            busy[node].add(gpu)
            users[node].append(record)
    return busy, users


def suits(state, spec, node):
    topology = state.topology
    kind = topology.kind_of(node)
    return (
        spec.gpu_type in (None, kind.gpu_type)
        and set(spec.selector) <= set(kind.labels)
        and topology.names[node] not in spec.exclude
        and spec.node_gpus in (0, kind.gpus)
        and spec.gpus_per_node <= kind.gpus
    )


def due_as_spares(state):
    """The nodes that only leavers and movers keep in use, in the racks that have too few spares."""
    topology, used, staying = state.topology, set(), set()
    for record in (record for record in state.jobs.values() if not record.spec.borrow):
        leaving, target = (record.handover.leaving, record.handover.target) if record.handover else (None, None)
        staying |= {node for node, gpu in holdings(state, record.held) if gpu >= 0 and not target}
        used |= {node for part in (record.held, leaving, target) for node, gpu in holdings(state, part) if gpu >= 0}
    staying |= set(((topology.gpus == 0) | (state.column("outside_gpus") > 0)).nonzero()[0].tolist())
    in_rack, spares = Counter(topology.rack_of[list(used | staying)].tolist()), state.settings.spares.per_rack
    return {n for n in used - staying if in_rack[topology.rack_of[n]] > topology.width[topology.rack_of[n]] - spares}


def room(state, spec, gpu_type, taken, spares=None, owner=None):
    """By rack path: the most nodes that the job could be given there."""
    topology, (busy, users), rooms = state.topology, taken, {}
    spares = (0 if spec.borrow else state.settings.spares.per_rack) if spares is None else spares
    due = due_as_spares(state) if spares else ()
    for number, rack in enumerate(topology.racks):
        nodes = topology.nodes_of(number).tolist()
        pooled = {
            n for one in state.standbys.held.values() for n in one.nodes if n in nodes and not spec.borrow and not owner
        }
        others = [user for node in nodes for user in users[node]]
        at_home = (
            owner and spec.exclusive and any(topology.rack_of[n] == number for n, _ in holdings(state, owner.held))
        )
        if not at_home and ((spec.exclusive and (others or pooled)) or any(user.spec.exclusive for user in others)):
            continue
        usable = [
            node
            for node in nodes
            if suits(state, spec, node)
            and topology.kind_of(node).gpu_type == gpu_type
            and not state.health[node]
            and node not in pooled
            and topology.gpus[node] - len(busy[node]) >= (spec.gpus_per_node or topology.gpus[node])
            and not (owner and node in owner.held.nodes)
        ]
        counted = {node for node in nodes if any(not user.spec.borrow for user in users[node])}
        usable = [node for node in usable if not (node in counted and node in due)]
        joinable = len(counted.intersection(usable))
        rooms[rack.path] = joinable + max(0, min(len(usable) - joinable, len(nodes) - spares - len(counted)))
    return rooms


def fewest_top_domains(state, spec, taken=None):
    """Over every way to place the job's least size: the fewest top-level domains. None if there is no way."""
    taken = taken or occupants(state)
    full, rest = divmod(spec.min_nodes, spec.slice)
    best = []
    for gpu_type in state.topology.gpu_types:
        homes = defaultdict(Counter)
        for path, nodes in room(state, spec, gpu_type, taken).items():
            homes[path[: spec.within + 1]][path[: spec.slice_level + 1]] += nodes
        for domains in homes.values():
            ways = _ways(tuple(domains.items()), spec.slice, spec.max_slices_per_rack or 10**6, full, rest)
            best += map(len, ways)
    return min(best, default=None)


@cache
def _ways(domains, size, limit, full, rest):
    """The sets of top-level domains over which the slices can be spread."""
    if not full and not rest:
        return {frozenset()}
    if not domains:
        return set()
    (path, nodes), ways = domains[0], set()
    for slices in range(full + 1):
        for small in {0, rest}:
            if slices * size + small <= nodes and slices + bool(small) <= limit:
                used = {path[0]} if slices or small else set()
                ways |= {way | used for way in _ways(domains[1:], size, limit, full - slices, rest - small)}
    return ways


def check_constraints(state, record):
    """Everything that a job asked of its nodes."""
    topology, spec, held = state.topology, record.spec, record.held
    nodes = [node for node in held.nodes.tolist() if node >= 0]
    assert all(suits(state, spec, node) for node in nodes)
    assert len({topology.kind_of(node).gpu_type for node in nodes}) <= 1
    assert len({topology.path_of(node)[: spec.within + 1] for node in nodes}) <= 1
    slices = [[n for n in held.nodes[held.ranks(i)].tolist() if n >= 0] for i in range(len(held.sizes))]
    assert all(len({topology.path_of(node)[: spec.slice_level + 1] for node in one}) <= 1 for one in slices)
    assert set(held.sizes[:-1]) <= {spec.slice} and held.sizes[-1] <= spec.slice
    if spec.max_slices_per_rack:
        in_rack = Counter(topology.rack_of[one[0]] for one in slices if one)
        assert max(in_rack.values(), default=0) <= spec.max_slices_per_rack
    if spec.exclusive:
        racks = set(topology.rack_of[nodes].tolist())
        for other in state.jobs.values():
            assert other is record or racks.isdisjoint(topology.rack_of[n] for n, _ in holdings(state, other.held))
