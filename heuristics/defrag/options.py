"""Each rack's few ways to give slots: which pieces leave, and how much room is then left for others to arrive."""

import math
from collections.abc import Iterator
from typing import NamedTuple, cast

import numpy as np

from rackfit.cluster.arrays import Bools, Ints
from rackfit.cluster.capacity import of_type, requests_for, suited
from rackfit.cluster.holds import FOR_STANDBY
from rackfit.cluster.job import Spec
from rackfit.cluster.kernel.tables import IDLE
from rackfit.heuristics.defrag.scene import Piece, Scene

_MAX_TRIES = 256  # sets of pieces looked at for one rack and amount of room


class Goal(NamedTuple):
    size: int
    slots: int
    rest: int = 0  # a smaller slot that is wanted as well
    budget: float = math.inf
    spec: Spec | None = None  # of the job that the slots are for
    gpu_type: str = ""  # with `spec`
    racks: range | None = None

    @property
    def full(self) -> int:
        return self.slots + (self.rest > 0)

    def progress(self, slots: int, odd: int) -> int:
        return min(slots, self.slots) + min(odd, 1)


class Option(NamedTuple):
    rack: int
    slots: int
    odd: int  # 1 if it gives the smaller slot too
    bin: int  # nodes that may arrive
    pieces: tuple[Piece, ...]
    cost: float  # of the jobs that are one piece
    gangs: tuple[int, ...]  # the other jobs
    closes: tuple[int, ...]  # the bins of the shared nodes that it empties


class _Bundle(NamedTuple):
    """Pieces that must all leave for their nodes to be free."""

    cost: float
    opens: int  # nodes that it frees for the goal
    firm: int  # nodes that then stop counting against the spares
    pieces: tuple[Piece, ...]
    gangs: tuple[int, ...]
    closes: tuple[int, ...]


class Options:
    def __init__(self, scene: Scene, goal: Goal) -> None:
        self.scene, self.goal = scene, goal
        self.complete = True  # false if some rack had too many ways to list
        key = (goal.spec, goal.gpu_type)
        if key not in scene.cache:
            scene.cache[key] = _counts(scene, goal)
        self.good, usable, self.all_good, self.open, self.allowed, self.alone = cast(_Counts, scene.cache[key])
        home = range(scene.racks) if goal.racks is None else goal.racks
        racks = (usable[home.start : home.stop] >= (goal.rest or goal.size)).nonzero()[0] + home.start
        self._levels: dict[int, list[tuple[int, int, int]]] = {}
        self.all = [option for rack in racks.tolist() for option in self._of(rack)]

    def _levels_up_to(self, room: int) -> list[tuple[int, int, int]]:
        """The amounts of room worth having: slots, the odd one, and their nodes."""
        if room not in self._levels:
            goal = self.goal
            limit = (goal.spec and goal.spec.max_slices_per_rack) or goal.full
            self._levels[room] = [
                (slots, odd, nodes)
                for slots in range(min(room // goal.size, goal.slots) + 1)
                for odd in range(1 + (goal.rest > 0))
                if 0 < (nodes := slots * goal.size + odd * goal.rest) <= room and slots + odd <= limit
            ]
        return self._levels[room]

    def _of(self, rack: int) -> Iterator[Option]:
        scene = self.scene
        bundles = self._bundles(rack)
        opens, firm, free = self.open[rack], self.allowed[rack], scene.capacity[rack]
        for bundle in bundles:
            opens, firm = opens + bundle.opens, firm + bundle.firm
        if self.alone[rack]:
            if sum(piece.nodes for piece in scene.pieces_in[rack]) != scene.claims[rack]:
                return
            for slots, odd, _ in self._levels_up_to(min(opens, firm)):
                yield _option(rack, slots, odd, 0, bundles)
            return
        for slots, odd, nodes in self._levels_up_to(min(opens, firm)):
            spare_opens, spare_firm = opens - nodes, firm - nodes
            must = [b for b in bundles if b.opens > spare_opens or b.firm > spare_firm]
            if len(must) == len(bundles):
                yield _option(rack, slots, odd, min(spare_opens, spare_firm, free), must)
                continue
            may = [b for b in bundles if b.opens <= spare_opens and b.firm <= spare_firm]
            for leaving, room in self._choices(may, spare_opens, spare_firm, free):
                yield _option(rack, slots, odd, room, must + leaving)

    def _choices(self, bundles: list[_Bundle], opens: int, firm: int, free: int) -> list[tuple[list[_Bundle], int]]:
        """Sets of leavers in which each has a use, with the room for arrivals. Of like bundles, the cheapest leave."""
        if len(bundles) == 1:
            room, kept = min(opens, firm, free), min(opens - bundles[0].opens, firm - bundles[0].firm, free)
            return [([], kept), (bundles, room)] if kept < room else [([], kept)]
        alike: dict[object, list[_Bundle]] = {}
        for bundle in sorted(bundles, key=lambda bundle: -bundle.cost / (bundle.opens or 1)):
            shape = tuple((piece.reach, piece.size, piece.share) for piece in bundle.pieces)
            picky = any(piece.job in self.scene.shut for piece in bundle.pieces) and bundle.pieces[0].number + 1
            alike.setdefault((bundle.opens, bundle.firm, shape, bundle.gangs, picky), []).append(bundle)
        groups = list(alike.values())
        found: list[tuple[list[_Bundle], int]] = []
        stack: list[tuple[int, int, int, list[_Bundle]]] = [(0, opens, firm, [])]
        tries = 0
        while stack and tries < _MAX_TRIES:
            index, opens, firm, leaving = stack.pop()
            if index < len(groups):
                group = groups[index]
                for staying in range(len(group) + 1):
                    left = (opens - staying * group[0].opens, firm - staying * group[0].firm)
                    if min(left) >= 0:
                        stack.append((index + 1, *left, leaving + group[staying:]))
                continue
            tries, room = tries + 1, min(opens, firm, free)
            if all(min(opens - bundle.opens, firm - bundle.firm) < room for bundle in leaving):
                found.append((leaving, room))
        self.complete &= not stack
        return found

    def _bundles(self, rack: int) -> list[_Bundle]:
        scene, bundles, sharing = self.scene, [], []
        for piece in scene.pieces_in[rack]:
            job = piece.job
            spec = scene.records[job].spec
            if spec.gpus_per_node:
                sharing.append(piece)
                continue
            opens = firm = piece.nodes
            if not self.all_good[rack]:
                nodes = scene.nodes_of(piece)
                opens, firm = int(self.good[nodes].sum()), int(scene.whole[nodes].sum())
            cost, gangs = (0.0, (job,)) if scene.gang[job] else (scene.cost[job], ())
            bundles.append(_Bundle(cost, opens, 0 if spec.borrow else firm, (piece,), gangs, ()))
        return bundles + list(self._shared_bundles(sharing)) if sharing else bundles

    def _shared_bundles(self, pieces: list[Piece]) -> Iterator[_Bundle]:
        scene = self.scene
        claims, guaranteed = scene.claims_with_gpus, scene.state.column("guaranteed_claims")
        on: dict[int, list[Piece]] = {}
        for piece in pieces:
            for node in scene.nodes_of(piece).tolist():
                on.setdefault(node, []).append(piece)
        seen: set[int] = set()
        for start in on:
            if start in seen:
                continue
            nodes, members = [start], dict[int, Piece]()
            seen.add(start)
            for node in nodes:  # it grows, to all the nodes that these pieces tie together
                for piece in on[node]:
                    members[piece.number] = piece
                    nodes += (more := [other for other in scene.nodes_of(piece).tolist() if other not in seen])
                    seen.update(more)
            emptied = [node for node in nodes if claims[node] == len(on[node]) and scene.whole[node]]
            jobs = dict.fromkeys(piece.job for piece in members.values())
            yield _Bundle(
                sum(scene.cost[job] for job in jobs if not scene.gang[job]),
                int(self.good[emptied].sum()),
                int(np.count_nonzero(guaranteed[emptied])),
                tuple(members.values()),
                tuple(job for job in jobs if scene.gang[job]),
                tuple(scene.bin_of_node[node] for node in emptied if node in scene.bin_of_node),
            )


def _option(rack: int, slots: int, odd: int, room: int, bundles: list[_Bundle]) -> Option:
    cost = 0.0
    pieces: tuple[Piece, ...] = ()
    gangs: tuple[int, ...] = ()
    closes: tuple[int, ...] = ()
    for bundle in bundles:
        cost, pieces, gangs, closes = cost + bundle[0], pieces + bundle[3], gangs + bundle[4], closes + bundle[5]
    return Option(rack, slots, odd, room, pieces, cost, tuple(dict.fromkeys(gangs)) if gangs else (), closes)


_Counts = tuple[Bools, Ints, list[bool], list[int], list[int], list[bool]]


def _counts(scene: Scene, goal: Goal) -> _Counts:
    """The good nodes; and by rack, how many, whether all, how many are free, the policy's allowance, and whether
    it must be emptied to be of use."""
    good, width, spec = _good_nodes(scene, goal), scene.topology.width, goal.spec
    usable, is_open = scene.by_rack(good), scene.by_rack(good & scene.free)
    allowed, alone = (
        width if spec and spec.borrow else scene.allowed,
        scene.has_exclusive | bool(spec and spec.exclusive),
    )
    return good, usable, (usable == width).tolist(), is_open.tolist(), allowed.tolist(), alone.tolist()


def _good_nodes(scene: Scene, goal: Goal) -> Bools:
    """The nodes that a slot can be made of. Without a job to go by: those of each rack's commonest GPU type."""
    state, topology = scene.state, scene.topology
    good: Bools = scene.whole & (state.health == 0) & (state.column("holds") & FOR_STANDBY == 0)
    if goal.spec:
        nodes, good = good.nonzero()[0], np.zeros_like(good)
        for request in requests_for(state, goal.spec, types=[topology.type_codes[goal.gpu_type]]):
            fits = suited(state, request, nodes)
            for resource in request.amounts.nonzero()[0].tolist():  # no job that moves gives any back
                fits &= state.fleet.amounts[IDLE, resource, nodes] >= request.amounts[resource]
            good[nodes] = fits
    elif len(topology.gpu_types) > 1:
        counts = [scene.by_rack(good & of_type(state, gpu_type)) for gpu_type in topology.gpu_types]
        codes = np.array([topology.type_codes[gpu_type] for gpu_type in topology.gpu_types])
        good &= topology.type_of == codes[np.argmax(counts, axis=0)][topology.rack_of]
    return good
