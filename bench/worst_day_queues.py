"""Cases of the worst day in which a job ends while many wait, each of them unlike the others."""

from random import Random

from mode import rounds
from trial import Trial, started
from worst_day_clusters import POOLS, SLICE, TENANTS, document_of, node_name

from rackfit.cluster import Job

QUEUED = 1000


def queue_selectors(trial: Trial) -> None:
    """Each queued job asks for a pool of its own."""
    jobs = [Job(id=f"queued{i}", nodes=SLICE, selector={"pool": f"p{i}"}) for i in range(POOLS)]
    _releases(trial, "queue-selectors", "pools", jobs)


def queue_excludes(trial: Trial) -> None:
    """Each queued job avoids a node of its own, and the suspect rack that has the only free slot."""
    nodes = Random(0).sample(range(trial.fleet.nodes), QUEUED)
    jobs = [Job(id=f"queued{node}", nodes=SLICE, exclude=[node_name(node), "suspect[00-17]"]) for node in nodes]
    _releases(trial, "queue-excludes", "suspect-rack", jobs)


def queue_priorities(trial: Trial) -> None:
    """The queued jobs have 300 priorities. All may preempt, but what they could evict would free no slot."""
    jobs = [Job(id=f"queued{i}", nodes=SLICE, priority=1 + i % 300) for i in range(QUEUED)]
    _releases(trial, "queue-priorities", "protected", jobs)


def queue_tenants(trial: Trial) -> None:
    """Each tenant is over its quota, and has a job queued."""
    jobs = [Job(id=f"queued{i}", nodes=SLICE, tenant=f"t{i}") for i in range(TENANTS)]
    _releases(trial, "queue-tenants", "tenants", jobs)


def _releases(trial: Trial, measure: str, cluster: str, queued: list[Job]) -> None:
    """Queues the jobs, and then ends running jobs at random, one in each round."""
    running = [job["id"] for job in trial.fleet.document(cluster)["jobs"]]
    engine = started(trial.fleet.cluster(cluster))
    assert all(job.status == "queued" for job in engine.place_batch(queued, queue=True))
    for job_id in Random(1).sample(running, rounds(30)):
        assert trial.time(measure, engine.release, job_id)
    waiting = sum("slices" not in job for job in document_of(engine.snapshot())["jobs"])
    assert waiting > len(queued) / 2, f"only {waiting} jobs still wait"
    trial.measures[measure].note = f"{len(queued) - waiting} of the queued jobs start"
