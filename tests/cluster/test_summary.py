from support.pictures import move, racks

from rackfit.cluster import Plan, Reservation
from rackfit.cluster.summary import room_figures, summary


def figures(engine):
    room = room_figures(engine.view.state)
    return {name: count for name, count in room.nodes.items() if count}, room.slots, room.reserved, room.fragmentation


def test_a_notice_to_move_changes_the_states_of_nodes_but_not_fragmentation():
    engine = racks("aa..", "bb..", "....", defaults={"movable": True})
    assert figures(engine) == ({"used": 4, "free": 8}, 1, 0, 0.5)
    engine.apply_plan(Plan(steps=[move("a", "r0n[0-1]", "r1n[2-3]")]))
    assert figures(engine) == ({"used": 2, "vacating": 2, "promised": 2, "free": 6}, 1, 0, 0.5)
    engine.vacate("a", engine.job("a").generation)
    assert figures(engine) == ({"used": 4, "free": 8}, 2, 0, 0)


def test_nodes_under_maintenance_are_not_scattered():
    engine = racks("....", "....", "a...")
    engine.create_reservation(Reservation(id="now", names="r0n[0-3],r2n[1-3]", start=0, end=100))
    engine.create_reservation(Reservation(id="later", names="r1n0", start=50, end=100))
    assert figures(engine) == ({"used": 1, "free": 11}, 1, 7, 0)


def test_jobs_with_no_tenant_have_a_row_only_if_they_have_borrowed_and_it_counts_their_gpus():
    assert summary(racks("aa..").view.state)["tenants"] == {}
    engine = racks("aab.", jobs={"b": {"borrow": True}})
    engine.advance(3600)
    assert summary(engine.view.state)["tenants"] == {"": {"gpus": 12, "quota_gpus": None, "lent_gpu_hours": 4}}
