import csv
import html
import json
import subprocess
import sys
from contextlib import contextmanager

import pandas as pd
import pytest
from support.programs import free_port

from rackfit.cluster import InputError, generate
from rackfit.sim import Scenario, compare, sweep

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
    (tmp_path / "runs.csv").write_text("spares,goodput\nnone,0.06\n")
    scenarios, first, again, counts = [Scenario(days=0.2, mtbf_s=1e7)], [], [], []
    (row,) = sweep(generate(2), scenarios, tmp_path, warn=first.append)
    assert "has 1 run from a rackfit that modelled faults and notices otherwise" in first[0]
    assert (tmp_path / "runs.jsonl").read_text().startswith(old)
    assert (tmp_path / "version-1" / "runs.csv").read_text() == "spares,goodput\nnone,0.06\n"
    assert (row["implied_mtbf_s"], row["faults_replayed_rack"]) == (1e7, 0) and row["value"] > 0.5
    assert sweep(generate(2), scenarios, tmp_path, warn=again.append, progress=lambda *n: counts.append(n)) == [row]
    assert (counts, again) == ([(1, 1)], first[1:]) and "too few to judge" in again[0]


def test_names_stay_text_and_a_changed_trace_is_run_again(tmp_path, write):
    trace = write("submit_s,duration_s,gpus\n0,60,4", "=<b>$x$")
    first = sweep(generate(2), [Scenario(jobs=trace)], tmp_path / "out")
    assert "<b>" not in (tmp_path / "out" / "report.html").read_text()
    assert "\n'=<b>" in (tmp_path / "out" / "runs.csv").read_text()
    (twin := tmp_path / "out" / trace.name).write_text(trace.read_text())
    both = sweep(generate(2), [Scenario(jobs=trace), Scenario(jobs=twin)], tmp_path / "out")
    assert [row["jobs"] for row in both] == [str(trace), str(twin)]
    trace.write_text("submit_s,duration_s,gpus\n0,60,8")
    assert sweep(generate(2), [Scenario(jobs=trace)], tmp_path / "out")[0]["goodput"] == 2 * first[0]["goodput"]
    trace.write_text("submit_s,duration_s,gpus\n0,60,many")
    with pytest.raises(InputError, match=r"x\$: line 2: gpus"):
        sweep(generate(2), [Scenario(jobs=trace)], tmp_path / "out")


def test_seeds_are_added_to_a_case_until_it_is_as_precise_as_asked(tmp_path, write):
    """The job of `steady` ends before a fault could hit it, so that case needs only the fewest seeds."""
    steady = write("submit_s,duration_s,gpus\n0,1,4", "steady")
    scenarios = [
        Scenario(jobs=jobs, spares=spares, seed=seed, days=0.1, mtbf_s=1e5, repair_s=600, defrag=False)
        for jobs in ("mixed", steady)
        for spares in ("none", "per-rack:2")
        for seed in range(5)
    ]
    notes = []
    rows = sweep(generate(3), scenarios, tmp_path, precision=0.01, max_seeds=5, workers=1, warn=notes.append)
    assert [one.seeds for one in compare(rows)] == [5, 5]
    assert "jobs: mixed: after 5 seeds the widest interval is ±" in notes[-1]
    page = (tmp_path / "report.html").read_text()
    assert len(notes) > 2 and all(html.escape(note) in page for note in notes)
    narrower = 0.95 * compare(rows)[0].half_width
    rows = sweep(generate(3), scenarios, tmp_path, precision=100 * narrower, workers=1, warn=print)
    mixed, other = compare(rows)
    assert mixed.half_width <= narrower and 5 < mixed.seeds < 100 and other.seeds == 5
    table = pd.read_csv(tmp_path / "differences.csv").set_index(["jobs", "policy"])
    assert table.value_half_width["mixed", "none, no defrag"] == pytest.approx(mixed.half_width)
    assert table.dollars_a_year["mixed", "none, no defrag"] == pytest.approx(
        table.value_difference["mixed", "none, no defrag"] * 3 * 72 * 8760 * 11
    )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"against": "pooled"}, 'no run has the policy "pooled". They are none; per-rack:2'),
        ({"precision": 0}, "precision must be from"),
        ({"precision": 1, "max_seeds": 60_000}, "2 × 60,000 seeds = 120,000 runs"),
        ({"price": -1}, "price must be 0 or more"),
    ],
)
def test_a_sweep_that_cannot_be_reported_is_refused_before_it_runs(tmp_path, options, message):
    with pytest.raises(InputError, match=message):
        sweep(generate(1), SCENARIOS, tmp_path / "out", **options)
    assert not (tmp_path / "out").exists()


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
