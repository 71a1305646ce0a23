"""Choosing victims for a gang with roles, for the least lost work.

Each place for a pod is priced by its share of the victims who are in its way, and the gang takes the cheapest. Those
whom it then does not need are spared, and it is placed again, compactly, in the room that the rest leave.
"""

import math
from collections.abc import Sequence
from functools import partial

import numpy as np

from rackfit.cluster.allocation import gpu_columns, in_role_order
from rackfit.cluster.arrays import Floats, Int64s
from rackfit.cluster.capacity import AS_IT_IS
from rackfit.cluster.kernel.capacity import CLEARED, Outlook
from rackfit.heuristics.kernel.pod_prices import price_by_victims
from rackfit.heuristics.kernel.pods import Pod
from rackfit.heuristics.kernel.prices import WAITING_TIME
from rackfit.heuristics.roles.cheapest import pick_cheapest
from rackfit.heuristics.roles.compact import pick_compactly
from rackfit.heuristics.roles.evicting import Victims, supposed_gone, victims_of
from rackfit.heuristics.roles.parts import Bond, Gang, Part, Roles, Scope, everywhere, gpus_in
from rackfit.heuristics.roles.search import Search, best_of, find
from rackfit.heuristics.roles.shortlist import estimate, prices_of_domains, shortlist
from rackfit.heuristics.roles.sketch import Pick, Sketch
from rackfit.heuristics.victims import Preemption

_FEW_PODS = 64
_FEW_VICTIMS = 4


class VictimSearch(Search):
    """A pick's cost is its price."""

    def __init__(self, sketch: Sketch, gang: Gang, rights: Outlook, objective: int) -> None:
        super().__init__(sketch, rights)
        self._objective, self._gpus = objective, gpus_in(gang)
        self.homes_to_compare = 3 if _is_small(gang) else 1

    def ranked(self, bond: Bond, racks: Int64s, starts: Int64s) -> Int64s:
        if not len(racks):
            return starts
        nodes = gpus_in(bond) // self.topology.most_gpus
        by_rack = estimate(self.sketch.state, bond.request, self.outlook, self._objective, racks, min(nodes, 1), nodes)
        return prices_of_domains(by_rack, starts, max(nodes, 1)).prices.argsort(kind="stable")

    def pick(self, part: Part, kinds: Sequence[Pod], scope: Scope) -> Pick | None:
        if not part.gpus and (free := Search(self.sketch, AS_IT_IS).pick(part, kinds, scope)):
            return free._replace(cost=(0.0,))
        return best_of([self._cheapest(part, pod, scope.racks) for pod in kinds])

    def _cheapest(self, part: Part, pod: Pod, racks: Int64s) -> Pick | None:
        sketch, rights, prices = self.sketch, self.outlook, partial(self._prices, pod)
        likely = shortlist(sketch.state, part, pod, rights, self._objective, racks)
        pick = pick_cheapest(sketch, part, pod, rights, likely, prices)
        if pick or len(likely) == len(racks) or not (pick := pick_compactly(sketch, part, pod, rights, racks)):
            return pick
        return pick_cheapest(sketch, part, pod, rights, np.union1d(likely, self.topology.racks_of(pick.nodes)), prices)

    def _prices(self, pod: Pod, nodes: Int64s, pods: Int64s) -> Floats:
        prices, rights, sketch = np.empty(pods.sum()), self.outlook, self.sketch
        cleared = rights._replace(kind=CLEARED)
        price_by_victims(
            sketch.state.fleet, sketch.tables, pod, rights, cleared, self._objective, self._gpus, nodes, pods, prices
        )
        return prices


def _is_small(gang: Gang) -> bool:
    return sum(part.pods for part in gang.parts) <= _FEW_PODS


def cheapest_victims(roles: Roles, rights: Outlook, objective: int, ceiling: float = math.inf) -> Preemption | None:
    """For the job at its least size. Whether there are any does not depend on their prices, the ceiling aside."""
    state, gang, scope = roles.state, roles.least(), everywhere(roles.state.topology)
    with Sketch(state) as sketch:
        if not VictimSearch(sketch, gang, rights, objective).place(gang, scope) and not find(
            sketch, gang, rights, scope
        ):
            return None
        victims = victims_of(sketch, sketch.picks, roles.request, rights, objective)
        if _is_small(gang) and objective != WAITING_TIME and 1 < len(victims.claims) <= _FEW_VICTIMS:
            victims = _without_each(sketch, roles, gang, rights, objective, victims)
        if objective != WAITING_TIME:
            victims = _placed_compactly(sketch, roles, gang, rights, objective, victims)
        if victims.price >= ceiling:
            return None
        with supposed_gone(state, victims, rights) as cleared:
            pods = sketch.allocation(cleared, gpu_columns(roles.spec.roles))
    return Preemption(in_role_order(roles.spec.roles, pods), victims.evicts, victims.shrinks, victims.loss_gpu_s)


def _without_each(sketch: Sketch, roles: Roles, gang: Gang, rights: Outlook, objective: int, best: Victims) -> Victims:
    """Shares understate the price of a victim of whom little is used. The cheapest answer is left in the sketch."""
    picks = sketch.rewind(0)
    for record in best.evicts:
        sparing = rights._replace(spared=roles.state.number_of[record.id])
        if VictimSearch(sketch, gang, sparing, objective).place(gang, everywhere(roles.state.topology)):
            if (victims := victims_of(sketch, sketch.picks, roles.request, sparing, objective)).price < best.price:
                best, picks = victims, sketch.picks
            sketch.rewind(0)
    sketch.push(*picks)
    return best


def _placed_compactly(
    sketch: Sketch, roles: Roles, gang: Gang, rights: Outlook, objective: int, victims: Victims
) -> Victims:
    """The new picks replace the old, unless they would take other victims."""
    state, picks = roles.state, sketch.rewind(0)
    theirs = [one.held.present().nodes for one in victims.evicts[:_FEW_VICTIMS] if one.held]
    racks = state.topology.racks_of(np.concatenate([*(pick.nodes for pick in picks), *theirs]))
    with supposed_gone(state, victims, rights) as cleared:
        is_placed = Search(sketch, cleared).place(gang, Scope(racks))
    if (
        is_placed
        and (fewer := victims_of(sketch, sketch.picks, roles.request, rights, objective)).price <= victims.price
    ):
        return fewer
    sketch.rewind(0)
    sketch.push(*picks)
    return victims
