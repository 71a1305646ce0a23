import pytest

from rackfit.cluster import InputError, generate
from rackfit.cluster.formats.snapshot_reader import read_snapshot
from rackfit.sim import Scenario, simulate
from rackfit.sim.workloads import WORKLOADS, Workload

DAYS_S = 60 * 86_400


def demand(name):
    """The jobs, and each kind's GPU-hours that arrive after the start, as a multiple of the cluster's."""
    topology = generate(128, racks_per_block=16).topology
    arrivals = Workload(topology, 16, DAYS_S, 1.2, 1).arrivals(name, None)
    shares = dict.fromkeys(("gang", "small", "filler"), 0)
    for at_s, run_s, job, *_ in arrivals:
        if at_s:
            shares[job.id.rstrip("0123456789")] += run_s * (job.gpus or 4 * job.nodes) / DAYS_S / topology.total_gpus
    return [arrival.job for arrival in arrivals], shares


def test_the_giant_comes_first_and_the_others_bring_the_rest_of_the_load():
    jobs, shares = demand("giant")
    assert (jobs[0].id, jobs[0].nodes) == ("giant", 96 * 16)
    assert shares["gang"] + shares["small"] + 96 * 16 / (128 * 18) == pytest.approx(1.2, abs=0.01)


def test_in_blocks_gangs_take_at_most_half_a_block_and_small_jobs_two_fifths_of_demand():
    jobs, shares = demand("blocks")
    assert shares == pytest.approx({"gang": 0.72, "small": 0.48, "filler": 0.12}, abs=0.01)
    assert {(job.within, job.nodes // 16) for job in jobs if job.slice} == {("block", n) for n in (1, 2, 4, 8)}
    assert {job.nodes for job in jobs if job.id.startswith("small")} == set(range(1, 9))


def test_blocks_needs_blocks():
    cluster = read_snapshot({"levels": ["rack"], "nodes": [{"names": "n[0-17]", "path": ["r0"]}]})
    with pytest.raises(InputError, match="needs a level above the racks"):
        simulate(cluster, Scenario(jobs="blocks"))


@pytest.mark.parametrize("jobs", WORKLOADS)
def test_each_workload_keeps_the_cluster_busy_after_a_warm_up(jobs):
    scenario = Scenario(jobs=jobs, days=1, warmup_days=0.5, mtbf_s=5e6, repair_s=3600, defrag=False)
    outcome = simulate(generate(16, racks_per_block=8), scenario)
    assert sum(outcome.gpu_hours.values()) == pytest.approx(16 * 72 * 24)
    assert outcome.days == 1 and outcome.goodput > 0.6 and 0.8 < outcome.largest_ettr <= 1
