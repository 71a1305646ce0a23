import os
import re
import subprocess
import sys

import pytest
from support.pictures import snapshot

from rackfit.cluster import Job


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
            os.kill(pids[-1], 0)
            client.release("x")
            says("stopped x on r0n1", "started a rank 0 on r0n1", "started a rank 1 on r0n2")
        finally:
            orchestrator.terminate()
    for pid in pids:
        with pytest.raises(ProcessLookupError):
            os.kill(pid, 0)
