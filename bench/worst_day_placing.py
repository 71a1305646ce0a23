"""Cases of the worst day in which a job arrives: on free room, with rare constraints, or by preempting."""

from collections import deque
from random import Random

from mode import rounds
from trial import Trial, started
from worst_day_clusters import GPUS_PER_NODE, SLICE, plug_free_slots

from rackfit.cluster import Job

URGENT = 9  # above the priority of any running job


def placing(trial: Trial) -> None:
    """The calm day, on the churned cluster: one slice, a giant gang, and 1,000 jobs of one GPU in a batch."""
    engine, running = started(trial.fleet.cluster("churned")), deque()
    for number in range(rounds(5000)):
        job = trial.time("place-slice", engine.place, Job(id=f"slice{number}", nodes=SLICE))
        assert job.status == "placed", job
        running.append(job.id)
        if len(running) >= 50:
            engine.release(running.popleft())
    engine.release_batch(running)
    for number in range(rounds(100)):
        job = trial.time("place-gang", engine.place, Job(id=f"gang{number}", nodes=trial.fleet.gang_nodes))
        assert job.status == "placed", job
        engine.release(job.id)
    for batch in range(rounds(50)):
        sandboxes = [Job(id=f"sandbox{batch}-{number}", gpus=1) for number in range(1000)]
        jobs = trial.time("place-sandboxes", engine.place_batch, sandboxes)
        assert all(job.status == "placed" for job in jobs)
        engine.release_batch([job.id for job in jobs])


def hostnames(trial: Trial) -> None:
    """Every node has a label of its own. Jobs come with a selector, or a shape, that none has had before."""
    cluster, random = trial.fleet.cluster("hostnames"), Random(0)
    engine = started(cluster)
    for rack in random.sample(range(trial.fleet.racks), rounds(50)):
        job = Job(id=f"selector{rack}", nodes=SLICE, selector={"rack": f"r{rack}"})
        answer = trial.time("new-selector", engine.place, job)
        assert answer.status == "placed" and answer.slices[0].path[-1] == f"r{rack}", answer
        engine.release(job.id)
    for _ in range(rounds(10)):
        engine = started(cluster)  # there are few shares of a node, and each is new only once
        assert engine.place(Job(id="whole-nodes", nodes=SLICE)).status == "placed"
        for gpus in range(1, GPUS_PER_NODE):
            job = Job(id=f"share{gpus}", nodes=random.randint(1, SLICE), gpus_per_node=gpus)
            assert trial.time("new-shape", engine.place, job).status == "placed"


def excluding(trial: Trial) -> None:
    """A job on the churned cluster excludes all racks but the last hundred or so: a different number each time."""
    engine = started(trial.fleet.cluster("churned"))
    for number in range(rounds(10)):
        first_allowed = trial.fleet.racks - 100 - number
        job = Job(id=f"choosy{number}", nodes=SLICE, exclude=f"r[0-{first_allowed - 1}]n[00-17]")
        answer = trial.time("exclude-most", engine.place, job)
        assert answer.status == "placed" and int(answer.slices[0].path[-1][1:]) >= first_allowed, answer
        engine.release(job.id)


def preempt_slice(trial: Trial) -> None:
    """Urgent slices arrive in the full cluster. After each, untimed, its victims end and their slots are plugged."""
    cost_of, measure = _costs(trial), trial.measures["preempt-slice"]
    engine = started(trial.fleet.cluster("full"))
    for number in range(rounds(200)):
        job = trial.time("preempt-slice", engine.place, Job(id=f"urgent{number}", nodes=SLICE, priority=URGENT))
        assert job.status == "preempting" and job.preempts, job
        measure.victims_gpu_s.append(sum(cost_of[victim] for victim in job.preempts))
        engine.release_batch(job.preempts)
        for plug in plug_free_slots(engine, f"plug{number}-"):
            cost_of[plug.id] = plug.nodes * GPUS_PER_NODE * plug.restart_s


def preempt_gang(trial: Trial) -> None:
    """An urgent giant gang arrives in the full cluster, afresh in each round. After the last, its victims vacate."""
    cost_of, measure = _costs(trial), trial.measures["preempt-gang"]
    cluster, gang = trial.fleet.cluster("full"), Job(id="gang", nodes=trial.fleet.gang_nodes, priority=URGENT)
    for _ in range(rounds(15)):
        engine = started(cluster)
        engine.place(gang, dry_run=True)  # so that what a version builds on first use is not timed
        job = trial.time("preempt-gang", engine.place, gang)
        assert job.status == "preempting" and job.preempts, job.reason
        measure.victims_gpu_s.append(sum(cost_of[victim] for victim in job.preempts))
    generations = {victim: engine.job(victim).generation for victim in job.preempts}

    def vacate_all() -> None:
        for victim, generation in generations.items():
            engine.vacate(victim, generation)

    trial.time("victims-vacate", vacate_all)
    assert engine.job(gang.id).status == "placed"
    trial.measures["victims-vacate"].note = f"{len(generations):,} calls"


def _costs(trial: Trial) -> dict[str, float]:
    """By job of the full cluster: the GPU-seconds that its restart loses."""
    jobs = trial.fleet.document("full")["jobs"]
    return {job["id"]: job["nodes"] * GPUS_PER_NODE * job.get("restart_s", 300) for job in jobs}
