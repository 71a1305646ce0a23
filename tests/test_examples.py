import os
import re
import subprocess
import sys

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


def test_the_orchestrator_runs_a_process_on_each_node_and_obeys_events(root, serve):
    client = serve(snapshot("aa."))
    command = [sys.executable, root / "examples" / "orchestrator.py", client.address]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as orchestrator:
        pids = []

        def says(*lines):
            heard = [orchestrator.stdout.readline().strip() for _ in lines]
            pids.extend(int(pid) for pid in re.findall(r"pid (\d+)", " ".join(heard)))
            assert [line.split(" (")[0] for line in heard] == list(lines)

        try:
            says("started a rank 0 on r0n0", "started a rank 1 on r0n1", "ready")
            client.report_nodes(down="r0n0")
            says("stopped a on r0n0", "started a rank 0 on r0n2")
            client.place(Job(id="x", nodes=1, priority=1))
            says("stopped a on r0n1", "stopped a on r0n2", "started x rank 0 on r0n1")
            assert exists(pids[-1])
            client.release("x")
            says("stopped x on r0n1", "started a rank 0 on r0n1", "started a rank 1 on r0n2")
        finally:
            orchestrator.terminate()
        assert orchestrator.stdout.read().splitlines() == ["stopped a on r0n1", "stopped a on r0n2"]
    assert (orchestrator.returncode, list(filter(exists, pids))) == (0, [])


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
