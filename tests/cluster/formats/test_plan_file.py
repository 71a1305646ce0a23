from pathlib import Path

import pytest
from support.pictures import move, picture, racks

from rackfit.cluster import InputError, Plan, load_plan, save_plan
from rackfit.cluster.formats.plan_file import document_of
from rackfit.engine.api import answer_all_notices

VERSION_1 = Path(__file__).with_name("plan-version-1.yaml")  # as release 0.1 wrote it
EXCHANGE = [move("a", "n0", "n1", exchange=1), move("b", "n1", "n0", exchange=1)]
NEWER = {
    "exchange": Plan(steps=EXCHANGE),
    "eviction": Plan(steps=[move("a", "n0", [])]),
    "shrink": Plan(steps=[move("a", ["n0", "n1"], ["n1"])]),
    "pods": Plan(steps=[move("a", ["n0", "n0"], ["n1", "n1"], gpu_indices=[[], [0, 1]])]),
    "empties": Plan(empties=[("b0", "r0")]),
}


def test_a_plan_of_the_first_release_applies_and_is_written_as_it_was(tmp_path):
    engine, plan = racks("a...", "b...", "xx..", jobs={job: {"movable": True} for job in "ab"}), load_plan(VERSION_1)
    engine.apply_plan(plan)
    answer_all_notices(engine)
    assert picture(engine) == ["....", "....", "xxab"]
    save_plan(plan, tmp_path / "again.yaml")
    assert (tmp_path / "again.yaml").read_text() == VERSION_1.read_text()


@pytest.mark.parametrize("name", ["plan.yaml", "plan.json"])
@pytest.mark.parametrize("sort", NEWER)
def test_what_the_first_release_cannot_do_is_of_version_2_and_reads_back(sort, name, tmp_path):
    save_plan(NEWER[sort], tmp_path / name)
    read = load_plan(tmp_path / name)
    assert (list(read.steps), list(read.empties)) == (list(NEWER[sort].steps), list(NEWER[sort].empties))
    assert document_of(read)["version"] == 2


@pytest.mark.parametrize(
    ("edit", "cause"),
    [
        (lambda plan: plan["steps"][1].pop("exchange"), "step 1 .* was edited"),
        (lambda plan: plan["steps"][0].update(slices=[]), "step 0 .* was edited"),
        (lambda plan: plan["steps"].pop(), "cut off before step 1"),
        (lambda plan: plan.pop("empties"), "figures were edited"),
        (lambda plan: plan.update(empties=[["b0", "r1"]]), "figures were edited"),
        (lambda plan: plan.update(version=3), "reads up to version 2"),
    ],
)
def test_an_edit_of_what_version_2_adds_is_refused(edit, cause, write):
    edit(document := document_of(Plan(steps=EXCHANGE, empties=[("b0", "r0")])))
    with pytest.raises(InputError, match=cause):
        load_plan(write(document))
