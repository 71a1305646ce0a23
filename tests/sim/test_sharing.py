"""Tenants, fair shares and reservations in a simulation."""

from random import Random

import pytest
from support.pictures import snapshot

from rackfit.cli import jobs as job_commands
from rackfit.cli.source import Source
from rackfit.cluster import InputError, generate, load
from rackfit.cluster.formats import documents
from rackfit.cluster.formats.snapshot_reader import read_snapshot
from rackfit.cluster.formats.snapshot_writer import snapshot_of
from rackfit.engine import Engine
from rackfit.sim import Scenario, simulate
from rackfit.sim.job_traces import read_jobs

HOUR = 3600
NOW = 1_800_000_000


def run(write, cluster, jobs, **scenario):
    """Returns the outcome, its node-hours and the warnings. A job runs for `hours`, by default one."""
    trace = [{"duration_s": job.pop("hours", 1) * HOUR} | job for job in map(dict, jobs)]
    notes = []
    outcome = simulate(read_snapshot(cluster), Scenario(jobs=write(trace, "trace"), **scenario), warn=notes.append)
    return outcome, {name: round(hours / 4, 3) for name, hours in outcome.gpu_hours.items() if round(hours, 3)}, notes


def window(id, names, start_h, end_h, **more):
    return {"id": id, "names": names, "start": NOW + start_h * HOUR, "end": NOW + end_h * HOUR} | more


def test_maintenance_comes_and_goes_on_a_clock_that_starts_at_the_snapshots_now(write):
    cluster = snapshot("....", now=NOW, reservations=[window("firmware", "r0n[0-3]", 2, 3)])
    job = {"id": "a", "nodes": 4, "hours": 4, "grace_s": 0, "restart_s": 0}
    outcome, node_hours, notes = run(write, cluster, [job])
    assert (node_hours, outcome.days * 24, notes) == ({"useful": 16, "reserved": 4}, 5, [])
    outcome, node_hours, _ = run(write, cluster, [job | {"preemptible": False}])
    assert (outcome.wait_p50_s, node_hours["reserved"]) == (3 * HOUR, 4)
    del cluster["now"]
    assert "1 reservation had not begun" in run(write, cluster, [job])[2][0]


def test_a_job_waits_for_its_reservation_and_may_take_the_spares_there(write):
    launch = window("launch", "r0n[0-3]", 2, 9, tenant="t")
    cluster = snapshot("....", now=NOW, reservations=[launch])
    job = {"id": "a", "nodes": 4, "tenant": "t", "reservation": "launch"}
    outcome, _, _ = run(write, cluster, [job], spares="per-rack:1")
    assert (outcome.finished, outcome.wait_p50_s) == (1, 2 * HOUR)
    with pytest.raises(InputError, match='no reservation "launch" for tenant "u"'):
        run(write, cluster, [job | {"tenant": "u"}])


def test_a_limit_holds_and_what_it_leaves_idle_is_not_fragmented(write):
    jobs = [{"id": id, "nodes": nodes, "tenant": "t"} for id, nodes in (("a", 2), ("b", 2), ("too-large", 3))]
    outcome, node_hours, notes = run(write, snapshot("....", tenants={"t": {"limit_gpus": 8}}), jobs)
    assert (node_hours, outcome.tenant_gpu_hours) == ({"useful": 4, "no_demand": 4}, {"t": 16})
    assert 'tenant "t" has a limit of 8' in notes[0]


def test_a_job_that_never_starts_neither_hangs_it_nor_dilutes_the_result(write):
    years = window("far-off", "r0n0", 1e6, 2e6)
    cluster = snapshot("....", now=NOW, reservations=[years], fair_share={"half_life_s": 60})
    jobs = [{"id": "a", "nodes": 2}, {"id": "stuck", "nodes": 4, "preemptible": False, "submit_s": 60}]
    outcome, _, notes = run(write, cluster, jobs, defrag=False)
    assert (outcome.finished, outcome.goodput, outcome.days * 24) == (1, 0.5, 1)
    assert 'wait for ever, and so did not finish. The first is "stuck"' in notes[0]


@pytest.mark.parametrize("spares", ["per-rack:1", "pooled:1"])
def test_all_of_it_works_together_with_faults_and_spares(spares):
    tenants = {
        "org": {"quota_gpus": 400},
        "a": {"parent": "org", "quota_gpus": 200, "weight": 2},
        "b": {"parent": "org", "limit_gpus": 144},
        "d": {"weight": 3},
    }
    shape = {"id": "launch", "tenant": "a", "shape": {"nodes": 16}, "start": NOW + HOUR, "end": NOW + 20 * HOUR}
    more = {"tenants": tenants, "fair_share": {"half_life_s": 86_400}, "now": NOW}
    more["reservations"] = [window("firmware", "r[0-1]n[00-17]", 6, 10), shape]
    cluster = read_snapshot(snapshot_of(generate(12)) | more)
    scenario = Scenario(spares=spares, days=1, down_fraction=0.03, seed=2)
    outcome = simulate(cluster, scenario)
    assert outcome == simulate(cluster, scenario)
    assert outcome.tenant_gpu_hours.keys() == {"a", "b", "d"} and outcome.tenant_gpu_hours["b"] < 144 * 24.01
    assert 0.8 < outcome.gpu_hours["reserved"] / (4 * (36 * 4 + 16 * 19)) <= 1 and sum(outcome.repairs.values())


def shares(write, jobs):
    tenants = {"light": {"weight": 1}, "heavy": {"weight": 3}}
    cluster = snapshot(*["........"] * 4, tenants=tenants, fair_share={"half_life_s": 24 * HOUR})
    outcome, _, _ = run(write, cluster, jobs, days=3, defrag=False)
    assert outcome.goodput > 0.8
    return outcome.tenant_gpu_hours["heavy"] / sum(outcome.tenant_gpu_hours.values())


@pytest.mark.parametrize("elastic", [{}, {"min_nodes": 1, "slice": 1}])
def test_two_tenants_with_endless_demand_share_by_their_weights(write, elastic):
    random = Random(1)
    jobs = [
        {"id": f"{tenant}{i}", "tenant": tenant, "nodes": random.choice([1, 2, 4, 8]), "hours": random.uniform(1, 4)}
        | elastic
        for tenant in ("light", "heavy")
        for i in range(300)
    ]
    assert shares(write, jobs) == pytest.approx(0.75, abs=0.05)


def test_two_elastic_jobs_that_never_end_get_their_shares(write):
    endless = {"nodes": 32, "min_nodes": 2, "slice": 2, "hours": 1000}
    jobs = [{"id": tenant, "tenant": tenant} | endless for tenant in ("light", "heavy")]
    assert shares(write, jobs) == pytest.approx(0.75, abs=0.05)


@pytest.mark.parametrize(("elastic", "rigid"), [("light", "heavy"), ("heavy", "light")])
def test_an_elastic_job_that_never_ends_shrinks_and_grows_to_its_share(write, elastic, rigid):
    random = Random(2)
    jobs = [{"id": "all", "tenant": elastic, "nodes": 32, "min_nodes": 2, "slice": 2, "hours": 1000}]
    jobs += [{"id": f"j{i}", "tenant": rigid, "nodes": 4, "hours": random.uniform(1, 3)} for i in range(300)]
    assert shares(write, jobs) == pytest.approx(0.75, abs=0.05)


def test_a_trace_gives_its_tenant_or_account_or_user(write):
    def tenant(titles, values):
        table = write(f"JobID|Submit|Elapsed|AllocTRES|{titles}\n7|2027-01-15T08:00:00|01:00:00|gres/gpu=4|{values}")
        return read_jobs(table, 4, lambda _: None)[0].job.tenant

    assert [tenant("User", "ann"), tenant("User|Account", "ann|vision")] == ["ann", "vision"]


# Quotas and priorities pull against each other in each. `new` are the jobs to place.
CASES = {
    "three jobs": """
        nodes: [{names: "n[0-2]", path: [r0]}]
        tenants: {a: {quota_gpus: 8}, b: {quota_gpus: 8}}
        new:
          - {id: a1, nodes: 2, priority: 1, tenant: a}
          - {id: b0, nodes: 2, priority: 0, tenant: b}
          - {id: a2, nodes: 3, priority: 2, tenant: a}
        """,
    "an elastic job": """
        nodes: [{names: "n[0-2]", path: [r0]}]
        tenants: {a: {quota_gpus: 12}, b: {quota_gpus: 4}}
        jobs:
          - {id: top, nodes: 1, tenant: a, priority: 1, slices: [n0]}
          - {id: rigid, nodes: 2, slice: 1, tenant: a, priority: 0, slices: [n1, n2]}
        new:
          - {id: elastic, nodes: 3, slice: 1, min_nodes: 1, tenant: b, priority: 1}
        """,
    "the wrong victim": """
        nodes: [{names: "n[0-5]", path: [r0]}]
        tenants: {mine: {quota_gpus: 12}, batch: {quota_gpus: 0}, safe: {quota_gpus: 8}}
        jobs:
          - {id: inquota, nodes: 1, tenant: safe, priority: 0, slices: [n0]}
          - {id: excess, nodes: 4, tenant: batch, priority: 5, slices: ["n[1-4]"]}
        new:
          - {id: new, nodes: 2, tenant: mine, priority: 5}
        """,
}


@pytest.mark.parametrize("case", CASES)
def test_evictions_end_in_place_and_in_a_simulation(case, write, tmp_path):
    cluster = documents.parse(CASES[case])[0] | {"levels": ["rack"]}
    new, after = cluster.pop("new"), tmp_path / "after.yaml"
    job_commands.place_all(Source(str(write(cluster, "cluster")), out=after), write(new, "new"), queue=True)
    assert {job.status for job in Engine(load(after)).jobs()} == {"placed", "queued"}
    jobs = [{key: value for key, value in job.items() if key != "slices"} for job in cluster.pop("jobs", [])] + new
    outcome, _, notes = run(write, cluster, jobs)
    assert (outcome.finished, notes) == (len(jobs), []) and outcome.preemptions <= 4
