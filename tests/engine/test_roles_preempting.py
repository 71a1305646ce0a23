"""Jobs with roles and resources as newcomers who preempt, as victims, and in the queue."""

from support.pictures import obey, picture, place
from support.with_roles import fleet, racks_of, role


def test_the_cheapest_victims_go_and_no_more():
    engine = fleet("aabb", "ccdd", jobs={"a": {"restart_s": 900}, "b": {"restart_s": 1}})
    told = place(engine, "new", roles=[role("w", 16, 1, within="rack"), role("head", 1, 0)], priority=1)
    assert (told.status, told.preempts) == ("preempting", ("c", "d"))
    obey(engine, "c", "d")
    assert engine.job("new").status == "placed" and racks_of(engine.job("new"), "w") == "1" * 16


def test_a_job_that_holds_only_the_cpu_is_evicted_for_it():
    engine = fleet(".")
    for name, cpu in (("big", 30), ("small", 5)):
        place(engine, name, roles=[role("w", 1, 0, resources={"cpu": cpu})])
    for fields in ({"roles": [role("w", 1, 1, resources={"cpu": 20})]}, {"nodes": 1, "resources": {"cpu": 20}}):
        assert place(engine, "new", priority=1, dry_run=True, **fields).preempts == ("big",)
    assert place(engine, "new", priority=1, **fields).status == "preempting"
    obey(engine, "big")
    assert [job.status for job in engine.jobs()] == ["queued", "placed", "placed"]


def test_a_wait_for_cpu_ends_when_another_job_frees_enough():
    engine = fleet(".")
    for name, preemptible in (("victim", True), ("other", False)):
        place(engine, name, roles=[role("w", 1, 0, resources={"cpu": 20})], preemptible=preemptible)
    assert place(engine, "new", roles=[role("w", 1, 1, resources={"cpu": 20})], priority=1).status == "preempting"
    engine.release("other")
    assert engine.job("new").status == "placed"


def test_an_elastic_role_is_shrunk_before_anybody_is_evicted():
    engine = fleet("....", "xxxx")
    place(engine, "e", roles=[role("head", 1, 4), role("w", 3, 4, min_pods=1)])
    for fields in ({"nodes": 2, "slice": 1}, {"roles": [role("w", 4, 2)]}):
        told = place(engine, "new", priority=1, dry_run=True, **fields)
        assert (told.preempts, told.shrinks) == ((), ("e",))
    place(engine, "new", priority=1, **fields)
    assert len(engine.job("e").roles["w"]) == 1 and len(engine.job("e").notice.roles["w"]) == 2


def test_a_job_never_evicts_the_one_that_it_must_be_beside():
    engine = fleet("aabb", jobs={"a": {"restart_s": 1}})
    beside = {"job": "a", "level": "rack"}
    assert place(engine, "new", roles=[role("w", 2, 4)], beside=beside, priority=1).preempts == ("b",)


def test_room_is_gathered_for_a_head_with_roles():
    engine = fleet("aa..", "bbb.", jobs={"a": {"duration_s": 100}, "b": {"duration_s": 900}})
    place(engine, "head", roles=[role("w", 16, 1, within="rack")], queue=True)
    assert place(engine, "long", roles=[role("w", 2, 4)]).status == "unplaced"
    assert racks_of(place(engine, "short", roles=[role("w", 2, 4)], duration_s=50), "w") == "00"
    engine.release_batch(["a", "short"])
    assert engine.job("head").status == "placed" and picture(engine) == ["hhhh", "bbb."]


def test_victims_are_found_among_many_racks():
    engine = fleet(*["aaaa"] * 30, "bbcc", *["dddd"] * 30, jobs={"a": {"preemptible": False}})
    assert place(engine, "new", roles=[role("w", 8, 2, within="rack")], priority=1).preempts == ("b", "c")
