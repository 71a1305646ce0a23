"""Where pieces can go: into a rack's bin, measured in nodes, or onto a shared node, measured in GPUs.

A bin is a count of a rack's nodes that are free or could be freed, and all its nodes do for all that it serves. So
arrivals need only add up. Most racks have one. A rack has more if its nodes don't count alike for everybody: as when
only some have a label, or an arrival may take the spares or must be alone there. A plan uses one bin of each rack.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from rackfit.cluster.arrays import Bools, Int64Grid, Int64s
from rackfit.cluster.capacity import allowances, due_as_spares
from rackfit.cluster.holds import FOR_STANDBY
from rackfit.cluster.kernel.tables import IDLE
from rackfit.heuristics.defrag.bundles import NO_BUNDLE, Bundles
from rackfit.heuristics.defrag.cutting import amounts_by_rank
from rackfit.heuristics.defrag.needs import Needs, suited_nodes
from rackfit.heuristics.defrag.pieces import Fate, Pieces

UNLIMITED = 1 << 20  # more nodes than any rack has


class Bin(NamedTuple):
    """Its room is the least of three: its free nodes, what the rules allow, and `most`."""

    rack: int
    serves: tuple[int, ...]  # reaches
    free: int
    allowed: int  # by the spare rule; far under 0 if an exclusive job is there
    frees: list[int]  # for each of the rack's bundles: what its leaving adds to `free`
    allows: list[int]  # and to `allowed`
    most: int = UNLIMITED
    nodes: frozenset[int] | None = None  # None: it has all that the rack could give

    @property
    def room(self) -> int:
        """Before any move."""
        return max(min(self.free, self.allowed, self.most), 0)


class SharedNode(NamedTuple):
    rack: int
    serves: tuple[int, ...]
    gpus: int  # idle
    amounts: Int64s  # idle, by resource
    node: int = -1  # -1 for a free node that a plan opens
    bin: int = -1  # from which it is then taken
    bundle: int = NO_BUNDLE  # that could free it


class Bins:
    def __init__(self, pieces: Pieces, bundles: Bundles, closed: Int64s) -> None:
        state, topology = pieces.state, pieces.topology
        self._pieces, self._bundles, self._by_rack = pieces, bundles, topology.count_by_rack
        whole = (topology.rack_of >= 0) & (topology.gpus > 0) & (state.column("outside_gpus") == 0)
        self._standby: Bools = state.column("holds") & FOR_STANDBY != 0
        usable = whole & (state.health == 0) & ~self._standby
        usable[closed] = False
        self._ends = np.array(
            [any(pieces.fates[p.job] is Fate.ENDS for p in one) for one in bundles.pieces] + [False], np.bool_
        )
        freed = bundles.freed_by != NO_BUNDLE
        # By node id:
        self.free: Bools = usable & (state.column("idle_gpus") == topology.gpus)
        self.offered: Bools = self.free | (usable & freed & ~self._ends[bundles.freed_by])  # to a piece that moves
        self._offered_later: Bools = self.free | (usable & freed)
        self.idle_amounts = self._amounts_once_freed()
        self._suited = {
            needs: suited_nodes(state, needs, self.idle_amounts)
            for needs in dict.fromkeys(reach.needs for reach in pieces.reaches)
        }
        # Racks between the same two ends of reaches are in the same reaches. They are a cell.
        ends = np.unique(
            [0, len(topology.racks), *(end for _, racks in pieces.reaches for end in (racks.start, racks.stop))]
        )
        self.cell_of: list[int] = np.arange(len(ends) - 1).repeat(np.diff(ends)).tolist()
        self._reaches_in: list[list[int]] = [[] for _ in ends]
        for number, (_, racks) in enumerate(pieces.reaches):
            for cell in range(*ends.searchsorted((racks.start, racks.stop))):
                self._reaches_in[cell].append(number)
        self._served: dict[tuple[int, tuple[bool, ...]], tuple[int, ...]] = {}

        self.all = self._first_bins(whole & freed & (state.column("guaranteed_claims") > 0) & ~self._standby)
        self.in_rack: list[list[int]] = [[rack] for rack in pieces.everywhere]  # a rack's first bin has its number
        self.is_exact = True  # false if some rack could take pieces in ways that none of its bins can
        for one in self._further_bins():
            self.in_rack[one.rack].append(len(self.all))
            self.all.append(one)
        self.shared = list(self._shared_nodes(usable)) if any(piece.shares for piece in pieces.all) else []
        self._fresh: dict[int, SharedNode] = {}

    def _amounts_once_freed(self) -> Int64Grid:
        pieces, freed_by = self._pieces, self._bundles.freed_by
        idle: Int64Grid = pieces.state.fleet.amounts[IDLE].copy()
        for job, record in enumerate(pieces.records):
            for piece in pieces.of_job[job] if record.spec.takes_resources else ():
                part = pieces.part_of(piece)
                part = part.only(freed_by[part.nodes] == self._bundles.of_piece[piece.number])
                np.add.at(idle.T, part.nodes, amounts_by_rank(pieces.state, record.spec, part))
        return idle

    def _serves(self, rack: int, does_for: tuple[bool, ...]) -> tuple[int, ...]:
        """The reaches that the rack is in, of those whose needs are met. `does_for` is in the order of `_suited`."""
        key = self.cell_of[rack], does_for
        if key not in self._served:
            met = {needs for needs, does in zip(self._suited, does_for, strict=True) if does}
            self._served[key] = tuple(n for n in self._reaches_in[key[0]] if self._pieces.reaches[n].needs in met)
        return self._served[key]

    def _first_bins(self, counts_as_used: Bools) -> list[Bin]:
        state, bundles, count = self._pieces.state, self._bundles, len(self._bundles.pieces)
        frees = np.bincount(bundles.freed_by[self.offered & ~self.free], minlength=count).tolist()
        allows = np.bincount(bundles.freed_by[counts_as_used], minlength=count)
        exclusive = self._by_rack(state.column("exclusive_claims").astype(np.int64))
        for rack in exclusive.nonzero()[0].tolist():
            for bundle in bundles.in_rack(rack):
                allows[bundle] += UNLIMITED * self._claims_of(bundle, only_exclusive=True)
        self._allows_later: list[int] = allows.tolist()
        allows_now = np.where(self._ends[:-1], 0, allows).tolist()
        free, allowed = self._by_rack(self.free).tolist(), (allowances(state) - UNLIMITED * exclusive).tolist()
        does_for = np.zeros((len(free), len(self._suited)), np.bool_)
        for column, (needs, suits) in enumerate(self._suited.items()):
            does_for[:, column] = (self._by_rack(self.offered & ~suits) == 0) & (not _has_own_bins(needs))
        rows = zip(map(tuple, does_for.tolist()), free, allowed, bundles.first, bundles.first[1:], strict=False)
        return [
            Bin(rack, self._serves(rack, does), free, allowed, frees[start:end], allows_now[start:end])
            for rack, (does, free, allowed, start, end) in enumerate(rows)
        ]

    def _claims_of(self, bundle: int, *, only_exclusive: bool = False) -> int:
        pieces = self._pieces
        counted = (
            p for p in self._bundles.pieces[bundle] if pieces.records[p.job].spec.exclusive or not only_exclusive
        )
        return sum(len(pieces.part_of(piece).nodes) for piece in counted)

    def _further_bins(self) -> Iterator[Bin]:
        topology, spares = self._pieces.topology, self._pieces.state.settings.spares.per_rack
        offered, known = self._by_rack(self.offered), set[Bin | tuple[object, ...]]()
        has_ending = np.diff(np.cumsum([0, *self._ends[:-1]])[self._bundles.first]) > 0
        for needs, suits in self._suited.items():
            nodes = suits & (self._offered_later if needs.can_wait else self.offered)
            counts = self._by_rack(nodes)
            if needs.alone:
                yield from self._bins_to_be_alone_in(needs, nodes, counts)
                continue
            more = spares * needs.takes_spares
            waits = has_ending & needs.can_wait
            for rack in (
                ((counts > 0) & ((counts != offered) | waits | (more > 0) | _has_own_bins(needs))).nonzero()[0].tolist()
            ):
                own = topology.nodes_of(rack)
                own = own[nodes[own]]
                key = rack, own.tobytes(), more, bool(waits[rack]), needs.most_in_rack and needs
                if key not in known:
                    self.is_exact &= not self.all[rack].serves and len(self.in_rack[rack]) == 1
                    known.add(key)
                    yield self._bin_of(rack, own, needs, more, bool(waits[rack]))

    def _bin_of(self, rack: int, nodes: Int64s, needs: Needs, more_allowed: int, waits: bool) -> Bin:
        first, bundles = self.all[rack], self._bundles.in_rack(rack)
        does_for = tuple(
            other == needs
            if needs.most_in_rack or _has_own_bins(other)
            else (other.takes_spares or not more_allowed) and (other.can_wait or not waits) and bool(suits[nodes].all())
            for other, suits in self._suited.items()
        )
        is_free = self.free[nodes]
        frees = np.bincount(self._bundles.freed_by[nodes[~is_free]] - bundles.start, minlength=len(bundles)).tolist()
        allows = self._allows_later[bundles.start : bundles.stop] if waits else first.allows
        most = needs.most_in_rack or UNLIMITED
        serves, allowed = self._serves(rack, does_for), first.allowed + more_allowed
        return Bin(rack, serves, int(is_free.sum()), allowed, frees, allows, most, frozenset(nodes.tolist()))

    def _bins_to_be_alone_in(self, needs: Needs, nodes: Bools, counts: Int64s) -> Iterator[Bin]:
        """Each has room for one, once every claim has left the rack."""
        state, topology = self._pieces.state, self._pieces.topology
        spares = 0 if needs.takes_spares else state.settings.spares.per_rack
        claims = self._by_rack(state.column("claims").astype(np.int64) + self._standby).tolist()
        is_large = (np.minimum(counts, topology.width - spares) >= needs.alone_nodes) & (counts > 0)
        does_for = tuple(other == needs for other in self._suited)
        for rack in is_large.nonzero()[0].tolist():
            bundles = self._bundles.in_rack(rack)
            allows = [0 if self._ends[one] and not needs.can_wait else self._claims_of(one) for one in bundles]
            if sum(allows) == claims[rack]:
                own = topology.nodes_of(rack)
                usable = frozenset(own[nodes[own]].tolist())
                yield Bin(
                    rack, self._serves(rack, does_for), 1, 1 - claims[rack], [0] * len(bundles), allows, 1, usable
                )

    def _shared_nodes(self, usable: Bools) -> Iterator[SharedNode]:
        """Only the GPUs that are idle now are offered."""
        state, topology = self._pieces.state, self._pieces.topology
        idle = state.column("idle_gpus")
        nodes = topology.in_order((usable & (state.column("guaranteed_claims") > 0) & (idle > 0)).nonzero()[0])
        nodes = nodes[state.fleet.racks["exclusive_nodes"][topology.rack_of[nodes]] == 0]
        nodes = nodes[~due_as_spares(state, nodes)]
        does_for = np.array(
            [suits[nodes] & (not _has_own_bins(needs)) for needs, suits in self._suited.items()]
        ).T.tolist()
        for node, does in zip(nodes.tolist(), does_for, strict=True):
            rack, amounts = topology.rack_of.item(node), state.fleet.amounts[IDLE, :, node]
            bundle = self._bundles.freed_by.item(node)
            yield SharedNode(rack, self._serves(rack, tuple(does)), idle.item(node), amounts, node, bundle=bundle)

    def nodes_of(self, number: int) -> list[int]:
        """Those of a bin that a piece may move onto, once they are free."""
        one = self.all[number]
        nodes = self._pieces.topology.nodes_of(one.rack)
        return [node for node in nodes[self.offered[nodes]].tolist() if one.nodes is None or node in one.nodes]

    def fresh_node(self, number: int) -> SharedNode:
        """What any node of a bin offers at least, if it is opened for sharing."""
        if number not in self._fresh:
            one, nodes = self.all[number], self.nodes_of(number)
            gpus = int(self._pieces.topology.gpus[nodes].min()) if nodes else 0
            amounts = self.idle_amounts[:, nodes or [0]].min(axis=1)
            self._fresh[number] = SharedNode(one.rack, one.serves, gpus, amounts, bin=number)
        return self._fresh[number]


def _has_own_bins(needs: Needs) -> bool:
    return needs.alone or needs.most_in_rack > 0
