"""Whatever a call is allowed to store can be read back: by a restart, a backup and a snapshot."""

import json
import math
import shutil
from collections import Counter
from fractions import Fraction
from pathlib import Path
from random import Random

import numpy as np
import pytest
from support.pictures import place, racks, snapshot
from support.thorough import either

from rackfit.cluster import InputError, Job, Nodes, Plan, Reserve, Step, load, save
from rackfit.engine import Engine

# As seconds, each is over at once or outlasts the test, so no timer of a real server fires between two snapshots.
NUMBERS = [0, 5e-324, 86_400.1, 1e11, 1e11 + 1, 1e308, -1, -1e308, math.inf, -math.inf, math.nan]
WHOLES = [0, 1, 2, -1, 64, 2**22, 2**31 - 1, -(2**31), 2**63 - 1]
TEXTS = [
    *("", " ", "<<", "null", "~", "no", "007", "1e3", "NaN", "lost", "*a", "a: b", "#", "```", "SwitchName=s"),
    *('"', "\\", "é", "\n", "\0", "\x85", "\u2028", "\ufeff", "\U0001f600" * 253, '"' * 253, "9" * 253, "x" * 2000),
]
QUANTITIES = [0, 1, 0.1, 5e-324, 2**50, 2**50 + 1, -1, math.inf, math.nan, "1n", "1Pi", "1e3", "007", "1.10", "+.5", ""]
RESOURCES = [{"cpu": quantity} for quantity in QUANTITIES] + [{"pods": 1}, {"gpus": 1}, {}]
JOB_VALUES = {
    **dict.fromkeys(("grace_s", "restart_s", "duration_s"), NUMBERS),
    **dict.fromkeys(("priority", "slice", "min_nodes", "gpus_per_node", "max_slices_per_rack"), WHOLES),
    **dict.fromkeys(("tenant", "gpu_type", "within", "slice_level"), TEXTS),
    **dict.fromkeys(("borrow", "exclusive", "may_preempt"), (True, False)),
    "exclude": ["", "r0n0", "r0n[0,0,1]", ["r1n0", "", "r0n1"]],
    "selector": [{text: "a"} for text in TEXTS] + [{"a": text} for text in TEXTS],
    "resources": RESOURCES,
    "beside": [{"job": job, "level": level} for job in ("j1", "any", *TEXTS) for level in ("block", "node")],
}
ROLE_VALUES = {
    **dict.fromkeys(("pods", "gpus", "min_pods", "max_per_node"), (*WHOLES, 2**21 - 2)),
    **dict.fromkeys(("name", "group", "gpu_type"), TEXTS),
    **dict.fromkeys(("balanced", "compact"), (True, False)),
    **{name: JOB_VALUES[name] for name in ("exclude", "selector", "resources")},
    "within": ["", "block", "rack", "node"],
    "layers": [[], [{"level": "node", "size": 1}], [{"level": "block", "size": 2}, {"level": "rack", "size": 1}]],
}
LONGEST = dict.fromkeys(("min_run_s", "borrower_grace_s", "kill_s", "degraded_s", "flap_window_s", "flap_hold_s"), 1e11)
CLUSTER = snapshot(
    *["...."] * 4,
    defaults={"movable": True, "grace_s": 1e11},
    timing=LONGEST | {"min_run_s": 0, "flap_failures": 1},
    planning={"mode": "off", "step_timeout_s": 1e11, "moves_in_flight": 1},
)
CLUSTER["nodes"] = [entry | {"resources": {"cpu": "1Pi", "pods": 8}} for entry in CLUSTER["nodes"]]


class ExtremeCaller:
    """Makes calls in which a value or two are at a limit, or beyond it."""

    def __init__(self, scheduler, seed):
        self.scheduler, self.random, self.accepted = scheduler, Random(seed), Counter()
        self.pick = self.random.choice

    def run(self, count):
        calls = [self.place, self.place_roles] * 2
        calls += [self.update, self.resize, self.report, self.add_node, self.plan, self.end]
        for _ in range(count):
            call = self.pick(calls)
            try:
                call()
            except InputError:
                continue
            self.accepted[call.__name__] += 1

    def text(self, usual):
        return self.pick(TEXTS) if self.random.random() < 0.3 else usual

    def node(self):
        return f"r{self.random.randrange(4)}n{self.random.randrange(4)}"

    def job(self):
        return self.pick(self.scheduler.jobs() or [self.scheduler.place(Job(id="any", nodes=1), queue=True)])

    def place(self):
        fields = {name: self.pick(JOB_VALUES[name]) for name in self.random.sample(list(JOB_VALUES), 2)}
        usual = {"id": self.text(f"j{self.random.randrange(99)}"), "priority": self.random.randrange(3)}
        self.scheduler.place(Job(nodes=self.pick([1, 1, 2, 4, 2**22]), **usual | fields), queue=True)

    def place_roles(self):
        roles = [{"name": "a", "pods": 2, "gpus": 0}, {"name": "b", "pods": 2, "min_pods": 1, "gpus": 1}]
        for name in self.random.sample(list(ROLE_VALUES), 2):
            self.pick(roles)[name] = self.pick(ROLE_VALUES[name])
        name = self.pick(list(JOB_VALUES))
        fields = {"priority": self.random.randrange(3), name: self.pick(JOB_VALUES[name])}
        self.scheduler.place(Job(id=f"j{self.random.randrange(99)}", roles=roles, **fields), queue=True)

    def update(self):
        values = {"priority": WHOLES, "checkpoint_at": NUMBERS, "exclude": JOB_VALUES["exclude"]}
        name = self.pick(list(values))
        self.scheduler.update_job(self.job().id, **{name: self.pick(values[name])})

    def resize(self):
        job = self.job()
        self.scheduler.resize(job.id, self.pick([*WHOLES, 4, 8]), role=self.pick(["", *job.roles]))

    def report(self):
        self.scheduler.report_nodes(**{self.pick(["down", "up", "up"]): self.node()})

    def add_node(self):
        nodes = Nodes(
            names=self.text(self.node()),
            path=[self.text("b0"), self.text("r0")],
            gpus=self.pick([4, 4, 0, 1, 64, 65]),
            resources={"cpu": 8, self.text("memory"): self.pick([1, self.pick(QUANTITIES)])},
            used=self.pick([{}, {}, {"gpus": 1}, self.pick(RESOURCES)]),
            gpu_type=self.text(""),
            labels={self.text("a"): self.text("b")},
        )
        self.scheduler.update_nodes([nodes])

    def plan(self):
        singles = [job for job in self.scheduler.jobs() if job.status == "placed" and job.nodes == 1]
        steps = [
            Step(
                job=job.id,
                cost=self.pick(NUMBERS),
                before=job.slices[0].nodes,
                slices=[self.node()],
                clears=[(self.text("b0"), self.text("r1"))],
            )
            for job in singles[:1]
        ]
        reserve = Reserve(
            path=("b0", "r3"), nodes=self.pick([1, 32_767]), gpu_type=self.text(""), pool=(self.text("b0"),)
        )
        plan = Plan(steps=steps, for_jobs=[self.text("j1")], keeps=[(self.text("b0"),)], reserves=[reserve])
        self.scheduler.apply_plan(plan)

    def end(self):
        job = self.job()
        self.scheduler.vacate(job.id, job.generation) if job.notice else self.scheduler.release(job.id)


def saved(cluster, path):
    """The cluster's snapshot, once it has been loaded back from `path`. What depends on the time is left out."""
    save(cluster, path)
    save(load(path), again := path.with_name("again.json"))
    document = json.loads(again.read_text())
    return {key: value for key, value in document.items() if key not in ("now", "tenants")}


@pytest.mark.parametrize("seed", range(either(4, 12)))
def test_after_any_accepted_calls_a_snapshot_loads(seed, write, tmp_path):
    engine = Engine(load(write(CLUSTER)))
    caller = ExtremeCaller(engine, seed)
    for now in (0, 1, 1.8e9, 1.8e9, 1e11, 1e11):
        engine.advance(now)
        caller.run(40)
        cluster = engine.snapshot()
        assert saved(cluster, tmp_path / "a.yaml") == saved(cluster, tmp_path / "a.json")
        assert [job.id for job in Engine(load(tmp_path / "a.yaml")).jobs()] == [job.id for job in engine.jobs()]
    assert len(caller.accepted) >= 6


def test_after_any_accepted_calls_a_server_restarts_and_backs_up(serve, rackfit, tmp_path):
    client, accepted = serve(CLUSTER, "--state", tmp_path / "state"), Counter()
    for seed in range(3):
        caller = ExtremeCaller(client, seed)
        caller.run(200)
        accepted += caller.accepted
        before = saved(client.snapshot(), tmp_path / "a.json")
        client.process.kill()
        client.process.wait()
        client = serve(None, "--state", tmp_path / "state")
        assert saved(client.snapshot(), tmp_path / "a.json") == before
    assert len(accepted) == 8
    assert "holds" in rackfit("backup", tmp_path / "state", tmp_path / "backup").stdout


@pytest.mark.parametrize("cost", [math.inf, -math.inf, math.nan, 10**400, "1"], ids=lambda cost: str(cost)[:4])
def test_a_step_must_have_a_finite_cost(cost):
    engine = racks("a...", defaults={"movable": True})
    with pytest.raises(InputError, match=r'step 0 \(job "a"\): cost must be a finite number'):
        engine.apply_plan(Plan(steps=[Step(job="a", cost=cost, before=["r0n0"], slices=["r0n1"])]))
    assert engine.revision == 0


def test_the_longest_grace_gives_a_deadline_that_is_read_back(tmp_path):
    engine = racks("aaaa", jobs={"a": {"grace_s": 1e11}}, now=1.8e9)
    place(engine, "urgent", 4, priority=1)
    save(engine.snapshot(), tmp_path / "a.yaml")
    assert Engine(load(tmp_path / "a.yaml")).job("a").notice.deadline == 1.018e11


def test_other_kinds_of_number_are_saved_as_plain_ones(tmp_path):
    engine = racks("....")
    place(engine, "a", np.int64(1), grace_s=Fraction(1, 2), restart_s=np.float32(2))
    (job,) = saved(engine.snapshot(), tmp_path / "a.yaml")["jobs"]
    assert (job["nodes"], job["grace_s"], job["restart_s"]) == (1, 0.5, 2)


def test_text_that_is_not_unicode_is_refused():
    with pytest.raises(InputError, match=r"nodes\[0\]: labels: .* is not valid Unicode"):
        racks("....").update_nodes([Nodes(names="x", path=["b0", "r0"], labels={"a": "\ud800"})])


def test_an_exclude_that_has_outlived_its_nodes_is_read_back(tmp_path):
    engine, many = racks("...."), "x[0-2]n[0-29999]"
    engine.update_nodes([Nodes(names=f"x{i}n[0-29999]", path=["b1", f"x{i}"]) for i in range(3)])
    place(engine, "a", 1, exclude=f"{many},r0n0")
    engine.update_nodes(remove=many)
    assert saved(engine.snapshot(), tmp_path / "a.yaml")["jobs"][0]["exclude"] == "r0n0"


def test_a_version_1_state_with_values_that_are_now_refused_opens(serve, rackfit, tmp_path):
    """It has steps that cost inf and NaN, deadlines beyond 1e11, a selector of 20 kB and a node with 1,100 labels.

    Never write its files again.
    """
    state = shutil.copytree(Path(__file__).with_name("state-version-1-extremes"), tmp_path / "state")
    rackfit("backup", state, tmp_path / "backup")
    rackfit("restore", tmp_path / "backup", tmp_path / "restored")
    for place_of_state in (state, tmp_path / "restored"):
        client = serve(None, "--state", place_of_state)
        document = saved(client.snapshot(), tmp_path / "a.yaml")
        jobs, plan = {job["id"]: job for job in document["jobs"]}, document["applying"]
        assert [(step["job"], step["cost"]) for step in plan["moving"] + plan["pending"]] == [("a", 0), ("b", 0)]
        assert jobs["slow"]["notice"]["deadline"] > 1e11
        assert jobs["picky"]["selector"] == {"k": "v" * 20_000}
        assert len(document["nodes"][-1]["labels"]) == 1100
        assert len(client.update_job("picky", priority=1).reason) < 200
