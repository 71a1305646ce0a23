"""What the commands show of roles and resources. Most are called in this process, which is far quicker."""

import json

import pytest

from rackfit.cli import health, jobs, nodes, rack_map, status, watch
from rackfit.cli.source import Source
from rackfit.cluster.state import State

CLUSTER = """\
nodes:
  - {names: "r0n[0-2]", path: [r0], resources: {cpu: 64, memory: 512Gi, pods: 110}, used: {cpu: 1500m}}
  - {names: "r1n[0-1]", path: [r1], resources: {cpu: 64}}
  - {names: r1n2, path: [r1], used: {gpus: 1}}
  - {names: c, path: [service], gpus: 0, resources: {cpu: 8}}
jobs:
  - id: serve
    roles:
      - {name: router, pods: 1, gpus: 0, resources: {cpu: 2}}
      - {name: decode, pods: 6, gpus: 2, resources: {cpu: 30}, layers: [{level: rack, size: 2}], min_pods: 2}
    ranks: [{role: router, nodes: c}, {role: decode, nodes: "r0n[0-1],r1n0", per_node: 2}]
  - {id: tune, slices: [r0n2], resources: {memory: 100Gi}, beside: {job: serve, level: rack}}
"""


@pytest.fixture
def source(write):
    return Source(str(write(CLUSTER)))


@pytest.fixture
def printed(capsys):
    return lambda: [" ".join(line.split()) for line in capsys.readouterr().out.splitlines()]


def test_jobs_and_explain_show_each_role_with_its_nodes(source, printed):
    jobs.list_all(source, None, [], None, False)
    assert printed()[1:] == ["serve placed 7 pods router: c; decode: r0n[0-1],r1n0 x2", "tune placed 1 r0n2"]
    jobs.explain(source, "serve", False)
    assert printed()[2:] == [
        "router 0 GPUs, 2 cpu 0 service c",
        "decode 2 GPUs, 30 cpu 0-3 r0 r0n[0-1] x2",
        "4-5 r1 r1n0 x2",
    ]
    jobs.explain(source, "tune", False)
    assert printed()[1:3] == ["On each node it takes 100Gi memory.", "It sits in the same rack as serve."]
    jobs.explain(source, "serve", True)
    job = json.loads(printed()[0])
    assert job["roles"] == {"router": ["c"], "decode": ["r0n0", "r0n0", "r0n1", "r0n1", "r1n0", "r1n0"]}
    assert (job["role_gpus"]["decode"][1], job["slices"]) == ([2, 3], ["r0n[0-1]", "r1n0", "c"])


def test_nodes_show_their_pods_and_what_is_idle(source, printed):
    nodes.run(source, "r0n[0-1],r1n2,c", False, False)
    assert printed()[1:] == [
        "r0n[0-1] r0 4 0 cpu 2.5/64, memory 512Gi/512Gi, pods 108/110 up serve (decode x2; GPU 0,1,2,3)",
        "r1n2 r1 4 3 up (1 GPU used outside rackfit)",
        "c service 0 0 cpu 6/8 up serve (router)",
    ]


def test_status_counts_and_draws_nodes_with_no_gpus_apart(source, printed):
    status.run(source, None, False, False)
    assert {
        "size 24 GPUs on 6 nodes, and 1 node with no GPU",
        "free 1 node: 0 slots of 3, 0 spare (policy none), 1 scattered",
        "idle 141.5 of 328 cpu, 1.4Ti of 1.5Ti memory",
        "r0 ### r1 #.+ service c",
    } <= set(printed())
    rack_map.print_overview(State(source.read()))
    assert printed()[0] == "r0 #6c"


def test_a_role_is_resized_on_a_server_and_a_watcher_hears_of_its_pods(rackfit, serve, write):
    client = serve(write(CLUSTER))
    events = client.watch()
    resized = rackfit("resize", f"grpc://{client.address}", "serve", 4, "--role", "decode", "--json")
    (job,) = resized.json["jobs"]
    assert (len(job["roles"]["decode"]), job["notice"]["roles"]["decode"]) == (4, ["r1n0", "r1n0"])
    assert watch.as_text(next(events)) == "serve must leave r1n0 with 2 pods of decode (resized)"


def test_a_job_that_cannot_grow_at_once_exits_with_1(write, printed):
    source = Source(str(write("nodes: [{names: 'n[0-1]', path: [r]}]\njobs: [{id: a, slice: 1, slices: [n0]}]")))
    assert [jobs.resize(source, "a", size, "", False) for size in (2, 3)] == [0, 1]
    assert "did not grow" in printed()[-1]


def test_a_repair_names_the_role_and_its_ranks(source, printed):
    assert health.fail(source, "r1n0", False) == 0
    assert printed() == ["job pods action nodes", "serve decode ranks 4-5 swap r1n1 x2"]
