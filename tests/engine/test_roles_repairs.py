"""A repair of a job with roles replaces the fewest ranks."""

from support.pictures import obey, picture, place
from support.with_roles import fleet, racks_of, role

PAIRS = [{"level": "block", "size": 4}, {"level": "rack", "size": 2}]


def started(*rows, roles, fields=None, **settings):
    """Job "a" starts where the picture has "_", and the nodes with "." become free only afterwards."""
    engine = fleet(*(row.replace(".", "z").replace("_", ".") for row in rows), **settings)
    assert place(engine, "a", roles=roles, **fields or {}).status == "placed"
    engine.release("z")
    return engine


def fail(engine, nodes):
    repairs = engine.report_nodes(down=nodes)
    picture(engine)
    return [(one.action, one.role, list(one.ranks), one.nodes) for one in repairs]


def test_the_pods_of_a_failed_node_take_a_spare():
    engine = fleet("...", spares=1)
    place(engine, "a", roles=[role("w", 4, 2, within="rack")])
    assert fail(engine, "r0n0") == [("swap", "w", [0, 1], ["r0n2", "r0n2"])]
    assert engine.job("a").status == "placed" and engine.job("a").role_gpus["w"] == [[0, 1], [2, 3]] * 2


def test_the_innermost_slice_moves_when_its_rack_is_full():
    engine = started("__", "__", "..", "|", "....", roles=[role("w", 4, 4, layers=PAIRS)])
    assert fail(engine, "r1n0") == [("move", "w", [2, 3], ["r2n0", "r2n1"])]
    assert engine.job("a").notice.roles == {"w": ["r1n1"]}


def test_the_next_layer_moves_when_its_block_is_full():
    engine = started("__", "__", "|", "____", "|", "....", roles=[role("w", 8, 4, layers=PAIRS)])
    assert fail(engine, "r1n0") == [("move", "w", [0, 1, 2, 3], ["r3n0", "r3n1", "r3n2", "r3n3"])]


def test_a_role_moves_whole_and_then_the_job():
    roles = [role("v", 2, 4, within="rack"), role("w", 1, 4)]
    engine = started("__", "_", "..", "|", "...", roles=roles, fields={"within": "block"})
    assert fail(engine, "r0n0") == [("move", "v", [0, 1], ["r2n0", "r2n1"])]
    obey(engine, "a")
    assert [one[:2] for one in fail(engine, "r2n0")] == [("move", "v"), ("move", "w")]
    assert racks_of(engine.job("a"), "v") + racks_of(engine.job("a"), "w") == "333"


def test_a_borrower_or_a_lower_priority_makes_way():
    for fields, action in (({"borrow": True}, "reclaim"), ({"priority": -1}, "preempt")):
        engine = started("__b", roles=[role("w", 8, 1, within="rack")], jobs={"b": fields})
        (repair,) = engine.report_nodes(down="r0n1")
        assert (repair.action, repair.evicts, engine.job("a").status) == (action, ("b",), "preempting")
        obey(engine, "b")
        assert engine.job("a").status == "placed"


def test_an_elastic_role_drops_the_slice_and_grows_back():
    engine = started("__", "__", roles=[role("w", 4, 4, min_pods=2, layers=PAIRS[1:])])
    assert fail(engine, "r0n0") == [("shrink", "w", [0, 1], [])]
    obey(engine, "a")
    engine.report_nodes(up="r0n0")
    assert racks_of(engine.job("a"), "w") == "1100"


def test_with_no_remedy_it_is_degraded_until_there_is_one():
    engine = started("__x", roles=[role("head", 1, 0), role("w", 2, 4)])
    assert fail(engine, "r0n1") == [("degraded", "w", [1], ["r0n1"])]
    assert 'no remedy for rank 1 of role "w"' in engine.job("a").reason
    engine.release("x")
    assert (engine.job("a").status, engine.job("a").roles["w"]) == ("placed", ["r0n0", "r0n2"])


def test_a_rack_that_leaves_the_cluster_is_replaced():
    engine = started("__", "..", roles=[role("w", 4, 2, within="rack")])
    assert [(one.action, one.nodes) for one in engine.update_nodes(remove="r0n[0-1]")] == [
        ("move", ["r1n0", "r1n0", "r1n1", "r1n1"])
    ]
