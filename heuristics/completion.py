"""The ranks that a running job lacks for a new request, on free room. It gets all of them or none.

A slice that has become short is filled up in its own domain first. Whole slices come after that, and new roles last.
"""

from collections.abc import Sequence

import numpy as np
from msgspec.structs import replace

from rackfit.cluster.allocation import LOST, Allocation, cut, gpu_columns, in_role_order, joined, some
from rackfit.cluster.capacity import AS_IT_IS
from rackfit.cluster.closures import Closure
from rackfit.cluster.job import Spec
from rackfit.cluster.record import Record
from rackfit.cluster.state import State
from rackfit.cluster.transaction import Transaction
from rackfit.heuristics.extend import any_node, place_near, requests_beside, shape_beside, stand_ins_for
from rackfit.heuristics.policy import Placement
from rackfit.heuristics.roles.parts import Roles, Tie, domain_around, home_of
from rackfit.heuristics.roles.search import Search, find
from rackfit.heuristics.roles.sketch import Sketch


def lacking(spec: Spec, held: Allocation) -> list[int]:
    """By role, or as one number: how many ranks it needs to have its least size, and no slice that is too short."""
    if held.roles is None:
        sizes = [(len(held.nodes), spec.min_nodes, spec.nodes, spec.slice)]
    else:
        counts = np.bincount(held.roles, minlength=len(spec.roles)).tolist()
        sizes = [(has, role.min_pods, role.pods, role.step) for has, role in zip(counts, spec.roles, strict=True)]
    return [min(max(least, has + -has % step), most) - has for has, least, most, step in sizes]


def with_ranks(spec: Spec, held: Allocation, more: Allocation) -> Allocation:
    """`more` take the last ranks, of the job or of their roles."""
    both = joined([held, more])
    if spec.roles:
        return in_role_order(spec.roles, both)
    whole = held.sizes[:-1] if held.sizes[-1] < spec.slice else held.sizes
    return replace(both, sizes=whole + cut(len(both.nodes) - sum(whole), spec.slice))


def missing_ranks(state: State, place: Placement, record: Record, holds: int, closure: Closure) -> Allocation | None:
    """`record` has the new request and the ranks that stay, none of them lost. The state need not have it yet."""
    spec, held = record.spec, record.held
    assert held
    with Transaction(state) as transaction:
        transaction.put([record])
        if spec.roles:
            with Sketch(state) as sketch:
                roles = Roles(state, spec, holds, state.number_of[record.id], closure)
                if not _sketch_tie(sketch, roles, held, [roles.tie]):
                    return None
                return joined(sketch.with_gpus(sketch.picks, AS_IT_IS, gpu_columns(spec.roles)))

        requests, (wanted,) = requests_beside(state, record, any_node(held), holds, closure), lacking(spec, held)
        filling = None
        if short := min(max(spec.slice - held.sizes[-1], 0), wanted):
            filling = place(state, requests, stand_ins_for(state, spec, held.nodes.item(-1), short))
            if not filling or short == wanted:
                return filling
            held, wanted = with_ranks(spec, held, filling), wanted - short
            transaction.put([replace(record, held=held)])
        size = min(spec.slice, wanted)
        shape = shape_beside(state, spec, held, wanted // size, size)._replace(remainder=wanted % size)
        slices = place_near(state, place, requests, shape, held.nodes.item(-1))
        return some([filling, slices]) if slices else None


def _sketch_tie(sketch: Sketch, roles: Roles, held: Allocation, ties: Sequence[Tie]) -> bool:
    """Add what the last of the ties lacks. Each is inside the one before."""
    *outer, tie = ties
    specs, has_pods = roles.spec.roles, set(np.unique(np.asarray(held.roles)).tolist())
    if has_pods.isdisjoint(tie.roles):
        gang = roles.gang_of(tie, [role.min_pods for role in specs])
        scope = home_of(sketch.state.topology, held, outer)
        assert scope
        near = held.nodes.item(-1) if has_pods else LOST
        return Search(sketch, AS_IT_IS, near).place(gang, scope) or find(sketch, gang, AS_IT_IS, scope)
    if not tie.inner:
        return _sketch_role(sketch, roles, held, tie.roles[0])

    def least_choice_first(inner: Tie) -> tuple[bool, int]:
        return has_pods.isdisjoint(inner.roles), -max(specs[index].gpus for index in inner.roles)

    return all(_sketch_tie(sketch, roles, held, [*ties, inner]) for inner in sorted(tie.inner, key=least_choice_first))


def _sketch_role(sketch: Sketch, roles: Roles, held: Allocation, index: int) -> bool:
    """For a role that has pods. Its last slice of each layer is filled up, from the innermost outwards."""
    nodes, within = held.nodes[held.ranks_of_role(index)], roles.level_of[index]
    has, last = len(nodes), nodes.item(-1)
    inner_layers: dict[int, int] = {}
    for level, size in (*reversed(roles.spec.roles[index].layers), (within, has + lacking(roles.spec, held)[index])):
        if short := -has % size:
            scope = domain_around(sketch.state.topology, last, max(level, within))
            if not Search(sketch, AS_IT_IS, last).place(roles.piece(index, short, dict(inner_layers), last), scope):
                return False
        has, inner_layers = has + short, {level: size, **inner_layers}
    return True
