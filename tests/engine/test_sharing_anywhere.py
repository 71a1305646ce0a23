from collections import Counter
from contextlib import suppress
from random import Random

from support import wakeups
from support.chance import random_engine, random_job, some_nodes
from support.sharing import TENANTS, Rules, SharingRoleStory, SharingStory, random_reservation, random_tenants, settle
from support.thorough import either

from rackfit.cluster import InputError, hostlist


def crowded_cluster(random):
    """A few racks, and more jobs than fit, whose quotas and priorities pull against each other."""
    fair_share = {"fair_share": {"half_life_s": 2000}} if random.random() < 0.4 else {}
    engine = random_engine(random, most_racks=3, tenants=random_tenants(random, gpus=24), **fair_share)
    rules = Rules(engine)
    for i in range(random.randint(4, 9)):
        if random.random() < 0.15:
            with suppress(InputError):
                engine.create_reservation(random_reservation(random, engine, f"v{i}"))
        terms = {"tenant": random.choice(TENANTS), "priority": random.randint(0, 2), "grace_s": random.choice([0, 30])}
        terms |= {"elastic": random.random() < 0.3, "preemptible": random.random() < 0.9, "most_nodes": 5}
        engine.place(random_job(random, engine, f"j{i}", **terms), queue=True)
    return engine, rules


def test_on_many_small_clusters_evictions_end_and_limits_and_maintenance_hold():
    seen = Counter()
    for seed in range(either(200, 2000)):
        random = Random(seed)
        engine, rules = crowded_cluster(random)
        state = engine.view.state
        for step in range(3):
            seen["notices"] += settle(engine, state, most_notices=30)
            rules.check_between_commands()
            for one in engine.reservations():
                if one.start <= engine.now and not one.tenant:
                    seen["maintenance"] += 1
                    assert not any(node.jobs for node in engine.nodes(hostlist.expand(one.names))), seed
            if step == seed % 3:
                wakeups.check_no_wakeup_is_missed(engine)
            engine.report_nodes(**{random.choice(["down", "up"]): some_nodes(random, engine)})
            engine.advance(engine.now + random.choice([10, 100]))
        seen += rules.seen
    cases = ("preempted", "shrunk slices", "reserved", "limited", "maintenance")
    assert min(seen[case] for case in cases) > either(10, 100)


def test_every_rule_holds_under_tenants_and_reservations_after_any_commands():
    seen = Counter()
    for seed in (*either([], range(8)), 67, 84, 96, 109, 335):
        seen += SharingStory(seed, plans=seed % 3 == 0, pooled=seed % 5 == 0).run(120)
    for seed in (*either([], [1, 2]), 23, 45):
        seen += SharingRoleStory(seed, plans=seed % 3 == 0, pooled=seed % 5 == 0).run(120)
    assert seen.keys() >= {"own", "entered", "limited", "reservation_mended", "reservation_ended", "preempted"}
