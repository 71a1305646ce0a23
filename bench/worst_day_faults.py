"""Cases of the worst day in which nodes fail or change."""

import re
from collections import Counter
from random import Random

from mode import rounds
from trial import Trial, started
from worst_day_clusters import NODES_PER_RACK, SLICE, document_of, node_name, rack_path

from rackfit.cluster import InputError, Job, Nodes
from rackfit.engine import Engine


def storm(trial: Trial) -> None:
    """5% of the nodes of the busy cluster fail in one report. Then some of the jobs with a notice vacate, or end."""
    fleet, random = trial.fleet, Random(0)
    cluster = fleet.cluster("busy")
    down = [node_name(node) for node in random.sample(range(fleet.nodes), fleet.nodes // 20)]
    for _ in range(rounds(3)):
        engine = started(cluster)
        repairs = trial.time("storm", engine.report_nodes, down=down)
    actions = Counter(repair.action for repair in repairs)
    assert actions["swap"] and actions["preempt"] and len(repairs) > len(down) / 2, actions

    # All jobs are shuffled, so that two versions whose victims differ still have much the same sample.
    jobs = sorted(document_of(engine.snapshot())["jobs"], key=lambda job: job["id"])
    random.shuffle(jobs)
    noticed = [job["id"] for job in jobs if "notice" in job]
    calls = min(rounds(100), len(noticed) // 2)
    for job_id in noticed[:calls]:
        answer = trial.time("storm-vacate", engine.vacate, job_id, engine.job(job_id).generation)
        assert answer.notice is None, answer
    for job_id in noticed[-calls:]:
        assert trial.time("storm-release", engine.release, job_id)
    trial.measures["storm"].note = f"{len(repairs):,} repairs"
    for measure in ("storm-vacate", "storm-release"):
        trial.measures[measure].note = f"a sample of {calls} of the {len(noticed):,} jobs with a notice"


def gang_fault(trial: Trial) -> None:
    """1% of a giant gang's nodes fail in one report, with room to repair it."""
    for name in ("gang-slice-16", "gang-slice-1"):
        cluster, random = trial.fleet.cluster(name), Random(0)
        for _ in range(rounds(10)):
            engine = started(cluster)
            nodes = _nodes_of(engine, "gang")
            down = random.sample(nodes, len(nodes) // 100)
            repairs = trial.time(name, engine.report_nodes, down=down)
            assert repairs and all(repair.action in ("swap", "move") for repair in repairs), repairs
            assert len(set(_nodes_of(engine, "gang")) - set(down)) == len(nodes)
        trial.measures[name].note = f"{len(repairs):,} repairs"


def _nodes_of(engine: Engine, job_id: str) -> list[str]:
    return [node for piece in engine.job(job_id).slices for node in piece.nodes]


def swap(trial: Trial) -> None:
    """A node fails under a slice of the busy cluster, whose rack has a free node."""
    cluster = trial.fleet.cluster("busy")
    engine = started(cluster)
    slices = [piece for job in engine.jobs() for piece in job.slices]
    used = Counter(piece.path[-1] for piece in slices for _ in piece.nodes)
    roomy = [piece for piece in slices if len(piece.nodes) == SLICE and used[piece.path[-1]] < NODES_PER_RACK]
    down = [piece.nodes[0] for piece in Random(0).sample(roomy, min(rounds(1000), len(roomy)))]
    engine = started(cluster)
    for node in down:
        (repair,) = trial.time("swap", engine.report_nodes, down=node)
        assert repair.action == "swap", repair


def node_updates(trial: Trial) -> None:
    """One node of the churned cluster changes, whether or not a job is on it, and then a slice is placed."""
    engine, count = started(trial.fleet.cluster("churned")), rounds(20)
    racks = iter(Random(0).sample(range(trial.fleet.racks), 5 * count))  # no rack is changed twice
    changed: list[Nodes] = []
    removed: list[str] = []

    def update_and_place(nodes: list[Nodes], remove: list[str]):
        engine.update_nodes(nodes, remove=remove)
        return engine.place(Job(id=f"after{engine.revision}", nodes=SLICE))

    def first_node(rack: int) -> str:
        return node_name(rack * NODES_PER_RACK)

    for number in range(count):
        rack = next(racks)
        updates = {
            "node-add": ([Nodes(names=f"added{number}", path=rack_path(next(racks)))], []),
            "node-relabel": ([Nodes(names=first_node(rack), path=rack_path(rack), labels={"pool": f"p{number}"})], []),
            "node-move": ([Nodes(names=first_node(next(racks)), path=rack_path(next(racks)))], []),
            "node-remove": ([], [first_node(next(racks))]),
        }
        for measure, (nodes, remove) in updates.items():
            job = trial.time(measure, update_and_place, nodes, remove)
            assert job.status == "placed", job
            engine.release(job.id)
            changed += nodes
            removed += remove
    _assert_updated(engine, changed, removed)


def _assert_updated(engine: Engine, changed: list[Nodes], removed: list[str]) -> None:
    entries = document_of(engine.snapshot())["nodes"]
    # A changed node is unlike its neighbours, so no range in a hostlist hides its name.
    entry_of = {name: entry for entry in entries for name in re.split("[, ]", entry["names"])}
    for node in changed:
        entry = entry_of[node.names]
        assert (entry["path"], entry.get("labels", {})) == (node.path, node.labels), entry
    for name in removed:
        try:
            engine.report_nodes(drained=name)
        except InputError:
            continue
        raise AssertionError(f"{name} is still in the cluster")
