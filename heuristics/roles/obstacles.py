"""What keeps a job with roles out, in words: the role, what it needs, how much there is, and what binds."""

from collections.abc import Iterator

import numpy as np

from rackfit.cluster.errors import counted, quote, suggest
from rackfit.cluster.kernel.capacity import Outlook
from rackfit.cluster.kernel.tables import POD_SLOTS
from rackfit.cluster.resources import PODS, listed
from rackfit.cluster.roles import level_name
from rackfit.heuristics.kernel.pods import Pod
from rackfit.heuristics.roles.parts import NO_INDEX, Bond, Part, Roles, everywhere
from rackfit.heuristics.roles.rooms import domains_of, rooms_upward
from rackfit.heuristics.roles.search import obstacle
from rackfit.heuristics.roles.sketch import Sketch


def proven_obstacle(roles: Roles, outlook: Outlook) -> str:
    """Why the job can't fit under the outlook; or "", if that can't be proven."""
    with Sketch(roles.state) as sketch:
        found = obstacle(sketch, roles.least(), outlook, everywhere(roles.state.topology))
        if found is None:
            return ""
        gang, need = found
        if isinstance(gang, Bond):
            return _of_a_bond(roles, gang, need)
        return f"{_needs(roles, need)}; {_why_no_node(roles, need) or _has(sketch, roles, need, outlook)}"


def _needs(roles: Roles, part: Part) -> str:
    role, topology = roles.spec.roles[part.role], roles.state.topology
    text = f"role {quote(role.name)} needs {counted(part.pods, 'pod')}"
    gpus = counted(role.gpus, "GPU") + (f" of type {role.gpu_type}" if role.gpu_type else "")
    if each := ", ".join(filter(None, [gpus if role.gpus else "", listed(role.resources)])):
        text += f" with {each}{' each' if part.pods > 1 else ''}"
    for level, size in sorted(part.layers.items()):
        if level >= 0 and size > 1:
            text += f", {'all' if size == part.pods else f'every {size:,}'} in one {level_name(topology, level)}"
    return f"{text}, at most {role.max_per_node:,} to a node" if role.max_per_node else text


def _why_no_node(roles: Roles, part: Part) -> str:
    role, topology = roles.spec.roles[part.role], roles.state.topology
    if not topology.size:
        return "the cluster has no nodes"
    if missing := [name for name, _ in role.resources if name not in topology.resources]:
        return f"no node has {quote(missing[0])}"
    if role.gpus and not topology.gpu_types:
        return "no node has GPUs"
    if role.gpu_type is not None and role.gpu_type not in topology.gpu_types:
        return f"no node has that type. {suggest(role.gpu_type, filter(None, topology.gpu_types))}".rstrip(" .?")
    if role.gpus > topology.most_gpus:
        return f"no node has more than {counted(topology.most_gpus, 'GPU')}"
    request = part.kinds[0].request
    is_filtered_out = len(request.allowed_in) and not request.allowed_in.any() and not roles.spec.beside
    return "its selector and exclude leave no node" if is_filtered_out else ""


def _best_home(sketch: Sketch, part: Part, pod: Pod, outlook: Outlook, level: int) -> tuple[int, int]:
    """The most pods that one domain of the level takes, and a rack of that domain."""
    topology = sketch.state.topology
    layers = {at: size for at, size in part.layers.items() if at > level}
    pod = pod._replace(together=layers.get(topology.rack_level + 1, 1))
    counts = sketch.count_racks(part._replace(layers=layers), pod, outlook, everywhere(topology).racks)
    for rooms in rooms_upward(topology, layers, counts):
        if rooms.level == level:
            return int(rooms.pods.max()), rooms.racks.item(rooms.pods.argmax())
    return counts.most_on_a_node, 0


def _has(sketch: Sketch, roles: Roles, part: Part, outlook: Outlook) -> str:
    topology, level = roles.state.topology, roles.level_of[part.role]
    homes = [(*_best_home(sketch, part, pod, outlook, level), pod) for pod in part.kinds]
    pods, rack, pod = max(homes, key=lambda home: home[0])
    where = "the cluster" if level < 0 else f"the best {level_name(topology, level)}"
    if pods and 0 <= level <= topology.rack_level:
        domain = domains_of(topology, level, np.array([rack])).item()
        where += f", {'/'.join(topology.domain_path(level, domain))},"
    text = f"{where} has room for {pods:,}"
    alone = {name: _best_home(sketch, part, one, outlook, level)[0] for name, one in _each_need(roles, pod)}
    if alone.pop("") < part.pods:
        return f"{text}, as too few nodes are open to it"
    short = [name for name, count in alone.items() if count < part.pods]
    return (
        f"{text}, for lack of {' and '.join(short)}" if short else f"{text}, as too few nodes have all of that at once"
    )


def _each_need(roles: Roles, pod: Pod) -> Iterator[tuple[str, Pod]]:
    """Pods that ask for just one of its needs, by name. The one named "" asks for none."""
    nothing = pod._replace(request=pod.request._replace(shared_gpus=0), amounts=np.zeros_like(pod.amounts))
    nothing = nothing._replace(max_per_node=pod.max_per_node or 1 << 20)
    yield "", nothing
    if pod.request.shared_gpus:
        yield "GPUs beside the spares" if pod.request.spares else "GPUs", nothing._replace(request=pod.request)
    for resource in pod.amounts.nonzero()[0].tolist():
        amounts = np.where(np.arange(len(pod.amounts)) == resource, pod.amounts, 0)
        yield _name_of(roles, resource), nothing._replace(amounts=amounts)


def _name_of(roles: Roles, resource: int) -> str:
    return PODS if resource == POD_SLOTS else list(roles.state.amounts.number_of)[resource - 1]


def _of_a_bond(roles: Roles, bond: Bond, need: Part) -> str:
    names = [quote(roles.spec.roles[index].name) for index in sorted(part.role for part in bond.parts)]
    who = "its roles" if len(names) == len(roles.spec.roles) else f"roles {' and '.join(names[:8])}"
    level = level_name(roles.state.topology, bond.level) if bond.level >= 0 else ""
    if need.role != NO_INDEX:
        name = quote(roles.spec.roles[need.role].name)
        return f"{who} must share one {level}, and none that takes the others has room for {name}"
    lacking = (
        counted(need.pods, "GPU") if need.gpus else f"enough {_name_of(roles, int(need.kinds[0].amounts.argmax()))}"
    )
    if len(need.layers) > 1:
        lacking += " in whole slices"
    if not level:
        return f"{who} each fit alone, but the cluster does not have {lacking} for them together"
    return f"{who} must share one {level}, and none has {lacking} for them together"
