"""Faults that are drawn, and traces that are replayed or scaled."""

import dataclasses
import math

import numpy as np
import pytest
from support.pictures import racks

from rackfit.cluster import InputError, generate
from rackfit.sim import Scenario, simulate
from rackfit.sim.bursts import DownLevels, sample_of
from rackfit.sim.fault_model import Distribution, Rates, drawn
from rackfit.sim.fault_traces import DAY_S, read_faults
from rackfit.sim.faults import faults_of
from rackfit.sim.scenario import checked


def faults(cluster, days, **scenario):
    notes = []
    return faults_of(cluster, checked(Scenario(**scenario)), days * DAY_S, notes.append), notes


def down_at(outages, days):
    starts, ends = (np.sort([outage[i] for outage in outages]) for i in (0, 1))
    at = np.asarray(days) * DAY_S
    return starts.searchsorted(at, "right") - ends.searchsorted(at, "right")


@pytest.mark.parametrize(
    ("name", "median"),
    [
        ("exponential", math.log(2)),
        ("fixed", 1),
        ("lognormal:1", math.exp(-0.5)),
        ("weibull:0.5", math.log(2) ** 2 / 2),
    ],
)
def test_each_distribution_has_its_shape_and_is_steady_from_the_start(name, median):
    shape = Distribution.parse("", name)
    events = drawn(20_000, Rates(9 * DAY_S, DAY_S), shape, shape, 20 * DAY_S, [1])
    assert down_at(events, [0, 0.5, 2, 19]) == pytest.approx(2000, rel=0.07)
    repairs = [(end - start) / DAY_S for start, end, _ in events if start >= 0]
    assert (len(repairs), np.mean(repairs), np.median(repairs)) == pytest.approx((40_000, 1, median), rel=0.05)


def test_faster_repairs_bring_the_same_faults_and_better_results():
    scenario = Scenario(days=1, mtbf_s=5 * DAY_S, defrag=False)
    slow, fast = (simulate(generate(8), dataclasses.replace(scenario, repair_s=s)) for s in (DAY_S / 2, 600))
    assert fast.faults_replayed["node"] == pytest.approx(slow.faults_replayed["node"], rel=0.2)
    assert fast.value > slow.value + 0.05
    assert (fast.implied_mtbf_s, fast.faults_a_day) == (5 * DAY_S, pytest.approx(144 / 5, rel=0.01))


def test_a_down_fraction_with_a_repair_time_says_what_failure_rate_that_is():
    drawn, notes = faults(generate(1), 1, down_fraction=0.01, repair_s=8640)
    assert drawn.node_mtbf_s == pytest.approx(99 * 8640) and "each node fails every 9.9 days" in notes[0]
    assert faults(generate(1), 1, down_fraction=0.0116, repair_s=DAY_S, mtbf_s=85 * DAY_S)[1] == []


@pytest.mark.parametrize(("part", "nodes", "parts"), [("rack", 18, 8), ("switch", 72, 2)])
def test_a_rack_or_a_switch_takes_all_its_nodes_at_once(part, nodes, parts):
    rates = {f"{part}_mtbf_s": 0.9 * DAY_S, f"{part}_repair_s": 0.1 * DAY_S}
    drawn, _ = faults(generate(8, racks_per_block=4), 100, **rates)
    assert set(down_at(drawn.outages, np.arange(0, 100, 0.01)) % nodes) == {0}
    assert drawn.replayed(100 * DAY_S) == {part: pytest.approx(100 * parts, rel=0.2)}
    assert drawn.rates(DAY_S) == (pytest.approx(parts), None)


def test_a_run_warns_of_each_kind_of_fault_that_it_saw_too_few_of():
    notes = []
    scenario = Scenario(days=0.5, mtbf_s=DAY_S / 2, repair_s=60, rack_mtbf_s=1000 * DAY_S)
    assert simulate(generate(4), scenario, warn=notes.append).faults_replayed["node"] > 50
    assert len(notes) == 1 and "replayed 0 rack faults" in notes[0] and "7,508 days" in notes[0]


@pytest.mark.parametrize(
    ("scenario", "message"),
    [
        ({"mtbf_s": 9000, "repair_s": 1000, "down_fraction": 0.02}, r"1,000 / \(9,000 \+ 1,000\) = 0.1, not 0.02"),
        ({"mtbf_s": 1e6, "faults": "trace"}, "a fault trace or mtbf_s, not both"),
        ({"mtbf_s": 0}, "mtbf_s must be over 0"),
        ({"rack_mtbf_s": math.nan}, "rack_mtbf_s must be seconds"),
        ({"mtbf_s": 1e-3, "repair_s": 1e-3}, "over 20,000,000 faults"),
        ({"rack_repair_s": 60}, "no rack fails without rack_mtbf_s"),
        ({"switch_mtbf_s": 1e6, "switch_level": "blok"}, 'no level "blok". Did you mean "block"'),
        ({"mtbf_s": 1e6, "repair_distribution": "weibull"}, "must be exponential, fixed, lognormal:SIGMA or weibull"),
        ({"mtbf_s": 1e6, "failure_distribution": "weibull:0"}, "from 0.2 to 20, not 0"),
        ({"failure_distribution": "fixed"}, "no faults are drawn"),
        ({"borrower_worth": 50}, "borrower_worth must be a fraction"),
    ],
)
def test_settings_that_cannot_hold_are_refused(scenario, message):
    with pytest.raises(InputError, match=message):
        simulate(generate(1), Scenario(**scenario))


@pytest.mark.parametrize("rows", ["r3n[00-17],60,600", "\n".join(f"r3n{i:02},60,600" for i in range(18))])
def test_a_trace_of_the_clusters_nodes_is_not_scaled_for_a_stray_name(write, rows):
    replayed, notes = faults(generate(8), 1, faults=write(f"node,start_s,end_s\n{rows}\nlogin1,5,9"))
    assert replayed.outages == [(60, 600, f"r3n{i:02}") for i in range(18)]
    assert len(notes) == 1 and 'no node "login1". That leaves out 1 of its 19 faults' in notes[0]


@pytest.mark.parametrize(
    ("rows", "down_by_hour", "is_apart"),
    [
        (["r0n00,2026-03-02 10:00,2026-03-02 11:00"], [0, 0, 4, 0], False),
        (["r0n00,2026-03-01 00:00,2026-03-01 01:00", "r0n01,2026-03-02 07:00,2026-03-02 10:00"], [4, 4, 0, 0], False),
        (["r0n00,2026-03-05 09:00,2026-03-05 10:00"], [0, 0, 0, 0], False),  # after the run, but among the jobs
        (["r0n00,2025-03-02 10:00,2025-03-02 11:00"], [4, 0, 0, 0], True),
        (["r0n00,2027-03-02 10:00,2027-03-02 11:00"], [4, 0, 0, 0], True),
    ],
)
def test_dated_logs_of_a_clusters_jobs_and_faults_share_a_clock(write, rows, down_by_hour, is_apart):
    jobs = write("submit_s,duration_s,gpus\n2026-03-02 08:00,86400,4\n2026-03-09 08:00,60,4", "jobs")
    scenario, notes = Scenario(jobs=jobs, faults=write("\n".join(["node,start,end", *rows])), days=4 / 24), []
    outcome = simulate(generate(1), scenario, warn=notes.append)
    assert [step["down_gpus"] for step in outcome.timeline] == down_by_hour
    assert any("another period" in note for note in notes) == is_apart


def test_an_mtbf_that_seems_to_be_in_days_is_doubted():
    (note,) = faults(generate(1), 1, mtbf_s=478)[1]
    assert "a node is down 99.4% of the time" in note and "in seconds?" in note


def test_a_trace_that_is_scaled_on_a_guess_says_so(write):
    trace = write("node,start_s,end_s\nr0n0.example,0,60\nr0n1.example,900,1000")
    cluster = racks("....").snapshot()
    assert "it is scaled, as a sample of 2 servers" in faults(cluster, 1, faults=trace)[1][0]
    assert faults(cluster, 1, faults=trace, trace_servers=400)[1] == []


def sampled(write, burst=()):
    """400 servers for 300 days, with 1% down, and then the faults of a burst."""
    events = drawn(400, Rates(99 * DAY_S, DAY_S), Distribution(), Distribution(), 300 * DAY_S, [7])
    rows = [f"s{i},{max(start, 0)},{min(end, 300 * DAY_S)}" for start, end, i in [*events, *burst]]
    return {"faults": write("\n".join(["node,start_s,end_s", *rows])), "trace_servers": 400}


def test_scaling_does_not_turn_a_small_traces_noise_into_bursts(write):
    scaled, _ = faults(generate(1000), 100, seed=1, **sampled(write))
    down = down_at(scaled.outages, np.arange(0, 100, 0.1))
    assert down.mean() == pytest.approx(180, rel=0.1)
    assert down.std() == pytest.approx(math.sqrt(down.mean()), rel=0.25)  # whole copies would give 90
    assert scaled.replayed(100 * DAY_S)["node"] == pytest.approx(100 * scaled.rates(0)[0], rel=0.03)


def test_scaling_keeps_a_planted_burst_at_its_time_and_size(write):
    burst = [(50 * DAY_S + 60 * i, 51 * DAY_S, i) for i in range(40)]
    scaled, _ = faults(generate(1000), 100, **sampled(write, burst))
    assert down_at(scaled.outages, [49, 50.5, 52]) / 18_000 == pytest.approx([0.01, 0.11, 0.01], abs=0.004)


def test_a_repair_time_changes_a_traces_outages_but_not_its_faults(write):
    trace = sampled(write)
    usual, quick = (faults(generate(100), 10, seed=3, repair_s=s, **trace)[0] for s in (None, 600))
    assert {(o.start_s, o.node) for o in quick.outages if o.start_s >= 0} == {
        (o.start_s, o.node) for o in usual.outages if o.start_s >= 0
    }
    assert {round(o.end_s - o.start_s) for o in quick.outages} == {600}


def test_the_public_fault_trace_keeps_its_level_and_its_bursts_when_scaled(public_data):
    trace = read_faults(path := public_data / "faults" / "infinitehbd.json")
    levels = DownLevels(sample_of(trace), 1).as_seen()
    assert (len(trace.outages), trace.servers, levels[-1][0]) == (584, 400, pytest.approx(0.0875, rel=0.1))
    assert sum(level * weight for level, weight in levels) == pytest.approx(0.0232, abs=1e-4)
    down = down_at(faults(generate(500), 349, faults=path)[0].outages, np.arange(0, 348, 0.1)) / 9000
    assert (down.mean(), down.max()) == pytest.approx((0.0116, 0.0875 / 2), rel=0.1)


@pytest.mark.parametrize(
    ("scenario", "message"),
    [
        ({"spares": "per-rack:1"}, "replayed no faults, so spares could only cost"),
        ({"trace_servers": 400}, "trace_servers does nothing"),
        ({"mtbf_s": 1e9}, "the jobs took 40 days, but faults were drawn only for the first 32"),
    ],
)
def test_a_run_says_when_it_has_not_the_faults_that_it_seems_to(write, scenario, message):
    notes, jobs = [], write("submit_s,duration_s,nodes\n" + "0,86400,1\n" * 40)
    cluster = racks(".." if "spares" in scenario else ".").snapshot()
    simulate(cluster, Scenario(jobs=jobs, defrag=False, **scenario), warn=notes.append)
    assert any(message in note for note in notes)
