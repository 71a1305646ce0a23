"""Node health, and nodes that come and go."""

import heapq
from collections.abc import Sequence

import numpy as np
from msgspec.structs import replace

from rackfit.cluster import new_input
from rackfit.cluster.arrays import Int64s, Ints
from rackfit.cluster.errors import InputError, inside, quote
from rackfit.cluster.hostlist import Hostlist
from rackfit.cluster.kernel.tables import DOWN, DRAINED
from rackfit.cluster.racks import Kind, Nodes, Path, sort_into_racks
from rackfit.cluster.record import Flaps
from rackfit.cluster.topology import RackChange, Topology
from rackfit.engine import pools, step_endings
from rackfit.engine.events import HealthChanged, NodesChanged
from rackfit.engine.gathering import give_up_if_taken
from rackfit.engine.handovers import start_if_ready
from rackfit.engine.ledger import Ledger
from rackfit.engine.node_details import give_up_what_is_spoilt


def _ids(topology: Topology, field: str, names: Hostlist) -> list[int]:
    if not names:
        return []
    with inside(field):
        nodes: list[int] = topology.nodes_named(names).tolist()
        return nodes


def report(ledger: Ledger, down: Hostlist, drained: Hostlist, up: Hostlist) -> None:
    """`up` clears both marks, so a node that is also in `drained` ends up healthy but drained."""
    state = ledger.state
    topology, timing, now = state.topology, state.settings.timing, state.now
    lists = {"up": up, "down": down, "drained": drained}
    returned, failed, emptied = (dict.fromkeys(_ids(topology, field, names)) for field, names in lists.items())
    if both := returned.keys() & failed.keys():
        raise InputError(f"node {quote(min(topology.names[list(both)]))} is reported both down and up")
    health: dict[int, int] = {}
    flaps: dict[str, Flaps | None] = {}
    for node in returned | failed | emptied:
        name, before = topology.names[node], state.health.item(node)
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
        after |= DRAINED if node in emptied else 0
        if after != before or name in flaps:
            health[node] = after
    if health:
        _set_health(ledger, np.array(list(health), np.int64), np.array(list(health.values()), np.uint8), flaps)
    if failed:
        ledger.damaged.update(record.id for record in state.jobs_on(np.array(list(failed), np.int64)))


def let_back(ledger: Ledger, at: float, name: str) -> None:
    """A node that flapped has stayed up for long enough."""
    state = ledger.state
    if name in state.flaps and state.flaps[name].returns_at == at:
        node = state.topology.ids.look_up([name])
        _set_health(ledger, node, state.health[node] & DRAINED, {name: None})


def _set_health(ledger: Ledger, nodes: Int64s, health: Ints, flaps: dict[str, Flaps | None]) -> None:
    state = ledger.state
    better, unhealthy = nodes[state.health[nodes] & ~health != 0], nodes[health != 0]
    ledger.commit([HealthChanged(ledger.generation, state.now, nodes, health, flaps, state.topology)])
    pools.give_up(ledger, unhealthy)
    if state.settings.spares.standby is None:
        pools.size_again(ledger)
    step_endings.call_off_steps_on(ledger, unhealthy, "a node is down or drained")
    ledger.agenda.look_at_shapes_on(unhealthy)
    if ledger.queue.list:
        _reconsider_the_head(ledger, better, unhealthy)


def _reconsider_the_head(ledger: Ledger, better: Int64s, worse: Int64s) -> None:
    gathering = ledger.state.gathering
    ledger.queue.nodes_changed(better)
    ledger.needs_pass = True
    if gathering and len(better) and not len(gathering.nodes):  # none was found for it, but now there may be some
        ledger.gather(None)
    give_up_if_taken(ledger, worse)


def update(ledger: Ledger, entries: Sequence[Nodes], remove: Hostlist, levels: Sequence[str]) -> None:
    """Removing a node that is not there, like putting one that is unchanged, does nothing."""
    state = ledger.state
    topology = state.topology
    if levels and tuple(levels) != topology.levels:
        if topology.size or state.jobs or state.reservations:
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

    def differs(name: str, path: Path, kind: Kind) -> bool:
        node = topology.node_named(name)
        return node is None or (topology.path_of(node), topology.kind_of(node)) != (path, kind)

    changed = {path: {n: kind for n, kind in kinds.items() if differs(n, path, kind)} for path, kinds in put.items()}
    removed = [name for name in dict.fromkeys(removed) if topology.node_named(name) is not None]
    names = (*(name for kinds in changed.values() for name in kinds), *removed)
    if names or topology is not state.topology:
        change = topology.change_for({path: kinds for path, kinds in changed.items() if kinds}, removed)
        _change_nodes(ledger, topology.changed(change), change, names)


def _change_nodes(ledger: Ledger, after: Topology, change: RackChange, names: tuple[str, ...]) -> None:
    """Only the jobs, steps and holds in the racks of the change are disturbed."""
    state, before = ledger.state, ledger.state.topology
    existing = np.array([node for node in map(before.node_named, names) if node is not None], np.int64)
    lost = state.lost_in(change)
    step_endings.call_off_steps_on(ledger, lost, "a node has changed")
    ledger.agenda.look_at_shapes_on(existing)
    if state.gathering and not len(state.gathering.nodes):
        ledger.gather(None)
    if nodes_come_or_go := len(lost) > 0 or len(existing) < len(names):
        give_up_if_taken(ledger, before.nodes_in(before.racks_at(rack.path for rack in change.old)))
    pools.give_up(ledger, lost)
    bereft, disturbed = state.jobs_on(lost), state.jobs_on(lost, leavers_too=True)

    ledger.commit([NodesChanged(ledger.generation, state.now, after, names, change)])
    if bereft:
        ledger.write("updated", [replace(state.jobs[record.id], generation=ledger.generation) for record in bereft])
        ledger.damaged.update(record.id for record in bereft)
    waiters = {waiter for record in disturbed for waiter in ledger.promises.waiters.get(record.id, ())}
    start_if_ready(ledger, waiters.union(record.id for record in bereft))
    give_up_what_is_spoilt(ledger, before, np.setdiff1d(existing, lost))
    in_racks = after.nodes_in(after.racks_at(rack.path for rack in change.new))
    ledger.needs_pass = True
    ledger.queue.nodes_changed(in_racks)
    if nodes_come_or_go:
        pools.size_again(ledger)
        if state.reservations:  # a reserved node may have come into the rack of an exclusive job
            ledger.agenda.look_at_jobs_near(in_racks)
    elif all(after.kind_of(node)._replace(used=()) == before.kind_of(node)._replace(used=()) for node in existing):
        return  # what a job counts for, and whether it could ever fit, do not depend on `used`
    sizes_changed = (before.most_gpus, before.even_gpus) != (after.most_gpus, after.even_gpus)
    if ledger.quotas.matter:
        sizes_changed |= ledger.quotas.nodes_changed(before, state.jobs_on(in_racks))
    if sizes_changed:
        ledger.queue.count_gpus_again()
