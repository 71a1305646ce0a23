import pytest

from rackfit.cluster import InputError, Job, generate, load, load_jobs, save
from rackfit.cluster.formats.snapshot_writer import snapshot_of
from rackfit.cluster.invariants import check
from rackfit.engine import Engine

BASE = """\
version: 1
levels: [block, rack]
nodes:
  - {names: "r0n[0-3]", path: [b0, r0]}
  - {names: "r1n[0-3]", path: [b0, r1]}
"""


def test_names_that_look_like_other_things_stay_text(write, tmp_path):
    text = "levels: [on]\nnodes: [{names: [007, no, 1e3], path: [1.10], gpu_type: 0x10, labels: {a: yes, 2: 'é'}}]\n"
    cluster = load(write(text + "jobs: [{id: 012, nodes: 1, slices: [007], tenant: 2026-01-01}]"))
    for name in ("again.yaml", "again.json"):
        save(cluster, tmp_path / name)
        again = snapshot_of(load(tmp_path / name))
        assert again["nodes"] == [
            {"names": "1e3,007,no", "path": ["1.10"], "gpu_type": "0x10", "labels": {"2": "é", "a": "yes"}}
        ]
        assert again["jobs"] == [{"id": "012", "nodes": 1, "tenant": "2026-01-01", "slices": ["007"]}]


def test_anchors_merges_and_empty_keys_are_read(write):
    text = "nodes:\n- &a {names: a, path: [r0], gpus: 8}\n- {<<: *a, names: b}\ndown:\njobs:\n"
    assert load(write(text)).topology.gpus.tolist() == [8, 8]


def test_racks_and_nodes_are_in_natural_order(write):
    cluster = load(write("nodes: [{names: 'n10,n9', path: [r10]}, {names: m, path: [r2]}]"))
    assert cluster.topology.all_names() == ["m", "n9", "n10"]


@pytest.mark.parametrize(("spares", "size"), [(None, 4), ("per-rack:1", 3)])
def test_the_default_slice_is_what_the_widest_rack_holds(write, spares, size):
    assert load(write(BASE), spares=spares).settings.slice == size


def test_a_job_on_spares_or_a_down_node_is_a_fact(write):
    text = BASE + 'down: r0n0\njobs: [{id: a, nodes: 4, slices: ["r0n[3,0-2]"]}]'
    engine = Engine(load(write(text), spares="per-rack:2"))
    assert engine.job("a").slices[0].nodes == ["r0n3", "r0n0", "r0n1", "r0n2"]


def test_shared_jobs_without_indices_get_those_left(write):
    text = BASE + "jobs: [{id: a, gpus: 2, slices: [r0n0]}, {id: b, gpus: 1, slices: [r0n0], gpu_indices: [[1]]}]"
    assert Engine(load(write(text))).job("a").slices[0].gpus == [[0, 2]]


BOMB = "a0: &a0 [x, x, x, x, x, x, x, x, x]\n" + "".join(f"a{i + 1}: &a{i + 1} [{f'*a{i}, ' * 9}]\n" for i in range(12))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (BASE + "  - {names: r0n1, path: [b0, r2]}", 'line 6: .*"r0n1" is in two racks, b0/r0 and b0/r2'),
        (BASE + "  - {names: x, path: [r2]}", r"line 6: nodes\[2\]: path .*one name for each level: block, rack"),
        (BASE + "  - {name: x, path: [b, r]}", 'line 6: .*unknown key "name". Did you mean "names"'),
        (BASE + "  - {names: x[0-3], path: [b, r]}", "line 6: .*put a hostlist in quotes"),
        (BASE + "  - {names: x, path: [b, r], gpus: 65}", "line 6: .*gpus must be from 0 to 64"),
        (BASE + "  - {names: 'n[0-99999999999]', path: [b, r]}", "line 6: .*over the limit"),
        (BASE + "  - {names: 'a[1-60000]b[1-60]', path: [b, r]}\n" * 2, "line 7: .*over 4,194,304 nodes"),
        (BASE + "spare: {policy: none}", 'line 6: unknown key "spare". Did you mean "spares"'),
        (BASE + "spares: {policy: per-rack}", "line 6: spares: per_rack goes with"),
        (BASE + "down: r9n9", 'line 6: down: there is no node "r9n9"'),
        (BASE + "slice: many", 'line 6: slice must be a whole number, not "many"'),
        (BASE + "levels: [a]", 'line 6: the key "levels" is repeated'),
        (BASE + "defaults: {within: blok}", 'line 6: defaults: within: there is no level "blok". Did you mean "block"'),
        (
            BASE + "jobs:\n- {id: a, nodes: 1, slices: [r0n0]}\n- {id: b, gpus: 1, slices: [r0n0]}",
            'line 8: job "b": GPU 0 of node "r0n0" is in job "a"',
        ),
        (BASE + "jobs:\n- {id: a, nodes: 2, slices: ['r0n0,r0n0']}", 'line 7: job "a": node "r0n0" is listed twice'),
        (BASE + "jobs:\n- {id: a, nodes: 2, slices: ['r0n0,r1n0']}", "line 7: .*in both b0/r0 and b0/r1"),
        (BASE + "jobs:\n- {id: a, nodes: 3, slices: [r0n0]}", "line 7: .*have 1 nodes, but it asks for 3"),
        (BASE + "jobs:\n- {id: a, nodes: 1}\n- {id: a, nodes: 1}", "line 8: .*another job has this id"),
        (
            BASE + "jobs:\n- id: a\n  nodes: 1\n  priorty: 2",
            'line 9: job "a": unknown key "priorty". Did you mean "priority"',
        ),
        (BASE.replace("version: 1", "version: 2\nnovel: 1"), 'line 1: .*version "2".*Use a newer rackfit'),
        (BASE + "jobs:\n\t- x", "line 7: .*spaces, not tabs"),
        (BASE + "---\n" + BASE, "one document, not 2"),
        ('{"levels": ["rack"],\n "nodes": [', "line 2: Expecting value"),
        ('{"levels": ["rack"],\n "slice": true}', 'line 2: slice must be a whole number, not "true"'),
        ('{\n// levels\n"levels": ["rack"],\n"slice": 1}', "line 2: JSON has no comments"),
        (BOMB, "aliases expand to over 2,000,000"),
        ("[" * 100_000, "nest"),
        ("a: " + "[" * 99 + "]" * 99, "nested over 64 deep"),
        (b"nodes: \xff\xfe", "line 1: the text is not UTF-8"),
        ("- {id: a, nodes: 1}", "does not describe a cluster"),
    ],
    ids=lambda value: str(value)[-40:],
)
def test_bad_snapshots_name_the_file_the_line_and_the_cause(write, text, message):
    with pytest.raises(InputError, match=f"file: .*{message}"):
        load(write(text))


@pytest.mark.parametrize(
    "text", ["[{id: 7, gpus: 2, borrow: yes}]", '{"jobs": [{"id": 7, "gpus": 2, "borrow": true}]}']
)
def test_a_jobs_file_is_a_list_or_holds_one(write, text):
    assert load_jobs(write(text)) == [Job(id="7", gpus=2, borrow=True)]


@pytest.mark.parametrize("fill", [0, 0.4, 1])
def test_generated_clusters_have_the_fill_asked_for_and_repeat(fill):
    cluster = generate(100, fill=fill, seed=3)
    check(Engine(cluster).view.state)
    assert sum(len(record.held.nodes) for record in cluster.records) == pytest.approx(fill * 1800, abs=16)
    assert snapshot_of(cluster) == snapshot_of(generate(100, fill=fill, seed=3))
