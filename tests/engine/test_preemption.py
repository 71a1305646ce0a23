import pytest
from support.pictures import names, obey, picture, place, racks

from rackfit.cluster import InputError, UnknownJobError


def test_nodes_are_promised_at_once_and_change_hands_at_vacate():
    engine = racks("aaaa")
    job = place(engine, "x", 4, priority=1)
    assert (job.status, job.preempts, picture(engine)) == ("preempting", ("a",), ["XXXX"])
    assert (engine.job("a").notice.by, engine.job("a").notice.deadline) == ("x", 30)
    assert place(engine, "y", 4, priority=2).status == "unplaced"
    obey(engine, "a")
    assert [(job.id, job.status) for job in engine.jobs()] == [("a", "queued"), ("x", "placed")]


def test_the_rack_that_is_cheapest_to_clear_wins_over_the_lowest_priority():
    engine = racks("aaaa", "bccc", "d...", jobs={"a": {"priority": -5}})
    assert place(engine, "x", 4, priority=1).preempts == ("d",)


def test_a_gang_is_paid_for_once():
    engine = racks("bbbb", "aa..", "cccc", "aa..", jobs={"a": {"restart_s": 500}})
    assert place(engine, "x", 8, priority=1).preempts == ("a",)


def test_work_since_the_last_checkpoint_counts():
    engine = racks("aaaa", "bbbb", now=5000)
    engine.update_job("a", checkpoint_at=1000)
    engine.update_job("b", checkpoint_at=4990)
    assert place(engine, "x", 4, priority=1).preempts == ("b",)


@pytest.mark.parametrize("victim", [{"priority": 1}, {"preemptible": False}])
def test_equal_priority_and_unpreemptible_jobs_stay(victim):
    assert place(racks("aaaa", jobs={"a": victim}), "x", 4, priority=1).status == "unplaced"


def test_nobody_is_disturbed_unless_the_newcomer_then_fits():
    engine = racks("aaaa", "bbbb", jobs={"b": {"priority": 5}})
    assert place(engine, "x", 8, priority=1).status == "unplaced"
    assert engine.revision == 0


def test_a_minimum_run_time_is_kept():
    engine = racks("aaaa", timing={"min_run_s": 100})
    assert place(engine, "x", 4, priority=1, queue=True).status == "queued"
    assert engine.next_deadline() == 100
    engine.advance(100)
    assert engine.job("x").status == "preempting"


def test_nodes_already_being_vacated_are_counted_first():
    engine = racks("aaaa", "aaaa", "bbbb", jobs={"b": {"priority": 1, "restart_s": 1}})
    place(engine, "x", 4, priority=1)
    job = place(engine, "y", 4, priority=2)
    assert (job.status, job.preempts) == ("preempting", ())


def test_an_elastic_job_shrinks_by_no_more_than_is_needed_before_any_is_killed():
    engine = racks("b...", "aaaa", "aaaa", "aaaa", jobs={"a": {"min_nodes": 4}})
    job = place(engine, "x", 4, priority=1, exclude="r3n0")
    assert (job.preempts, job.shrinks) == ((), ("a",))
    obey(engine, "a")
    assert sorted(picture(engine)) == ["aaaa", "aaaa", "b...", "xxxx"]
    assert picture(engine)[3] == "aaaa"


def test_an_elastic_job_is_evicted_rather_than_cut_under_its_least():
    engine = racks("aaaa", "aaaa", "aaaa", jobs={"a": {"min_nodes": 8}})
    job = place(engine, "x", 8, priority=1)
    assert (job.preempts, job.shrinks) == (("a",), ())


def test_a_victim_that_never_vacates_has_its_nodes_set_aside():
    engine = racks("aaaa", "bbbb", jobs={"b": {"restart_s": 900}})
    place(engine, "x", 4, priority=1)
    generation = engine.job("a").generation
    engine.advance(30)
    assert engine.job("a").notice.stage == "kill"
    engine.advance(90)
    assert (engine.job("a").notice.stage, picture(engine)) == ("set_aside", ["AAAA", "XXXX"])
    engine.vacate("a", generation)
    assert picture(engine) == ["aaaa", "XXXX"]


def test_an_old_or_repeated_vacate_does_nothing():
    engine = racks("aaaa")
    place(engine, "x", 4, priority=1)
    old = engine.job("a").generation
    engine.vacate("a", old)
    engine.release("x")
    place(engine, "y", 4, priority=1)
    assert engine.vacate("a", old).status == "vacating"
    with pytest.raises(UnknownJobError):
        engine.vacate("nobody", 1)


def test_when_the_newcomer_is_cancelled_its_victim_starts_again():
    engine = racks("aaaa")
    place(engine, "x", 4, priority=1)
    engine.release("x")
    assert picture(engine) == ["AAAA"]
    obey(engine, "a")
    assert picture(engine) == ["aaaa"]


def test_a_promised_node_that_fails_is_replaced():
    engine = racks("aaaaa")
    place(engine, "x", 4, priority=1)
    engine.report_nodes(down="r0n1")
    obey(engine, "a")
    assert names(engine.job("x")) == [["r0n0", "r0n4", "r0n2", "r0n3"]]


def test_an_exclusive_newcomer_waits_until_its_rack_is_empty():
    engine = racks("...a")
    assert place(engine, "x", 2, priority=1, exclusive=True).status == "preempting"
    obey(engine, "a")
    assert (engine.job("x").status, picture(engine)) == ("placed", ["xx.."])


def test_an_elastic_job_starts_with_what_there_is_and_grows_inside_its_domain():
    engine = racks("....", "bbbb", "|", "cccc")
    place(engine, "x", 12, min_nodes=4, within="block")
    engine.release_batch(["b", "c"])
    assert picture(engine) == ["xxxx", "xxxx", "...."]


def test_resizing_drops_the_last_slices_and_a_rigid_job_grows_all_or_nothing():
    engine = racks("aaaa", "aaaa", "....")
    assert engine.resize("a", 4).notice.nodes == ["r1n0", "r1n1", "r1n2", "r1n3"]
    obey(engine, "a")
    assert "no free room for 12 more" in engine.resize("a", 16).reason
    assert engine.resize("a", 12).nodes == 12
    assert picture(engine) == ["aaaa", "aaaa", "aaaa"]
    assert place(engine, "a", 8).nodes == 12, "it is still the job that was submitted"
    with pytest.raises(InputError, match="not whole slices of 4. Use 4 or 8"):
        engine.resize("a", 6)
