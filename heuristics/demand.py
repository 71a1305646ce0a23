"""What a job asks for, in one form whether it has roles or not: all that admission and preemption need to know."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Protocol

from rackfit.cluster.allocation import Allocation
from rackfit.cluster.capacity import AS_IT_IS, IF_EMPTY, IF_EMPTY_AND_HEALTHY, requests_for
from rackfit.cluster.closures import (
    ALL_OPEN,
    Closure,
    Leeway,
    closures_in_turn,
    lasting_leeway,
    latest_to_go,
    leeway_of,
)
from rackfit.cluster.job import Spec
from rackfit.cluster.kernel.capacity import Outlook, Request
from rackfit.cluster.state import State
from rackfit.heuristics import fit
from rackfit.heuristics.kernel.shape import Shape
from rackfit.heuristics.policy import Policy
from rackfit.heuristics.roles import place as place_roles
from rackfit.heuristics.roles.obstacles import proven_obstacle
from rackfit.heuristics.roles.outline import outline_of, requests_and_shape
from rackfit.heuristics.roles.parts import Roles
from rackfit.heuristics.roles.victims import cheapest_victims
from rackfit.heuristics.victims import Preemption, Shortfall

_BUILT_IN = Policy()


class Demand(Protocol):
    """It holds only until the state changes. All but `on_free_room` are about the job's least size."""

    def respecting(self, holds: int) -> "Demand":
        """The same, but keeping off these sorts of hold as well."""

    def fits(self, outlook: Outlook = AS_IT_IS) -> bool: ...

    def most_slices(self, outlook: Outlook = AS_IT_IS) -> int:
        """As in a Shortfall. Counting stops once they are enough."""

    def on_free_room(self, *, least: bool = False) -> Allocation | None:
        """An elastic job takes as many slices as fit, unless only the `least` is wanted."""

    def victims(self, rights: Outlook, objective: int, ceiling: float) -> Preemption | Shortfall:
        """As from a VictimChoice."""


@dataclass(slots=True)
class SliceDemand:
    """Of a job without roles, or of some of its slices."""

    state: State
    policy: Policy
    requests: list[Request]
    shape: Shape
    slices_if_elastic: int = 0  # the most that it wants

    def respecting(self, holds: int) -> "SliceDemand":
        requests = fit.respecting(self.requests, holds)
        return SliceDemand(self.state, self.policy, requests, self.shape, self.slices_if_elastic)

    def fits(self, outlook: Outlook = AS_IT_IS) -> bool:
        return fit.fits(self.state, self.requests, self.shape, outlook)

    def most_slices(self, outlook: Outlook = AS_IT_IS) -> int:
        return fit.most_slices(self.state, self.requests, self.shape, outlook)

    def on_free_room(self, *, least: bool = False) -> Allocation | None:
        shape = self.shape
        if (most := self.slices_if_elastic) and not least:
            slices = min(most, fit.most_slices(self.state, self.requests, shape._replace(slices=most)))
            if slices < shape.slices:
                return None
            shape = shape._replace(slices=slices)
        return self.policy.place(self.state, self.requests, shape)

    def victims(self, rights: Outlook, objective: int, ceiling: float) -> Preemption | Shortfall:
        return self.policy.choose_victims(self.state, self.requests, self.shape, rights, objective, ceiling)


@dataclass(slots=True)
class RoleDemand:
    """Its slices are those of its outline. Where they don't fit, no search is made."""

    roles: Roles

    def respecting(self, holds: int) -> "RoleDemand":
        return RoleDemand(self.roles.varied(holds=self.roles.request.holds | holds))

    def _count(self, outlook: Outlook) -> tuple[int, bool]:
        """The slices that fit, and whether they are enough."""
        roles = self.roles
        if not (outline := outline_of(roles.state.topology, roles.spec, roles.level_of)):
            return 0, True
        slices = fit.most_slices(roles.state, *requests_and_shape(roles, outline), outlook)
        return slices, slices >= outline.slices

    def fits(self, outlook: Outlook = AS_IT_IS) -> bool:
        return self._count(outlook)[1] and place_roles.fits(self.roles, outlook)

    def most_slices(self, outlook: Outlook = AS_IT_IS) -> int:
        return self._count(outlook)[0]

    def on_free_room(self, *, least: bool = False) -> Allocation | None:
        return place_roles.place(self.roles, least=least) if self._count(AS_IT_IS)[1] else None

    def victims(self, rights: Outlook, objective: int, ceiling: float) -> Preemption | Shortfall:
        slices, may_fit = self._count(rights)
        return (cheapest_victims(self.roles, rights, objective, ceiling) if may_fit else None) or Shortfall(slices)


@dataclass(slots=True)
class BookedDemand:
    """Of a job that would rather have some nodes than others, because of reservations."""

    closures: Sequence[Closure]  # from `closures_in_turn`
    under: Callable[[Closure], Demand]
    is_choosy: bool = False  # if it must take nodes that it will be evicted from, it looks for those that go last

    def respecting(self, holds: int) -> "BookedDemand":
        return BookedDemand(self.closures, lambda closure: self.under(closure).respecting(holds), self.is_choosy)

    def _widest(self) -> list[Closure]:
        """No other has room that these lack. In its own reservation a job may also take the spares."""
        return [one for one in self.closures if one.only_own or one is self.closures[-1]]

    def fits(self, outlook: Outlook = AS_IT_IS) -> bool:
        return any(self.under(closure).fits(outlook) for closure in self._widest())

    def most_slices(self, outlook: Outlook = AS_IT_IS) -> int:
        return max(self.under(closure).most_slices(outlook) for closure in self._widest())

    def on_free_room(self, *, least: bool = False) -> Allocation | None:
        def attempt(closure: Closure) -> Allocation | None:
            return self.under(closure).on_free_room(least=least)

        if self.is_choosy:
            return latest_to_go(self.closures, attempt)
        return next(filter(None, map(attempt, self.closures)), None)

    def victims(self, rights: Outlook, objective: int, ceiling: float) -> Preemption | Shortfall:
        most_slices = 0
        for closure in self.closures:
            if isinstance(found := self.under(closure).victims(rights, objective, ceiling), Preemption):
                return found
            most_slices = max(most_slices, found.slices)
        return Shortfall(most_slices)


def demand_of(
    state: State,
    spec: Spec,
    policy: Policy = _BUILT_IN,
    holds: int = 0,
    *,
    leeway: Leeway | None = None,
    is_choosy: bool = False,
) -> Demand:
    """For a job that has no nodes. A policy has no say in where one with roles goes."""
    if not state.calendar.bookings:
        return demand_under(state, spec, ALL_OPEN, policy, holds)
    closures = closures_in_turn(state, spec, leeway or leeway_of(state, spec))
    return BookedDemand(closures, lambda closure: demand_under(state, spec, closure, policy, holds), is_choosy)


def demand_under(state: State, spec: Spec, closure: Closure, policy: Policy = _BUILT_IN, holds: int = 0) -> Demand:
    if spec.roles:
        return RoleDemand(Roles(state, spec, holds, closure=closure))
    requests, shape = requests_for(state, spec, holds, closure=closure), fit.shape_of(state, spec, spec.min_nodes)
    return SliceDemand(state, policy, requests, shape, spec.nodes // spec.slice if spec.elastic else 0)


def can_fit(state: State, spec: Spec, outlook: Outlook = AS_IT_IS) -> bool:
    """At its least size, and with no regard for the queue or a plan."""
    return demand_of(state, spec).fits(outlook)


def fits_if_all_ended(state: State, spec: Spec) -> bool:
    """Reservations that have yet to start count only if they are sure to keep it out until then."""
    return demand_of(state, spec, leeway=lasting_leeway(state, spec)).fits(IF_EMPTY)


def could_ever_fit(state: State, spec: Spec) -> bool:
    """If the cluster were empty and healthy. This changes only with its nodes, as nothing is kept for anybody."""
    alone = replace(spec, beside=None) if spec.beside else spec
    if spec.roles:
        return not proven_obstacle(Roles(state, alone, closure=ALL_OPEN).varied(holds=0), IF_EMPTY_AND_HEALTHY)
    requests = [request._replace(holds=0) for request in requests_for(state, alone, closure=ALL_OPEN)]
    return fit.fits(state, requests, fit.shape_of(state, alone, spec.min_nodes), IF_EMPTY_AND_HEALTHY)
