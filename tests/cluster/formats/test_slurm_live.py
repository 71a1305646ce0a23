import subprocess

import pytest

from rackfit.cluster import InputError, Nodes, load
from rackfit.cluster.formats.slurm_live import live_snapshot, read_sinfo, read_squeue
from rackfit.cluster.formats.slurm_writer import nodelist_arguments, topology_conf
from rackfit.cluster.formats.snapshot_writer import snapshot_of
from rackfit.cluster.topology import Topology

RACKS = Topology.of(["rack"], [Nodes(names="a[1-4]", path=["a"]), Nodes(names="b[1-4]", path=["b"])], 4)


def live(sinfo, squeue="JOBID ST NODELIST"):
    warnings = []
    return snapshot_of(live_snapshot(RACKS, read_sinfo(sinfo), read_squeue(squeue), 1e6, warnings.append)), warnings


@pytest.mark.parametrize(
    ("state", "mark"),
    [
        *((state, None) for state in ("idle", "idle~", "IDLE#", "planned", "plnd")),
        *((state, "down") for state in ("down", "down*", "idle*", "fail", "unk*", "inval", "idle+not_responding")),
        *(
            (state, "drained")
            for state in ("drain", "drng", "draining@", "failg", "maint", "resv", "idle$", "idle+drain")
        ),
    ],
)
def test_states_of_nodes(state, mark):
    document, _ = live(f"NODELIST STATE\na1 {state}\na[2-4],b[1-4] idle")
    assert {key: document[key] for key in ("down", "drained") if key in document} == ({mark: "a1"} if mark else {})


@pytest.mark.parametrize(
    ("gres", "gpus", "kind"),
    [
        ("gpu:8", 8, ""),
        ("gpu:h100:8(S:0-1)", 8, "h100"),
        ("nic:2,gpu:a:2(S:0,1),gpu:b:1", 3, "a+b"),
        ("gpu", 1, ""),
        ("gpumem:80", 0, ""),
        ("gpu:4090:8(S:0-1)", 8, "4090"),
        ("gpu:a:2(S:0),gpu:a:2(S:1)", 4, "a"),
        ("gpu:a:no_consume:2", 2, "a"),
        ("gpu:a100:6(S:0-1),gpu:1g.10gb:28(S:0-1)", 6, "a100"),
        ("gpu:nvidia_a100_3g.20gb:2,gpu:1c.2g.10gb:1,gpu:h100-1g10gb:7,gpu:1g.10gb+me:1,gpu:a30_mig:4", 0, ""),
        ("gpu:a100_80gb:2,shard:a100_80gb:16,mps:1K", 2, "a100_80gb"),
    ],
)
def test_gres(gres, gpus, kind):
    node = read_sinfo(f"NODELIST|STATE|GRES\na1|idle|{gres}")["a1"]
    assert (node.gpus, node.gpu_type) == (gpus, kind)


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ("a2|idle|gpu:480", "the count of GPUs must be from 0 to 64, not 480"),
        ("a2|idle|gpu:1K", "not 1,024"),
        ("a2|idle|gpu:1g.5gb:56", "no whole GPUs"),
        ("a2|idle|shard:8", "no whole GPUs"),
        (f"a2|idle|gpu:{'x' * 300}:4", "the GPU type"),
        ("a2|odd|gpu:4", '"odd" is not a state of a node'),
    ],
)
def test_an_odd_node_is_left_out_with_its_cause(row, cause):
    document, warnings = live(f"NODELIST|STATE|GRES\na[1,3-4],b[1-4]|idle|gpu:4\n{row}", "JOBID ST NODELIST\n1 R a2")
    assert [entry["names"] for entry in document["nodes"]] == ["a[1,3-4]", "b[1-4]"]
    assert len(warnings) == 1 and cause in warnings[0] and warnings[0].endswith('"a2"')


def test_a_cluster_of_only_mig_is_not_given_whole_gpus():
    with pytest.raises(InputError, match="no node of the topology can be used, as they have no whole GPUs"):
        live("NODELIST|STATE|GRES\na[1-4],b[1-4]|idle|gpu:1g.5gb:7")


def test_mixed_nodes_are_kept_and_named():
    document, warnings = live("NODELIST|STATE|GRES\na[1-4]|idle|gpu:x:1,gpu:y:3\nb[1-4]|idle|gpu:y:4,gpu:1g.5gb:7")
    assert [(entry["gpu_type"], entry.get("gpus", 4)) for entry in document["nodes"]] == [("x+y", 4), ("y", 4)]
    assert warnings == [
        'MIG instances are not counted: "b[1-4]"',
        'GPUs of several types are counted together, as a type such as a+b: "a[1-4]"',
    ]


@pytest.mark.parametrize("closed", ["down", "drain", "inact", "inactive"])
def test_a_partition_that_takes_no_jobs_offers_no_nodes_and_restarts_no_job(closed):
    sinfo = (
        f"PARTITION AVAIL STATE NODELIST\nold {closed} alloc a[1-2]\nold {closed} idle a[3-4]\nold {closed} down b4\n"
        "main* up alloc a1,b1\nmain* up idle a3,b[2-3]\nempty up n/a"
    )
    squeue = "JOBID PARTITION ST NODELIST REQUEUE BATCH_FLAG\n1 old R a1 1 1\n2 old R a2 1 1\n3 main R b1 1 1"
    document, warnings = live(sinfo, squeue)
    assert (document["drained"], document["down"]) == ("a[2,4],b4", "b4")
    assert {label for entry in document["nodes"] for label in entry.get("labels", ())} == {"partition/main"}
    assert [(job["movable"], *job["selector"]) for job in document["jobs"]] == [
        (False, "partition/old"),
        (False, "partition/old"),
        (True, "partition/main"),
    ]
    assert warnings == ['drained, as none of their partitions takes jobs: "a[2,4],b4"']


CPUS = "cpu=2,mem=1G,node=1"


def on_a1(state, in_use, *jobs):
    """What each job holds of a1's four GPUs, and whether a1 is drained. A job is its request and its tres-alloc."""
    column, cell = ("|GRES_USED", f"|{in_use}") if in_use else ("", "")
    sinfo = f"NODELIST|STATE|GRES{column}\na1|{state}|gpu:a:4,gpu:1g.5gb:7,shard:8{cell}"
    rows = (f"{i}|RUNNING|a1|{asked}|{allocated}|" for i, (asked, allocated) in enumerate(jobs, 1))
    document, _ = live(sinfo, "\n".join(["JOBID|STATE|NODELIST|TRES_PER_NODE|TRES_ALLOC|", *rows]))
    return {job["id"]: job.get("gpus_per_node", 4) for job in document.get("jobs", ())}, "drained" in document


@pytest.mark.parametrize(
    ("state", "in_use", "jobs", "held", "drained"),
    [
        pytest.param("mix", "gpu:a:0(IDX:N/A)", [("", CPUS)], {}, False, id="no GPUs"),
        pytest.param("mix", "", [("", CPUS)], {}, False, id="no GPUs, by squeue alone"),
        pytest.param("mix", "gpu:a:2(IDX:0,3)", [("", CPUS), ("gres:gpu:2", CPUS)], {"2": 2}, False, id="beside GPUs"),
        pytest.param("mix", "", [("", CPUS), ("gres/gpu:2", "gres/gpu=2")], {"2": 2}, False, id="beside, by squeue"),
        pytest.param("mix", "", [("", CPUS), ("gres/gpu:2", CPUS)], {"2": 2}, True, id="GPUs are not tracked"),
        pytest.param("alloc", "gpu:a:0", [("", CPUS)], {}, True, id="no CPU is left"),
        pytest.param("alloc", "gpu:a:4", [("", CPUS)], {"1": 4}, False, id="exclusive"),
        pytest.param("alloc", "", [("", CPUS)], {"1": 4}, False, id="perhaps exclusive"),
        pytest.param("idle", "gpu:a:0", [("", CPUS)], {"1": 4}, False, id="started after sinfo ran"),
        pytest.param("mix", "gpu:a:1", [("", CPUS)], {"1": 4}, False, id="GPUs that it does not name"),
        pytest.param("mix", "gpu:(null):0(IDX:N/A)", [], {}, False, id="hidden, without GPUs"),
        pytest.param("mix", "gpu:a:3", [("gres/gpu:2", CPUS)], {"1": 2}, True, id="hidden, with a GPU"),
        pytest.param("mix", "gpu:a:0,gpu:1g.5gb:2", [("gres/gpu:1g.5gb:2", CPUS)], {}, False, id="MIG"),
        pytest.param("mix", "", [("gres/gpu:2", "gres/gpu=2,gres/gpu:1g.5gb=2")], {}, False, id="MIG, unasked"),
        pytest.param("mix", "", [("", "gres/gpu=3,gres/gpu:a=3")], {"1": 3}, False, id="a total and its type"),
        pytest.param("mix", "", [("gres/shard:2", CPUS)], {}, True, id="shards"),
        pytest.param("mix", "", [("gres:mps:50", CPUS)], {}, True, id="MPS"),
        pytest.param("mix", "gpu:a:0,shard:2(2/2,0/2)", [], {}, True, id="hidden shards"),
    ],
)
def test_a_job_holds_only_the_gpus_that_it_has(state, in_use, jobs, held, drained):
    assert on_a1(state, in_use, *jobs) == (held, drained)


def test_where_slurm_knows_no_gpus_every_job_holds_its_nodes():
    document, _ = live("NODELIST|STATE|GRES\na1|mix|(null)", f"JOBID|STATE|NODELIST|TRES_ALLOC\n1|RUNNING|a1|{CPUS}")
    assert [job["slices"] for job in document["jobs"]] == [["a1"]]


def test_a_task_is_movable_but_no_part_of_a_heterogeneous_job():
    squeue = "JOBID ST NODELIST REQUEUE BATCH_FLAG\n7_1 R a1 1 1\n7_[2-9] PD (None) 1 1\n9+0 R a2 1 1\n9+1 R a3 1 1"
    document, _ = live("NODELIST STATE\na[1-3] alloc", squeue)
    assert {job["id"]: job["movable"] for job in document["jobs"]} == {"7_1": True, "9+0": False, "9+1": False}


def test_a_job_moves_only_to_the_gpus_that_it_asked_for():
    sinfo = "NODELIST STATE GRES\na1 mix gpu:4090:4\na2 mix gpu:x:2,gpu:y:2\na3 mix gpu:x:4,gpu:1g.5gb:7"
    rows = ["1 R a1 1 1 gres/gpu:4090:2", "2 R a2 1 1 gres/gpu:x:2", "3 R a3 1 1 gres/gpu:x:1,gres/gpu:1g.5gb:3"]
    document, _ = live(sinfo, "\n".join(["JOBID ST NODELIST REQUEUE BATCH_FLAG TRES_PER_NODE", *rows]))
    assert [(job["gpus_per_node"], job.get("gpu_type"), job["movable"]) for job in document["jobs"]] == [
        (2, "4090", True),
        (2, None, False),
        (1, "x", False),
    ]


def test_what_cannot_be_accounted_for_is_drained_and_named():
    sinfo = "NODELIST STATE GRES\na[1-2] mix gpu:4\na3 alloc gpu:4\na4,b[1-2],login idle gpu:4\nb3 idle (null)"
    squeue = (
        "JOBID|STATE|NODELIST|TRES_PER_NODE\n1|RUNNING|a1|N/A\n2|RUNNING|a[1-2]|gres/gpu:2\n3|RUNNING|a2|gres/gpu=1"
    )
    document, warnings = live(sinfo, squeue)
    assert document["drained"] == "a[1,3]"
    assert [(job["id"], job["gpu_indices"]) for job in document["jobs"]] == [("2", [[0, 1], [0, 1]]), ("3", [[2]])]
    assert [warning.rpartition(" ")[2] for warning in warnings] == ['"login"', '"b3"', '"b4"', '"a[1,3]"']


def test_only_plain_batch_jobs_that_can_be_requeued_are_movable():
    rows = [
        "1|R|a1|1|1|(null)|1-02:03:04|",
        "2|R|a2|0|1|||",
        "3|R|a3|1|0|||",
        "4|R|a4|1|1|night||",
        "5|R|b1|1|1|||x|y",
        "6|R|b2,z|1|1|||",
    ]
    headings = "JOBID|ST|NODELIST|REQUEUE|BATCH_FLAG|RESERVATION|TIME|FEATURES|"
    document, _ = live("NODELIST STATE\na[1-4],b[1-4] alloc", "|\n".join([headings[:-1], *rows]) + "|")
    assert [job["id"] for job in document["jobs"] if job["movable"]] == ["1"]
    assert document["jobs"][0]["started_at"] == 1e6 - 93_784


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("a1 idle", "no line of headings.*sinfo --all"),
        ("NODELIST STATE\na1", "line 2: there are 1 columns"),
    ],
)
def test_wrong_output_is_refused(text, cause):
    with pytest.raises(InputError, match=cause):
        read_sinfo(text)


def test_arguments_reach_a_command_as_they_are(tmp_path):
    (tmp_path / "--nodelist=n1").touch()  # for an unquoted bracket to match
    line = nodelist_arguments(["n1", "n2", "m1-ib", "m2-ib"])
    said = subprocess.run(["sh", "-c", f"printf '%s\n' {line}"], cwd=tmp_path, capture_output=True, text=True).stdout
    assert said.split() == ["--nodes=4", "--nodelist=n[1-2],m1-ib,m2-ib"]


@pytest.mark.parametrize("blocks", [False, True])
def test_a_written_topology_reads_back_with_the_same_racks(write, blocks):
    paths = [("z", "b 1", "r"), ("z", "b 1", "z"), ("z", "b#1", "r"), ("z", "b#1", "top")]
    entries = [Nodes(names=f"n{i}x[1-2]", path=path) for i, path in enumerate(paths)]
    topology = Topology.of(["zone", "block", "rack"], entries, 4)
    again = load(write(topology_conf(topology, blocks=blocks))).topology
    assert {rack.names for rack in again.racks} == {rack.names for rack in topology.racks}
    assert [again.domains(level) for level in range(len(again.levels))] == ([4] if blocks else [1, 2, 4])


@pytest.mark.parametrize(
    ("headings", "row", "resources", "used"),
    [
        ("CPUS(A/I/O/T)|MEMORY|ALLOCMEM", "a1|mix|3/5/0/8|8192|1024", [8, "8Gi"], [3, "1Gi"]),
        ("CPUS(A/I/O/T)|MEMORY|ALLOCMEM", "a1|drain|0/0/8/8|8192|0", [8, "8Gi"], []),
        ("CPUS|MEMORY", "a1|idle|8+|1000+", [8, "1000Mi"], []),
        ("CPUS|MEMORY", "a1|mix|8|1000", [8, "1000Mi"], [8, "1000Mi"]),
        ("CPUS|CPUS(A/I/O/T)", "a[1-2]|mix|8|3/13/0/16", [8], [8]),
        ("CPUS(A/I/O/T)|MEMORY", "a1|idle|many|N/A", [], []),
    ],
)
def test_cpus_and_memory_and_how_much_of_them_is_in_use(headings, row, resources, used):
    (entry,) = live(f"NODELIST|STATE|{headings}\n{row}")[0]["nodes"]
    assert [list(entry.get(key, {}).values()) for key in ("resources", "used")] == [resources, used]


def test_a_figure_that_cannot_be_read_draws_a_warning():
    warnings = live("NODELIST STATE MEMORY\na[1-4],b[1-3] idle 8192\nb4 idle 8,192")[1]
    assert warnings == ['memory is left out, as sinfo\'s figure is not a whole number: "b4"']


def test_nodes_with_only_cpus_are_kept_but_hold_no_job():
    sinfo = "NODELIST|STATE|GRES|CPUS\na[1-2]|alloc|gpu:4|8\nb[1-3]|alloc|(null)|4\nb4|down|(null)|4"
    squeue = "JOBID ST NODELIST REQUEUE BATCH_FLAG\n1 R a1 1 1\n2 R a2,b1 1 1\n3 R b[2-3] 1 1"
    document, warnings = live(sinfo, squeue)
    assert [(entry["names"], entry.get("gpus")) for entry in document["nodes"][1:]] == [("b[1-3]", 0), ("b4", 0)]
    assert [(job["slices"], job["movable"]) for job in document["jobs"]] == [(["a1"], True), (["a2"], False)]
    assert (document["slice"], document["down"], len(warnings)) == (2, "b4", 1)
