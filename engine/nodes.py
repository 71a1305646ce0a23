"""Node health, and nodes that come and go."""

import heapq
from collections.abc import Sequence

import numpy as np

from rackfit.cluster import new_input
from rackfit.cluster.arrays import NONE, Ints
from rackfit.cluster.errors import InputError, inside, quote
from rackfit.cluster.hostlist import Hostlist
from rackfit.cluster.occupancy import DOWN, DRAINED
from rackfit.cluster.record import Flaps
from rackfit.cluster.topology import Nodes, Topology, sort_into_racks
from rackfit.engine import plans, pools
from rackfit.engine.events import HealthChanged, NodesChanged
from rackfit.engine.gathering import give_up_if_taken
from rackfit.engine.handovers import start_if_ready
from rackfit.engine.ledger import Ledger


def _numbers(topology: Topology, field: str, names: Hostlist) -> list[int]:
    if not names:
        return []
    with inside(field):
        numbers: list[int] = topology.numbers(names).tolist()
        return numbers


def report(ledger: Ledger, down: Hostlist, drained: Hostlist, up: Hostlist) -> None:
    """`up` clears both marks, so a node that is also in `drained` ends up healthy but drained."""
    state = ledger.state
    topology, timing, now = state.topology, state.settings.timing, state.now
    lists = {"up": up, "down": down, "drained": drained}
    returned, failed, emptied = (dict.fromkeys(_numbers(topology, field, names)) for field, names in lists.items())
    if both := returned.keys() & failed.keys():
        raise InputError(f"node {quote(topology.names[min(both)])} is reported both down and up")
    health: dict[int, int] = {}
    flaps: dict[str, Flaps | None] = {}
    for node in returned | failed | emptied:
        name, before = topology.names[node], int(state.occupancy.health[node])
        after, history = before, state.flaps.get(name)
        recent = tuple(at for at in history.failed_at if at > now - timing.flap_window_s) if history else ()
        kept_out = history is not None and history.returns_at is not None
        if node in failed and (kept_out or not before & DOWN):
            after, flaps[name] = before | DOWN, Flaps((*recent, now)[-timing.flap_failures :])
        elif node in returned:
            after = DOWN if kept_out else 0
            if before & DOWN and not kept_out and timing.flap_hold_s and len(recent) >= timing.flap_failures:
                after, flaps[name] = DOWN, Flaps(recent, now + timing.flap_hold_s)
                heapq.heappush(ledger.node_timers, (now + timing.flap_hold_s, name))
        after |= DRAINED * (node in emptied)
        if after != before or name in flaps:
            health[node] = after
    if health:
        _set_health(ledger, np.array(list(health), np.intp), np.array(list(health.values()), np.uint8), flaps)
    if failed:
        ledger.damaged.update(record.id for record in state.records_of(state.occupancy.held[list(failed)]))


def let_back(ledger: Ledger, name: str) -> None:
    """A node that flapped has stayed up for long enough."""
    state = ledger.state
    flaps = state.flaps.get(name)
    if flaps and flaps.returns_at is not None and flaps.returns_at <= state.now:
        node = np.array([state.topology.number_of[name]])
        _set_health(ledger, node, state.occupancy.health[node] & DRAINED, {name: None})


def _set_health(ledger: Ledger, nodes: Ints, health: Ints, flaps: dict[str, Flaps | None]) -> None:
    state = ledger.state
    better = bool((state.occupancy.health[nodes] & ~health).any())
    ledger.commit([HealthChanged(ledger.generation, state.now, nodes, health, flaps, state.topology)])
    ledger.waiters.health_changed(better)
    pools.give_up(ledger, nodes[health != 0])
    if state.settings.spares.pooled and state.settings.spares.standby is None:
        ledger.pools_stale = ledger.stirred = True
    if state.applying:
        for record in state.records_of(state.occupancy.held[nodes[health != 0]]):
            if record.moving:
                plans.call_off(ledger, record, "a node is down or drained")
    ledger.stirred = ledger.stirred or better or state.gathering is not None
    if better and state.gathering and not len(state.gathering.nodes.nodes):
        ledger.gather(None)
    give_up_if_taken(ledger, nodes[health != 0] if state.gathering else NONE)


def update(ledger: Ledger, entries: Sequence[Nodes], remove: Hostlist, levels: Sequence[str]) -> None:
    """Removing a node that is not there, like putting one that is unchanged, does nothing."""
    state = ledger.state
    topology = state.topology
    if levels and tuple(levels) != topology.levels:
        if topology.size or state.jobs:
            raise InputError(
                f"levels can change only while the cluster is empty; they are {', '.join(topology.levels)}"
            )
        topology = Topology(levels)
        if state.settings.spares.level:
            topology.level("spares.level", state.settings.spares.level)
        for field in ("within", "slice_level"):
            if state.settings.defaults.get(field):
                topology.level(f"defaults.{field}", state.settings.defaults[field])
    for i, entry in enumerate(entries):
        with inside(f"nodes[{i}]", "nodes", i):
            new_input.check_node_labels(entry.labels)
    put = sort_into_racks(topology.levels, entries, state.settings.gpus_per_node)
    with inside("remove"):
        removed = topology.expand(remove)
    if both := set(removed).intersection(name for kinds in put.values() for name in kinds):
        raise InputError(f"node {quote(min(both))} is both in nodes and in remove")

    def differs(name: str, path: object, kind: object) -> bool:
        node = topology.number_of.get(name)
        return node is None or (topology.path_of(node), topology.kinds[topology.kind_of[node]]) != (path, kind)

    changed = {path: {n: kind for n, kind in kinds.items() if differs(n, path, kind)} for path, kinds in put.items()}
    removed = [name for name in dict.fromkeys(removed) if name in topology.number_of]
    names = (*(name for kinds in changed.values() for name in kinds), *removed)
    if not names and topology is state.topology:
        return
    topology = topology.changed({path: kinds for path, kinds in changed.items() if kinds}, removed)
    plans.cancel(ledger, "the nodes have changed")
    before = {record.id: record.held for record in state.jobs.values()}
    ledger.commit([NodesChanged(ledger.generation, state.now, topology, names)])
    ledger.reindex()
    bereft = [
        record._replace(generation=ledger.generation)
        for record in state.jobs.values()
        if record.held and record.held.has_lost and (old := before[record.id])
        if len(record.held.present().nodes) < len(old.present().nodes)
    ]
    if bereft:
        ledger.write("updated", bereft)
    start_if_ready(ledger, [state.jobs[job_id] for job_id in ledger.awaiting])
