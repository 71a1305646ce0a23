import dataclasses

import numpy as np
import pytest
from support.pictures import racks

from rackfit.cluster import InputError, generate
from rackfit.cluster.formats.snapshot_reader import read_snapshot
from rackfit.sim import Scenario, simulate
from rackfit.sim.comparisons import interval
from rackfit.solver import spare_risks

HOUR = 3600


def run(write, rows, jobs, faults=(), spares="none", **more):
    """Times are in hours. A checkpoint is taken every hour, and a restart takes half of one. There is no grace."""
    header = "id,submit_s,duration_s,nodes,priority,borrow\n"
    table = header + "".join(
        f"{id},{at * HOUR},{hours * HOUR},{n},{rank},{lent}\n" for id, at, hours, n, rank, lent in jobs
    )
    outages = "node,start_s,end_s\n" + "".join(f"{node},{start * HOUR},{end * HOUR}\n" for node, start, end in faults)
    files = {"jobs": write(table, "jobs"), "faults": write(outages, "faults")}
    outcome = simulate(
        racks(*rows, defaults={"grace_s": 0}).snapshot(),
        Scenario(**files, spares=spares, checkpoint_s=HOUR, restart_s=HOUR / 2, **more),
    )
    return outcome, {name: round(hours / 4, 6) for name, hours in outcome.gpu_hours.items() if round(hours, 6)}


def test_a_hot_swap_loses_the_unsaved_work_and_a_restart(write):
    outcome, node_hours = run(write, ["....."], [("a", 0, 4, 4, 0, 0)], [("r0n0", 1.5, 3.5)], "per-rack:1")
    assert node_hours == {"useful": 16, "lost": 4, "held_back": 3, "down": 2}
    assert (outcome.goodput, outcome.idle_reserved, outcome.repairs["swap"]) == (16 / 25, 3 / 25, 1)


def test_without_a_remedy_a_job_is_degraded_and_then_waits(write):
    outcome, node_hours = run(write, ["...."], [("a", 0, 2, 4, 0, 0)], [("r0n0", 1, 2)])
    assert node_hours == {"useful": 8, "lost": 2, "degraded": 0.5, "fragmented": 2.5, "down": 1}
    assert outcome.largest_degraded == 1 / 3.5


def test_nodes_beside_whole_slices_are_stranded_unless_they_are_lent(write):
    jobs = [("a", 0, 2, 4, 1, 0), ("b", 0, 2, 4, 1, 0), ("filler", 0, 1, 1, 0, 1)]
    outcome, node_hours = run(write, ["....."], jobs)
    assert node_hours == {"useful": 16, "lent": 1, "stranded": 1, "no_demand": 2}
    assert (outcome.wait_p50_s, outcome.lent) == (HOUR, 1 / 20)
    assert run(write, ["....."], jobs, lending=False)[1] == {"useful": 16, "stranded": 2, "no_demand": 2}


def test_a_victim_goes_on_from_its_checkpoint(write):
    outcome, node_hours = run(write, ["...."], [("a", 0, 2, 4, 0, 0), ("b", 1.25, 1, 4, 1, 0)])
    assert (node_hours, outcome.preemptions) == ({"useful": 12, "lost": 3}, 1)


def test_faults_may_overlap_or_last_no_time(write):
    faults = [("r0n0", 1, 1), ("r0n4", 2, 4), ("r0n4", 3, 5)]
    outcome, node_hours = run(write, ["....."], [("a", 0, 6, 4, 0, 0)], faults)
    assert (node_hours["down"], outcome.repairs["swap"]) == (3, 2)


def test_the_baseline_queues_again_where_rackfit_would_move_one_slice(write):
    arguments = (write, ["....", "....", "...."], [("a", 0, 2, 8, 0, 0)], [("r0n0", 1, 9)])
    assert run(*arguments)[0].repairs["move"] == 1
    assert run(*arguments, swap_only=True)[0].repairs.items() >= {"move": 0, "degraded": 1}.items()


@pytest.mark.parametrize("spares", ["none", "per-rack:1", "pooled"])
def test_the_buckets_add_up_and_a_seed_repeats(spares):
    scenario = Scenario(spares=spares, days=2, down_fraction=0.03, seed=4)
    outcome = simulate(generate(24), scenario)
    assert sum(outcome.gpu_hours.values()) == pytest.approx(24 * 72 * 48)
    assert min(outcome.gpu_hours.values()) >= 0 and outcome.goodput > 0.7
    assert outcome == simulate(generate(24), scenario) != simulate(generate(24), dataclasses.replace(scenario, seed=5))


@pytest.mark.parametrize(("policy", "standby"), [("per_rack", 0), ("pooled", 1)])
def test_with_independent_faults_a_job_is_whole_as_often_as_the_calculator_says(write, policy, standby):
    """The calculator knows no flapping, and has the job wait for as long as it takes."""
    risk = spare_risks(6, 0.1, nodes_per_rack=5, slice=4, target=0.8)[policy]
    assert risk.standby == standby
    cluster = racks(*["....."] * (6 + standby), timing={"flap_hold_s": 0, "degraded_s": 1e9}).snapshot()
    jobs = write("submit_s,duration_s,nodes\n0,1e9,24")
    scenario = Scenario(
        jobs=jobs, days=25, down_fraction=0.1, mtbf_s=54 * HOUR, defrag=False, spares=f"pooled:{standby}"
    )
    whole = [1 - simulate(cluster, dataclasses.replace(scenario, seed=seed)).largest_degraded for seed in range(8)]
    mean, half = interval(whole)
    assert abs(mean - risk.whole_probability) <= half < 0.06, np.round(whole, 3)


def run_jobs(write, text, faults="r0n0,1e9,1e9", **more):
    """On two racks of two nodes, one of which has a GPU used outside rackfit, and a node with no GPUs."""
    cpus = {"resources": {"cpu": 16}}
    nodes = [
        {"names": "r0n[0-1]", "path": ["r0"]} | cpus,
        {"names": "r1n0", "path": ["r1"]} | cpus,
        {"names": "r1n1", "path": ["r1"], "used": {"gpus": 1}} | cpus,
        {"names": "c", "path": ["service"], "gpus": 0} | cpus,
    ]
    files = {"jobs": write(text, "jobs"), "faults": write(f"node,start_s,end_s\n{faults}", "faults")}
    outcome = simulate(
        read_snapshot({"nodes": nodes}), Scenario(**files, checkpoint_s=HOUR, restart_s=HOUR / 2, **more)
    )
    assert sum(outcome.gpu_hours.values()) == pytest.approx(15 * 24 * outcome.days)
    return outcome, {name: round(hours, 6) for name, hours in outcome.gpu_hours.items() if round(hours, 6)}


def test_a_job_waits_for_the_cpus_beside_another(write):
    text = """# a and c can't both have their CPUs beside b.
- {id: b, gpus: 1, resources: {cpu: 6}, duration_s: 18000}
- {id: a, gpus: 1, resources: {cpu: 10}, duration_s: 7200, beside: {job: b, level: node}}
- {id: c, gpus: 1, resources: {cpu: 10}, submit_s: 3600, duration_s: 3600, beside: {job: b, level: node}}
"""
    outcome, gpu_hours = run_jobs(write, text)
    assert (outcome.finished, outcome.days * 24, gpu_hours["useful"]) == (3, 5, 8)
    assert outcome.wait_p99_s == pytest.approx(HOUR, rel=0.03)


@pytest.mark.parametrize(
    ("job", "message"),
    [
        ("{id: b, nodes: 1}", 'line 3: job "b": duration_s is missing'),
        ("{id: a, nodes: 1, duration_s: 1}", 'line 3: job "a": this id is on line 2 too'),
        (
            "{id: b, nodes: 1, duration_s: 1, submit: 4}",
            'line 3: job "b": unknown key "submit". Did you mean "submit_s"',
        ),
        ("{id: b, nodes: 1, duration_s: 1, resources: {cpus: 1}}", 'line 3: job "b": resources: no node has "cpus"'),
        ("{id: b, nodes: 1, duration_s: 1, beside: {job: c, level: rack}}", 'line 3: .*there is no job "c"'),
    ],
)
def test_a_bad_job_in_a_jobs_file_is_named(write, job, message):
    with pytest.raises(InputError, match=message):
        run_jobs(write, f"jobs:\n- {{id: a, nodes: 1, duration_s: 1}}\n- {job}")


TRAIN = """
- id: train
  duration_s: 14400
  roles:
    - {name: launcher, pods: 1, gpus: 0, resources: {cpu: 16}, exclude: "r[0-1]n[0-1]"}
    - {name: worker, pods: 12, gpus: 1, layers: [{level: node, size: 4}], %s}
"""


def test_a_job_with_roles_is_booked_by_its_gpus_and_one_with_none_still_runs(write):
    etl = "- {id: etl, duration_s: 18000, roles: [{name: p, pods: 3, gpus: 0, resources: {cpu: 9}, exclude: c}]}"
    outcome, gpu_hours = run_jobs(write, TRAIN % "" + etl)
    assert (outcome.finished, gpu_hours) == (2, {"useful": 48, "no_demand": 27})


def test_an_elastic_role_goes_on_more_slowly_after_a_fault(write):
    outcome, gpu_hours = run_jobs(write, TRAIN % "min_pods: 8", "r0n0,9000,1e9")
    # Two hours are kept, and half of one is lost. After a restart, the other two take three on 8 of 12 GPUs.
    assert (outcome.repairs["shrink"], outcome.days * 24) == (1, pytest.approx(6))
    assert (gpu_hours["useful"], gpu_hours["lost"], gpu_hours["down"]) == (48, 10, 14)


def test_the_failure_of_its_launchers_node_stops_a_job(write):
    outcome, gpu_hours = run_jobs(write, TRAIN % "", "c,3600,3960")
    assert (outcome.finished, gpu_hours["degraded"], gpu_hours["lost"]) == (1, 1.2, 6)


def test_a_warm_up_is_left_out_of_every_figure(write):
    jobs = [("early", 0, 1, 1, 0, 0), ("a", 0, 4, 4, 0, 0)]
    faults = [("r0n1", 0.5, 0.5), ("r0n2", 2.75, 3.75)]
    outcome, node_hours = run(write, ["......"], jobs, faults, warmup_days=2.5 / 24)
    # The job starts again at 1 h and saves at 2 h. Of the 0.75 h that the second fault loses, 0.25 h count.
    assert node_hours == {"useful": 12, "lost": 3, "down": 1, "no_demand": 6.5}
    assert (outcome.jobs, outcome.finished, outcome.faults_replayed["node"], outcome.repairs["swap"]) == (1, 1, 1, 1)
    assert (outcome.largest_ettr, outcome.days * 24) == pytest.approx((3 / 3.75, 3.75))
    with pytest.raises(InputError, match="warmup_days is 1, but the last job ended after 0.26 days"):
        run(write, ["......"], jobs, faults, warmup_days=1)
