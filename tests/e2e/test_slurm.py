"""Against a real slurmctld, with four racks of four nodes."""

import shlex
import subprocess

import pytest
from support.programs import eventually, missing
from support.slurm import INSTALL, Slurm, is_installed

from rackfit.cluster import generate, load
from rackfit.cluster.formats.slurm_writer import topology_conf

CLUSTER = generate(4, nodes_per_rack=4, racks_per_block=2)


@pytest.fixture
def slurm():
    """Its topology.conf is rackfit's own."""
    if not is_installed():
        missing(f"Slurm is not installed. {INSTALL}")
    partitions = {"main": "ALL", "debug": "r3n[00-03]"}
    names, gpus = CLUSTER.topology.names.tolist(), "Gres=gpu:gb200:4 Features=fast,new"
    with Slurm(
        topology_conf(CLUSTER.topology), names, "GresTypes=gpu", node_settings=gpus, partitions=partitions
    ) as slurm:
        yield slurm


def snapshot(slurm, rackfit, *flags):
    return rackfit(
        "slurm", "snapshot", slurm.folder / "topology.conf", "--out", "live.json", "--json", *flags, **slurm.env
    ).json


def test_a_live_cluster_is_read(slurm, rackfit, write):
    whole = slurm.allocate("--nodelist=r0n[00-03],r1n00", "--exclusive", "--time=30")
    half = slurm.allocate("--nodelist=r1n01", "--gres=gpu:2", "--job-name=my job")
    picky = slurm.allocate("--nodelist=r3n00", "--gpus=4", "--partition=debug", "--constraint=fast&new")
    slurm.run("sbatch", "--hold", "--nodes=2", "--wrap=true")
    slurm.run("scontrol", "update", "NodeName=r3n03", "State=DOWN", "Reason=no power")
    slurm.run("scontrol", "update", "NodeName=r3n02", "State=DRAIN", "Reason=fan")
    live = snapshot(slurm, rackfit)
    jobs = {job["id"]: job for job in live["jobs"]}
    assert (live["down"], live["drained"], live["nodes"][0]["gpu_type"]) == ("r3n03", "r3n02", "gb200")
    assert {key: job["slices"] for key, job in jobs.items()} == {
        whole: ["r0n[00-03]", "r1n00"],
        half: ["r1n01"],
        picky: ["r3n00"],
    }
    assert (jobs[whole]["duration_s"], jobs[half]["gpus_per_node"], "gpus_per_node" in jobs[picky]) == (1800, 2, False)
    assert jobs[picky]["selector"].keys() == {"partition/debug", "feature/fast", "feature/new"}
    assert rackfit("status", "live.json", "--json").json["slots"] == 1
    assert rackfit("spares", "live.json", "--target", "0.5", "--time-limit", "1", "--json").json["reached"]
    for squeue in (["squeue"], ["squeue", "--long"]):
        saved = ("--sinfo", write(slurm.run("sinfo"), "sinfo"), "--squeue", write(slurm.run(*squeue), "squeue"))
        plain = snapshot(slurm, rackfit, *saved)
        assert {job["id"]: job["slices"] for job in plain["jobs"]} == {key: job["slices"] for key, job in jobs.items()}
        assert (plain["down"], plain["drained"]) == ("r3n03", "r3n02")


def test_slurm_grants_what_rackfit_places_and_shows_the_same_topology(slurm, rackfit, write, tmp_path):
    slurm.allocate("--nodelist=r0n01", "--exclusive")
    snapshot(slurm, rackfit)
    arguments = rackfit("slurm", "place", "live.json", write([{"id": "train", "nodes": 8}])).stdout
    job = slurm.allocate("--exclusive", *shlex.split(arguments))
    assert slurm.run("squeue", "--noheader", f"--jobs={job}", "--format=%N").strip() == "r2n[00-03],r3n[00-03]"
    shown = load(write(slurm.run("scontrol", "show", "topology"))).topology
    assert [(rack.path[1:], rack.names) for rack in shown.racks] == [
        (rack.path, rack.names) for rack in CLUSTER.topology.racks
    ]


def test_a_plans_script_moves_a_batch_job(slurm, rackfit, write):
    def where():
        return slurm.run("squeue", "--noheader", f"--jobs={job}", "--format=%T %N").split()

    slurm.allocate("--nodelist=r1n[00-02]", "--exclusive")
    job = slurm.run("sbatch", "--parsable", "--nodelist=r0n00", "--exclusive", "--wrap=sleep 999").strip()
    eventually(lambda: where() == ["RUNNING", "r0n00"])
    snapshot(slurm, rackfit)
    rackfit("defrag", "live.json", "--time-limit", "0", "--plan", "plan.json")
    with subprocess.Popen(["sh", write(rackfit("slurm", "script", "plan.json").stdout)], env=slurm.env) as script:
        try:
            eventually(lambda: where()[0] == "COMPLETING")
            slurm.run("scontrol", "update", "NodeName=r0n00", "State=DOWN", "Reason=no slurmd is there to end the job")
            assert script.wait(60) == 0
        finally:
            script.kill()
    assert where() == ["RUNNING", "r1n03"]
