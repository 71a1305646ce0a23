"""Finding room for a gang: a home for each bond, and in it the members one after another, the hardest first.

For one part the answer is exact. Several are bin packing, so the search is bounded: it tries the homes in turn, and
then starts again a number of times with other orders and other nodes. If that fails too, there may still be a way.
"""

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import islice

import numpy as np

from rackfit.cluster.allocation import LOST
from rackfit.cluster.arrays import Floats, Int64s, ranges, run_lengths
from rackfit.cluster.kernel.capacity import CLEARED, NOW, Outlook
from rackfit.cluster.kernel.tables import NO_NODE
from rackfit.cluster.topology import Topology
from rackfit.heuristics.kernel.pod_prices import add_harm
from rackfit.heuristics.kernel.pods import ANY_ROOM, LEFTOVERS, NODES_WITHOUT_GPUS, Pod, add_up_idle_gpus
from rackfit.heuristics.roles.cheapest import pick_cheapest
from rackfit.heuristics.roles.compact import pick_compactly
from rackfit.heuristics.roles.parts import (
    Bond,
    Gang,
    Part,
    Scope,
    all_gpus,
    all_resources,
    gpus_by_rack,
    gpus_in,
    outward,
)
from rackfit.heuristics.roles.rooms import domains_of, first_racks, homes_for
from rackfit.heuristics.roles.sketch import Pick, Sketch

# In units of Sketch.work, not in time, so that the same state always gives the same answer.
_WORK_ON_HOMES = 400_000
_WORK_ON_RETRIES = 200_000
_MOST_PLACES_TO_PRICE = 20_000
_MOST_ROLES_TO_SPARE = 4


def find(sketch: Sketch, gang: Gang, outlook: Outlook, scope: Scope) -> bool:
    """Add the gang to the sketch, or else leave that as it is."""
    if Search(sketch, outlook).place(gang, scope):
        return True
    if isinstance(gang, Part) or obstacle(sketch, gang, outlook, scope):
        return False
    retry = _Retry(sketch, outlook, gang)
    while retry.may_go_on():
        if retry.place(gang, scope):
            return True
        sketch.work += _WORK_ON_RETRIES // 100
    return False


def obstacle(sketch: Sketch, gang: Gang, outlook: Outlook, scope: Scope) -> tuple[Gang, Part] | None:
    """Proof that the gang does not fit: a bond or part in it, and a need of that which none of its homes can meet."""
    if isinstance(gang, Part):
        return None if len(homes_for(sketch, gang, outlook, scope.racks, -1)) else (gang, gang)
    for member in gang.members:
        if found := obstacle(sketch, member, outlook, scope):
            return found
    topology, racks = sketch.state.topology, scope.racks
    level = min(gang.level, topology.rack_level)
    for need in (*_needs(topology, gang), *all_resources(topology, gang)):
        if not len(racks := homes_for(sketch, need, outlook, racks, level)):
            return gang, need
    return None


def _needs(topology: Topology, bond: Bond) -> list[Part]:
    """Parts that must each fit in a home by themselves."""
    share_gpus = sum(part.gpus > 0 for part in bond.parts) > 1
    return [*all_gpus(topology, bond), *bond.parts] if share_gpus else list(bond.parts)


class Search:
    """One attempt, which takes the tightest homes and picks compactly. Its variants rank and pick in other ways."""

    homes_to_compare = 1
    gathers_roles = True  # a compact bond first tries domains that are smaller than it must keep to

    def __init__(self, sketch: Sketch, outlook: Outlook, near: int = LOST, work: int = _WORK_ON_HOMES) -> None:
        """Pods go as near as they can to the node `near`."""
        self.sketch, self.outlook, self.topology = sketch, outlook, sketch.state.topology
        self._near, self._most_work = near, sketch.work + work

    def may_go_on(self) -> bool:
        return self.sketch.work < self._most_work

    def place(self, gang: Gang, scope: Scope) -> bool:
        """Add it to the sketch, or else leave that as it is."""
        if isinstance(gang, Bond):
            return self._place_bond(gang, scope)
        kinds = gang.kinds
        if scope.only_node != NO_NODE:
            kinds = [pod._replace(only_node=scope.only_node) for pod in kinds]
        if pick := self.pick(gang, kinds, scope):
            self.sketch.push(pick)
        return pick is not None

    def pick(self, part: Part, kinds: Sequence[Pod], scope: Scope) -> Pick | None:
        sketch, near = self.sketch, self._near
        if near == LOST and not part.gpus and sketch.picks:
            near = sketch.picks[0].nodes.item(0)
        for room in self._rooms_for(part):
            pods = kinds if room == ANY_ROOM else [pod._replace(room=room) for pod in kinds]
            for racks, _ in outward(self.topology, scope, near if part.compact else LOST):
                if pick := best_of([pick_compactly(sketch, part, pod, self.outlook, racks) for pod in pods]):
                    return pick
        return None

    def _rooms_for(self, part: Part) -> tuple[int, ...]:
        """Pods with no GPUs keep out of the way of those with GPUs, where they can."""
        nodes_with_gpus = self.topology.hardware.total()
        if part.gpus or not nodes_with_gpus or self.outlook.kind not in (NOW, CLEARED):
            return (ANY_ROOM,)
        has_cpu_nodes = nodes_with_gpus < self.topology.size
        return (NODES_WITHOUT_GPUS, LEFTOVERS, ANY_ROOM) if has_cpu_nodes else (LEFTOVERS, ANY_ROOM)

    def _place_bond(self, bond: Bond, scope: Scope) -> bool:
        sketch, start, found = self.sketch, len(self.sketch.picks), list[list[Pick]]()
        for home, for_gpus in self.homes(bond, scope):
            if all(self.place(member, for_gpus if gpus_in(member) else home) for member in self.members(bond)):
                if self.homes_to_compare == 1:
                    return True
                found.append(sketch.picks[start:])
            sketch.rewind(start)
            if len(found) == self.homes_to_compare or not self.may_go_on():
                break
        sketch.push(*min(found, key=price_of, default=()))
        return bool(found)

    def members(self, bond: Bond) -> Sequence[Gang]:
        return bond.members

    def homes(self, bond: Bond, scope: Scope) -> Iterator[tuple[Scope, Scope]]:
        """Each comes with the part of it in which to try the members that have GPUs."""
        topology, with_gpus = self.topology, [member for member in bond.members if gpus_in(member)]
        if bond.compact and len(with_gpus) > 1 and self.outlook.kind in (NOW, CLEARED) and self.gathers_roles:
            fits_a_rack = gpus_in(bond) <= topology.widest * topology.most_gpus
            for level in range(topology.rack_level - (not fits_a_rack), bond.level, -1):
                tighter = bond._replace(level=level, parts=[part for part in bond.parts if part.gpus])
                for inner in islice(self._domains(tighter, scope), 2):
                    home_of = domains_of(topology, bond.level, scope.racks)
                    racks = scope.racks[home_of == domains_of(topology, bond.level, inner.racks[:1])]
                    yield scope._replace(racks=racks), inner
        for home in self._domains(bond, scope):
            yield home, home

    def _domains(self, bond: Bond, scope: Scope) -> Iterator[Scope]:
        """Those of the bond's level in which each of its needs fits. They are counted in ever larger batches."""
        topology, racks = self.topology, scope.racks
        if bond.level < 0 or scope.only_node != NO_NODE:
            yield scope
            return
        level = min(bond.level, topology.rack_level)
        starts = first_racks(topology, level, racks)
        sizes, order, batch_size = run_lengths(starts, len(racks)), self.ranked(bond, racks, starts), 4
        if len(order) and bond.level < topology.rack_level:  # a count would cost almost as much as trying
            yield Scope(racks[starts[order[0]] :][: sizes[order[0]]])
            order = order[1:]
        needs = _needs(topology, bond) if len(order) else []
        while len(order):
            batch, order, batch_size = order[:batch_size], order[batch_size:], 6 * batch_size
            in_order = np.sort(batch)
            left = racks[ranges(starts[in_order], sizes[in_order])]
            for need in needs:
                left = homes_for(self.sketch, need, self.outlook, left, level) if len(left) else left
            is_left = np.zeros(len(topology.racks), np.bool_)
            is_left[left] = True
            for home in batch[is_left[racks[starts[batch]]]].tolist():
                domain = racks[starts[home] : starts[home] + sizes[home]]
                yield from self._nodes(needs, domain) if bond.level > level else (Scope(domain),)

    def _nodes(self, needs: Sequence[Part], rack: Int64s) -> Iterator[Scope]:
        """The fullest first. Which nodes are left as spares depends on the role, so the spare rule comes later."""
        nodes = self.topology.nodes_in(rack)
        for need in needs:
            pods = (pod._replace(request=pod.request._replace(spares=0), together=need.pods) for pod in need.kinds)
            takers = {node for pod in pods for node in self.sketch.count_nodes(pod, self.outlook, rack)[0].tolist()}
            nodes = nodes[[node in takers for node in nodes.tolist()]]
        for node in nodes[self.sketch.state.column("idle_gpus")[nodes].argsort(kind="stable")].tolist():
            yield Scope(rack, node)

    def ranked(self, bond: Bond, racks: Int64s, starts: Int64s) -> Int64s:
        """The homes worth trying, best first. Home i has the racks from `starts[i]` on."""
        if self.outlook.kind != NOW or not len(racks):
            return np.arange(len(starts))
        topology, gpus = self.topology, gpus_in(bond)
        idle, whole = np.empty((2, len(starts)), np.int64)
        sliced, unit = gpus_by_rack(topology, bond)
        add_up_idle_gpus(self.sketch.state.fleet, racks, starts, unit if 2 * sliced > gpus else 1, idle, whole)
        homes = (idle >= gpus).nonzero()[0]
        if gpus <= topology.widest * topology.most_gpus:
            return homes[idle[homes].argsort(kind="stable")]
        # A large bond seldom fits in the scraps. So first come the homes whose free nodes will do, the tightest first.
        to_spare = whole[homes] - gpus
        return homes[np.lexsort((np.abs(to_spare), to_spare < 0))]


def best_of(picks: Sequence[Pick | None]) -> Pick | None:
    return min(filter(None, picks), key=lambda pick: pick.cost, default=None)


def price_of(picks: Sequence[Pick]) -> float:
    return sum(pick.cost[0] for pick in picks)


class _Retry(Search):
    """Orders are random. A part takes the places that cost the parts still to come least, give or take some noise."""

    gathers_roles = False

    def __init__(self, sketch: Sketch, outlook: Outlook, gang: Bond) -> None:
        super().__init__(sketch, outlook, work=_WORK_ON_RETRIES)
        self._parts, self._start, self._random = gang.parts, len(sketch.picks), np.random.default_rng(0)

    def members(self, bond: Bond) -> Sequence[Gang]:
        return [bond.members[i] for i in self._random.permutation(len(bond.members))]

    def ranked(self, bond: Bond, racks: Int64s, starts: Int64s) -> Int64s:
        return self._random.permutation(super().ranked(bond, racks, starts))

    def pick(self, part: Part, kinds: Sequence[Pod], scope: Scope) -> Pick | None:
        each = part.pods if not part.gpus else min(part.pods, self.topology.most_gpus)
        if len(scope.racks) * self.topology.widest * each > _MOST_PLACES_TO_PRICE:
            return super().pick(part, kinds, scope)
        for i in self._random.permutation(len(kinds)):
            pod = kinds[i]
            if pick := pick_cheapest(self.sketch, part, pod, self.outlook, scope.racks, partial(self._harm, part, pod)):
                return pick
        return None

    def _harm(self, part: Part, pod: Pod, nodes: Int64s, pods: Int64s) -> Floats:
        sketch, random = self.sketch, self._random
        placed = {part.role, *(pick.part.role for pick in sketch.picks[self._start :])}
        by_node, by_place = random.random(2) ** 3
        prices: Floats = by_node * random.random(len(nodes)).repeat(pods) + by_place * random.random(pods.sum())
        harm = np.empty(len(prices))
        for other in [other for other in self._parts if other.role not in placed][:_MOST_ROLES_TO_SPARE]:
            for its_pod in other.kinds:
                add_harm(sketch.state.fleet, sketch.tables, pod, its_pod, self.outlook, nodes, pods, harm)
                prices += harm * random.random() / other.pods
        return prices
