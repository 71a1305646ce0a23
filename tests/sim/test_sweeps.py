import csv

import pytest

from rackfit.cluster import InputError, generate
from rackfit.sim import Scenario, sweep

SCENARIOS = [Scenario(spares=spares, seed=seed, days=0.5) for spares in ("none", "per-rack:2") for seed in (1, 2)]


def test_a_sweep_resumes_after_a_crash_and_writes_a_page_that_stands_alone(tmp_path):
    whole, runs = sweep(generate(8), SCENARIOS, tmp_path), tmp_path / "runs.jsonl"
    runs.write_text(runs.read_text()[:-20])
    counts = []
    assert sweep(generate(8), SCENARIOS, tmp_path, progress=lambda done, total: counts.append(done)) == whole
    assert counts == [3, 4]
    with (tmp_path / "runs.csv").open() as file:
        assert [float(row["goodput"]) for row in csv.DictReader(file)] == [row["goodput"] for row in whole]
    page = (tmp_path / "report.html").read_text()
    assert "<svg" in page and " ± " in page and "src=" not in page


def test_names_stay_text_and_a_changed_trace_is_run_again(tmp_path, write):
    trace = write("submit_s,duration_s,gpus\n0,60,4", "=<b>$x$")
    first = sweep(generate(2), [Scenario(jobs=trace)], tmp_path / "out")
    assert "<b>" not in (tmp_path / "out" / "report.html").read_text()
    assert "\n'=<b>" in (tmp_path / "out" / "runs.csv").read_text()
    trace.write_text("submit_s,duration_s,gpus\n0,60,8")
    assert sweep(generate(2), [Scenario(jobs=trace)], tmp_path / "out")[0]["goodput"] == 2 * first[0]["goodput"]
    trace.write_text("submit_s,duration_s,gpus\n0,60,many")
    with pytest.raises(InputError, match=r"x\$: line 2: gpus"):
        sweep(generate(2), [Scenario(jobs=trace)], tmp_path / "out")


def test_dask_workers_give_what_local_processes_do(tmp_path):
    distributed = pytest.importorskip("distributed")
    settings = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with distributed.LocalCluster(**settings, worker_dashboard_address="127.0.0.1:0") as dask:
        rows = sweep(generate(8), SCENARIOS, tmp_path / "dask", dask=dask.scheduler_address)
    assert rows == sweep(generate(8), SCENARIOS, tmp_path / "local")
