import json

import pytest
from support.pictures import snapshot
from typer.main import get_command

from rackfit.cli import jobs
from rackfit.cli.app import app
from rackfit.cli.research_commands import Switch
from rackfit.cli.source import Source
from rackfit.cli.sweep import scenarios_of
from rackfit.cluster import InputError, Job
from rackfit.sim import Scenario

GANG = snapshot("aaaa", "aaaa", "b...", "xxx.", jobs={"b": {"movable": True}})


def test_the_calculator(rackfit):
    figures = rackfit("spares", "--racks", 256, "--down-fraction", 0.0116, "--json").json
    assert (round(figures["per_rack"]["whole_probability"], 2), figures["pooled"]["standby"]) == (0.75, 4)
    assert "down_fraction must be a fraction" in rackfit("spares", "--racks", 2, "--down-fraction", 5, exits=2).stderr


def calculate(capsys, *flags):
    """In this process, to be quick."""
    get_command(app).main(["spares", "--racks", "256", *map(str, flags)], standalone_mode=False)
    return capsys.readouterr().out


def test_the_calculator_takes_failure_rates_and_repair_times(capsys):
    def pool(*flags):
        return json.loads(calculate(capsys, "--json", *flags))["pooled"]["standby"]

    assert pool("--mtbf-s", 9884, "--repair-s", 116) == pool("--down-fraction", 0.0116) == 4
    assert pool("--mtbf-s", 9884, "--repair-s", 30) < 4
    assert pool("--down-fraction", 0, "--rack-mtbf-s", 99 * 86400) == pool(
        "--down-fraction", 0, "--rack-down-fraction", 0.01
    )
    assert pool("--down-fraction", 0, "--switch-mtbf-s", 1e9, "--racks-per-switch", 32) == 32
    with pytest.raises(InputError, match=r"100 / \(900 \+ 100\) = 0.1, not 0.0116"):
        pool("--mtbf-s", 900, "--repair-s", 100, "--down-fraction", 0.0116)
    with pytest.raises(InputError, match="--repair-s goes with --mtbf-s"):
        pool("--repair-s", 100, "--down-fraction", 0.0116)


def test_the_calculator_offers_no_spares_in_a_rack_that_the_job_fills(capsys):
    shown = calculate(capsys, "--nodes-per-rack", 9, "--down-fraction", 0.01)
    assert "per-rack" not in shown and "A smaller --slice" in shown


def test_the_calculator_says_what_a_trace_shows(capsys, write):
    rows = "".join(f"s{i},{i * 24},{i * 24 + 24}\n" for i in range(100))
    flags = (
        "--faults",
        write("box,from,to\n" + rows),
        "--columns",
        "node=box",
        "--columns",
        "start_s=from*3600,end_s=to*3600",
    )
    shown = calculate(capsys, *flags, "--trace-servers", 100)
    assert "with 1.00% of nodes down:" in shown and "fails every 99.0 days, and a repair takes 24.0 h" in shown
    assert "none beyond chance" in shown and "3 to 3 with 95% confidence" in shown


def test_the_calculator_says_when_nothing_is_enough_and_when_a_flag_does_nothing(capsys, write):
    flags = ["--racks", "4", "--faults", str(write("node,start_s,end_s\nr[0-17],10,100\n")), "--plan", "plan.json"]
    assert get_command(app).main(["spares", *flags], standalone_mode=False) == 1
    shown, notes = capsys.readouterr()
    assert "standbys  no number is enough" in shown and "pooled:0" not in shown
    assert "--plan does nothing without CLUSTER" in notes


def test_a_sweep_keeps_its_usual_failure_rate_when_only_the_repair_time_is_given(tmp_path, write, capsys):
    flags = ["--spares", "none", "--lending", "on", "--seeds", "1", "--days", "0.1", "--repair-s", "600", "--json"]
    get_command(app).main(["sweep", str(write(GANG)), "--out", str(tmp_path), *flags], standalone_mode=False)
    (run,) = json.loads(capsys.readouterr().out)["runs"]
    assert run["implied_mtbf_s"] == pytest.approx(86400 * (1 - 0.0116) / 0.0116)


def swept(*flags):
    command = get_command(app).commands["sweep"]
    flags = command.make_context("sweep", ["cluster.yaml", "--out", "x", "--seeds", "1", *flags]).params
    return scenarios_of(flags | {name: Switch(flags[name]) for name in ("lending", "defrag", "swap_only")})


def test_a_sweep_varies_any_setting():
    one = ("--spares", "none", "--lending", "on")
    varied = swept(*one, "--checkpoint-s", "900, 1800", "--rack-mtbf-s", "none,1e7", "--swap-only", "both")
    assert len(set(varied)) == 8
    assert {(s.checkpoint_s, s.rack_mtbf_s) for s in varied} == {(900, None), (900, 1e7), (1800, None), (1800, 1e7)}
    assert [s.repair_distribution for s in swept(*one, "--repair-distribution", "fixed,weibull:2")] == [
        "fixed",
        "weibull:2",
    ]
    assert swept(*one) == [Scenario(spares="none", down_fraction=0.0116, seed=1)]
    with pytest.raises(InputError, match='--gang-slices must be whole numbers with commas between, not "1.5"'):
        swept("--gang-slices", "1.5")


def test_a_sweeps_lists_take_commas_or_a_repeated_flag(write):
    trace = str(write("", "a,b.csv"))
    varied = swept("--spares", "none", "--spares", "auto,pooled", "--jobs", "mixed,giant", "--jobs", trace)
    assert {one.spares for one in varied} == {"none", "auto", "pooled"}
    assert {one.jobs for one in varied} == {"mixed", "giant", trace}
    assert {one.spares for one in swept()} == {"none", "per-rack:1", "per-rack:2", "pooled"}


def test_a_pooling_plan_on_a_file(rackfit, write):
    shown = rackfit("spares", write(GANG), "--target", 0.99, "--out", "after.yaml").stdout
    assert "standbys   1: b0/r2" in shown
    assert "r2 SSSS  r3 ####" in rackfit("status", "after.yaml").stdout
    assert "Too few nodes" in rackfit("spares", write(GANG), exits=1).stderr


def test_a_server_makes_and_applies_its_pooling_plan(serve):
    client = serve(GANG | {"spares": {"policy": "pooled", "target": 0.99}, "planning": {"mode": "apply"}})
    assert client.plan_spares(target=0.5).reserves == []
    for event in client.watch(after_revision=0):
        if event.kind == "notice":
            client.vacate(event.job.id, event.job.generation)
        elif event.kind == "held_back":
            assert event.nodes == ["r2n0", "r2n1", "r2n2", "r2n3"]
            break
    assert "pool of standbys" in client.place(Job(id="y", nodes=1)).reason


def test_explain_on_a_file_gives_the_expected_start_or_why_there_is_none(write, capsys):
    cluster = snapshot("aabb", jobs={"a": {"duration_s": 7200}}, now=0)
    cluster["jobs"] += [{"id": "soon", "nodes": 2}, {"id": "all", "nodes": 4}]
    source = Source(str(write(cluster)))
    jobs.explain(source, "soon", False)
    assert "It should start in 2 h, at 7,200 s; that may change" in capsys.readouterr().out
    jobs.explain(source, "all", True)
    start = json.loads(capsys.readouterr().out)["expected_start"]
    assert start == {"at": None, "wait_s": None, "reason": 'it waits for 2 jobs of unknown length: "b", "soon"'}


def test_simulate_and_sweep(rackfit, write, tmp_path):
    rackfit("generate", "--racks", 8, "--out", "cluster.yaml")
    outcome = rackfit("simulate", "cluster.yaml", "--jobs", write("submit_s,duration_s,gpus\n0,60,288"), "--json").json
    assert outcome.items() >= {"goodput": 0.5, "idle_reserved": 0, "wait_p50_s": 0, "wait_p99_s": 0}.items()
    flags = ("--spares", "none,pooled:1", "--down-fraction", "0.01,0.02", "--seeds", 1, "--days", 0.2, "--baseline")
    assert "10 of 10 runs done" in rackfit("sweep", "cluster.yaml", "--out", "study", *flags).stderr
    assert "down_fraction: 0.02" in (tmp_path / "study" / "report.html").read_text()
