"""Why a job does not fit: what binds, by how much, and what could help."""

from typing import NamedTuple

import numpy as np

from rackfit.cluster.errors import quote, shortened, suggest
from rackfit.cluster.job import Spec
from rackfit.cluster.room import NOBODY, PLANS, QUEUE, Room
from rackfit.cluster.state import State
from rackfit.cluster.topology import Labels
from rackfit.heuristics.ask import Ask, ask_of, best_worth, fits, rooms_of

_NAMED_LABELS = 5


class Refusal(NamedTuple):
    reason: str
    never: bool = False  # it would not fit even if the cluster were empty and healthy
    scattered: bool = False  # enough nodes are free, but not in the right places


def can_fit(state: State, spec: Spec, heeds: int = NOBODY, outlook: float | str | None = None) -> bool:
    ask = ask_of(spec, spec.min_nodes)
    return any(fits(room, ask) for room in rooms_of(state, spec, heeds, outlook))


def refusal(state: State, spec: Spec) -> Refusal:
    ask = ask_of(spec, spec.min_nodes)
    needs = _needs(state, spec, ask)
    if not can_fit(state, spec, outlook="ideal"):
        return Refusal(f"never fits this cluster: {needs}; {_why_never(state, spec, ask)}", never=True)
    now = f"does not fit now: {needs}"
    if can_fit(state, spec):
        if not can_fit(state, spec, PLANS):
            return Refusal(f"{now}; the room for it is in racks that a plan is clearing. Waiting would help.")
        if state.gathering and not can_fit(state, spec, QUEUE):
            left_s = max(state.gathering.until - state.now, 0)
            return Refusal(
                f"{now}; the room for it is being gathered for job {quote(state.gathering.job)}, at the head of the "
                f"queue. Borrowers may use it, and jobs that end within {left_s:,.0f} s."
            )
        return Refusal("there is room for it, which it gets when the queue next runs")
    has, scattered = _has(rooms_of(state, spec, NOBODY), ask)
    if not can_fit(state, spec, outlook="idle"):
        return Refusal(f"{now}; {has}. Too many nodes are down or drained: it must wait for some to return.")
    helps = "Waiting or defragmenting" if scattered else "Waiting"
    if spec.borrow:
        preempting = "a borrower never preempts"
    elif not spec.may_preempt:
        preempting = "it preempts only borrowers, as may_preempt is false"
    elif can_fit(state, spec, outlook=spec.priority):
        preempting = "lower priorities could make room, but a quota or the queue protects it"
    elif can_fit(state, spec, outlook=float("inf")):
        preempting = "so could a higher priority, by preempting"
    else:
        preempting = "preempting could not"
    return Refusal(f"{now}; {has}. {helps} could help; {preempting}.", scattered=scattered)


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def _needs(state: State, spec: Spec, ask: Ask) -> str:
    levels = state.topology.levels
    text = (
        f"needs {_count(ask.slices, 'node')}" if ask.size == 1 else f"needs {_count(ask.slices, 'slice')} of {ask.size}"
    )
    text += f" and one of {ask.rest}" * (ask.rest > 0)
    text += f" with {_count(spec.gpus_per_node, 'free GPU')} a node" * (spec.gpus_per_node > 0)
    text += f" of type {spec.gpu_type}" * (spec.gpu_type is not None)
    text += f" in one {levels[ask.within]}" * (ask.within >= 0)
    text += f", each in one {levels[ask.level]}" * (ask.level != len(levels) - 1 and ask.size > 1)
    text += f", at most {spec.max_slices_per_rack} to a rack" * (spec.max_slices_per_rack > 0)
    return text + ", on racks of its own" * spec.exclusive


def _has(rooms: list[Room], ask: Ask) -> tuple[str, bool]:
    """What the best place for the job offers, and whether the job is short of order alone and not of nodes."""
    topology = rooms[0].topology
    worths = [best_worth(topology, ask, room.nodes) for room in rooms]
    frees = [topology.totals(r.nodes, ask.within) if ask.within >= 0 else r.nodes.sum(keepdims=True) for r in rooms]
    ranked = [worth.astype(np.int64) << 32 | free for worth, free in zip(worths, frees, strict=True)]
    best = max(range(len(rooms)), key=lambda i: ranked[i].max())
    room, home = rooms[best], int(ranked[best].argmax())
    slots = int(worths[best][home]) >> 1
    if ask.within >= 0:
        text = (
            f"the best {topology.levels[ask.within]}, {'/'.join(topology.domain_path(ask.within, home))}, has {slots:,}"
        )
    else:
        text = f"the cluster has {slots:,}"
    text += f" (of type {room.access.gpu_type or 'unnamed'}; a job never mixes types)" * (len(rooms) > 1)
    if (more := int(frees[best][home]) - slots * ask.size) and room.access.outlook is None:
        text += f"; {more:,} more of its nodes {'is' if more == 1 else 'are'} free but scattered"
    if room.access.outlook is None and (back := _held_back(room, ask, home)):
        text += f"; {_count(back, 'other free node')} {'is' if back == 1 else 'are'} {_held_as(room)}"
    return text, max(int(room.nodes.sum()) for room in rooms) >= ask.nodes


def _held_back(room: Room, ask: Ask, home: int) -> int:
    topology = room.topology
    first, end = topology.first_rack[ask.within][home : home + 2] if ask.within >= 0 else (0, len(room.nodes))
    nodes = slice(topology.bounds[first], topology.bounds[end])
    is_open = room.idle[nodes] >= room.need[nodes]
    return int(np.count_nonzero(is_open) - room.nodes[first:end].sum())


def _held_as(room: Room) -> str:
    causes = ["held as spares"] * (room.access.spares > 0) + ["held in the pool of standbys"] * (room.access.avoids > 0)
    if room.access.exclusive:
        causes.append("in racks that other jobs use")
    elif room.occupancy.exclusive_jobs:
        causes.append("in the racks of exclusive jobs")
    return " or ".join(causes)


def _some_labels(labels: Labels) -> str:
    named = ", ".join(shortened(f"{name}={value}") for name, value in labels[:_NAMED_LABELS])
    return f"{named} and {len(labels) - _NAMED_LABELS:,} more" if len(labels) > _NAMED_LABELS else named


def _why_never(state: State, spec: Spec, ask: Ask) -> str:
    topology = state.topology
    if not topology.size:
        return "the cluster has no nodes"
    if spec.gpu_type is not None and spec.gpu_type not in topology.gpu_types:
        return f"no node has that type. {suggest(spec.gpu_type, filter(None, topology.gpu_types))}"
    kinds = topology.matching(spec.gpu_type, spec.selector).nonzero()[0]
    if not len(kinds):
        return f"no such node has the labels {_some_labels(spec.selector)}"
    if (most := max(topology.kinds[kind].gpus for kind in kinds)) < spec.gpus_per_node:
        return f"no such node has more than {_count(most, 'GPU')}"
    rooms = rooms_of(state, spec, NOBODY, "ideal")
    spares = f", beside {_count(rooms[0].access.spares, 'spare')} a rack" * (rooms[0].access.spares > 0)
    spares += ", beside the standbys" * (rooms[0].access.avoids > 0)
    widest = max(int(topology.totals(room.nodes, ask.level).max()) for room in rooms)
    if widest < ask.size:
        advice = " Use a smaller slice, or a higher slice_level." * (widest > 0)
        return f"no {topology.levels[ask.level]} has more than {_count(widest, 'node')} for it{spares}.{advice}"
    return f"even when empty, {_has(rooms, ask)[0]}{spares}."
