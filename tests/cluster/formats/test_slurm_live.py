import subprocess

import pytest

from rackfit.cluster import InputError, Nodes, Plan, Step, load
from rackfit.cluster.formats.slurm_live import live_snapshot, read_sinfo, read_squeue
from rackfit.cluster.formats.slurm_writer import nodelist_arguments, plan_script, topology_conf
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
    ],
)
def test_gres(gres, gpus, kind):
    node = read_sinfo(f"NODELIST|STATE|GRES\na1|idle|{gres}")["a1"]
    assert (node.gpus, node.gpu_type) == (gpus, kind)


def test_what_cannot_be_accounted_for_is_drained_and_named():
    sinfo = "NODELIST STATE GRES\na[1-2] mix gpu:4\na3 alloc gpu:4\na4,b[1-2],login idle gpu:4\nb3 idle (null)"
    squeue = (
        "JOBID|STATE|NODELIST|TRES_PER_NODE\n1|RUNNING|a1|N/A\n2|RUNNING|a[1-2]|gres/gpu:2\n3|RUNNING|a2|gres/gpu=1"
    )
    document, warnings = live(sinfo, squeue)
    assert document["drained"] == "a[1,3]"
    assert [(job["id"], job["gpu_indices"]) for job in document["jobs"]] == [("2", [[0, 1], [0, 1]]), ("3", [[2]])]
    assert [warning.rpartition(" ")[2] for warning in warnings] == ['"login"', '"b4"', '"b3"', '"a[1,3]"']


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
        ("NODELIST STATE\na1 odd", 'line 2: "odd"'),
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


@pytest.mark.parametrize(
    ("job", "node"), [("1; reboot", "a1"), ("--all", "a1"), ("1", "$(reboot)"), ("1", "/etc/hosts")]
)
def test_a_script_takes_only_slurms_own_names(job, node):
    with pytest.raises(InputError, match="Slurm"):
        plan_script(Plan(steps=[Step(job=job, cost=1, before=["a2"], slices=[node])]))


@pytest.mark.parametrize("blocks", [False, True])
def test_a_written_topology_reads_back_with_the_same_racks(write, blocks):
    paths = [("z", "b 1", "r"), ("z", "b 1", "z"), ("z", "b#1", "r"), ("z", "b#1", "top")]
    entries = [Nodes(names=f"n{i}x[1-2]", path=path) for i, path in enumerate(paths)]
    topology = Topology.of(["zone", "block", "rack"], entries, 4)
    again = load(write(topology_conf(topology, blocks=blocks))).topology
    assert {rack.names for rack in again.racks} == {rack.names for rack in topology.racks}
    assert [again.domains(level) for level in range(len(again.levels))] == ([4] if blocks else [1, 2, 4])
