import pytest
from support.pictures import obey, picture, place, racks
from support.sharing import settle

from rackfit.cluster import InputError, Reservation
from rackfit.cluster.formats.snapshot_reader import read_snapshot
from rackfit.cluster.formats.snapshot_writer import snapshot_of
from rackfit.engine import Engine


def reserve(engine, names=None, start=1000, end=2000, id="v", **fields):
    return engine.create_reservation(Reservation(id=id, names=names, start=start, end=end, **fields))


@pytest.mark.parametrize(
    ("fields", "rack"),
    [
        ({"duration_s": 1000}, 0),
        ({"borrow": True}, 0),
        ({"duration_s": 1001}, 1),
        ({}, 1),
        ({"duration_s": 10, "preemptible": False}, 1),
    ],
)
def test_until_the_start_the_nodes_are_open_to_borrowers_and_jobs_that_end_in_time(fields, rack):
    engine = racks("..", "....")
    reserve(engine, "r0n[0-1]")
    assert place(engine, "x", 2, **fields).slices[0].path[-1] == f"r{rack}"


@pytest.mark.parametrize(
    ("fields", "status"),
    [({"grace_s": 999}, "placed"), ({"grace_s": 1000}, "unplaced"), ({"preemptible": False}, "unplaced")],
)
def test_others_get_them_as_a_last_resort_if_they_can_be_told_in_time(fields, status):
    engine = racks("..")
    reserve(engine, "r0n[0-1]")
    told = place(engine, "x", 2, **fields)
    assert told.status == status
    assert status == "placed" or "reserv" in told.reason


def test_a_notice_is_timed_to_end_by_the_start_and_the_job_returns_after_the_end():
    engine = racks("aa", jobs={"a": {"grace_s": 100}})
    reserve(engine, "r0n0")
    engine.advance(899)
    assert engine.job("a").notice is None
    engine.advance(950)
    assert (engine.job("a").notice.cause, engine.job("a").notice.deadline) == ("reserved", 1000)
    obey(engine, "a")
    engine.advance(1999)
    assert picture(engine) == [".."]
    engine.advance(2000)
    assert (picture(engine), engine.reservations()) == (["aa"], [])


def test_a_grace_ends_by_the_next_start_on_a_node_that_is_reserved_already():
    engine = racks("aa", jobs={"a": {"grace_s": 100}})
    reserve(engine, "r0n0", 110, 150)
    reserve(engine, "r0n0", 150, 300, id="next")
    engine.advance(120)
    assert engine.job("a").notice.deadline == 150


def test_an_elastic_job_gives_up_only_the_slices_there():
    engine = racks("ee", "ee", jobs={"e": {"slice": 2, "min_nodes": 2}})
    reserve(engine, "r0n0")
    engine.advance(1000)
    obey(engine, "e")
    assert picture(engine) == ["..", "ee"]


def test_only_a_job_of_the_tenant_that_names_the_reservation_may_use_it():
    engine = racks("..", "..", tenants={"org": {"weight": 2}, "red": {"parent": "org"}})
    reserve(engine, "r1n[0-1]", start=0, tenant="org")
    with pytest.raises(InputError, match="there is no reservation .v. for tenant .blue."):
        place(engine, "b", 2, tenant="blue", reservation="v")
    assert place(engine, "u", 4, tenant="red").status == "unplaced"
    place(engine, "x", 2, tenant="red", reservation="v", preemptible=False)
    engine.advance(3000)
    assert picture(engine) == ["..", "xx"]


def test_a_repair_avoids_nodes_that_are_about_to_go():
    engine = racks("aa..")
    reserve(engine, "r0n2")
    engine.report_nodes(down="r0n0")
    assert picture(engine) == ["!a.a"]


@pytest.mark.parametrize("preemptible", [True, False])
def test_a_rolling_upgrade_hits_a_gang_once(preemptible):
    engine, notices = racks("aaa", "...", "...", "...", jobs={"a": {"preemptible": preemptible}}), []
    engine.subscribe(lambda event: notices.append(engine.now) if event.kind == "notice" else None)
    for i in range(9):
        reserve(engine, f"r{i // 3}n{i % 3}", 1000 + 100 * i, 1100 + 100 * i, id=f"v{i}")
    for now in range(900, 2000, 10):
        engine.advance(now)
        settle(engine, engine.view.state)
        assert engine.job("a").status == "placed"
    assert len(notices) == 1


def test_a_shape_is_chosen_on_free_nodes_and_mended_in_its_rack_or_in_another():
    engine = racks("aaa", "...", "b..")
    assert reserve(engine, shape={"nodes": 2, "slice": 2}, tenant="red").names == "r2n[1-2]"
    engine.report_nodes(down="r2n1")
    assert engine.reservations()[0].names == "r2n[0,2]"
    engine.report_nodes(down="r2n2")
    assert engine.reservations()[0].names == "r1n[0-1]"


def test_a_snapshot_holds_reservations_and_their_times_may_be_dates():
    engine = racks("....")
    made = reserve(engine, "r0n0", "2027-01-15T08:00Z", "2027-01-15 12:00+02:00")
    assert (made.start, made.end) == (1_800_000_000, 1_800_007_200)
    assert reserve(engine, "r0n0", made.start, made.end) == made
    assert Engine(read_snapshot(snapshot_of(engine.snapshot()))).reservations() == [made]
    assert (engine.cancel_reservation("v"), engine.cancel_reservation("v")) == (True, False)


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"names": "r0n[0-1]", "start": 1999, "end": 3000}, "overlaps reservation .v., which has node .r0n0."),
        ({"names": "r0n1", "start": 2000, "end": 1000}, "must be after its start"),
        ({"names": "r0n1", "start": 0, "end": 50}, "has passed"),
        ({"names": "r0n1", "start": "tomorrow"}, "start must be seconds since 1970, or a date"),
        ({"names": "r0n9"}, "r0n9"),
        ({"names": "r0n1", "id": "v"}, "it exists, and is for something else"),
        ({}, "give the names of its nodes, or a shape"),
        ({"names": "r0n1", "shape": {"nodes": 1}}, "not both"),
        ({"shape": {"nodes": 4}}, "does not fit beside the other reservations"),
        ({"shape": {"nodez": 4}}, "nodez"),
    ],
)
def test_a_bad_reservation_names_its_cause_and_changes_nothing(fields, cause):
    engine = racks("....", now=100)
    reserve(engine, "r0n0")
    before = engine.revision
    with pytest.raises(InputError, match=cause):
        reserve(engine, **{"id": "w"} | fields)
    assert engine.revision == before


@pytest.mark.parametrize(("given", "now"), [("2027-01-15 08:00:00 UTC", 1_800_000_000), (12.5, 12.5), (None, 0)])
def test_a_snapshots_time_may_be_a_date_as_rackfit_prints_it_or_have_no_value(given, now):
    assert racks("....", now=given).now == now
