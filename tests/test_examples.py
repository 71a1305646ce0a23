import os
import re
import subprocess
import sys
from contextlib import contextmanager

from support.pictures import snapshot

from rackfit.cluster import Job, load, load_jobs
from rackfit.cluster.invariants import check
from rackfit.engine import Engine


def exists(pid):
    try:
        os.kill(pid, 0)
    except ProcessLookupError:
        return False
    return True


@contextmanager
def orchestrating(root, client):
    """Gives a check of the next lines that it prints. At the end, all its processes must have stopped."""
    command = [sys.executable, root / "examples" / "orchestrator.py", client.address]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as orchestrator:
        pids = []

        def says(*lines):
            heard = [orchestrator.stdout.readline().strip() for _ in lines]
            started = [int(pid) for pid in re.findall(r"pid (\d+)", " ".join(heard))]
            pids.extend(started)
            assert [line.split(" (")[0] for line in heard] == list(lines)
            assert all(map(exists, started))

        try:
            yield says
        finally:
            orchestrator.terminate()
        assert all(line.startswith("stopped") for line in orchestrator.stdout)
    assert (orchestrator.returncode, list(filter(exists, pids))) == (0, [])


def test_the_orchestrator_runs_a_process_on_each_node_and_obeys_events(root, serve):
    client = serve(snapshot("aa."))
    with orchestrating(root, client) as says:
        says("started a rank 0 on r0n0", "started a rank 1 on r0n1", "ready")
        client.report_nodes(down="r0n0")
        says("stopped a rank 0 on r0n0", "started a rank 0 on r0n2")
        client.place(Job(id="x", nodes=1, priority=1))
        says("stopped a rank 1 on r0n1", "stopped a rank 0 on r0n2", "started x rank 0 on r0n1")
        client.release("x")
        says("stopped x rank 0 on r0n1", "started a rank 0 on r0n1", "started a rank 1 on r0n2")


def test_the_orchestrator_stops_only_the_pods_under_notice_and_renumbers_those_behind(root, serve):
    def job(workers):
        roles = [{"name": "head", "pods": 1, "gpus": 0}, {"name": "w", "pods": workers, "gpus": 1}]
        return Job(id="x", roles=roles)

    client = serve(snapshot("."))
    client.place(job(3))
    with orchestrating(root, client) as says:
        says("started x head rank 0 on r0n0", *(f"started x w rank {rank} on r0n0" for rank in range(3)), "ready")
        client.amend(job(2), drop={"w": [1]})
        says("stopped x w rank 1 on r0n0", "stopped x w rank 2 on r0n0", "started x w rank 1 on r0n0")


def test_the_orchestrator_catches_up_when_its_watch_cannot_resume(root, serve):
    client = serve(snapshot(".."))
    client.place(Job(id="x", nodes=1))
    with orchestrating(root, client) as says:
        says("started x rank 0 on r0n0", "ready")
        client.process.terminate()
        client.process.wait()
        serve(snapshot("a."), "--listen", client.address)
        says("stopped x rank 0 on r0n0", "started a rank 0 on r0n0", "ready")


def test_the_orchestrator_stops_its_processes_when_nobody_reads_its_output(root, serve):
    command = [sys.executable, root / "examples" / "orchestrator.py", serve(snapshot("aabb")).address]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as orchestrator:
        try:
            pids = [int(re.search(r"pid (\d+)", orchestrator.stdout.readline())[1]) for _ in range(4)]
            orchestrator.stdout.close()
        finally:
            orchestrator.terminate()
    assert (orchestrator.returncode, list(filter(exists, pids))) == (0, [])


def test_the_training_job_and_the_server_fit_their_cluster_together(root):
    engine = Engine(load(root / "examples" / "roles-cluster.yaml"))
    jobs = [job for name in ("training", "serving") for job in load_jobs(root / "examples" / f"{name}.yaml")]
    train, serve = engine.place_batch(jobs)
    check(engine.view.state)
    path_of = {node.name: tuple(node.path) for node in engine.nodes()}

    def racks_of_runs(nodes, size):
        return [len({path_of[node] for node in nodes[i : i + size]}) for i in range(0, len(nodes), size)]

    assert racks_of_runs(train.roles["worker"], 64) == [1, 1]
    assert racks_of_runs(serve.roles["prefill"], 8) + racks_of_runs(serve.roles["decode"], 4) == [1] * 7
    assert len(set(serve.roles["router"])) == 2
    for job in (train, serve):
        assert len({path_of[node][0] for nodes in job.roles.values() for node in nodes}) == 1
