"""A checker of placements with roles and resources. It reads only the public API, and shares no code with rackfit.

Amounts are whole numbers here, and each `Nodes` names one node.
"""

from collections import Counter, defaultdict
from typing import NamedTuple

from rackfit.cluster import Nodes
from rackfit.cluster.formats.snapshot_reader import read_snapshot
from rackfit.cluster.hostlist import expand
from rackfit.engine import Engine

WHOLE_NODE = None  # stands for the `gpus` of a pod


class Pod(NamedTuple):
    job: str
    role: str
    node: str
    gpus: tuple[int, ...]
    takes: tuple[tuple[str, int], ...]
    leaving: bool = False


def engine_with(levels, nodes, **settings):
    engine = Engine(read_snapshot({"levels": levels, "nodes": [], "now": 1000} | settings))
    engine.update_nodes(nodes)
    return engine


def roles_of(job, last_level):
    """With the job's own filters folded in. A job without roles is one role, with a pod on each node."""
    plain = {"name": "", "pods": job.nodes, "gpus": job.gpus_per_node or WHOLE_NODE, "max_per_node": 1}
    plain |= {"min_pods": job.min_nodes or job.nodes, "resources": job.resources or {}}
    plain |= {"layers": [{"level": job.slice_level or last_level, "size": job.slice or job.nodes}]}
    return [
        {
            "min_pods": role["pods"],
            "layers": [],
            "resources": {},
            "gpu_type": None if role["gpus"] == 0 else job.gpu_type,
        }
        | role
        | {
            "selector": [*role.get("selector", {}).items(), *(job.selector or {}).items()],
            "exclude": {*expand(role.get("exclude", [])), *expand(job.exclude or [])},
            "takes": Counter(role.get("resources", {})) + Counter(pods=int(bool(job.roles or job.resources))),
        }
        for role in job.roles or [plain]
    ]


def ranks_of(told):
    """By role: the node and the GPU indices of each rank. The indices of a whole node are None."""
    if told.request.roles:
        return {name: list(zip(nodes, told.role_gpus[name], strict=True)) for name, nodes in told.roles.items()}
    slices = [zip(one.nodes, one.gpus or [WHOLE_NODE] * len(one.nodes), strict=True) for one in told.slices]
    return {"": [rank for one in slices for rank in one]}


class Site:
    """The nodes as they were described to an engine, with their health and the jobs that it has at this moment."""

    def __init__(self, engine, nodes: list[Nodes]):
        cluster = engine.snapshot()
        self.levels, self.spares = [*cluster.topology.levels, "node"], cluster.settings.spares.per_rack
        self.nodes = {node.names: node for node in nodes}
        self.paths = {node.names: (*node.path, node.names) for node in nodes}
        self.unhealthy = {node.name for node in engine.nodes(unhealthy=True)}
        self.due_as_spares = set()  # a story that knows the leavers fills this in
        self.jobs = {told.id: told for told in engine.jobs()}
        self.pods = [pod for told in self.jobs.values() for pod in self.pods_of(told)]

    def _with(self, **changes):
        other = object.__new__(Site)
        vars(other).update(vars(self) | changes)
        return other

    def without(self, jobs):
        return self._with(pods=[pod for pod in self.pods if pod.job not in jobs])

    def with_pods(self, pods):
        return self._with(pods=pods)

    def with_unhealthy(self, names):
        return self._with(unhealthy=self.unhealthy | names)

    def after(self, event):
        """As a watcher would know it."""
        unhealthy = self.unhealthy - {*event.up} | {*event.down, *event.drained}
        if not (told := event.job):
            return self._with(unhealthy=unhealthy)
        return self._with(jobs=self.jobs | {told.id: told}, pods=self.without({told.id}).pods + self.pods_of(told))

    def with_nodes(self, nodes):
        by_name, paths = {node.names: node for node in nodes}, {node.names: (*node.path, node.names) for node in nodes}
        pods = [pod for pod in self.pods if pod.node in by_name]
        return self._with(nodes=by_name, paths=paths, pods=pods, unhealthy=self.unhealthy & by_name.keys())

    def emptied(self):
        """Healthy, with no jobs, and with nothing used outside rackfit."""
        nodes = {name: Nodes(**vars(node) | {"used": {}}) for name, node in self.nodes.items()}
        return self._with(pods=[], unhealthy=set(), nodes=nodes)

    def roles_of(self, job):
        return roles_of(job, self.levels[-2])

    def pods_of(self, told):
        takes = {role["name"]: tuple(role["takes"].items()) for role in self.roles_of(told.request)}
        return [
            Pod(told.id, role, node, tuple(range(self.nodes[node].gpus) if gpus is WHOLE_NODE else gpus), takes[role])
            for role, of_role in ranks_of(told).items()
            for node, gpus in of_role
            if node in self.nodes
        ]

    def depth(self, level):
        """How much of a path names a domain of this level. No level stands for the whole cluster."""
        return self.levels.index(level) + 1 if level else 0

    def domains(self, names, depth):
        return {self.paths[name][:depth] for name in names if name}

    def domain_counts(self, names):
        return tuple(len(self.domains(names, depth + 1)) for depth in range(len(self.levels)))

    def rack_of(self, name):
        return self.paths[name][:-1]

    def left(self, pods=None):
        """By node: what is left of its GPUs and of each resource. Negative where it is overdrawn."""
        left = {}
        for name, node in self.nodes.items():
            left[name] = Counter({"gpus": node.gpus, "pods": 1024, **node.resources})
            left[name].subtract(node.used)
        pods = self.pods if pods is None else pods
        for pod in pods:
            left[pod.node].subtract(dict(pod.takes))
        for name, _ in {(pod.node, gpu) for pod in pods for gpu in pod.gpus}:  # a promised GPU is there twice
            left[name]["gpus"] -= 1
        return left

    def closed_to_gpus(self, job):
        """The nodes that still count as used, and that the job may not join as they are due to be spares."""
        return set() if job.borrow else self.due_as_spares & self.used_nodes()

    def used_nodes(self):
        """Those that the spare rule counts."""
        used = {name for name, node in self.nodes.items() if not node.gpus or node.used.get("gpus")}
        return used | {pod.node for pod in self.pods if pod.gpus and not self.jobs[pod.job].request.borrow}

    def may_open(self, job):
        """By rack: how many more of its nodes the job may bring into use."""
        used, spares = self.used_nodes(), 0 if job.borrow else self.spares
        unused = Counter(self.rack_of(name) for name in self.nodes if name not in used)
        return Counter({rack: max(0, count - spares) for rack, count in unused.items()})

    def open_nodes(self, job):
        """Those that health, exclusive racks and `beside` leave to a job."""
        others = [pod for pod in self.pods if pod.job != job.id]
        shut = {self.rack_of(pod.node) for pod in others if job.exclusive or self.jobs[pod.job].request.exclusive}
        names = {name for name in self.nodes if name not in self.unhealthy and self.rack_of(name) not in shut}
        if not job.beside:
            return names
        depth = self.depth(job.beside["level"])
        near = self.domains([pod.node for pod in others if pod.job == job.beside["job"] and not pod.leaving], depth)
        return {name for name in names if self.paths[name][:depth] in near}

    def suits(self, role, name):
        node = self.nodes[name]
        return (
            role["gpu_type"] in (None, node.gpu_type)
            and all(node.labels.get(label) == value for label, value in role["selector"])
            and name not in role["exclude"]
            and (role["gpus"] is not WHOLE_NODE or node.gpus > 0)
        )

    def bonds(self, job):
        """Each set of roles, by their indices, that must sit in one domain, with the depth of that domain."""
        roles, groups = self.roles_of(job), defaultdict(list)
        for index, role in enumerate(roles):
            groups[role.get("group") or index].append(index)
        bonds = []
        for group in groups.values():
            stated = {i: self.depth(roles[i]["within"]) for i in group if roles[i].get("within")}
            bonds += [(group, min(stated.values(), default=0)), *(([i], depth) for i, depth in stated.items())]
        near = job.beside["level"] if job.beside and job.beside["level"] != "node" else None
        bonds.append((list(range(len(roles))), max(self.depth(job.within), self.depth(near))))
        return [(group, depth) for group, depth in bonds if depth]

    def check_shape(self, told):
        """All that a job asks of how its pods sit, which holds for as long as it has any."""
        job, ranks = told.request, ranks_of(told)
        roles = self.roles_of(job)
        assert list(ranks) == [role["name"] for role in roles]
        nodes = [[name for name, _ in of_role] for of_role in ranks.values()]
        for role, names in zip(roles, nodes, strict=True):
            present = [name for name in names if name]
            assert role["min_pods"] <= len(names) <= role["pods"], role
            assert all(self.suits(role, name) for name in present), role
            assert all(gpus is WHOLE_NODE or len(gpus) == role["gpus"] for _, gpus in ranks[role["name"]]), role
            assert max(Counter(present).values(), default=0) <= role.get("max_per_node", 1024), role
            assert role["gpus"] == 0 or len({self.nodes[name].gpu_type for name in present}) <= 1, role
            for layer in role["layers"]:
                size, depth = layer["size"], self.depth(layer["level"])
                assert len(names) % size == 0, role
                assert all(len(self.domains(names[i : i + size], depth)) <= 1 for i in range(0, len(names), size)), role
        for group, depth in self.bonds(job):
            assert len(self.domains([name for i in group for name in nodes[i]], depth)) <= 1, (group, depth)
        listed = [name for one in told.slices for name in one.nodes if name]
        assert sorted(listed) == sorted({name for names in nodes for name in names if name}), "slices lists each node"

    def check_room(self, pods, new):
        """The `new` ones among the pods overdraw nothing. Others may, if `used` has risen under them."""
        left, owners = self.left(pods), Counter((pod.node, gpu) for pod in pods for gpu in pod.gpus)
        assert all(count == 1 for count in owners.values()), f"a GPU is given twice: {owners.most_common(1)}"
        for pod in new:
            assert all(0 <= gpu < self.nodes[pod.node].gpus for gpu in pod.gpus), pod
            for name, amount in (*pod.takes, ("gpus", len(pod.gpus))):
                assert not amount or left[pod.node][name] >= 0, f"{pod} overdraws {name}"

    def check_placement(self, told):
        """Of a job that has been given nodes since this site was read."""
        job, new = told.request, self.pods_of(told)
        self.check_shape(told)
        self.check_room(self.pods + new, new)
        assert {pod.node for pod in new} <= self.open_nodes(job)
        self.check_spares(job, new)

    def check_spares(self, job, new):
        opened = Counter(map(self.rack_of, {pod.node for pod in new if pod.gpus} - self.used_nodes()))
        assert opened <= self.may_open(job) or job.reservation, "it takes a spare"
