import csv
import json
import subprocess
import sys
from contextlib import contextmanager

import pytest
from support.programs import free_port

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


def test_runs_of_an_earlier_model_are_kept_but_not_mixed_in_and_warnings_outlast_a_resume(tmp_path):
    old = json.dumps({"version": 1, "key": "0" * 24, "outcome": {"goodput": 0.06}}) + "\n"
    (tmp_path / "runs.jsonl").write_text(old)
    scenarios, first, again, counts = [Scenario(days=0.2, mtbf_s=1e7)], [], [], []
    (row,) = sweep(generate(2), scenarios, tmp_path, warn=first.append)
    assert "has 1 run from a rackfit that modelled faults and notices otherwise" in first[0]
    assert (tmp_path / "runs.jsonl").read_text().startswith(old)
    assert (row["implied_mtbf_s"], row["faults_replayed_rack"]) == (1e7, 0) and row["value"] > 0.5
    assert sweep(generate(2), scenarios, tmp_path, warn=again.append, progress=lambda *n: counts.append(n)) == [row]
    assert (counts, again) == ([(1, 1)], first[1:]) and "too few to judge" in again[0]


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


@contextmanager
def dask_process(program, *arguments, with_rackfit):
    """A module that is None can't be imported, as on a machine where it is not installed."""
    code = "" if with_rackfit else "import sys; sys.modules['rackfit'] = None; "
    code += f"from distributed.cli.dask_{program} import main; main()"
    local = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
    with subprocess.Popen([sys.executable, "-c", code, *arguments, *local]) as process:
        try:
            yield
        finally:
            process.kill()


@pytest.fixture(scope="module")
def scheduler():
    distributed, port = pytest.importorskip("distributed"), free_port()
    with dask_process("scheduler", "--port", str(port), with_rackfit=False):
        distributed.Client(address := f"tcp://127.0.0.1:{port}", timeout=60, set_as_default=False).close()
        yield address


def test_dask_workers_give_what_local_processes_do_with_a_scheduler_that_lacks_rackfit(scheduler, tmp_path, write):
    with dask_process("worker", scheduler, "--no-nanny", with_rackfit=True):
        rows = sweep(generate(8), SCENARIOS, tmp_path / "dask", dask=scheduler)
        with pytest.raises(InputError, match="line 2: gpus"):
            sweep(generate(2), [Scenario(jobs=write("submit_s,duration_s,gpus\n0,60,many"))], tmp_path, dask=scheduler)
    assert rows == sweep(generate(8), SCENARIOS, tmp_path / "local")


def test_a_dask_worker_that_lacks_rackfit_is_named_as_the_cause(scheduler, tmp_path):
    with (
        dask_process("worker", scheduler, "--no-nanny", with_rackfit=False),
        pytest.raises(InputError, match="worker can't run rackfit.*Install this release"),
    ):
        sweep(generate(2), SCENARIOS, tmp_path, dask=scheduler)
