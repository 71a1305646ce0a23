"""Jobs that a plan makes room for: what room each wants, and whether it then really fits."""

from collections.abc import Iterator, Mapping, Sequence

from rackfit.cluster import InputError, Job, JobExistsError
from rackfit.cluster.allocation import Allocation, gpu_columns, in_role_order
from rackfit.cluster.capacity import IF_EMPTY
from rackfit.cluster.closures import Closure, hard_closure, leeway_of
from rackfit.cluster.errors import quote
from rackfit.cluster.job import Spec
from rackfit.cluster.record import Record
from rackfit.cluster.state import State
from rackfit.heuristics.defrag.cutting import cut_up
from rackfit.heuristics.defrag.goal import Footprint, Part, Want
from rackfit.heuristics.defrag.needs import Needs, needs_of
from rackfit.heuristics.defrag.pieces import footprint_of
from rackfit.heuristics.demand import demand_of, demand_under
from rackfit.heuristics.fit import shape_of
from rackfit.heuristics.kernel.shape import Shape
from rackfit.heuristics.roles.parts import Roles, everywhere
from rackfit.heuristics.roles.search import find
from rackfit.heuristics.roles.sketch import Sketch


def specs_of(state: State, jobs: Sequence[Job]) -> dict[str, Spec]:
    """By id, without those that run already. A job that is only an id stands for the waiting job of that id."""
    specs = {}
    for i, job in enumerate(jobs):
        try:
            known = state.jobs.get(job.id)
            spec = known.spec if known and job == Job(id=job.id) else state.specs.of(job)
            if job.id in specs or (known and known.spec != spec):
                raise JobExistsError(f"job {quote(job.id)}: another job has this id", "id")
        except InputError as error:
            if job.id not in state.jobs and job == Job(id=job.id) and job.id not in specs:
                raise InputError(f"{error}. No job of this id is waiting.", i, *error.at) from None
            error.at = (i, *error.at)
            raise
        if not (known and known.held):
            specs[job.id] = spec
    return specs


def place_in_order(state: State, specs: Mapping[str, Spec]) -> dict[str, Allocation]:
    """On a scratch state, at their least sizes, up to the first that does not fit."""
    placed = {}
    for job_id, spec in specs.items():
        if not (held := demand_of(state, spec).on_free_room(least=True)):
            break
        if job_id in state.jobs:
            state.remove([job_id])
        state.put([Record(id=job_id, spec=spec, submitted_at=state.now, held=held)])
        placed[job_id] = held
    return placed


def has_exact_wants(state: State, spec: Spec) -> bool:
    """Whether the job fits only if its wants can be met. Those of other jobs stand for one good way among several."""
    is_plain = not (spec.roles or spec.exclusive or spec.gpus_per_node or spec.beside or spec.reservation)
    is_plain &= not spec.max_slices_per_rack or spec.min_nodes <= spec.slice * spec.max_slices_per_rack
    is_plain &= _closure_of(state, spec) == hard_closure(state, spec)
    return is_plain and not _has_slices_apart(state, shape_of(state, spec, spec.min_nodes))


def wants_of(state: State, spec: Spec) -> list[Want]:
    """For the job's least size. It has room when all of them are met."""
    if spec.roles:
        return _wants_of_roles(state, spec)
    shape = shape_of(state, spec, spec.min_nodes)
    if not _has_slices_apart(state, shape) or shape.within >= 0:
        return [Want(_ways(state, spec, shape))]
    wants = [Want(_ways(state, spec, shape._replace(slices=1, remainder=0)), shape.slices)]
    if shape.remainder:
        wants.append(Want(_ways(state, spec, shape._replace(slices=1, size=shape.remainder, remainder=0))))
    return wants


def _closure_of(state: State, spec: Spec) -> Closure:
    """Room is not made where a reservation would evict the job, unless it has nowhere else to go."""
    hard, wary = map(Closure, leeway_of(state, spec))
    return wary if wary == hard or demand_under(state, spec, wary).fits(IF_EMPTY) else hard


def _has_slices_apart(state: State, shape: Shape) -> bool:
    """Whether its slices may span racks, and need not share a domain with one another."""
    return shape.within < shape.level < state.topology.rack_level and shape.nodes > shape.size


def _ways(state: State, spec: Spec, shape: Shape) -> tuple[Footprint, ...]:
    """One for each GPU type."""
    topology, closure = state.topology, _closure_of(state, spec)
    amounts = state.amounts.asked(spec.resources) if spec.resources else None
    if spec.resources and amounts is None:
        return ()
    if shape.level < topology.rack_level:  # a slice that may span racks needs nodes, not a slot
        within = max(shape.within, shape.level)
        shape = shape._replace(slices=shape.nodes, size=1, remainder=0, within=within, per_rack=0)
    ways = []
    for gpu_type in (name for name in topology.gpu_types if spec.gpu_type in (None, name)):
        pod = spec.pod._replace(gpu_type=gpu_type)
        needs = _arriving(spec, needs_of(state, spec, pod, () if amounts is None else tuple(amounts.tolist()), closure))
        parts = _racks_to_itself(state, needs, shape) if spec.exclusive else _slots(needs, shape)
        ways.append(Footprint(tuple(parts), shape.within, shape.racks))
    return tuple(ways)


def _arriving(spec: Spec, needs: Needs) -> Needs:
    return needs._replace(takes_spares=spec.borrow, can_wait=True)


def _slots(needs: Needs, shape: Shape) -> Iterator[Part]:
    if 0 < shape.per_rack < shape.slices + bool(shape.remainder):
        needs = needs._replace(most_in_rack=shape.per_rack * shape.size)
    yield Part(needs, shape.size, shape.slices)
    if shape.remainder:
        yield Part(needs, shape.remainder, 1)


def _racks_to_itself(state: State, needs: Needs, shape: Shape) -> Iterator[Part]:
    """As few as hold it."""
    width = state.topology.widest - (0 if needs.takes_spares else state.settings.spares.per_rack)
    in_one = max(min(width // shape.size, shape.per_rack or shape.slices), 1)
    full, slices_left = divmod(shape.slices, in_one)
    last = slices_left * shape.size + shape.remainder
    if full == 1 and not slices_left and shape.nodes <= width and shape.per_rack != in_one:
        full, last = 0, shape.nodes
    for nodes, racks in ((in_one * shape.size, full), (last, 1)):
        if nodes and racks:
            yield Part(needs._replace(alone=True, alone_nodes=nodes), 1, racks)


def _wants_of_roles(state: State, spec: Spec) -> list[Want]:
    """The pieces that it would have on the empty cluster. Pods without GPUs are left to find room by themselves."""
    closure, topology = _closure_of(state, spec), state.topology
    with Sketch(state) as sketch:
        if not find(sketch, Roles(state, spec, closure=closure).least(), IF_EMPTY, everywhere(topology)):
            return [Want(())]
        template = in_role_order(spec.roles, sketch.allocation(IF_EMPTY, gpu_columns(spec.roles)))
    groups, level, _ = cut_up(state, spec, template, closure)
    arriving = ([cut._replace(needs=_arriving(spec, cut.needs)) for cut in cuts] for cuts in groups)
    footprints = [footprint_of(cuts, level, range(len(topology.racks))) for cuts in arriving]
    return [Want((one,), footprints.count(one)) for one in dict.fromkeys(footprints) if one.parts]
