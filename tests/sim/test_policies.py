"""Researchers' own policies, and the imitations."""

from functools import partial
from zlib import crc32

import pytest
from support import twins, wakeups
from support.pictures import obey, picture, place, snapshot
from support.role_story import RoleStory
from support.story import Story

from rackfit.cluster import InputError, generate
from rackfit.cluster.formats.snapshot_reader import read_snapshot
from rackfit.engine import Engine
from rackfit.sim import Policy, Scenario, simulate, sweep
from rackfit.sim.comparisons import policy_name
from rackfit.sim.policies import for_engine, policy_of

SHORTEST_FIRST = "from rackfit.sim import Policy\nMINE = Policy(order=lambda job: job.duration_s)\n"
JOBS = "id,submit_s,duration_s,nodes\nfirst,0,1000,18\nlong,1,9000,18\nshort,2,100,18\nshorter,3,50,18\n"


def engine_of(policy, cluster):
    return Engine(cluster, for_engine(policy_of(policy), cluster.topology))


def engine_with(policy, *rows, **more):
    return engine_of(policy, read_snapshot(snapshot(*rows, **more)))


def test_an_order_ranks_the_jobs_of_one_priority():
    engine = engine_with(Policy(order=lambda job: job.duration_s), "aaaa", jobs={"a": {"preemptible": False}})
    for job_id, duration_s, priority in (("x", 300, 0), ("y", 100, 0), ("z", 900, 1)):
        place(engine, job_id, 4, duration_s=duration_s, priority=priority, queue=True)
    for ends, starts in ("az", "zy", "yx"):
        engine.release(ends)
        assert picture(engine) == [starts * 4]


def test_a_new_job_that_is_first_in_the_order_gets_the_room_that_was_kept_for_another():
    engine = engine_with(Policy(order=lambda job: job.gpus), "aa..")
    place(engine, "x", 4, queue=True)
    place(engine, "y", 2, queue=True)
    assert picture(engine) == ["aayy"]


def test_a_placer_ranks_racks_and_the_job_takes_the_first_that_hold_it():
    seen = []
    engine = engine_with(
        Policy(place=lambda rack, nodes: seen.append((rack, nodes)) or -rack.room), "aaa.", "bb..", "...."
    )
    place(engine, "x", 2)
    assert seen == [((1, ("b0", "r1"), 4, 2), 2), ((2, ("b0", "r2"), 4, 4), 2)]
    place(engine, "y", 4, slice=1)
    assert picture(engine) == ["aaa.", "bbyy", "xxyy"]


@pytest.mark.parametrize(
    ("policy", "victims"),
    [
        ("rackfit", ("a",)),
        ("kueue-like", ("b",)),
        ("slurm-like", ("c", "d")),
        (Policy(victims=lambda job: -job.priority), ("e",)),
    ],
)
def test_each_policy_chooses_its_victims_and_spares_those_who_are_not_needed(policy, victims):
    """a loses least, b and then f started last, c, d and f are smallest, and e has the highest priority."""
    jobs = {"a": {"restart_s": 1}, "b": {"started_at": 50}, "e": {"priority": 1}, "f": {"started_at": 60}}
    jobs = {job: {"started_at": 0} | jobs.get(job, {}) for job in "abcdef"} | {"g": {"preemptible": False}}
    engine = engine_with(policy, "aaaa", "bbbb", "ccdd", "eeee", "fggg", jobs=jobs, now=60)
    assert place(engine, "x", 4, priority=2).preempts == victims
    obey(engine, *victims)
    assert "xxxx" in picture(engine)


@pytest.mark.parametrize(("policy", "after"), [("kueue-like", "aayy"), ("slurm-like", "aazz")])
def test_a_large_job_is_passed_by_anybody_under_kueue_but_only_by_backfill_under_slurm(policy, after):
    engine = engine_with(policy, "aa..", jobs={"a": {"started_at": 0, "duration_s": 500}})
    for job_id, nodes, duration_s in (("x", 4, 100), ("y", 2, 9000), ("z", 2, 100)):
        place(engine, job_id, nodes, duration_s=duration_s, queue=True)
    assert picture(engine) == [after]


def by_chance(*anything):
    return crc32(repr(anything).encode())


def story_under_any_ranking(monkeypatch, kind, seed, commands):
    by_id = {name: lambda job: by_chance(job.id) for name in ("order", "victims")}
    engine = partial(engine_of, Policy(**by_id, place=by_chance, keeps_room=seed % 4 > 0))
    for module in (twins, wakeups):
        monkeypatch.setattr(module, "Engine", engine)

    class Ranked(kind):
        def new_engine(self, **settings):
            return engine(super().new_engine(**settings).snapshot())

    story = Ranked(seed, quotas=seed % 2)
    del story.commands[story.change_nodes]  # a simulation's nodes stay the same
    return story.run(commands)


def test_every_rule_holds_under_any_ranking(monkeypatch):
    seen = story_under_any_ranking(monkeypatch, RoleStory, 1, 35)
    for seed in range(3):
        seen += story_under_any_ranking(monkeypatch, Story, seed, 70)
    assert seen.keys() >= {"preempting", "swap", "move", "preempt", "grown"}


def test_a_policy_is_given_in_python_by_its_file_or_by_its_module(write, tmp_path, monkeypatch):
    def median_wait_s(policy):
        return simulate(generate(1), Scenario(jobs=write(JOBS), policy=policy, restart_s=0)).wait_p50_s

    monkeypatch.syspath_prepend(tmp_path)
    ways = Policy(order=lambda job: job.duration_s), f"{write(SHORTEST_FIRST, 'shortest.py')}:MINE", "shortest:MINE"
    assert list(map(median_wait_s, ways)) == [pytest.approx(1022, abs=26)] * 3
    assert median_wait_s("rackfit") > 5000


def test_a_sweep_tells_policies_apart_and_runs_one_again_when_its_file_changes(write, tmp_path):
    def run(*policies):
        scenarios = [Scenario(jobs=write(JOBS), policy=policy) for policy in policies]
        return sweep(generate(1), scenarios, tmp_path / "out", workers=1)

    mine = f"{write(SHORTEST_FIRST, 'mine.py')}:MINE"
    rows = run("rackfit", mine)
    assert list(map(policy_name, rows)) == ["none", f"none, {mine}"] and rows[0]["wait_p50_s"] > rows[1]["wait_p50_s"]
    write(SHORTEST_FIRST.replace("duration_s", "submitted_at"), "mine.py")
    assert run(mine)[0]["wait_p50_s"] == rows[0]["wait_p50_s"]
    with pytest.raises(InputError, match="by import path"):
        run(Policy())


@pytest.mark.parametrize(
    ("policy", "message"),
    [
        ("kueue", 'Did you mean "kueue-like"'),
        ("mine.py:YOURS", 'no Policy named "YOURS". It has MINE'),
        ("absent.py:MINE", "can't be loaded: FileNotFoundError"),
        ("no_such_module:MINE", "No module named 'no_such_module'$"),
        ("broken.py:MINE", r"NameError: .* \(.*broken.py, line 2\)"),
        ("typo.py:MINE", r"order failed for JobInfo\(id='long'.* AttributeError: .*typo.py, line 2"),
        (Policy(order=lambda job: job.id), "order must give a number or a tuple of numbers, not 'long'"),
        (Policy(place=lambda rack, nodes: (0, float("nan"))), "place must give a number"),
        (Policy(victims="youngest"), "victims must be a function"),
    ],
)
def test_a_faulty_policy_is_explained(write, tmp_path, monkeypatch, policy, message):
    monkeypatch.chdir(tmp_path)
    write(SHORTEST_FIRST, "mine.py")
    write(SHORTEST_FIRST.replace("= Policy", "= Polcy"), "broken.py")
    write(SHORTEST_FIRST.replace("duration_s", "duration"), "typo.py")
    with pytest.raises(InputError, match=message):
        simulate(generate(1), Scenario(jobs=write(JOBS), policy=policy))
