"""Against a real slurmctld, with four racks of four nodes."""

import shlex
import subprocess
from contextlib import ExitStack

import pytest
from support.programs import eventually, missing
from support.slurm import INSTALL, Slurm, is_installed

from rackfit.cluster import Plan, Step, generate, load, save_plan
from rackfit.cluster.formats.slurm_writer import topology_conf

CLUSTER = generate(4, nodes_per_rack=4, racks_per_block=2)


@pytest.fixture
def slurm():
    """Its topology.conf is rackfit's own."""
    if not is_installed():
        missing(f"Slurm is not installed. {INSTALL}")
    partitions = {"main": "ALL", "debug": "r3n[00-03]"}
    names, gpus = CLUSTER.topology.all_names(), "Gres=gpu:gb200:4 Features=fast,new"
    settings = ("GresTypes=gpu", "SelectTypeParameters=CR_Core", "SchedulerParameters=bf_interval=1")
    with Slurm(topology_conf(CLUSTER.topology), names, *settings, node_settings=gpus, partitions=partitions) as slurm:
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


def test_only_gpus_in_use_and_partitions_that_take_jobs_count(slurm, rackfit):
    slurm.allocate("--nodelist=r0n00", "--ntasks=1")
    slurm.allocate("--nodelist=r0n01", "--ntasks=1")
    half = slurm.allocate("--nodelist=r0n01", "--gres=gpu:2")
    live = snapshot(slurm, rackfit)
    assert ([(job["id"], job["gpus_per_node"]) for job in live["jobs"]], live.get("drained")) == ([(half, 2)], None)
    assert [(node["resources"]["cpu"], node.get("used")) for node in live["nodes"][:3]] == [
        (4, {"cpu": 1}),
        (4, {"cpu": 2}),
        (4, None),
    ]
    slurm.run("scontrol", "update", "PartitionName=main", "State=DRAIN")
    assert snapshot(slurm, rackfit)["drained"] == "r0n[00-03],r1n[00-03],r2n[00-03]"


def show(slurm, job, form="%T %N"):
    return slurm.run("squeue", "--noheader", f"--jobs={job}", f"--format={form}").split()


def start(slurm, *arguments, parts=1):
    """A batch job with whole nodes, once all its tasks or parts run."""
    job = slurm.run("sbatch", "--parsable", "--exclusive", *arguments, "--wrap=sleep 999").strip()
    eventually(lambda: show(slurm, job, "%T") == ["RUNNING"] * parts, 60)
    return job


def end_on(slurm, nodes):
    slurm.run("scontrol", "update", f"NodeName={nodes}", "State=DOWN", "Reason=no slurmd is there to end the job")


@pytest.fixture
def script(slurm, rackfit, write, tmp_path):
    """Starts the script of plan.json, or of some moves. Each is a job and its new slices."""
    with ExitStack() as stack:

        def script(*moves, flags=()):
            if moves:
                steps = [Step(job=job, cost=1, before=["r0n00"], slices=slices) for job, *slices in moves]
                save_plan(Plan(steps=steps), tmp_path / "plan.json")
            command = ["sh", write(rackfit("slurm", "script", "plan.json", *flags).stdout, "plan.sh")]
            env = slurm.env | {"SQUEUE_USERS": "nobody"}
            process = stack.enter_context(subprocess.Popen(command, env=env, stderr=subprocess.PIPE, text=True))
            stack.callback(process.kill)
            return process

        yield script


def is_tied(slurm, job):
    details = slurm.run("scontrol", "show", "job", job)
    reservations = slurm.run("scontrol", "show", "reservations")
    return "ReqNodeList=(null)" not in details or "Reservation=" in details or "ReservationName" in reservations


def test_a_plans_script_moves_a_batch_job_and_leaves_it_free_for_later_requeues(slurm, rackfit, script):
    slurm.allocate("--nodelist=r1n[00-02]", "--exclusive")
    job = start(slurm, "--nodelist=r0n00", "--time=2-0")
    snapshot(slurm, rackfit)
    rackfit("defrag", "live.json", "--time-limit", "0", "--plan", "plan.json")
    moving = script()
    eventually(lambda: show(slurm, job)[0] == "COMPLETING")
    end_on(slurm, "r0n00")
    assert moving.wait(60) == 0
    assert show(slurm, job, "%T %N %l") == ["RUNNING", "r1n03", "2-00:00:00"]
    assert not is_tied(slurm, job)
    end_on(slurm, "r1n03")
    eventually(lambda: show(slurm, job)[0] == "PENDING")
    slurm.run("scontrol", "update", f"JobId={job}", "StartTime=now")
    eventually(lambda: show(slurm, job)[0] == "RUNNING", 90)


def test_a_script_drains_the_racks_that_its_plan_empties(slurm, rackfit, script, tmp_path):
    path = snapshot(slurm, rackfit)["nodes"][0]["path"]
    save_plan(Plan(empties=[path]), tmp_path / "plan.json")
    assert script(flags=["--cluster", "live.json"]).wait(60) == 0
    assert snapshot(slurm, rackfit)["drained"] == "r0n[00-03]"


@pytest.mark.parametrize("suffix", ["_2", ""], ids=["by its name", "by its bare number"])
def test_moving_the_last_task_of_an_array_leaves_the_others_running(slurm, rackfit, script, suffix):
    array = start(slurm, "--array=1-2", parts=2)
    assert {job["id"] for job in snapshot(slurm, rackfit)["jobs"] if job["movable"]} == {f"{array}_1", f"{array}_2"}
    first, (_, node) = show(slurm, f"{array}_1", "%T %N %S"), show(slurm, f"{array}_2")
    moving = script((array + suffix, "r2n02"))
    eventually(lambda: show(slurm, f"{array}_2")[0] == "COMPLETING")
    end_on(slurm, node)
    assert moving.wait(60) == 0
    assert (show(slurm, f"{array}_1", "%T %N %S"), show(slurm, f"{array}_2")) == (first, ["RUNNING", "r2n02"])


def test_no_job_is_requeued_if_a_later_step_cannot_be_done(slurm, rackfit, script, write):
    plain, wide = start(slurm, "--nodelist=r0n00"), start(slurm, "--nodelist=r0n[01-02]")
    several = start(slurm, "--nodelist=r1n00", ":", "--exclusive", "--nodelist=r1n01", parts=2)
    assert {job["id"] for job in snapshot(slurm, rackfit)["jobs"] if job["movable"]} == {plain, wide}
    blocks = ("--cluster", write(topology_conf(CLUSTER.topology, blocks=True), "blocks.conf"))
    for move, flags, cause in [
        ((several, "r2n01"), (), "heterogeneous"),
        (("999", "r2n01"), (), "job 999 is not running"),
        ((wide, "r2n01", "r3n01"), blocks, "in segments of 2 nodes, but its new nodes allow only: 1"),
    ]:
        refusing = script((plain, "r2n00"), move, flags=flags)
        assert cause in refusing.communicate(timeout=60)[1] and refusing.returncode == 1
    assert slurm.run("squeue", "--noheader", "--format=%T").split() == ["RUNNING"] * 4


def test_a_job_keeps_running_while_its_new_node_is_busy(slurm, script):
    job, other = start(slurm, "--nodelist=r0n00"), slurm.allocate("--nodelist=r2n00")
    moving = script((job, "r2n00"))
    eventually(lambda: "r2n00" in slurm.run("scontrol", "show", "reservations"))
    moving.terminate()
    assert moving.wait(60) == 1
    assert (show(slurm, job), show(slurm, other)) == (["RUNNING", "r0n00"], ["RUNNING", "r2n00"])
    assert "ReservationName" not in slurm.run("scontrol", "show", "reservations")


def test_a_script_that_stops_early_leaves_the_job_free_to_start_anywhere(slurm, script):
    job = start(slurm, "--nodelist=r0n00")
    slurm.run("scontrol", "update", "NodeName=r2n00", "State=DRAIN", "Reason=fan")
    moving = script((job, "r2n00"))
    eventually(lambda: show(slurm, job)[0] == "COMPLETING")
    end_on(slurm, "r0n00")
    eventually(lambda: "Reservation=" in slurm.run("scontrol", "show", "job", job))
    moving.terminate()
    assert moving.wait(60) == 1
    assert not is_tied(slurm, job)
    eventually(lambda: show(slurm, job)[0] == "RUNNING", 90)
