"""No field of a job or of its record is dropped on the way to a file, the journal or a server.

A new field fails here until an example below gives it a value that is not its default.
"""

import dataclasses

import numpy as np
import pytest
from msgspec import Struct, structs
from support.pictures import snapshot

from rackfit.cluster import Job, Reservation, Step, load, save
from rackfit.cluster.allocation import LOST, NO_GPU, Allocation
from rackfit.cluster.formats.snapshot_reader import read_snapshot
from rackfit.cluster.job import Spec, Specs
from rackfit.cluster.plan import Applying
from rackfit.cluster.record import Handover, Record
from rackfit.cluster.roles import Role, removed_role
from rackfit.engine.events import JobChanged
from rackfit.proto import scheduler_pb2 as pb
from rackfit.service.journal import images
from rackfit.service.journal.places import store_at
from rackfit.service.journal.replica import Replica
from rackfit.service.journal.writer import Writer

DOCUMENT = snapshot(*["...."] * 4, now=100, planning={"mode": "off"})
DOCUMENT["nodes"] = [entry | {"resources": {"cpu": 64, "memory": "1Ti"}} for entry in DOCUMENT["nodes"]]
EMPTY = read_snapshot(DOCUMENT)
SPECS = Specs(EMPTY.topology, EMPTY.settings)

PLAIN = Job(id="plain", nodes=40)  # too large to start
UNUSUAL = {
    "nodes": 44, "slice": 2, "slice_level": "block", "within": "block", "compact": False, "exclusive": True,
    "max_slices_per_rack": 3, "gpu_type": "x", "gpus_per_node": 3, "min_nodes": 20, "priority": -5,
    "preemptible": False, "may_preempt": False, "grace_s": 0.5, "borrow": True, "movable": True, "restart_s": 7.5,
    "duration_s": 90.5, "tenant": "t", "selector": {"pool": "a"}, "exclude": "r0n[0-1]",
    "resources": {"cpu": 1.5, "memory": "2Gi"}, "beside": {"job": "mover", "level": "block"}, "reservation": "r",
    "saves_on_notice": False,
}  # fmt: skip
PLAIN_ROLE = {"name": "plain", "pods": 80, "gpus": 1}
UNUSUAL_ROLE = {
    "name": "unusual", "pods": 8, "gpus": 0, "resources": {"cpu": 2, "memory": "1500m"}, "within": "block",
    "layers": [{"level": "rack", "size": 4}, {"level": "node", "size": 2}], "group": "g", "balanced": True,
    "max_per_node": 2, "min_pods": 4, "compact": False, "gpu_type": "x", "selector": {"pool": "a"},
    "exclude": "r1n[0-1]",
}  # fmt: skip
JOBS = [
    *(dataclasses.replace(PLAIN, id=name, **{name: value}) for name, value in UNUSUAL.items()),
    Job(id="gpus", gpus=160),
    Job(id="roles", roles=[PLAIN_ROLE, UNUSUAL_ROLE]),
]


def on(*nodes, **fields):
    return Allocation(np.array(nodes, np.int64), (len(nodes),), **fields)


PAIR, SHARING = SPECS.of(Job(id="any", nodes=2)), SPECS.of(Job(id="any", nodes=2, gpus_per_node=2))
EVICTION = Handover(cause="preempted", deadline=130.0, leaving=on(0, 1), generation=7, by="waiter", stage="kill")
ROLES = SPECS.of(Job(id="any", roles=[{"name": "head", "pods": 1, "gpus": 0}, {"name": "rank", "pods": 2, "gpus": 2}]))
PODS = Allocation(
    np.array([14, 14, 14]), (1, 2), np.array([[NO_GPU, NO_GPU], [2, 3], [0, 1]]), roles=np.array([0, 1, 1])
)
GONE = Handover(
    cause="resized",
    deadline=135.0,
    leaving=Allocation(np.array([15]), (1,), np.array([[0, 1, 2]]), roles=np.array([2])),
    removed_roles=(removed_role("gone", 3, (("cpu", 1500),)),),
)
STEP = Handover(cause="plan", deadline=140.0, target=on(9, 8))
TOLD = Handover(cause="plan", deadline=145.0, target=on(10, 11), exchange=3, inherits=(15, 15))
ANSWERED = Handover(cause="plan", deadline=145.0, target=on(7, 6), exchange=3, inherits=(15, 15), answered=True)
EXCHANGE = (
    Step(job="told", cost=1.0, before=["r1n[2-3]"], slices=["r2n[2-3]"], exchange=3),
    Step(job="answered", cost=2.0, before=["r2n[2-3]"], slices=["r1n[3,2]"], exchange=3),
)
RECORDS = [
    Record(id="leaver", spec=PAIR, submitted_at=1.0, started_at=2.0, generation=8, handover=EVICTION),
    Record(
        id="waiter", spec=PAIR, submitted_at=3.0, held=on(1, 0), awaiting=True, preempts=("leaver",), shrinks=("x",)
    ),
    Record(id="mover", spec=PAIR, submitted_at=4.0, started_at=5.0, held=on(4, 5), handover=STEP, moved_at=90.0),
    Record(
        id="degraded",
        spec=SHARING,
        submitted_at=6.0,
        started_at=7.0,
        held=on(12, LOST, gpus=np.array([[1, 3], [0, 1]]), has_lost=True),
        degraded_until=150.0,
        checkpoint_at=80.0,
        backfilled=True,
        origin=(4, 3, -1),
    ),
    Record(id="pods", spec=ROLES, submitted_at=8.0, started_at=9.0, held=PODS, handover=GONE),
    Record(id="told", spec=PAIR, submitted_at=9.1, started_at=9.2, held=on(6, 7), handover=TOLD),
    Record(id="answered", spec=PAIR, submitted_at=9.3, started_at=9.4, held=on(10, 11), handover=ANSWERED),
    Record(id="evicted", spec=SPECS.of(PLAIN), submitted_at=9.5, evicted_from="r0n[0-1]", most_shut_gpus=16),
    *(Record(id=job.id, spec=SPECS.of(job), submitted_at=10.0) for job in JOBS),
]
RECORDS = tuple(structs.replace(record, order=order) for order, record in enumerate(RECORDS, 1))
CLUSTER = dataclasses.replace(EMPTY, records=RECORDS, applying=Applying((), EXCHANGE))


def names(kind):
    return {field.name for field in (dataclasses if dataclasses.is_dataclass(kind) else structs).fields(kind)}


def plain(value):
    """With every field, even those that == passes over."""
    if isinstance(value, Struct | Job | Spec):
        return {name: plain(getattr(value, name)) for name in names(type(value))}
    return value.tolist() if isinstance(value, np.ndarray) else value


def differing(examples, usual):
    return {name for one in examples for name, value in plain(one).items() if value != usual[name]}


def test_every_field_of_a_job_has_an_example_that_changes_what_it_asks_for():
    assert differing(JOBS, plain(PLAIN)) == names(Job)
    assert all(SPECS.of(job) != SPECS.of(PLAIN) for job in JOBS)
    assert differing(map(SPECS.of, JOBS), plain(SPECS.of(PLAIN))) == names(Spec)


def test_every_field_of_a_role_has_an_example_that_changes_what_it_asks_for():
    assert set(UNUSUAL_ROLE) == set(Role.__annotations__) == set(pb.Role.DESCRIPTOR.fields_by_name)
    assert all(usual != unusual for usual, unusual in zip(*SPECS.of(JOBS[-1]).roles, strict=True))


@pytest.mark.parametrize("kind", [Record, Handover, Allocation])
def test_every_field_of_a_record_has_an_example(kind):
    examples = [one for record in RECORDS for one in (record, record.handover, record.held) if type(one) is kind]
    assert differing(examples, {field.name: field.default for field in structs.fields(kind)}) == names(kind)


@pytest.mark.parametrize("name", ["cluster.json", "cluster.yaml"])
def test_a_snapshot_file_keeps_every_field(name, tmp_path):
    save(CLUSTER, tmp_path / name)
    assert list(map(plain, load(tmp_path / name).records)) == list(map(plain, RECORDS))


def stored_records(store):
    return list(map(plain, Replica(store, 100).state.frozen().records))


def test_an_image_in_the_journal_keeps_every_field(tmp_path):
    with store_at(str(tmp_path), serving=True) as store:
        store.create(images.image_of(CLUSTER))
        assert stored_records(store) == list(map(plain, RECORDS))


def test_an_entry_in_the_journal_keeps_every_field(tmp_path):
    with store_at(str(tmp_path), serving=True) as store:
        store.create(images.image_of(EMPTY))
        writer = Writer(store, Replica(store, 100))
        store.lead("here")
        events = [[JobChanged(record.order, EMPTY.now, "updated", record, EMPTY.topology)] for record in RECORDS]
        writer.wait(writer.add(events, None))
        assert stored_records(store) == list(map(plain, RECORDS))


def test_a_server_gets_every_field_of_a_job(serve):
    assert set(pb.Job.DESCRIPTOR.fields_by_name) == names(Job)
    client = serve(DOCUMENT)
    client.create_reservation(Reservation(id="r", tenant="t", names="r0n0", start=0, end="2100-01-01"))
    jobs = [dataclasses.replace(job, tenant="t") if job.reservation else job for job in JOBS]
    told = client.place_batch(jobs, queue=True)
    assert [state.request for state in told] == jobs
    got = {record.id: plain(record.spec) for record in client.snapshot().records}
    assert got == {job.id: plain(SPECS.of(job)) for job in jobs}
