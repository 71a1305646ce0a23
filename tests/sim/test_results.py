"""A row for each job, the time series and the last snapshot."""

import dataclasses
import json

import pandas as pd
import pytest
from support.pictures import racks

from rackfit.cluster import InputError, generate, load
from rackfit.sim import Scenario, simulate
from rackfit.sim.simulation import replayed

JOBS = [
    {"id": "=a", "nodes": 2, "duration_s": 2000, "tenant": "vision"},
    {"id": "b", "nodes": 1, "duration_s": 1e6, "borrow": True},
    {"id": "late", "nodes": 3, "duration_s": 100, "submit_s": 2500},
]


@pytest.fixture
def small(write, tmp_path):
    """`a` loses a node and 200 s of work at 1,200 s. It waits 10 s for the borrower's node, and 90 s to swap."""
    faults = write("node,start_s,end_s\nr0n0,1200,1e9", "faults")
    scenario = Scenario(jobs=write(JOBS), faults=faults, checkpoint_s=1000, swap_s=90, days=3000 / 86_400)
    return simulate(racks("...").snapshot(), scenario, out=tmp_path / "run", timeline_step_s=1000)


def test_a_job_has_its_times_its_work_and_its_troubles(small):
    a, b, late = small.per_job
    assert a == pytest.approx({
        "id": "=a", "tenant": "vision", "priority": 0, "borrow": False, "nodes": 2, "gpus": 8, "duration_s": 2000,
        "status": "finished", "submit_s": 0, "start_s": 0, "end_s": 2300, "wait_s": 0, "gpu_hours": 8 * 2290 / 3600,
        "kept_gpu_hours": 8 * 2000 / 3600, "ettr": 2000 / 2300, "degraded_s": 0, "repairs": 1, "preemptions": 0,
    })  # fmt: skip
    assert (b["preemptions"], b["end_s"], b["status"]) == (1, None, "placed")
    assert (late["status"], late["start_s"], late["ettr"], late["wait_s"]) == ("queued", None, None, pytest.approx(500))


def test_the_timeline_has_means_over_each_step_and_counts_at_its_end(small):
    steps = pd.DataFrame(small.timeline)
    assert steps.end_s.tolist() == pytest.approx([1000, 2000, 3000])
    assert steps.down_gpus.tolist() == [0, 3.2, 4]
    assert steps.ordinary_gpus.tolist() == [8, 7.92, 2.4]
    assert steps.changing_hands_gpus.tolist() == [0, 0.08, 0]
    assert (steps.faults.tolist(), steps.queued_jobs.tolist()) == ([0, 1, 0], [0, 0, 1])


def test_the_files_load_and_names_stay_text(small, tmp_path):
    jobs = pd.read_csv(tmp_path / "run" / "jobs.csv")
    assert (jobs.id.tolist(), jobs.borrow.sum(), jobs.end_s.max()) == (["'=a", "b", "late"], 1, 2300)
    assert pd.read_csv(tmp_path / "run" / "timeline.csv").to_dict("records") == small.timeline
    last = load(tmp_path / "run" / "snapshot.yaml")
    assert {record.id: record.status for record in last.records} == {"b": "placed", "late": "queued"}
    assert json.loads(json.dumps(dataclasses.asdict(small)))["per_job"] == small.per_job


def test_the_tables_add_up_to_the_figures_after_a_warm_up():
    scenario = Scenario(spares="pooled:1", days=0.7, warmup_days=0.3, mtbf_s=2e5, repair_s=7200, checkpoint_cost_s=60)
    outcome = simulate(generate(8), scenario)
    jobs, steps = pd.DataFrame(outcome.per_job), pd.DataFrame(outcome.timeline)
    kept, hours = jobs.groupby("borrow").kept_gpu_hours.sum(), (steps.end_s - steps.start_s) / 3600
    assert (kept[False], kept[True]) == pytest.approx((outcome.gpu_hours["useful"], outcome.gpu_hours["lent"]))
    assert (len(jobs), sum(jobs.status == "finished")) == (outcome.jobs, outcome.finished)
    assert (jobs.repairs.sum(), jobs.preemptions.sum()) == (sum(outcome.repairs.values()), outcome.preemptions)
    assert steps.filter(like="_gpus").sum(axis=1).tolist() == pytest.approx([8 * 72] * 17, abs=1e-3)
    assert (steps.ordinary_gpus + steps.lent_gpus) @ hours == pytest.approx(jobs.gpu_hours.sum())
    assert steps.down_gpus @ hours == pytest.approx(outcome.gpu_hours["down"], rel=1e-4)
    assert steps.faults.sum() == outcome.faults_replayed["node"]


def test_the_timeline_ends_with_the_last_job_that_can_run(write):
    faults = write("node,start_s,end_s\nr0n0,0,", "faults")
    jobs = write([{"id": "a", "nodes": 1, "duration_s": 5400}, {"id": "never", "nodes": 2, "duration_s": 1}])
    outcome = simulate(racks("..").snapshot(), Scenario(jobs=jobs, faults=faults, defrag=False), warn=print)
    assert [(step["end_s"], step["down_gpus"]) for step in outcome.timeline] == [(3600, 4), (5400, 4)]


def test_a_result_never_replaces_an_input(write, tmp_path):
    trace = write(text := "submit_s,duration_s,gpus\n0,60,4", "jobs.csv")
    with pytest.raises(InputError, match="jobs.csv: this input would be replaced"):
        simulate(generate(1), Scenario(jobs=trace), out=tmp_path)
    assert trace.read_text() == text


def test_settings_and_jobs_that_come_to_nothing_are_named(write):
    def notes_of(**fields):
        notes = []
        simulate(generate(1), Scenario(days=0.5, **fields), warn=notes.append)
        return notes

    trace = write("submit_s,duration_s,gpus\n0,60,4\n86400,60,4\n172800,60,4\n")
    assert notes_of(jobs=trace, load=2) == [
        "load does nothing with a job trace: it is for the generated workloads",
        f"{trace}: the simulation ends before 2 of its 3 jobs arrive. The last does after 2.0 days.",
    ]
    assert notes_of(columns="gpus=cards") == ["columns does nothing without a trace"]
    assert notes_of(jobs="slices", small_jobs=trace) == ["small_jobs does nothing, since the workload slices has none"]
    with pytest.raises(InputError, match='"mixd" is no file and no generated workload. Did you mean "mixed"'):
        notes_of(jobs="mixd")


def test_the_timeline_counts_no_spare_as_a_standby():
    scenario = Scenario(jobs="giant", spares="auto", days=0.5, defrag=False, restart_s=36_000, swap_s=0)
    replay = replayed(generate(8), scenario, lambda _: None)
    sizes = [len(one.nodes) for one in replay.engine.view.state.standbys.held.values()]
    assert 1 in sizes and replay.readings[-1].counts["standbys"] == sizes.count(16)
