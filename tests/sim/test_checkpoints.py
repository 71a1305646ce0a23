"""Checkpoints, hot swaps and notices, and the closed forms that a lone job must meet."""

import math

import pytest
from support.pictures import racks

from rackfit.cluster import InputError
from rackfit.sim import Scenario, simulate
from rackfit.sim.simulation import replayed


def run(write, rows, jobs, faults="", settings=None, **scenario):
    """Returns the outcome and its node-seconds. Unless told otherwise, 1,000 s of work lie between checkpoints."""
    files = {"jobs": write(jobs, "jobs"), "faults": write(f"node,start_s,end_s\n{faults}", "faults")}
    scenario = Scenario(**files | {"checkpoint_s": 1000, "restart_s": 300} | scenario)
    outcome = simulate(racks(*rows, **settings or {}).snapshot(), scenario)
    return outcome, {name: round(hours * 900, 3) for name, hours in outcome.gpu_hours.items() if round(hours, 6)}


def ends_s(outcome):
    return round(outcome.days * 86_400, 3)


def test_a_checkpoint_takes_time_and_none_follows_the_last_work(write):
    outcome, seconds = run(write, ["."], [{"id": "a", "nodes": 1, "duration_s": 3000}], checkpoint_cost_s=100)
    assert (seconds, outcome.largest_ettr) == ({"useful": 3000, "checkpointing": 200}, 3000 / 3200)
    with pytest.raises(InputError, match=r"0 / \(0 \+ 100\)"):
        run(write, ["."], [], checkpoint_s=0, checkpoint_cost_s=100)


@pytest.mark.parametrize(("fails_s", "lost", "writing"), [(1099, 1300, 199), (1101, 301, 100)])
def test_a_checkpoint_counts_only_once_it_is_written(write, fails_s, lost, writing):
    job = {"id": "a", "nodes": 1, "duration_s": 2000}
    _, seconds = run(write, [".."], [job], f"r0n0,{fails_s},1e9", checkpoint_cost_s=100)
    assert (seconds["lost"], seconds["checkpointing"]) == (lost, writing)


@pytest.mark.parametrize(
    ("rows", "faults", "end_s"),
    [
        (["..."], "r0n0,1200,1e9", 1200 + 20 + 1000),  # a hot swap
        (["..", ".."], "r0n0,1200,1e9", 1200 + 30 + 300 + 1000),  # a move: the other node's grace, and a restart
        (["..", "..."], "r0n0,1200,1e9\nr1n0,1250,1e9", 1200 + 30 + 300 + 1000),  # a swap does not cut that short
    ],
)
def test_only_a_hot_swap_takes_swap_s(write, rows, faults, end_s):
    outcome, _ = run(write, rows, [{"id": "a", "nodes": 2, "duration_s": 2000}], faults, swap_s=20)
    assert ends_s(outcome) == end_s


def test_a_newcomer_waits_out_its_victims_grace(write):
    victim = {"id": "victim", "nodes": 1, "duration_s": 2000, "grace_s": 120}
    newcomer = {"id": "new", "nodes": 2, "duration_s": 500, "submit_s": 1100, "priority": 1}
    outcome, seconds = run(write, [".."], [victim, newcomer])
    assert (outcome.wait_p50_s, ends_s(outcome)) == (120 / 2, 1100 + 120 + 500 + 300 + 1000)
    assert seconds["lost"] == 100 + 2 * 120 + 300


def test_a_gang_waits_for_a_borrower_to_leave_its_spare_and_value_discounts_the_borrower(write):
    jobs = [{"id": "a", "nodes": 2, "duration_s": 2000}, {"id": "b", "nodes": 1, "duration_s": 1e6, "borrow": True}]
    outcome, seconds = run(write, ["..."], jobs, "r0n0,1000,1e9", swap_s=20, days=2030 / 86_400, borrower_worth=0.25)
    assert (outcome.repairs["reclaim"], seconds["useful"], seconds["lost"]) == (1, 4000, 2 * (10 + 20))
    assert outcome.value == pytest.approx((4000 + 0.25 * 1000) / (3 * 2030))


# `moved` is left alone in r1, and is in the way of `gang`. The plan comes at 3,600 s.
IN_THE_WAY = [
    {"id": "stays", "nodes": 1, "duration_s": 20_000, "movable": False},
    {"id": "brief", "nodes": 1, "duration_s": 10},
    {"id": "moved", "nodes": 1, "duration_s": 20_000},
    {"id": "gang", "nodes": 2, "duration_s": 100, "submit_s": 20},
]


@pytest.mark.parametrize(("cost_s", "leaves_s", "unsaved_s"), [(0, 30, 0), (100, 100, 0), (400, 30, 800)])
def test_a_planned_move_saves_first_if_its_notice_leaves_time(write, cost_s, leaves_s, unsaved_s):
    outcome, seconds = run(write, ["..", ".."], IN_THE_WAY, checkpoint_cost_s=cost_s)
    assert (outcome.plan_steps, seconds["lost"]) == (1, 2 * leaves_s + unsaved_s + 300)


def test_a_job_that_cannot_save_on_notice_is_moved_from_a_checkpoint(write):
    jobs = [job | {"saves_on_notice": False} for job in IN_THE_WAY]
    replay = replayed(racks("..", "..").snapshot(), Scenario(jobs=write(jobs), checkpoint_s=1000, days=0.1), print)
    assert replay.counts["plan_steps"] == 1
    run = replay.runs["moved"]
    assert round(run.kept_s - (replay.now - run.works_from_s), 3) in (3000, 4000)  # not the 3,600 s until the plan


@pytest.mark.parametrize(("comes_s", "victim"), [(5100, "early"), (5600, "late")])
def test_the_engine_hears_of_checkpoints_and_evicts_the_job_that_has_just_saved(write, comes_s, victim):
    jobs = [
        {"id": "early", "nodes": 1, "duration_s": 1e6},
        {"id": "late", "nodes": 1, "duration_s": 1e6, "submit_s": 500},
        {"id": "new", "nodes": 1, "duration_s": 1e6, "submit_s": comes_s, "priority": 1},
    ]
    replay = replayed(racks("..").snapshot(), Scenario(jobs=write(jobs), checkpoint_s=1000, days=0.1), print)
    assert [(job.id, job.checkpoint_at) for job in replay.engine.jobs(status="queued")] == [(victim, comes_s - 100)]
    assert replay.engine.revision < 20  # not one event for each checkpoint


MTBF_S, COST_S, SWAP_S = 10_000, 200, 150  # the MTBF is the job's


def lone_job(write, work_s, faults):
    """On 4 nodes, with spares that never run out."""
    cluster = racks("......", timing={"flap_hold_s": 0}).snapshot()
    scenario = Scenario(
        jobs=write("submit_s,duration_s,nodes\n0,1e9,4"), days=faults * MTBF_S / 86_400, mtbf_s=4 * MTBF_S, repair_s=1,
        checkpoint_s=work_s, checkpoint_cost_s=COST_S, swap_s=SWAP_S, restart_s=5000, defrag=False,
    )  # fmt: skip
    return simulate(cluster, scenario).largest_ettr


def test_a_lone_jobs_effective_time_is_dalys(write):
    """With exponential faults, an interval of work T takes M e^(R/M) (e^((T + C)/M) - 1) on average."""
    takes_s = MTBF_S * math.exp(SWAP_S / MTBF_S) * math.expm1((3000 + COST_S) / MTBF_S)
    assert lone_job(write, 3000, faults=1500) == pytest.approx(3000 / takes_s, abs=0.015)


def test_the_best_checkpoint_interval_is_young_and_dalys(write):
    best_s = math.sqrt(2 * COST_S * MTBF_S) - COST_S
    shorter, best, longer = (lone_job(write, best_s * factor, faults=500) for factor in (1 / 1.5, 1, 1.5))
    assert shorter < best > longer
