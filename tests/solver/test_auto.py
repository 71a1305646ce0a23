import math
import time
from collections import Counter
from itertools import product
from random import Random

import numpy as np
import pytest
from support.pictures import obey, picture, place, snapshot

from rackfit.cluster import InputError, Job, generate, load, save
from rackfit.cluster.formats.snapshot_reader import read_snapshot
from rackfit.cluster.standbys import Pool
from rackfit.engine import Engine
from rackfit.sim import Scenario, simulate
from rackfit.solver import plan_spares
from rackfit.solver.auto.faults_seen import Episode, faults_seen
from rackfit.solver.auto.model import Alike, Cover, Problem, best_choice, greedy_choice
from rackfit.solver.auto.reasons import reasons
from rackfit.solver.auto.shortage import Blows, idle_gpus, shortages
from rackfit.solver.effort import Effort

DAY = 86_400


def fleet(racks=64, slices=48, width=18, size=16, small=2, others=None, policy=None, **gang):
    engine = Engine(generate(racks, nodes_per_rack=width, racks_per_block=16))
    engine.update_settings(spares={"policy": "auto"} | (policy or {}))
    return filled(engine, racks, slices, width, size, small, others, **gang)


def filled(engine, racks, slices, width, size, small, others, **gang):
    """One gang, and one-slice jobs of a day on the other slots. Jobs of `small` nodes fill the rest, and more wait."""
    fields = {"duration_s": DAY} | (others or {})
    assert place(engine, "gang", slices * size, slice=size, **gang).status == "placed"
    engine.place_batch([Job(id=f"one{i}", nodes=size, slice=size, **fields) for i in range(racks * (width // size))])
    engine.place_batch(
        [Job(id=f"small{i}", nodes=small, **fields) for i in range(small and racks * (width % size) // small + 4)],
        queue=True,
    )
    return engine


def held(engine):
    """The standbys and the spares that a plan would hold."""
    sizes = Counter(one.nodes > 1 for one in plan_spares(engine.snapshot(), work_limit=5).reserves)
    return sizes[True], sizes[False]


def nodes_held(engine):
    return sum(one.nodes for one in plan_spares(engine.snapshot(), work_limit=5).reserves)


def fail_and_mend(engine, count, every_s, repair_s=0, seed=0):
    """Random nodes, each down for an exponential time."""
    random, names, events = Random(seed), engine.snapshot().topology.all_names(), []
    for i, name in enumerate(random.sample(names, count)):
        events.append((i * every_s, "down", name))
        events.append((i * every_s + (random.expovariate(1 / repair_s) if repair_s else 0), "up", name))
    for at, mark, name in sorted(event for event in events if event[0] <= count * every_s):
        engine.advance(at)
        engine.report_nodes(**{mark: name})


def test_single_faults_and_steady_refills_give_the_m_m_1_queue():
    (shares,) = shortages([Blows([Episode(1, 2.0)], np.array([0.25]))], np.full(100, 2.0))
    assert shares == pytest.approx(0.75 * 0.25 ** np.arange(len(shares)), abs=1e-8)
    (idle,) = idle_gpus(shares[None], np.array([1000.0]), np.array([1.0]))
    assert idle[:4] == pytest.approx([1000 * 0.25 ** (standbys + 1) for standbys in range(4)], rel=1e-5)


def test_bursts_give_the_mean_of_a_queue_with_batches():
    (shares,) = shortages([Blows([Episode(5, 0.1)], np.array([1.0]))], np.ones(1000))
    assert shares @ np.arange(len(shares)) == pytest.approx(0.5 / (1 - 0.5) * (5 + 1) / 2, rel=1e-5)


def test_the_rate_of_failures_and_the_repair_time_are_learnt():
    engine = Engine(generate(64))
    assert faults_seen(engine.view.state)[2:4] == pytest.approx((478 * DAY, 5.6 * DAY))
    fail_and_mend(engine, 400, 1800, repair_s=DAY)
    seen = faults_seen(engine.view.state)
    assert seen.failures == 399
    assert (seen.mtbf_s, seen.repair_s) == pytest.approx((64 * 18 * 1800, DAY), rel=0.25)


def test_evidence_soon_outweighs_the_assumed_rate_on_a_small_cluster():
    engine = Engine(generate(8))
    fail_and_mend(engine, 40, 600)
    assert 8 * 18 * 600 / 2 < faults_seen(engine.view.state).mtbf_s < 8 * 18 * 600 * 2


def test_a_first_report_is_no_burst_but_a_later_one_is_and_a_dead_rack_is_told_apart():
    engine = Engine(generate(64))
    engine.report_nodes(down="r[0-9]n00")
    assert [one.size for one in faults_seen(engine.view.state).of_nodes] == [1]
    engine.advance(DAY)
    engine.report_nodes(down="r[10-16]n00,r20n[00-17]")
    seen = faults_seen(engine.view.state)
    assert ([one.size for one in seen.of_nodes], [one.size for one in seen.of_racks]) == ([1, 7], [1])


def test_a_large_gang_is_protected_and_small_ones_are_not():
    assert nodes_held(fleet()) > 0
    assert held(fleet(slices=2)) == (0, 0)


def test_stranded_nodes_are_free_spares():
    engine = fleet(small=0)
    assert held(engine) == (0, 0)
    assert "128 nodes that no ordinary job could use" in " ".join(reasons(engine.view.state))


def test_free_slots_that_nobody_wants_are_not_held():
    engine = Engine(generate(128, nodes_per_rack=16, spares="auto"))
    place(engine, "gang", 48 * 16)
    assert held(engine) == (0, 0)
    engine.place_batch([Job(id=f"next{i}", nodes=16, duration_s=7 * DAY) for i in range(100)], queue=True)
    assert held(engine)[0] > 0


@pytest.mark.parametrize("way_out", [{"priority": 1}, {"min_nodes": 16}])
def test_a_gang_that_can_preempt_or_shrink_needs_none(way_out):
    assert held(fleet(**way_out)) == (0, 0)


def test_a_right_to_preempt_that_it_cannot_use_counts_for_nothing():
    plain = held(fleet())
    assert held(fleet(priority=1, may_preempt=False)) == plain
    assert held(fleet(priority=1, others={"preemptible": False})) == plain


def test_lending_makes_more_worth_holding():
    engine = fleet(policy={"borrower_worth": 0.95})
    before = nodes_held(engine)
    place(engine, "filler", 1, borrow=True, queue=True)
    assert nodes_held(engine) > before


def test_more_faults_make_more_worth_holding():
    def with_a_fault_every(seconds):
        engine = Engine(generate(64, spares="auto"))
        fail_and_mend(engine, 40, seconds, repair_s=4 * seconds)
        return nodes_held(filled(engine, 64, 48, 18, 16, 2, None))

    assert with_a_fault_every(1800) > with_a_fault_every(DAY / 3)


def test_racks_keep_spares_where_no_slot_can_be_had_and_one_stands_in():
    engine = fleet(slices=64, small=1, policy={"swap_s": 0}, restart_s=3600)
    standbys, spares = held(engine)
    assert standbys == 0 and spares >= 64
    engine.apply_plan(plan_spares(engine.snapshot()))
    engine.release_batch([job.id for job in engine.jobs() if job.status == "placed" and job.id != "gang"])
    engine.place_batch([Job(id=f"later{i}", nodes=1) for i in range(128)])
    assert "".join(picture(engine)).count(".") == spares
    assert engine.report_nodes(down="r0n00")[0].action == "swap"


@pytest.mark.parametrize(("width", "size"), [(9, 8), (36, 16), (36, 32), (144, 16), (144, 64)])
def test_any_rack_and_slice_get_standbys_of_that_slice_and_few(width, size):
    racks = 2304 // width
    engine = fleet(racks, racks * (width // size) * 3 // 4, width, size, small=min(width % size, 4))
    reserves = plan_spares(engine.snapshot(), work_limit=5).reserves
    assert {one.nodes for one in reserves} <= {1, size}
    assert 0 < sum(one.nodes for one in reserves) <= 0.03 * 2304 + 2 * size


def test_a_gang_within_a_block_gets_its_standby_there():
    rows = ["aaaa"] * 40 + ["bbbb", "|", "cccc", "dddd"]
    failures = [{"node": f"r{rack}n0", "failed_at": [600.0 * rack]} for rack in range(40)]
    jobs = {"a": {"within": "block"}}
    cluster = read_snapshot(snapshot(*rows, jobs=jobs, spares={"policy": "auto"}, failures=failures, now=DAY))
    engine = Engine(cluster)
    engine.apply_plan(plan_spares(cluster))
    assert engine.snapshot().pools[Pool(("b0",), "", 4)] == 1
    engine.release("b")
    assert engine.report_nodes(down="r0n1")[0].action == "move"
    obey(engine, "a")
    assert picture(engine)[40] == "aaaa"


def test_a_server_keeps_its_pools_and_what_it_has_learnt_across_a_crash_and_goes_on_sizing(serve, rackfit, tmp_path):
    failures = [{"node": f"r{rack}n0", "failed_at": [time.time() - 600 * rack]} for rack in range(40)]
    planning, flags = {"pause_s": 0.1, "time_limit_s": 0}, ("--state", tmp_path / "state", "--planner", "off")
    client = serve(snapshot(*["...."] * 41, spares={"policy": "auto"}, failures=failures, planning=planning), *flags)
    events = client.watch()
    client.place(Job(id="gang", nodes=160))
    standby = next(event.nodes for event in events if event.kind == "held_back")
    client.report_nodes(down="r0n1")  # the slice moves to the standby
    obey(client, "gang")
    client.report_nodes(up="r0n1")
    assert standby == ["r40n0", "r40n1", "r40n2", "r40n3"]
    assert next(event.nodes for event in events if event.kind == "held_back")[0] == "r0n0"
    client.process.kill()
    client.process.wait()

    client = serve(None, *flags)
    assert "pool of standbys" in client.place(Job(id="other", nodes=1)).reason
    why = rackfit("status", f"grpc://{client.address}", "--json").json["spares_why"]
    assert why[0].startswith("40 node failures") and "1 standby of 4 in the cluster: an expected saving" in why[2]
    events = client.watch()
    client.release("gang")
    assert next(event.nodes for event in events if event.kind == "let_go")[0] == "r0n0"


def least_total(problem):
    pools, best = list(problem.covers), math.inf
    for kept in product(*(range(len(group.costs)) for group in problem.groups for _ in group.racks)):
        racks = list(zip((group for group in problem.groups for _ in group.racks), kept, strict=True))
        left = {pool: sum(g.parts[pool][n] for g, n in racks if pool in g.parts) for pool in pools}
        for counts in product(range(3), repeat=len(pools)):
            total = sum(group.costs[n] for group, n in racks) + 4 * sum(counts) * problem.node_cost
            for pool in pools:
                there = sum(counts) if not pool.path else counts[pools.index(pool)]
                covers = problem.covers[pool]
                total += min(c.loss for c in covers if c.standbys <= there and left[pool] <= c.part + 1e-9)
            best = min(best, total)
    return best


def test_cp_sat_equals_brute_force_and_sometimes_beats_the_greedy_choice():
    whole, first, second, wins = Pool((), "", 4), Pool(("a",), "", 4), Pool(("b",), "", 4), 0
    for seed in range(12):
        random = Random(seed)
        groups = [
            Alike([0, 1], (0, random.randint(1, 8)), {whole: (0.25, 0.0625), block: (0.5, 0.125)})
            for block in (first, second)
        ]
        losses = {pool: random.randint(5, 60) for pool in (whole, first, second)}
        covers = {
            pool: [Cover(count, part, round(loss * part / 4**count, 2)) for part in (1, 0.7, 0.3) for count in range(3)]
            for pool, loss in losses.items()
        }
        problem = Problem(groups, covers, 4.0)
        best, greedy = best_choice(problem, Effort()).total, greedy_choice(problem).total
        assert best == pytest.approx(least_total(problem))
        wins += best < greedy - 0.01
    assert wins


def test_the_policy_and_its_pools_are_saved_and_status_says_why(tmp_path, rackfit):
    engine = fleet(policy={"borrower_worth": 0, "swap_s": 0})
    engine.apply_plan(plan_spares(engine.snapshot()))
    save(engine.snapshot(), tmp_path / "cluster.yaml")
    again = load(tmp_path / "cluster.yaml")
    assert (again.settings, again.pools) == (engine.snapshot().settings, engine.snapshot().pools)
    shown = rackfit("status", "cluster.yaml").stdout
    assert "(policy auto)" in shown and "1 standby of 16 in the cluster: an expected saving of" in shown


@pytest.mark.parametrize(
    ("entry", "cause"),
    [
        ({"policy": "auto", "standby": 2}, "standby does not go with the policy auto"),
        ({"policy": "pooled", "swap_s": 2}, "swap_s does not go with the policy pooled"),
        ({"policy": "auto", "borrower_worth": 2}, "borrower_worth"),
    ],
)
def test_keys_that_do_not_fit_are_refused(entry, cause):
    with pytest.raises(InputError, match=cause):
        read_snapshot(snapshot("....", spares=entry))


def test_in_simulation_it_keeps_a_large_gang_running():
    """Over several seeds, as one fault more or less under the gang outweighs any policy on so few racks."""
    fields = {"jobs": "giant", "days": 2, "mtbf_s": 20 * DAY, "checkpoint_s": 0, "lending": False, "defrag": False}

    def outcomes(spares):
        scenarios = (Scenario(spares=spares, seed=seed, **fields) for seed in range(3))
        return [simulate(generate(16), scenario, warn=lambda _: None) for scenario in scenarios]

    pairs = list(zip(outcomes("auto"), outcomes("none"), strict=True))
    assert all(auto.idle_reserved > 0 and auto.largest_ettr > none.largest_ettr for auto, none in pairs)
    assert sum(auto.value - none.value for auto, none in pairs) > 0
