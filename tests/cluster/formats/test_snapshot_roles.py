import pytest

from rackfit.cluster import InputError, Job, Nodes, load, load_jobs, save
from rackfit.cluster.formats.snapshot_writer import snapshot_of
from rackfit.cluster.invariants import check
from rackfit.engine import Engine

NODES = """\
nodes:
  - {names: "r0n[0-3]", path: [b0, r0], resources: {cpu: 64, memory: 512Gi, pods: 110}, used: {cpu: 1500m}}
  - {names: "r1n[0-3]", path: [b0, r1], resources: {cpu: 64}, used: {gpus: 1}}
  - {names: c, path: [b0, service], gpus: 0, resources: {cpu: 8}}
jobs:
"""
JOB = """\
  - id: serve
    roles:
      - {name: router, pods: 1, gpus: 0, resources: {cpu: 0.5}, exclude: "r0n0,r0n1"}
      - {name: decode, pods: 6, gpus: 2, resources: {memory: 200Gi}, layers: [{level: rack, size: 2}], min_pods: 2}
"""
SERVE = NODES + JOB
RANKS = """\
    ranks:
      - {role: decode, nodes: "r0n[0-1]", per_node: 2}
      - {role: router, nodes: c}
"""


@pytest.fixture
def opened(write, tmp_path):
    """An engine on a snapshot that has been saved and read again, which must change nothing."""

    def open_it(text):
        cluster = load(write(text))
        for name in ("again.yaml", "again.json"):
            save(cluster, tmp_path / name)
            again = load(tmp_path / name)
            assert snapshot_of(again) == snapshot_of(cluster)
            assert Engine(again).jobs() == Engine(cluster).jobs()
        engine = Engine(again)
        check(engine.view.state)
        return engine

    return open_it


def test_pods_are_given_the_gpus_that_other_jobs_leave(opened):
    ranks = "    ranks: [{role: router, nodes: r0n3}, {role: decode, nodes: 'r0n[1,1,2,0]'}]\n"
    others = "  - {id: a, gpus: 1, slices: [r0n0], gpu_indices: [[1]]}\n  - {id: b, slices: [r0n3]}"
    job = opened(SERVE + ranks + others).job("serve")
    assert (job.status, job.roles) == ("placed", {"router": ["r0n3"], "decode": ["r0n1", "r0n1", "r0n2", "r0n0"]})
    assert job.role_gpus == {"router": [[]], "decode": [[0, 1], [2, 3], [0, 1], [0, 2]]}


def test_nodes_show_their_resources_and_pods(opened):
    first, other, cpu = opened(SERVE + RANKS).nodes("r0n0,r1n0,c")
    assert (first.resources, first.used) == ({"cpu": "64", "memory": "512Gi", "pods": "110"}, {"cpu": "1500m"})
    assert first.idle == {"cpu": "62500m", "memory": "112Gi", "pods": "108"}
    assert [(pod.role, pod.gpus) for pod in first.jobs] == [("decode", [0, 1]), ("decode", [2, 3])]
    assert (other.used, other.idle_gpus) == ({"gpus": "1"}, 3)
    assert (cpu.gpus, cpu.idle, cpu.jobs[0].role, cpu.jobs[0].gpus) == (0, {"cpu": "7500m"}, "router", [])


def test_an_overdrawn_node_opens_and_has_nothing_idle(opened):
    engine = opened(NODES + "  - {id: a, slices: [r0n0], resources: {cpu: 63}}")
    assert (engine.job("a").status, engine.nodes("r0n0")[0].idle["cpu"]) == ("placed", "0")


def test_lost_ranks_keep_their_places(opened):
    ranks = "    ranks: [{role: router, lost: 1}, {role: decode, lost: 1}, {role: decode, nodes: r0n1}]"
    assert opened(SERVE + ranks).job("serve").roles == {"router": [""], "decode": ["", "r0n1"]}


def test_a_notice_keeps_the_order_of_its_pods(opened):
    pods = "[{role: decode, nodes: r0n3}, {role: router, nodes: r0n2}, {role: decode, nodes: r0n3}]"
    notice = opened(f"{SERVE}{RANKS}    notice: {{cause: moved, deadline: 9, ranks: {pods}}}").job("serve").notice
    assert (notice.nodes, notice.roles) == (["r0n3", "r0n2"], {"router": ["r0n2"], "decode": ["r0n3", "r0n3"]})
    assert notice.role_gpus["decode"] == [[0, 1], [2, 3]]


def test_only_the_job_that_was_promised_a_leavers_cpu_waits_for_it(opened):
    job = "  - {id: %s, roles: [{name: p, pods: 1, gpus: 0, resources: {cpu: 4}}], %s}\n"
    there = "ranks: [{role: p, nodes: c}]"
    stays, waits = job % ("stays", there), job % ("waits", f"{there}, awaiting: true")
    engine = opened(NODES + stays + waits + job % ("leaves", f"notice: {{cause: preempted, deadline: 9, {there}}}"))
    assert [job.status for job in engine.jobs()] == ["placed", "preempting", "vacating"]
    assert opened(NODES + stays + waits).job("waits").status == "placed"


def test_a_pod_with_no_gpu_leaves_a_standby_be(write):
    pool = "spares: {policy: pooled}\npools: [{path: [], gpu_type: '', nodes: 2, wanted: 1, held: ['r0n[2-3]']}]\n"
    assert len(load(write(pool + SERVE + RANKS.replace("nodes: c", "nodes: r0n3"))).standbys) == 1


def test_what_python_gives_is_saved(write, tmp_path):
    engine = Engine(load(write(NODES)))
    engine.update_nodes([Nodes(names="x", path=["b1", "r9"], resources={"example.com/nic": "2", "memory": "1G"})])
    job = Job(id="a", nodes=1, resources={"example.com/nic": 1, "memory": "1e3"})
    engine.place(job)
    save(engine.snapshot(), tmp_path / "saved.yaml")
    again = Engine(load(tmp_path / "saved.yaml"))
    assert again.job("a").request == job
    assert again.nodes("x")[0].idle == {"example.com/nic": "1", "memory": "999999000"}


def test_a_jobs_file_has_roles_resources_and_beside(write):
    text = "- {id: a, gpus: 4, resources: {cpu: 8, memory: }, beside: {job: b, level: rack}}\n"
    assert load_jobs(write(text + "- {id: b, roles: [{name: w, pods: 2, gpus: 0, resources: {cpu: 500m}}]}")) == [
        Job(id="a", gpus=4, resources={"cpu": 8}, beside={"job": "b", "level": "rack"}),
        Job(id="b", roles=[{"name": "w", "pods": 2, "gpus": 0, "resources": {"cpu": "500m"}}]),
    ]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("memory: 512Gi", "memory: 512GB", 'line 2: nodes.0.: resources: "memory" must be .*900Gi, not "512GB"'),
        ("used: {gpus: 1}", "used: {gpu: 1}", 'line 3: nodes.1.: used: the node has no "gpu". Did you mean "gpus"'),
        ("min_pods", "minpods", 'line 9: job "serve": roles.1.: unknown key "minpods". Did you mean "min_pods"'),
        ("size: 2", "size: 4", 'line 9: job "serve": role "decode": layers.0.: size 4 does not divide 6'),
        ("role: router", "role: ruoter", 'line 12: job "serve": ranks.1.: role: .*Did you mean "router"'),
        ("nodes: c}", "nodes: d}", 'line 12: job "serve": ranks.1.: nodes: there is no node "d"'),
        ("nodes: c}", "}", "line 12: .*nodes is missing"),
        ("nodes: c}", "nodes: c, lost: 1}", "line 12: .*nodes does not go with lost"),
        ("nodes: c}", "nodes: c, per_node: 2}", 'line 10: .*"router": ranks lists 2 of its pods, but it asks for 1'),
        ("per_node: 2", "per_node: 3", 'line 11: .*pods on "r0n0" need more than its 4 GPUs'),
        ('"r0n[0-1]", per_node: 2', '"r0n[0-2]"', "line 10: .*lists 3 of its pods, but .* 2 to 6, in slices of 2"),
        ('"r0n[0-1]", per_node: 2', '"r[0-1]n0"', "line 10: .*ranks 0 to 1 are in both b0/r0 and b0/r1, .* one rack"),
        ('[0-1]", per', '0", gpu_indices: [[0, 1], [1, 2]], per', r"line 11: .*needs 2 of the GPUs .2, 3., not .1, 2."),
        ("per_node: 2", "gpu_indices: [[0, 1]]", "line 11: .*one list for each of its 2 pods"),
        (RANKS, "    slices: [r0n0]", 'line 10: job "serve": a job with roles has no slices. Say where'),
        ("jobs:\n", "jobs:\n  - {id: a, slices: [r0n1]}\n", 'line 11: .*GPU 0 of node "r0n1" is in job "a" too'),
        ("jobs:\n", "jobs:\n  - {id: a, slices: [c]}\n", 'line 6: job "a": node "c" has no GPUs'),
        ("jobs:\n", "jobs:\n  - {id: a, nodes: 1, ranks: []}\n", "line 6: .*ranks is only for a job with roles"),
        (
            "jobs:\n",
            "jobs:\n  - {id: a, roles: [{name: p, pods: 1024, gpus: 0}], "
            "ranks: [{role: p, nodes: c, per_node: 1024}]}\n",
            'line 11: job "serve": node "c" has over 1,024 pods',
        ),
    ],
    ids=lambda value: value[-20:],
)
def test_bad_input_names_the_line_the_field_and_the_cause(write, old, new, message):
    with pytest.raises(InputError, match=f"file: {message}"):
        load(write((SERVE + RANKS).replace(old, new)))
