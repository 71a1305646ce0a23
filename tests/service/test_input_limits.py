"""Input that is too large is refused, with its place and the limit, and changes nothing."""

import pytest
from support.pictures import place, racks, snapshot

from rackfit.cluster import InputError, Job, Nodes, Plan, Step
from rackfit.service import Client
from rackfit.service.keeper import Term
from rackfit.service.limits import Limits
from rackfit.service.security import Security
from rackfit.service.server import Server

NAMES = ",".join(f"x{i}" for i in range(70_000))
RANGES = "x[" + ",".join(map(str, range(70_000))) + "]"


def labels(count, value=""):
    return {f"l{i}": value for i in range(count)}


def placing(**fields):
    return lambda scheduler: scheduler.place(Job(id="x", nodes=1, **fields), dry_run=True)


def placing_roles(count=1, **fields):
    roles = [{"name": f"r{i}", "pods": 1, "gpus": 1} | fields for i in range(count)]
    return lambda scheduler: scheduler.place(Job(id="x", roles=roles), dry_run=True)


def adding(**fields):
    return lambda scheduler: scheduler.update_nodes([Nodes(**{"names": "x", "path": ["b0", "r1"]} | fields)])


TOO_LARGE = [
    (placing(selector={"a": "b" * 16_384}), 'job "x": selector has 16,385 bytes of text; the limit is 16,384'),
    (placing(selector=labels(257)), 'job "x": selector has 257 labels; the limit is 256'),
    (placing(selector={"a" * 318: ""}), "selector: the name .* must be at most 317 bytes"),
    (placing(exclude=NAMES), "exclude: the hostlist has at least 65,545 names; the limit is 65,544"),
    (placing(exclude=RANGES), "exclude: the hostlist has at least 70,000 names; the limit is 65,544"),
    (placing(resources=labels(65, 1)), 'job "x": resources names 65 resources; the limit is 64'),
    (placing_roles(65), 'job "x": roles must list 1 to 64, not 65'),
    (placing_roles(layers=[{"level": "rack", "size": 1}] * 5), 'role "r0": layers must list 0 to 4, not 5'),
    (placing_roles(resources=labels(65, 1)), 'role "r0": resources names 65 resources; the limit is 64'),
    (placing_roles(selector=labels(257)), 'job "x": role "r0": selector has 257 labels; the limit is 256'),
    (placing_roles(exclude=RANGES), 'role "r0": exclude: the hostlist has at least 70,000 names'),
    (adding(resources=labels(65, 1)), r"nodes\[0\]: resources names 65 resources; the limit is 64"),
    (adding(used=labels(65, 1)), r"nodes\[0\]: used names 65 resources; the limit is 64"),
    (adding(labels=labels(1025)), r"nodes\[0\]: labels has 1,025 labels; the limit is 1,024"),
    (adding(labels=labels(200, "v" * 1000)), r"nodes\[0\]: labels has 200,690 bytes of text; the limit is 131,072"),
    (adding(names="x[0-40000]"), "the limit is 32,767"),
    (lambda scheduler: scheduler.update_job("a", exclude=NAMES), 'job "a": exclude: .* the limit is 65,544'),
    (lambda scheduler: scheduler.report_nodes(drained=NAMES), "drained: .* the limit is 65,544"),
    (lambda scheduler: scheduler.report_nodes(down=NAMES.split(",")), "down: .* the limit is 65,544"),
    (lambda scheduler: scheduler.update_nodes(remove=RANGES), "remove: .* the limit is 65,544"),
]
TOO_LARGE_FOR_A_SERVER = [
    (lambda client: client.report_nodes(up=" " * 17_000_000), "up: the hostlist has 17,000,000 characters"),
    (placing_roles(64, exclude="x[1-65536],y"), "excludes have over 4,194,304 names in all"),
    (lambda client: client.release_batch(["a"] * 100_001), "the batch has 100,001 jobs"),
    (lambda client: client.plan(jobs=[Job(id="x", nodes=1, selector=labels(257))]), "selector has 257 labels"),
    (
        lambda client: client.place_batch(Job(id=f"j{i}", nodes=1, exclude="x[1-60000]") for i in range(70)),
        "excludes have over 4,194,304 names in all",
    ),
]


@pytest.mark.parametrize(("call", "message"), TOO_LARGE)
def test_an_engine_refuses_it(call, message):
    engine = racks("a...")
    with pytest.raises(InputError, match=message):
        call(engine)
    assert engine.revision == 0


def test_a_server_refuses_it_while_another_call_has_the_lock():
    server = Server("127.0.0.1:0", Security(), Limits())
    server.keeper.serve(Term.in_memory(racks("a...").snapshot(), 10))
    server.start()

    def call_meanwhile(engine):
        refusals = []
        for call, _ in TOO_LARGE + TOO_LARGE_FOR_A_SERVER:
            try:
                call(client)
            except Exception as error:  # any other would make the keeper stop the process
                refusals.append(error)
        return refusals

    try:
        with Client(server.address, timeout_s=20, retry_s=0) as client:
            refusals = server.keeper.run(call_meanwhile)
    finally:
        server.stop()
    for refusal, (_, message) in zip(refusals, TOO_LARGE + TOO_LARGE_FOR_A_SERVER, strict=True):
        with pytest.raises(InputError, match=message):
            raise refusal


def test_input_at_the_limits_is_accepted(serve):
    client = serve(snapshot("...."))
    client.update_nodes([Nodes(names="x", path=["b0", "r1"], labels=labels(1024))])
    assert client.place(Job(id="a", nodes=1, selector=labels(256))).slices[0].nodes == ["x"]
    assert client.place(Job(id="b", nodes=1, selector={"a": "b" * 16_383})).never_fits
    assert client.report_nodes(up=["r0n0"] * (2 * 5 + 65_536)) == []


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"for_jobs": ["x" * 254]}, "for_jobs .* at most 253"),
        ({"keeps": [("a",) * 17]}, "a path in keeps has 17 items; the limit is 16"),
        ({"keeps": [("b0", "r0")] * 70_000}, "keeps has 70,000 items; the limit is 65,544"),
        ({"steps": [Step(job="a", cost=0, before="r0n0", slices=["r0n1"])]}, "before must be a list"),
        ({"steps": [Step(job="a", cost=0, before=["r0n0"], slices=[NAMES])]}, "slices: .* the limit is 65,544"),
    ],
)
def test_a_plan_has_limits_too(fields, message):
    with pytest.raises(InputError, match=message):
        racks("a...", defaults={"movable": True}).apply_plan(Plan(**fields))


def test_a_reason_repeats_only_the_start_of_a_selector():
    reason = place(racks("...."), "x", 1, selector=labels(100, "v" * 150)).reason
    assert reason.endswith("vvv... and 95 more")
    assert len(reason) < 600
