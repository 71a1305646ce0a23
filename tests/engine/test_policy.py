"""An engine follows each of the three choices of another policy."""

import math

from support.pictures import obey, picture, place, snapshot

from rackfit.cluster import Job
from rackfit.cluster.formats.snapshot_reader import read_snapshot
from rackfit.engine import Engine
from rackfit.heuristics.fit import inside
from rackfit.heuristics.place import place_best
from rackfit.heuristics.policy import Policy
from rackfit.heuristics.victims import Preemption, Shortfall, cheapest_victims


def engine_with(policy, *rows, **more):
    return Engine(read_snapshot(snapshot(*rows, **more)), policy)


def last_rack_first(shape):
    return (inside(shape, range(rack, rack + 1)) for rack in reversed(shape.racks))


def test_another_order_of_the_queue():
    engine = engine_with(Policy(order=lambda record: (record.spec.duration_s,)), "aaaa")
    for job_id, duration_s in (("x", 300), ("y", 100), ("z", 200)):
        place(engine, job_id, 4, duration_s=duration_s, queue=True)
    for ends, starts in ("ay", "yz", "zx"):
        engine.release(ends)
        assert picture(engine) == [starts * 4]


def test_another_placement_is_used_for_batches_too():
    def in_the_last_rack(state, requests, shape):
        return next(filter(None, (place_best(state, requests, one) for one in last_rack_first(shape))), None)

    engine = engine_with(Policy(place=in_the_last_rack), "aa..", "....")
    place(engine, "x", 2)
    engine.place_batch([Job(id=f"sandbox{i}", gpus=1) for i in range(8)])
    assert picture(engine) == ["aa..", "xx++"]


def test_another_choice_of_victims():
    def in_the_last_rack(state, requests, shape, rights, objective, ceiling):
        found = (cheapest_victims(state, requests, one, rights, objective, math.inf) for one in last_rack_first(shape))
        return next((one for one in found if isinstance(one, Preemption)), Shortfall())

    engine = engine_with(Policy(choose_victims=in_the_last_rack), "aaaa", "bbbb", jobs={"a": {"restart_s": 1}})
    assert place(engine, "x", 4, priority=1).preempts == ("b",)
    obey(engine, "b")
    assert picture(engine) == ["aaaa", "xxxx"]
