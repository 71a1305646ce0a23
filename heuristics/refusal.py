"""Why a job does not fit: what binds, by how much, and what could help."""

import dataclasses
from contextvars import ContextVar
from typing import NamedTuple

from rackfit.cluster.capacity import AS_IT_IS, IF_EMPTY, IF_EMPTY_AND_HEALTHY, NO_AMOUNTS, capacity_of, requests_for
from rackfit.cluster.closures import ALL_OPEN, Closure, hard_closure, own_booking
from rackfit.cluster.errors import counted, quote, shortened, suggest
from rackfit.cluster.holds import FOR_PLAN, FOR_QUEUE_HEAD, FOR_STANDBY
from rackfit.cluster.job import Spec
from rackfit.cluster.kernel.capacity import PREEMPTING, Outlook, Request
from rackfit.cluster.kernel.tables import OUTSIDE
from rackfit.cluster.limits import MAX_PRIORITY
from rackfit.cluster.racks import Labels
from rackfit.cluster.reservations import worded
from rackfit.cluster.resources import PODS, Amounts, listed
from rackfit.cluster.roles import level_name
from rackfit.cluster.state import State
from rackfit.heuristics.demand import Demand, RoleDemand, SliceDemand, demand_under
from rackfit.heuristics.fit import fits, shape_of, survey
from rackfit.heuristics.kernel.count import BestHome
from rackfit.heuristics.kernel.shape import Shape, covers
from rackfit.heuristics.policy import Policy
from rackfit.heuristics.rights import companion_of
from rackfit.heuristics.roles.obstacles import proven_obstacle
from rackfit.heuristics.roles.parts import Roles

_NAMED_LABELS = 5

# The tenant that reasons are worded for, who may not learn the ids of others' jobs. None: the reader may see all.
READER: ContextVar[str | None] = ContextVar("reader", default=None)


class Refusal(NamedTuple):
    reason: str
    never: bool = False  # it would not fit even if the cluster were empty and healthy
    scattered: bool = False  # enough nodes are free, but not in the right places


def may_name(state: State, job_id: str) -> bool:
    reader, record = READER.get(), state.jobs.get(job_id)
    return reader is None or (record is not None and record.spec.tenant == reader)


def job_named(state: State, job_id: str) -> str:
    """Every reason that speaks of another job does so through this or `may_name`."""
    return f"job {quote(job_id)}" if may_name(state, job_id) else "another job"


def refusal(state: State, spec: Spec) -> Refusal:
    if not state.calendar.bookings:
        return _under(state, spec, ALL_OPEN)
    own, hard = own_booking(state, spec), hard_closure(state, spec)
    if own and demand_under(state, spec, in_own := hard._replace(only_own=True)).fits(IF_EMPTY):
        if own.start > state.now:
            return Refusal(f"does not fit now: its reservation starts at {worded(own.start)}.")
        return Refusal(f"{_under(state, spec, in_own).reason.rstrip('.')}. This counts its reservation's nodes only.")
    found = _under(state, spec, hard)
    if hard == ALL_OPEN:
        return found
    unreserved = demand_under(state, spec, ALL_OPEN)
    why = "A job that can't be preempted never gets them" if not spec.preemptible else "It could not leave them in time"
    if unreserved.fits(IF_EMPTY) and not demand_under(state, spec, hard).fits(IF_EMPTY):
        return Refusal(f"does not fit now: it needs nodes that are reserved, or due for maintenance. {why}.")
    if found.never:
        return _under(state, spec, ALL_OPEN)
    if unreserved.fits() and not demand_under(state, spec, hard).fits():
        there = f"There is room on nodes that are reserved, or due for maintenance. {why}."
        return found._replace(reason=f"{found.reason.rstrip('.')}. {there}")
    return found


def _under(state: State, spec: Spec, closure: Closure) -> Refusal:
    refuse = _of_roles if spec.roles else _of_slices
    found = refuse(state, spec, closure)
    if not spec.beside:
        return found
    other = state.jobs.get(spec.beside.job)
    companion = job_named(state, other.id) if other else f"job {quote(spec.beside.job)}"
    where = f"it must be in the same {level_name(state.topology, spec.beside.level)} as {companion}"
    if not found.never:
        return Refusal(f"{found.reason.rstrip('.')}. Only room beside {companion} counts.")
    if (anywhere := refuse(state, dataclasses.replace(spec, beside=None), closure)).never:
        return anywhere
    if not other or not other.held:
        return Refusal(f"does not fit now: {where}, which {'has no nodes' if other else 'is not known'}.")
    return Refusal(f"does not fit now: {where}, and would not fit there even if all other jobs ended.")


def _of_slices(state: State, spec: Spec, closure: Closure) -> Refusal:
    requests, shape = requests_for(state, spec, closure=closure), shape_of(state, spec, spec.min_nodes)
    needs, demand = _needs(state, spec, shape), SliceDemand(state, Policy(), requests, shape)
    could_fit = demand.fits(IF_EMPTY)
    if not could_fit and not demand.fits(IF_EMPTY_AND_HEALTHY):
        return Refusal(f"never fits this cluster: {needs}; {_why_never(state, spec, requests, shape)}", never=True)
    now = f"does not fit now: {needs}"
    homes = [survey(state, request, shape, AS_IT_IS) for request in requests]
    if any(covers(home.slices, home.fits_remainder, shape.slices, shape.remainder > 0) for home in homes):
        return Refusal(_why_not_on_free_room(state, demand, now))
    has = _has(state, requests, shape, homes) + _lacking(state, spec, requests, shape, AS_IT_IS)
    has += _other_free_nodes(state, requests, shape, homes)
    if not could_fit:
        return Refusal(f"{now}; {has}. {_why_not_if_empty(state)}")
    scattered = max(home.nodes_anywhere for home in homes) >= shape.nodes
    helps = "Waiting or defragmenting" if scattered else "Waiting"
    return Refusal(f"{now}; {has}. {helps} could help; {_preempting(state, spec, demand)}.", scattered=scattered)


def _of_roles(state: State, spec: Spec, closure: Closure) -> Refusal:
    roles = Roles(state, spec, closure=closure)
    demand, could_fit = RoleDemand(roles), RoleDemand(roles).fits(IF_EMPTY)
    if not could_fit and (never := proven_obstacle(roles, IF_EMPTY_AND_HEALTHY)):
        return Refusal(f"never fits this cluster: even when it is empty, {never}.", never=True)
    proven = proven_obstacle(roles, AS_IT_IS)
    if not proven and demand.fits():
        return Refusal(
            _why_not_on_free_room(state, demand, f"does not fit now: needs {counted(spec.min_nodes, 'pod')}")
        )
    unproven = "each role fits alone, but a bounded search found no way to place them together, though there may be one"
    now = f"does not fit now: {proven or unproven}."
    if could_fit:
        return Refusal(f"{now} Waiting could help; {_preempting(state, spec, demand)}.")
    if demand.fits(IF_EMPTY_AND_HEALTHY):
        return Refusal(f"{now} {_why_not_if_empty(state)}")
    return Refusal(f"{now} A bounded search found no way to place it on the empty cluster either.")


def _why_not_if_empty(state: State) -> str:
    nodes = state.topology.members  # the tables also have rows for nodes that have left
    if state.column("outside_gpus")[nodes].any() or state.fleet.amounts[OUTSIDE][:, nodes].any():
        return "Too much is down, drained or used outside rackfit: it must wait for some to return."
    return "Too many nodes are down or drained: it must wait for some to return."


def _preempting(state: State, spec: Spec, demand: Demand) -> str:
    if spec.borrow:
        return "a borrower never preempts"
    if not spec.may_preempt:
        return "it preempts only borrowers, as may_preempt is false"
    rights = Outlook(PREEMPTING, state.now, spec.preempts_below, companion=companion_of(state, spec))
    if demand.fits(rights):
        return "lower priorities could make room, but a quota or the queue protects it"
    if demand.fits(rights._replace(preempts_below=MAX_PRIORITY + 1.0)):
        return "so could a higher priority, by preempting"
    return "preempting could not"


def _why_not_on_free_room(state: State, demand: Demand, now: str) -> str:
    if not demand.respecting(FOR_PLAN).fits():
        return f"{now}; the room for it is in racks that a plan is clearing. Waiting would help."
    if state.gathering and not demand.respecting(FOR_PLAN | FOR_QUEUE_HEAD).fits():
        left_s = max(state.gathering.until - state.now, 0)
        return (
            f"{now}; the room for it is being gathered for {job_named(state, state.gathering.job)}, at the head of the "
            f"queue. Borrowers may use it, and jobs that end within {left_s:,.0f} s."
        )
    return "there is room for it, which it gets when the queue next runs."


def _lacking(state: State, spec: Spec, requests: list[Request], shape: Shape, outlook: Outlook) -> str:
    """The resources that bind, if the job would fit but for its resources."""

    def fits_with(amounts: Amounts) -> bool:
        asked = state.amounts.asked(amounts) if amounts else NO_AMOUNTS
        return fits(
            state, [request._replace(amounts=asked) for request in requests if asked is not None], shape, outlook
        )

    if not spec.resources or not fits_with(()):
        return ""
    if not fits_with(((spec.resources[0][0], 0),)):
        return f", for lack of {PODS}"
    short = [name for name, amount in spec.resources if not fits_with(((name, amount),))]
    return f", for lack of {' and '.join(short)}" if short else ", as too few nodes have all of that at once"


def _needs(state: State, spec: Spec, shape: Shape) -> str:
    levels = state.topology.levels
    text = (
        f"needs {counted(shape.slices, 'node')}"
        if shape.size == 1
        else f"needs {counted(shape.slices, 'slice')} of {shape.size}"
    )
    if shape.remainder:
        text += f" and one of {shape.remainder}"
    gpus = counted(spec.gpus_per_node, "free GPU") if spec.gpus_per_node else ""
    if each := " and ".join(filter(None, (gpus, listed(spec.resources)))):
        text += f" with {each} a node"
    if spec.gpu_type is not None:
        text += f" of type {spec.gpu_type}"
    if shape.within >= 0:
        text += f" in one {levels[shape.within]}"
    if shape.level != len(levels) - 1 and shape.size > 1:
        text += f", each in one {levels[shape.level]}"
    if shape.per_rack:
        text += f", at most {shape.per_rack} to a rack"
    return f"{text}, on racks of its own" if spec.exclusive else text


def _best(requests: list[Request], homes: list[BestHome]) -> tuple[Request, BestHome]:
    return max(
        zip(requests, homes, strict=True), key=lambda pair: (pair[1].slices, pair[1].fits_remainder, pair[1].nodes)
    )


def _has(state: State, requests: list[Request], shape: Shape, homes: list[BestHome]) -> str:
    """What the best place for the job offers."""
    topology, (request, home) = state.topology, _best(requests, homes)
    if shape.within >= 0:
        path = "/".join(topology.domain_path(shape.within, home.domain))
        text = f"the best {topology.levels[shape.within]}, {path}, has {home.slices:,}"
    else:
        text = f"the cluster has {home.slices:,}"
    if len(requests) > 1:
        text += f" (of type {list(topology.type_codes)[request.gpu_type] or 'unnamed'}; a job never mixes types)"
    return text


def _other_free_nodes(state: State, requests: list[Request], shape: Shape, homes: list[BestHome]) -> str:
    """Those of the best place that are in no slot."""
    topology, (request, home), text = state.topology, _best(requests, homes), ""
    if more := home.nodes - home.slices * shape.size:
        text += f"; {more:,} more of its nodes {'is' if more == 1 else 'are'} free but scattered"
    causes = []
    if request.spares:
        causes.append("held as spares")
    if _leaves_standbys(state, request):
        causes.append("held in the pool of standbys")
    if request.exclusive:
        causes.append("in racks that other jobs use")
    elif state.fleet.totals["exclusive_jobs"].item():
        causes.append("in the racks of exclusive jobs")
    if causes:
        first_rack = topology.first_rack[shape.within].item(home.domain) if shape.within >= 0 else 0
        racks = topology.racks_around(first_rack, shape.within)
        if back := int(capacity_of(state, request._replace(holds=0), AS_IT_IS, racks).open.sum()) - home.nodes:
            text += f"; {counted(back, 'other free node')} {'is' if back == 1 else 'are'} {' or '.join(causes)}"
    return text


def _leaves_standbys(state: State, request: Request) -> bool:
    return bool(state.standbys.held and request.holds & FOR_STANDBY)


def _some_labels(labels: Labels) -> str:
    named = ", ".join(shortened(f"{name}={value}") for name, value in labels[:_NAMED_LABELS])
    return f"{named} and {len(labels) - _NAMED_LABELS:,} more" if len(labels) > _NAMED_LABELS else named


def _why_never(state: State, spec: Spec, requests: list[Request], shape: Shape) -> str:
    topology = state.topology
    if not topology.size:
        return "the cluster has no nodes"
    if missing := [name for name, _ in spec.resources if name not in topology.resources]:
        return f"no node has {quote(missing[0])}"
    if not topology.gpu_types:
        return "no node has GPUs. For pods without any, give roles."
    if spec.gpu_type is not None and spec.gpu_type not in topology.gpu_types:
        return f"no node has that type. {suggest(spec.gpu_type, filter(None, topology.gpu_types))}"
    if not (sizes := state.specs.node_sizes(spec.gpu_type, spec.selector)):
        return f"no such node has the labels {_some_labels(spec.selector)}"
    if max(sizes) < spec.gpus_per_node:
        return f"no such node has more than {counted(max(sizes), 'GPU')}"
    beside = f", beside {counted(requests[0].spares, 'spare')} a rack" if requests[0].spares else ""
    if _leaves_standbys(state, requests[0]):
        beside += ", beside the standbys"
    beside += _lacking(state, spec, requests, shape, IF_EMPTY_AND_HEALTHY)
    one_domain = shape._replace(size=1, remainder=0, within=shape.level, per_rack=0)
    widest = max(survey(state, request, one_domain, IF_EMPTY_AND_HEALTHY).nodes for request in requests)
    if widest < shape.size:
        advice = " Use a smaller slice, or a higher slice_level." if widest else ""
        return f"no {topology.levels[shape.level]} has more than {counted(widest, 'node')} for it{beside}.{advice}"
    homes = [survey(state, request, shape, IF_EMPTY_AND_HEALTHY) for request in requests]
    return f"even when empty, {_has(state, requests, shape, homes)}{beside}."
