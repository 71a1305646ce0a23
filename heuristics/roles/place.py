"""Placing a job with roles on free room, and adding pods to one that runs. An elastic role takes as many as fit."""

from collections.abc import Callable
from functools import partial

import numpy as np

from rackfit.cluster.allocation import LOST, Allocation, gpu_columns, in_role_order, joined
from rackfit.cluster.capacity import AS_IT_IS
from rackfit.cluster.kernel.capacity import Outlook
from rackfit.heuristics.roles.parts import Roles, Scope, everywhere, gpus_in, home_of, ties_of
from rackfit.heuristics.roles.search import Search, find
from rackfit.heuristics.roles.sketch import Sketch


def fits(roles: Roles, outlook: Outlook = AS_IT_IS) -> bool:
    """At its least size."""
    with Sketch(roles.state) as sketch:
        return find(sketch, roles.least(), outlook, everywhere(roles.state.topology))


def place(roles: Roles, *, least: bool = False) -> Allocation | None:
    """Unless only the `least` is wanted, each elastic role in turn gets as many slices as fit."""
    specs, scope = roles.spec.roles, everywhere(roles.state.topology)
    pods = [role.min_pods for role in specs]
    with Sketch(roles.state) as sketch:

        def place_instead(index: int, count: int) -> bool:
            picks = sketch.rewind(0)
            if Search(sketch, AS_IT_IS).place(
                roles.gang_of(roles.tie, [*pods[:index], count, *pods[index + 1 :]]), scope
            ):
                return True
            sketch.push(*picks)
            return False

        may_be_larger, whole = roles.spec.elastic and not least, roles.gang_of(roles.tie, [role.pods for role in specs])
        if not (may_be_larger and Search(sketch, AS_IT_IS).place(whole, scope)):
            if not find(sketch, roles.least(), AS_IT_IS, scope):
                return None
            for index, role in enumerate(specs if may_be_larger else ()):
                pods[index] = _most(role.min_pods, role.pods, role.step, partial(place_instead, index))
        return in_role_order(specs, sketch.allocation(AS_IT_IS, gpu_columns(specs)))


def _most(known: int, limit: int, step: int, attempt: Callable[[int], bool]) -> int:
    """The largest count that `attempt` succeeds with, by bisection. That is also its last success."""
    count = limit
    while known < limit:
        known, limit = (count, limit) if attempt(count) else (known, count - step)
        count = known + -(-(limit - known) // (2 * step)) * step
    return known


def more_pods(roles: Roles, held: Allocation, most_gpus: float) -> Allocation | None:
    """For the roles that have fewer than they ask for, near their others. They take at most `most_gpus` in all.

    None if there is no room for any.
    """
    specs = roles.spec.roles
    assert held.roles is not None
    counts = np.bincount(held.roles, minlength=len(specs)).tolist()
    with Sketch(roles.state) as sketch:

        def place_instead(index: int, scope: Scope, start: int, count: int) -> bool:
            picks, last = sketch.rewind(start), held.only(held.ranks_of_role(index)).present().nodes[-1:]
            near = last.item() if len(last) else LOST
            part = roles.piece(index, count, dict(specs[index].layers), near)
            gpus = gpus_in(part) + sum(gpus_in(pick.part) for pick in sketch.picks)
            if gpus <= most_gpus and Search(sketch, AS_IT_IS, near).place(part, scope):
                return True
            sketch.push(*picks)
            return False

        for index, role in enumerate(specs):
            lacking, ties = role.pods - counts[index], ties_of(roles.tie, index)
            if lacking and (scope := home_of(roles.state.topology, held, ties)):
                attempt = partial(place_instead, index, scope, len(sketch.picks))
                if attempt(role.step):
                    _most(role.step, lacking, role.step, attempt)
        return joined(sketch.with_gpus(sketch.picks, AS_IT_IS, gpu_columns(specs))) if sketch.picks else None
