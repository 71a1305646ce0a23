"""Whether some ranks of a running job could be given other nodes, by trying each node for each rank in turn."""

from collections import Counter
from dataclasses import replace

from support.pods import ranks_of


def failed_ranks(told, down):
    """As pairs of a role's index and a rank."""
    by_role = enumerate(ranks_of(told).values())
    return {(i, rank) for i, ranks in by_role for rank, (name, _) in enumerate(ranks) if not name or name in down}


def with_node_mates(site, told, failed):
    """Pods that a layer keeps on one node are replaced together."""
    roles = site.roles_of(told.request)
    sizes = [max([1, *(one["size"] for one in role["layers"] if one["level"] == "node")]) for role in roles]
    return {(i, rank - rank % sizes[i] + offset) for i, rank in failed for offset in range(sizes[i])}


def widenings(site, told, failed):
    """The sets of ranks that a repair may replace, fewest first: those that failed, their slices, their roles, all."""
    roles, counts = site.roles_of(told.request), [len(ranks) for ranks in ranks_of(told).values()]
    sizes = [[1, *(one["size"] for one in role["layers"][::-1]), n] for role, n in zip(roles, counts, strict=True)]
    for step in range(max(len(sizes[i]) for i, _ in failed)):
        spans = ((i, rank, sizes[i][min(step, len(sizes[i]) - 1)]) for i, rank in failed)
        yield {(i, rank - rank % size + offset) for i, rank, size in spans for offset in range(size)}
    yield {(i, rank) for i, count in enumerate(counts) for rank in range(count)}


def can_replace(site, told, holes, down):
    """On free room, which is none of what the job has now. A failed rank may take a spare of its own rack."""
    job, roles = told.request, site.roles_of(told.request)
    if job.beside and not any(pod.job == job.beside["job"] and not pod.leaving for pod in site.pods):
        job = replace(job, beside=None)  # it goes on without the other
    old = [[name for name, _ in ranks] for ranks in ranks_of(told).values()]
    new = [[None if (i, rank) in holes else name for rank, name in enumerate(names)] for i, names in enumerate(old)]
    left, used, may_open = site.left(), site.used_nodes(), site.may_open(job)
    names, holes, bonds = sorted(site.open_nodes(job)), sorted(holes), site.bonds(told.request)
    types = [{site.nodes[name].gpu_type for name in of_role if name} for of_role in old]

    def may_take(i, rank, name):
        role, mates = (
            roles[i],
            [([one for j in group for one in new[j]], depth) for group, depth in bonds if i in group],
        )
        for layer in role["layers"]:
            start = rank - rank % layer["size"]
            mates.append((new[i][start : start + layer["size"]], site.depth(layer["level"])))
        has_type = {site.nodes[one].gpu_type for one in (name, *new[i]) if one} | types[i]
        return (
            site.suits(role, name)
            and (role["gpus"] == 0 or len(has_type) == 1)
            and (old[i] + new[i]).count(name) - sum(a == b == name for a, b in zip(old[i], new[i], strict=True))
            < role.get("max_per_node", 1024)
            and all(len(site.domains([name, *others], depth)) == 1 for others, depth in mates)
        )

    def fill(at, opened):
        if at == len(holes):
            return True
        i, rank = holes[at]
        role, was = roles[i], old[i][rank]
        size = role["layers"][-1]["size"] if role["layers"] else len(old[i])
        is_like_the_last = at and holes[at - 1][0] == i and holes[at - 1][1] // size == rank // size
        for name in names[names.index(new[i][holes[at - 1][1]]) if is_like_the_last else 0 :]:
            gpus = site.nodes[name].gpus if role["gpus"] is None else role["gpus"]
            takes, rack = role["takes"] + Counter(gpus=gpus), site.rack_of(name)
            if any(left[name][one] < amount for one, amount in takes.items()) or not may_take(i, rank, name):
                continue
            now_open = opened | {name} if gpus and name not in used else opened
            is_swap = was in down and site.rack_of(was) == rack and len(holes) == len(failed)
            if now_open != opened and not is_swap and [*map(site.rack_of, now_open)].count(rack) > may_open[rack]:
                continue
            if gpus and not is_swap and name in site.closed_to_gpus(job):
                continue
            new[i][rank] = name
            left[name].subtract(takes)
            if fill(at + 1, now_open):
                return True
            new[i][rank] = None
            left[name].update(takes)
        return False

    failed = failed_ranks(told, down)
    return fill(0, frozenset())
