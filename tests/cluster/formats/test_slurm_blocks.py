"""Segments on block topologies. What is granted and refused here is what Slurm 26.05 grants and refuses."""

import pytest

from rackfit.cluster import InputError, Plan, Step, load, save, save_plan
from rackfit.cluster.formats.slurm_blocks import Blocks
from rackfit.cluster.formats.slurm_live import live_snapshot, read_sinfo, read_squeue
from rackfit.cluster.formats.snapshot_writer import snapshot_of
from rackfit.cluster.hostlist import expand


def conf(racks, width, sizes):
    return "".join(f"BlockName=b{i} Nodes=r{i}n[1-{width}]\n" for i in range(racks)) + sizes


NVL72 = conf(12, 18, "BlockSizes=18,72")


@pytest.mark.parametrize(
    ("text", "sizes"),
    [
        (NVL72, (18, 72)),
        (conf(2, 18, "BlockSizes=16,32,64"), (16, 32)),
        ("BlockName=gap\nBlockName=a Nodes=a[1-2]\nBlockName=b Nodes=b[1-3]", (2, 4, 8)),
        ("- {topology: t, block: {block_sizes: [4], blocks: [{block: a, nodes: 'n[1-4]'}]}}", (4,)),
    ],
)
def test_a_snapshot_remembers_the_block_sizes(write, tmp_path, text, sizes):
    save(load(write(text)), tmp_path / "saved.yaml")
    assert Blocks.of(load(tmp_path / "saved.yaml").topology).sizes == sizes


@pytest.mark.parametrize("values", [["x"], ["0"], ["4,8"], [""], ["4", "8"]])
def test_a_wrong_label_is_refused(write, values):
    nodes = [{"names": f"n{i}", "path": ["r"], "labels": {"slurm/block-sizes": one}} for i, one in enumerate(values)]
    with pytest.raises(InputError, match="slurm/block-sizes"):
        Blocks.of(load(write({"nodes": nodes})).topology)


@pytest.mark.parametrize(
    ("sizes", "job", "segment", "warns"),
    [
        ("18,72", {"nodes": 144}, 16, False),
        ("18,72", {"nodes": 5}, 5, False),
        ("18,72", {"nodes": 36, "slice": 9}, 9, False),
        ("18,72", {"nodes": 20}, 4, True),
        ("18,72", {"nodes": 17}, 17, False),
        ("18,72", {"nodes": 19}, 1, True),
        ("16", {"nodes": 36, "slice": 18}, 9, True),
    ],
)
def test_place_prints_the_segment(rackfit, write, sizes, job, segment, warns):
    result = rackfit("slurm", "place", write(conf(12, 18, f"BlockSizes={sizes}")), write([{"id": "x"} | job], "jobs"))
    assert result.stdout.split()[::2] == [f"--nodes={job['nodes']}", f"--segment={segment}"]
    assert ("no segment matches its slices" in result.stderr) == warns


def test_a_tree_gets_a_segment_only_when_told_that_it_is_blocks(rackfit, write):
    files = write("SwitchName=s Nodes=n[1-4]"), write([{"id": "x", "nodes": 2}], "jobs")
    assert rackfit("slurm", "place", *files).stdout == "--nodes=2 '--nodelist=n[1-2]'\n"
    assert rackfit("slurm", "place", *files, "--blocks").stdout == "--nodes=2 '--nodelist=n[1-2]' --segment=2\n"


def test_a_submitter_who_may_not_read_the_topology_still_gets_arguments(rackfit, serve, write):
    token = "vision-secret-0123456789"
    user = {"name": "v", "role": "submitter", "tenant": "v", "token_file": str(write(token, "token"))}
    server = "grpc://" + serve(write(NVL72), "--access", write({"users": [user]}, "users")).address
    plain = rackfit("slurm", "place", server, write([{"id": "x", "nodes": 32}], "jobs"), RACKFIT_TOKEN=token)
    assert "--segment" not in plain.stdout and "add --blocks" in plain.stderr
    told = rackfit("slurm", "place", server, write([{"id": "y", "nodes": 32}], "jobs"), "--blocks", RACKFIT_TOKEN=token)
    assert told.stdout.endswith(" --segment=16\n")


@pytest.mark.parametrize(
    ("nodes", "segments"),
    [
        pytest.param("r0n[1-4]", [4, 2, 1], id="one block"),
        pytest.param("r[0-1]n[1-2]", [2, 1], id="split, though one block would hold it"),
        pytest.param("r[0,3]n[1-3]", [6, 3, 1], id="two blocks of a group"),
        pytest.param("r[3-4]n[1-3]", [3, 1], id="two groups"),
        pytest.param("r[0-2]n[1-2]", [2, 1], id="more blocks than it needs"),
        pytest.param("r[0-1,4-5]n[1-4]", [8, 4, 2, 1], id="segments of two blocks"),
        pytest.param("r[0-6]n[1-4]", [28, 4, 2, 1], id="a whole group and most of another"),
        pytest.param("r[2-4,6-7]n[1-4]", [4, 2, 1], id="a gap in the fuller group"),
        pytest.param("r[4-10]n[1-4]", [4, 2, 1], id="the short last group"),
    ],
)
def test_segments_with_which_a_job_can_have_some_nodes(write, nodes, segments):
    blocks = Blocks.of(load(write(conf(11, 4, "BlockSizes=4,16"))).topology)
    assert blocks.segments_that_fit(expand(nodes)) == segments


def test_a_running_job_that_may_have_no_segment_stays_within_one_larger_block(write):
    nodes = read_sinfo("NODELIST STATE\nr[0-11]n[1-18] idle")
    jobs = read_squeue("JOBID ST NODELIST\n1 R r[0-1]n[1-16]\n2 R r[2,9]n[1-16]\n3 R r3n[1-16]")
    cluster = live_snapshot(load(write(NVL72)).topology, nodes, jobs, 0, pytest.fail)
    assert [job.get("within") for job in snapshot_of(cluster)["jobs"]] == ["block", None, None]
    assert Blocks.of(cluster.topology).sizes == (18, 72)


def test_the_script_says_which_steps_need_a_segment(rackfit, write, tmp_path):
    moves = {"1": ["r0n[1-16]", "r1n[1-16]"], "2": ["r2n[1-16]", "r9n[1-16]"]}
    steps = [Step(job=job, cost=1, before=["r5n[1-16]", "r6n[1-16]"], slices=to) for job, to in moves.items()]
    save_plan(Plan(steps=steps), tmp_path / "plan.yaml")
    result = rackfit("slurm", "script", "plan.yaml", "--cluster", write(NVL72))
    assert "\ncheck_segment 1 32 '32 16 8 4 2 1'\ncheck_segment 2 32 '16 8 4 2 1'\n\n# Step 0" in result.stdout
    assert "step 1: " in result.stderr and "step 0: " not in result.stderr
    other = rackfit("slurm", "script", "plan.yaml", "--cluster", write(conf(2, 18, "")), exits=2)
    assert 'step 1: there is no node "r2n1"' in other.stderr and not other.stdout
