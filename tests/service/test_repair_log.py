from collections import Counter

import pytest
from support.amend_story import AmendRoleStory
from support.pictures import racks
from support.role_story import RoleStory
from support.story import Story

from rackfit.cluster import Job
from rackfit.cluster.kernel.tables import DOWN
from rackfit.engine.events import JobChanged
from rackfit.service.job_history import JobHistory
from rackfit.service.keeper import Keeper, Term


def history_of(engine):
    history = JobHistory(engine.snapshot())
    engine.view.listen(lambda batch: history.hear([batch]))
    return history


def told(history):
    repairs = history.repair_log.repairs
    return [(one.job, one.outcome, " ".join(one.failed), " ".join(one.replacements), *one.victims) for one in repairs]


@pytest.mark.parametrize(
    ("rows", "jobs", "expected"),
    [
        (["aaaa."], {}, ("a", "swap", "r0n1", "r0n4")),
        (["aaaab"], {"b": {"borrow": True}}, ("a", "reclaim", "r0n1", "r0n4", "b")),
        (["aaaab"], {"a": {"priority": 1}}, ("a", "preempt", "r0n1", "r0n4", "b")),
        (["aa", ".."], {}, ("a", "move", "r0n1", "r1n0 r1n1")),
        (["aaaa", "aaaa"], {"a": {"min_nodes": 4}}, ("a", "shrink", "r0n1", "")),
        (["aaaa"], {}, ("a", "degraded", "r0n1", "")),
        (["aa", "aa", "|", "..", ".."], {"a": {"within": "block", "slice": 2}}, ("a", "move", "r0n1", "r2n0 r2n1")),
    ],
)
def test_it_names_what_failed_and_what_took_its_place(rows, jobs, expected):
    history = history_of(engine := racks(*rows, jobs=jobs))
    engine.report_nodes(down="r0n1")
    assert told(history) == [expected]


def test_a_job_that_moves_whole_has_its_victims_beside_the_node_that_failed():
    jobs = {"a": {"within": "block", "slice": 2, "priority": 1}}
    history = history_of(engine := racks("aa", "aa", "|", "bb", "..", jobs=jobs))
    engine.report_nodes(down="r1n1")
    assert [(*one[:3], one[-1]) for one in told(history)] == [("a", "move", "r1n1", "b")]


def test_a_command_finds_the_history_as_far_on_as_the_engine():
    engine = racks("aa")
    engine.report_nodes(down="r0n0")  # at the time 0, so by the server's clock its wait is long over
    keeper = Keeper()
    keeper.serve(Term.in_memory(engine.snapshot(), 10))
    assert keeper.run_in_term(lambda term: told(term.job_history)) == [("a", "evicted", "r0n0", "")]
    assert len(told(keeper.term.job_history)) == 1


def test_a_job_with_no_remedy_is_followed_to_its_end():
    history = history_of(engine := racks("aa", "bb"))
    engine.report_nodes(down="r0n0,r1n0")
    engine.report_nodes(up="r0n0")
    engine.advance(10_000)
    assert [one[:3] for one in told(history)[2:]] == [("a", "recovered", ""), ("b", "evicted", "r1n0")]
    assert [one.was_degraded for one in history.repair_log.repairs] == [False, False, False, True]


def test_roles_shared_nodes_and_nodes_that_leave_the_cluster():
    history = history_of(engine := racks("...."))
    engine.place(Job(id="a", roles=[{"name": "w", "pods": 2, "gpus": 1}]))
    engine.place(Job(id="b", gpus=1))
    engine.report_nodes(down="r0n0")
    assert {one[:3] for one in told(history)} == {("a", "swap", "r0n0"), ("b", "swap", "r0n0")}
    assert history.repair_log.repairs[0].role == "w"
    engine.update_nodes(remove=engine.job("b").slices[0].nodes)
    assert history.repair_log.repairs[-1].failed == ("",)


@pytest.mark.parametrize(("kind", "seed"), [(Story, 0), (Story, 1), (RoleStory, 3), (AmendRoleStory, 3)])
def test_whatever_happens_it_names_each_down_node_that_a_repair_takes_from_a_job(kind, seed):
    story, seen = kind(seed, plans=True).as_input(), Counter()
    history, state, nodes_of = history_of(story.engine), story.state, {}
    repairs = history.repair_log.repairs

    def check(batch):
        topology, new = state.topology, [repairs.popleft() for _ in range(len(repairs))]
        down = set(topology.names[(state.health & DOWN).nonzero()[0]])
        before = dict(nodes_of)
        nodes_of.update(
            {job.id: set(topology.names[job.held.present().nodes]) for job in state.jobs.values() if job.held}
        )
        named = {name for one in new for name in one.failed} - {""}
        if type(batch[0]) is JobChanged and batch[0].mended:
            job_id = batch[0].record.id
            assert down & before[job_id] - nodes_of[job_id] <= named <= down & before[job_id]
            assert {name for one in new for name in one.replacements} <= nodes_of[job_id] - down
            seen["named"] += len(named)

    story.engine.view.listen(check)
    check([None])
    story.run(100)
    assert seen["named"]
