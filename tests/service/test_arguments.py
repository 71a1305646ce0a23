"""Engine and Client refuse a Python caller's slips alike."""

import math

import pytest
from support.pictures import racks, snapshot

from rackfit.cluster import InputError, Job, Nodes
from rackfit.service import Client

FIELDS = {"id": "x", "nodes": 1}
SLIPS = [
    (lambda one: one.place(FIELDS), "job must be a rackfit.cluster.Job"),
    (lambda one: one.amend(FIELDS), "job must be a rackfit.cluster.Job"),
    (lambda one: one.place_batch([Job(**FIELDS), FIELDS]), r"jobs\[1\] must be a rackfit.cluster.Job"),
    (lambda one: one.place_batch(Job(**FIELDS)), "jobs must be a list"),
    (lambda one: one.update_nodes(Nodes(names="n", path=["b0", "r0"])), "nodes must be a list"),
    (lambda one: one.update_nodes([{"names": "n"}]), r"nodes\[0\] must be a rackfit.cluster.Nodes"),
    (lambda one: one.create_reservation({"id": "r"}), "reservation must be a rackfit.cluster.Reservation"),
    (lambda one: one.apply_plan(None), "plan must be a rackfit.cluster.Plan"),
    (lambda one: one.job(one.job("a")), "id .*JobState"),
    (lambda one: one.release(one.job("a")), "id .*JobState"),
    (lambda one: one.release_batch(one.job("a")), "ids must be a list"),
    (lambda one: one.release("a", generation="1"), "generation .*1"),
    (lambda one: one.release_batch({"a": "1"}), "generation must be a whole number"),
    (lambda one: one.vacate("a", None), "generation must be a whole number"),
    (lambda one: one.decline_step("a", None), "generation must be a whole number"),
    (lambda one: one.update_job("a", exclude=[5]), "exclude: .* is neither a hostlist nor a list"),
]


def test_an_argument_of_the_wrong_kind_is_named_and_changes_nothing(serve):
    for scheduler in (racks("aa.."), serve(snapshot("aa.."))):
        for slip, message in SLIPS:
            with pytest.raises(InputError, match=message):
                slip(scheduler)
        assert scheduler.snapshot().revision == 0


def test_a_clients_times_are_checked_before_an_outage_needs_them(serve):
    address = serve(snapshot("a")).address
    with pytest.raises(InputError, match="retry_s must be seconds"):
        Client(address, retry_s=None)
    with Client(address, retry_s=math.inf) as client:
        assert client.job("a").status == "placed"


def test_a_resize_that_cannot_be_done_is_refused(serve):
    client = serve(snapshot("....", slice=1))
    client.place(Job(id="x", nodes=2, slice=1))
    assert [(told.refused, told.nodes) for told in (client.resize("x", 5), client.resize("x", 3))] == [
        (True, 2),
        (False, 3),
    ]
