"""Every way to place a job's roles, by trying each count of each role's pods on each node in turn.

Ranks can be given to such counts exactly if each domain of a layer's level has a multiple of its size. Nodes are taken
in the order of their paths, so that, like `within`, can be checked as each domain ends.
"""

from functools import cache
from itertools import accumulate, pairwise, product, takewhile
from operator import add, eq, sub

from support.pods import WHOLE_NODE


def fits(site, job, pods=None):
    """`pods` gives a count for each role. By default it is the least that the job would start with."""
    return any(_search(site, job, pods, types, first=True) for types in _gpu_types(site, job))


def fewest_domains(site, job, pods=None):
    """At each level from the top, nodes included. None if it does not fit."""
    return min(filter(None, (_search(site, job, pods, types) for types in _gpu_types(site, job))), default=None)


def _gpu_types(site, job):
    known = sorted({node.gpu_type for node in site.nodes.values() if node.gpus})
    return product(*([None] if role["gpus"] == 0 else known for role in site.roles_of(job)))


def _loads(site, roles, wanted, types, name, left):
    """Every mix of pods that one node could take, as a count for each role."""
    node, mixes = site.nodes[name], [((), left)]
    for role, most, gpu_type in zip(roles, wanted, types, strict=True):
        takes = {**role["takes"], "gpus": node.gpus if role["gpus"] is WHOLE_NODE else role["gpus"]}
        is_open = site.suits(role, name) and gpu_type in (None, node.gpu_type)
        most = min(most, role.get("max_per_node", most)) if is_open else 0
        mixes = [
            ((*counts, count), {one: rest.get(one, 0) - count * takes.get(one, 0) for one in {*rest, *takes}})
            for counts, rest in mixes
            for count in range(min([most, *(max(0, rest.get(one, 0)) // n for one, n in takes.items() if n)]), -1, -1)
        ]
    return [counts for counts, _ in mixes]


def _search(site, job, pods, types, first=False):
    roles, bonds, levels = site.roles_of(job), site.bonds(job), len(site.levels)
    wanted = tuple(pods or (role["min_pods"] for role in roles))
    layers = [(i, site.depth(one["level"]), one["size"]) for i, role in enumerate(roles) for one in role["layers"]]
    names, left = sorted(site.open_nodes(job), key=site.paths.get), site.left()
    used, may_open = site.used_nodes(), site.may_open(job)
    for name in site.closed_to_gpus(job):
        left[name]["gpus"] = 0
    loads = [_loads(site, roles, wanted, types, name, left[name]) for name in names]
    most = [tuple(map(max, zip(*mixes, strict=True))) for mixes in loads]
    room = [*accumulate(reversed(most), lambda a, b: tuple(map(add, a, b)), initial=(0,) * len(roles))][::-1]
    paths = [site.paths[name] for name in names]
    shared = [sum(takewhile(bool, map(eq, *pair))) for pair in pairwise(paths)] + [0]  # levels, with the next node

    @cache
    def may_end(lacking, kept):
        """Whether the domains deeper than `kept` may end with so many pods still to place."""
        if any((wanted[i] - lacking[i]) % size for i, depth, size in layers if depth > kept):
            return False
        ending = (group for group, depth in bonds if depth > kept)
        return all(sum(lacking[i] for i in group) in (0, sum(wanted[i] for i in group)) for group in ending)

    @cache
    def best(at, lacking, opened, entered):
        """From this node on. `opened` counts nodes of this rack, and `entered` the levels at which it has pods."""
        if not any(lacking):
            return (0,) * levels
        if any(need > there for need, there in zip(lacking, room[at], strict=True)):
            return None
        ways = []
        for counts in loads[at]:
            rest = tuple(map(sub, lacking, counts))
            has_gpus = any(count and role["gpus"] != 0 for count, role in zip(counts, roles, strict=True))
            now_open = opened + (has_gpus and names[at] not in used)
            if min(rest) < 0 or now_open > may_open[paths[at][:-1]] or not may_end(rest, shared[at]):
                continue
            depth = levels if any(counts) else entered
            later = best(at + 1, rest, now_open * (shared[at] == levels - 1), 0 if first else min(depth, shared[at]))
            if later:
                ways.append(tuple(count + (entered <= level < depth) for level, count in enumerate(later)))
                if first:
                    break
        return min(ways, default=None)

    return best(0, wanted, 0, 0)
