from collections import Counter
from dataclasses import replace
from itertools import combinations, count, permutations
from random import Random

from support.brute_repairs import can_replace, failed_ranks, widenings
from support.brute_roles import fewest_domains, fits
from support.chance import random_job_with_roles, random_nodes, some_nodes
from support.pods import Site, engine_with, ranks_of
from support.thorough import either

from rackfit.cluster.invariants import check


def busy_cluster(random, jobs, most_racks=6):
    levels, nodes = random_nodes(random, most_racks)
    engine = engine_with(levels, nodes, spares={"policy": "per-rack", "per_rack": random.choice([0, 0, 1])})
    engine.report_nodes(**{random.choice(["down", "drained"]): some_nodes(random, engine)})
    for i in range(jobs):
        terms = {"restart_s": random.randint(30, 900), "preemptible": random.random() < 0.9}
        engine.place(random_job_with_roles(random, engine, f"old{i}", random.choice([0, 1, 1, 2]), 4, **terms))
    return engine, nodes


def check_refusal(site, job, told, exact):
    """Whether `used` counts as lasting is left open. Nothing is ever too large to sit beside a job that may come."""
    assert told.status == "unplaced" and told.reason
    alone = replace(job, beside=None)
    if told.never_fits:
        assert not fits(site.emptied(), replace(alone, within=nearest(site, job))), told.reason
    elif exact and not job.beside and not any(node.used for node in site.nodes.values()):
        assert fits(site.emptied(), alone), told.reason


def nearest(site, job):
    """The `within` that holds for the job, counting that of its `beside`."""
    near = job.beside["level"] if job.beside and job.beside["level"] != "node" else None
    return max(job.within, near, key=site.depth)


def check_balance(site, told):
    """No pod, or slice on one node, could move to another of its nodes in the rack and leave them more even."""
    (role,) = site.roles_of(told.request)
    step = next((layer["size"] for layer in role["layers"] if layer["level"] == "node"), 1)
    counts, left = Counter(told.roles[role["name"]]), site.left(site.pods + site.pods_of(told))
    takes = +Counter(role["takes"], gpus=role["gpus"])
    for more, fewer in permutations(counts, 2):
        if site.rack_of(more) == site.rack_of(fewer) and counts[more] > counts[fewer] + step:
            assert any(left[fewer][name] < step * amount for name, amount in takes.items()), counts


def nodes_without_gpus(site, job):
    """The site with only those open, if the job fits there. They are preferred to a more compact place."""
    site = site.with_unhealthy({name for name, node in site.nodes.items() if node.gpus})
    return site if fits(site, job) else None


def place_single_roles(seed):
    """Returns how many were placed compactly, and how many of those on the fewest domains at every level."""
    random, seen = Random(seed), Counter()
    engine, nodes = busy_cluster(random, 3)
    for i in range(10):
        roles, elastic = int(random.random() < 0.85), random.random() < 0.15
        job = random_job_with_roles(random, engine, f"j{i}", roles, random.choice([4, 12, 24]), elastic=elastic)
        site, told = Site(engine, nodes), engine.place(job)
        (role,) = site.roles_of(job)
        assert (told.status == "placed") == fits(site, job), (job, told.reason)
        if told.status != "placed":
            check_refusal(site, job, told, exact=True)
            continue
        site.check_placement(told)
        names = [pod.node for pod in site.pods_of(told)]
        if role.get("balanced") and role["min_pods"] == role["pods"]:
            check_balance(site, told)
        if role.get("compact", True) and role["min_pods"] == role["pods"]:
            if offered := site if role["gpus"] != 0 else nodes_without_gpus(site, job):
                ours, fewest = site.domain_counts(names), fewest_domains(offered, job)
                assert ours[0] == fewest[0] and not offered.unhealthy & set(names), job
                seen.update(compact=1, fewest=ours == fewest)
        elif role["min_pods"] < role["pods"] and fits(site, job, [role["pods"]]):
            assert len(names) == role["pods"], job
        check(engine.view.state)
        if random.random() < 0.6:
            engine.release(random.choice(engine.jobs()).id)
    return seen


def test_one_role_is_placed_exactly_when_it_can_be_and_on_the_fewest_top_domains():
    seen = sum(map(place_single_roles, range(80)), Counter())
    assert seen["compact"] > 200
    assert seen["fewest"] >= 0.99 * seen["compact"], "below the top it is greedy, but nearly always the best"


def tightened(random, site, job):
    """The job with one role after another grown while it fits, and the same with one slice too many."""
    for _ in range(12):
        roles = [dict(role) for role in job.roles]
        role = random.choice(roles)
        role["pods"] += role["layers"][0]["size"] if role["layers"] else 1
        if role.get("within") == "node":
            role.pop("max_per_node", None)
        if not fits(site, larger := replace(job, roles=roles)):
            return job, larger
        job = larger
    return (job,)


def place_several_roles(seed):
    """Returns the tight jobs that can be placed, each with whether it was."""
    random, found = Random(seed), []
    engine, nodes = busy_cluster(random, random.randint(0, 5), most_racks=4)
    site = Site(engine, nodes)
    for i in range(4):
        job = random_job_with_roles(random, engine, f"j{i}", random.choice([2, 2, 3, 3, 4]), 3)
        can, *cannot = tightened(random, site, job) if fits(site, job) else (None, job)
        for one in filter(None, (can, *cannot)):
            told = engine.place(one, dry_run=True)
            if told.status == "placed":
                site.check_placement(told)
                assert one is can, "the checker and the exhaustive search disagree"
            else:
                check_refusal(site, one, told, exact=False)
            found += [(one, told.status == "placed")] if one is can else []
    return found


def test_of_tight_jobs_with_several_roles_99_in_100_are_placed():
    found = [was_placed for seed in range(either(60, 150)) for _, was_placed in place_several_roles(seed)]
    assert len(found) > either(100, 250)
    assert sum(found) >= 0.99 * len(found)


def preempt(seed):
    """For a newcomer that fits only by preempting: what its victims lose, and the least that any set would.

    The first is None if it was refused.
    """
    random = Random(seed)
    engine, nodes = busy_cluster(random, 12, most_racks=3)
    site, roles = Site(engine, nodes), random.choice([0, 1, 1, 2, 3])
    cost = {told.id: sum(len(p.gpus) for p in site.pods_of(told)) * told.request.restart_s for told in engine.jobs()}
    for tries in count():
        job = random_job_with_roles(random, engine, "new", roles, 8 if roles == 1 else 4, priority=1, borrow=False)
        kept = {told.id for told in site.jobs.values() if not (told.request.preemptible or told.request.borrow)}
        evictable = sorted(cost.keys() - kept - {job.beside and job.beside["job"]})
        if not fits(site.without(evictable), job):
            assert engine.place(job, dry_run=True).status == "unplaced", job
        elif not fits(site, job):
            break
        if tries == 5:
            return None
    told = engine.place(job)
    if told.status == "unplaced":
        assert roles > 1 and not told.never_fits, (job, told.reason)
        return None, None
    assert told.preempts and set(told.preempts) <= set(evictable), job
    site.without(told.preempts).check_placement(told)
    if roles <= 1:
        assert not any(fits(site.without(set(told.preempts) - {one}), job) for one in told.preempts), "all are needed"
    for victim in told.preempts:
        engine.release(victim)
    assert (engine.job("new").status, engine.job("new").slices) == ("placed", told.slices)
    check(engine.view.state)
    free, dear = [one for one in evictable if not cost[one]], [one for one in evictable if cost[one]]
    paid, sets = sum(map(cost.get, told.preempts)), (s for n in range(len(dear) + 1) for s in combinations(dear, n))
    cheaper = sorted((total, gone) for gone in sets if (total := sum(map(cost.get, gone))) < paid)
    return paid, next((total for total, gone in cheaper if fits(site.without({*gone, *free}), job)), paid)


def test_a_job_that_would_fit_without_lower_priorities_preempts_at_near_the_least_cost():
    found = list(filter(None, map(preempt, range(either(50, 150)))))
    paid, least = zip(*(costs for costs in found if costs[0] is not None), strict=True)
    assert len(found) > either(25, 80)
    assert len(paid) >= 0.99 * len(found)
    assert sum(paid) <= 1.25 * sum(least)


def repair(seed):
    """A node fails under a rigid job that may evict nobody.

    Returns its roles, whether the repair was as small as on free room it could be, and how wide that is.
    """
    random = Random(seed)
    engine, nodes = busy_cluster(random, 0, most_racks=5)
    roles = random.choice([1, 1, 2, 3])
    for _ in range(10):
        job = random_job_with_roles(random, engine, "job", roles, 8 if roles == 1 else 4, borrow=False)
        if (before := engine.place(job)).status == "placed":
            break
    else:
        return None
    name = random.choice([name for one in before.slices for name in one.nodes])
    for i in range(random.randint(0, 12)):
        engine.place(random_job_with_roles(random, engine, f"other{i}", 1, 4, borrow=False, exclude=name))
    site = Site(engine, nodes)
    site.unhealthy.add(name)
    ways = enumerate(widenings(site, before, failed_ranks(before, {name})))
    step, fewest = next(((step, ranks) for step, ranks in ways if can_replace(site, before, ranks, {name})), (-1, None))
    engine.report_nodes(down=name)
    check(engine.view.state)
    told, after = engine.job("job"), Site(engine, nodes)
    after.check_shape(told)
    after.check_room(after.pods, list(Counter(after.pods) - Counter(site.pods)))
    if fewest is None:
        return None
    pairs = (zip(old, ranks_of(told)[role], strict=True) for role, old in ranks_of(before).items())
    replaced = sum(old != new for of_role in pairs for old, new in of_role)
    return roles, not failed_ranks(told, {name}) and replaced <= len(fewest), step


def test_a_repair_replaces_the_fewest_ranks():
    found = {seed: outcome for seed in range(either(80, 250)) if (outcome := repair(seed))}
    assert {step for _, _, step in found.values()} >= {0, 1, 2}
    assert [seed for seed, (roles, is_least, _) in found.items() if roles == 1 and not is_least] == []
    assert sum(is_least for _, is_least, _ in found.values()) >= 0.99 * len(found)
