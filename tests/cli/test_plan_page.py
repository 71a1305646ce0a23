"""The page of `rackfit defrag --report`. It is read back with an HTML parser, as a browser would read it."""

import dataclasses
import re
from html.parser import HTMLParser

import pytest
from support.pictures import snapshot

from rackfit.cli import plan_page
from rackfit.cli.plan_rehearsal import rehearsal_of
from rackfit.cluster import InputError, Plan, Step, generate
from rackfit.cluster.formats.snapshot_reader import read_snapshot
from rackfit.cluster.state import State
from rackfit.cluster.summary import slots_by_rack
from rackfit.heuristics.steps import rehearse
from rackfit.solver import defrag

MARKS = {"#free": ".", "#used": "#", "#moved": "^", "#entered": "v", "#evicted": "x", "#shrunk": "-", "#ending": "w"}


class Page(HTMLParser):
    """`text` and `rows` are by heading; the opening's is "". A rack in a cell becomes a picture."""

    def __init__(self, source):
        super().__init__()
        self.source, self.tags, self.tips, self.text, self.rows = source, set(), [], {"": ""}, {}
        self._heading, self._tag, self._row = "", "", None
        self.feed(source)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self._tag = tag
        if tag == "tr":
            self.rows.setdefault(self._heading, []).append(row := [])
            self._row = row
        elif tag in ("td", "th"):
            self._row.append("")
        elif tag == "use" and self._row:
            self._row[-1] += MARKS.get(dict(attributes)["href"], "?")

    def handle_endtag(self, tag):
        self._tag, self._row = "", None if tag == "table" else self._row

    def handle_data(self, data):
        if self._tag == "h2":
            self._heading, self.text[data] = data, ""
        elif self._tag == "title":
            self.tips.append(data)
        elif self._row:
            self._row[-1] += data.strip("\n")
        elif self._tag != "style":
            self.text[self._heading] += data


@pytest.fixture
def page(tmp_path):
    def page(plan, cluster, price=9.0):
        plan_page.write_report(tmp_path / "plan.html", plan, cluster, price)
        return Page((tmp_path / "plan.html").read_text())

    return page


def step(job, before, after, cost=3600, **more):
    return Step(job=job, cost=cost, before=before.split(), slices=after.split(), **more)


def movable(*rows, jobs=None, **settings):
    fields = {job: {"movable": True} | (jobs or {}).get(job, {}) for job in "".join(rows) if job.isalpha()}
    return read_snapshot(snapshot(*rows, jobs=fields, **settings))


ONE_MOVE = Plan(steps=[step("a", "r0n0", "r1n2")], slice=4, slots_after=1, cost=3600, bound=3600)


def test_it_opens_with_the_answer_and_needs_nothing_else(page):
    plan = dataclasses.replace(ONE_MOVE, for_jobs=["big"], empties=[("b0", "r0")], bound=3000)
    shown = page(plan, movable("a...", "bb.."))
    for words in (
        "Slots of 4 nodes go from 0 to 1.",
        "room for 1 job: big.",
        "leaves 1 rack empty, to be drained: b0/r0. That takes away 1 of the slots.",
        "1.0 GPU-hours of lost work, within 20.00% of the bound",
        "At $9.00 a GPU-hour that is $9.00.",
    ):
        assert words in shown.text[""]
    assert 'class="alert"' not in shown.source
    assert not shown.tags & {"script", "link", "img", "image", "iframe"}
    assert not re.search(r'(href="|url\(|src=")(?!#)', shown.source)


def test_a_missed_wish_comes_first_and_is_not_called_the_least_possible(page):
    assert "the least possible" in page(ONE_MOVE, movable("a...", "bb..")).text[""]
    missed = dataclasses.replace(ONE_MOVE, reached=False, reason="Job b is in the way.", empties=[("b0", "r1")])
    opening = page(missed, movable("a...", "bb..")).text[""]
    assert opening.index("does not meet the wish. Job b is in the way.") < opening.index("Slots of")
    assert "jobs are still on 1 rack to be drained: b0/r1" in opening
    assert "least possible" not in opening


def test_a_plan_with_no_steps_has_only_words(page):
    shown = page(Plan(), movable("a..."))
    assert "Nothing needs to move" in shown.text[""] and list(shown.text) == ["", "Terms"]


def test_a_plan_that_assumes_jobs_to_be_movable_says_that_it_cannot_be_applied(page):
    opening = page(ONE_MOVE, read_snapshot(snapshot("a...", "bb.."))).text[""]
    assert "can't be applied" in opening and "1 job not marked movable: a." in opening


def test_every_sort_of_step_is_drawn_listed_and_added_up(page):
    jobs = {
        "a": {"tenant": "vision"},
        "b": {"tenant": "vision", "borrow": True, "movable": False},
        "c": {"tenant": "speech"},
        "e": {"min_nodes": 2, "slice": 2},
        "w": {"duration_s": 240, "started_at": 0},
    }
    cluster = movable("aab.", "cdd.", "ee..", "ee..", "w...", jobs=jobs)
    steps = [
        step("b", "r0n2", "", 1800),
        step("a", "r0n[0-1]", "r1n[0,3]", exchange=1),
        step("c", "r1n0", "r2n2", 7200, exchange=1),
        step("e", "r2n[0-1] r3n[0-1]", "r2n[0-1]", 900),
    ]
    shown = page(Plan(steps=steps, slice=4, slots_after=2, cost=13500, waits_for=["w"], slots_after_waiting=3), cluster)
    assert "4 steps, with 1 exchange: 2 jobs moved, 1 job evicted, 1 job shrunk." in shown.text[""]
    assert shown.rows["Racks before and after"][1:] == [
        ["b0/r0", "^^x.", "....", "0 → 1"],
        ["b0/r1", "^##.", "v##v", "0"],
        ["b0/r2", "##..", "##v.", "0"],
        ["b0/r3", "--..", "....", "0 → 1"],
        ["b0/r4", "w...", "w...", "0"],
    ]
    assert shown.rows["Moves by tenant"] == [
        ["tenant", "jobs", "moved", "evicted", "shrunk", "GPUs", "GPU-hours", "dollars"],
        ["speech", "1", "1", "0", "0", "4", "2.00", "$18.00"],
        ["vision", "2", "1", "1", "0", "12", "1.50", "$13.50"],
        ["(no tenant)", "1", "0", "0", "1", "16", "0.25", "$2.25"],
        ["in all", "4", "2", "1", "1", "32", "3.75", "$33.75"],
    ]
    assert shown.rows["Steps"][1:] == [
        ["0", "", "b", "vision", "evicted", "leaves r0n2", "4", "0.50", "0"],
        ["1", "1", "a", "vision", "moved", "r0n[0-1] → r1n[0,3]", "8", "1.00", "1"],
        ["2", "1", "c", "speech", "moved", "r1n0 → r2n2", "4", "2.00", "1"],
        ["3", "", "e", "", "shrunk", "leaves r3n[0-1]", "16", "0.25", "2"],
    ]
    assert shown.rows["Jobs waited for"][1:] == [["w", "r4n0", "4", "4 min"]]


def test_a_job_with_roles_counts_its_pods_gpus(page):
    roles, ranks = [{"name": "rank", "pods": 2, "gpus": 1}], [{"role": "rank", "nodes": "r0n0", "per_node": 2}]
    document = snapshot("....", "bb..")
    document["jobs"].append({"id": "p", "movable": True, "roles": roles, "ranks": ranks})
    plan = Plan(steps=[step("p", "r0n0,r0n0", "r1n2,r1n2", gpu_indices=[[0], [1]])], slice=4, slots_after=1)
    shown = page(plan, read_snapshot(document))
    assert [row[1:3] for row in shown.rows["Racks before and after"][1:]] == [["^...", "...."], ["##..", "##v."]]
    assert shown.rows["Steps"][1][-3:] == ["2", "1.00", "1"]


def test_users_text_stays_text(page):
    job, tenant, rack = (f'</title></svg><script>{name}("&amp;")</script>' for name in ("job", "tenant", "rack"))
    document = snapshot("a...", "bw..", jobs={"a": {"id": job, "tenant": tenant}, "w": {"id": f"{job}2"}})
    document["nodes"][0]["path"] = ["b0", rack := rack.replace("/", "")]
    more = {"for_jobs": [job], "waits_for": [f"{job}2"], "empties": [("b0", rack)], "assumes": job, "reason": job}
    for reached in (True, False):
        plan = dataclasses.replace(ONE_MOVE, steps=[step(job, "r0n0", "r1n2")], reached=reached, **more)
        shown = page(plan, read_snapshot(document))
        assert "script" not in shown.tags
        assert f"r0n0: {job}" in shown.tips and shown.rows["Steps"][1][1:3] == [job, tenant]
        assert shown.rows["Racks before and after"][1][0] == f"b0/{rack}, to be drained" and rack in shown.text[""]


def test_a_slot_has_one_type_of_gpu():
    document = snapshot("a...b...", "cc..dd..")
    halves = (("0-3", "old"), ("4-7", "new"))
    document["nodes"] = [
        rack | {"names": rack["names"].replace("0-7", half), "gpu_type": name}
        for rack in document["nodes"]
        for half, name in halves
    ]
    steps = [step("a", "r0n0", "r1n2"), step("b", "r0n4", "r1n6"), step("a", "r1n2", "r0n1")]
    assert [one.slots for one in rehearsal_of(Plan(steps=steps), read_snapshot(document)).steps] == [1, 2, 1]


def test_the_slots_of_each_prefix_are_those_of_a_full_count():
    cluster = generate(96, fill=0.6, spares="per-rack:1", seed=2)
    plan, state = defrag(cluster, time_limit_s=0), State(cluster)
    counted = []
    for one in plan.steps:
        rehearse(state, Plan(steps=[one]))
        counted.append(slots_by_rack(state, plan.slice).sum())
    steps = rehearsal_of(plan, cluster).steps
    assert [one.slots for one in steps] == counted and counted[-1] == plan.slots_after > plan.slots_before
    assert steps[-1].cost_so_far == pytest.approx(plan.cost)


def test_of_a_large_plan_it_draws_only_some_racks_and_says_so(page):
    pairs = 110
    document = snapshot(*["...."] * (2 * pairs + 5))
    document["jobs"] = [{"id": f"j{i}", "nodes": 1, "movable": True, "slices": [f"r{2 * i}n0"]} for i in range(pairs)]
    steps = [step(f"j{i}", f"r{2 * i}n0", f"r{2 * i + 1}n0") for i in range(pairs)]
    shown = page(Plan(steps=steps, slice=4), read_snapshot(document), price=0)
    assert "touches 220 of 225 racks. These are the first 100" in shown.text["Racks before and after"]
    assert {row[0] for row in shown.rows["Racks before and after"][1:]} == {f"b0/r{i}" for i in range(100)}
    assert [row[1] for row in shown.rows["Steps"] if row[0] != "step"] == [one.job for one in steps]
    assert "10 more rows" in shown.text["Steps"]


def test_a_stale_plan_is_refused_by_its_step_and_the_old_file_stays(page, tmp_path):
    (tmp_path / "plan.html").write_text("old")
    with pytest.raises(InputError, match=r'step 1 \(job "gone"\): there is no such job'):
        page(Plan(steps=[*ONE_MOVE.steps, step("gone", "r1n0", "r0n0")]), movable("a...", "bb.."))
    assert (tmp_path / "plan.html").read_text() == "old"
