import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import grpc
from support.pictures import snapshot


def test_status_counts_and_draws(rackfit, write):
    cluster = write(snapshot("aa!..", "-....", spares={"policy": "per-rack", "per_rack": 1}))
    figures = rackfit("status", cluster, "--json").json
    wanted = {"nodes": 10, "racks": 2, "gpus": 40, "free_nodes": 6, "slots": 1, "levels": ["block", "rack"]}
    assert figures.items() >= wanted.items()
    assert rackfit("status", cluster, "--slice", 2, "--json").json["slots"] == 3
    assert "r0 ##!..  r1 -...." in rackfit("status", cluster).stdout
    assert "r0 ##!.s  r1 -...s" in rackfit("status", cluster, "--spares", "per-rack:2").stdout


def test_place_and_release_on_a_file_write_only_to_out(rackfit, write):
    cluster, jobs = (
        write(snapshot("aaaa", "....")),
        write("[{id: x, nodes: 8, priority: 1}, {id: y, nodes: 1}]", "jobs"),
    )
    before = cluster.read_bytes()
    x, y = rackfit("place", cluster, jobs, "--out", "after.json", "--json", exits=1).json["jobs"]
    assert (x["status"], x["slices"], x["preempts"]) == ("preempting", ["r0n[0-3]", "r1n[0-3]"], ["a"])
    assert (y["status"], y["reason"][:16]) == ("unplaced", "does not fit now")
    assert [job["status"] for job in rackfit("jobs", "after.json", "--json").json["jobs"]] == ["queued", "placed"]
    assert "a is queued: does not fit now" in rackfit("explain", "after.json", "a").stdout
    rackfit("release", "after.json", "x", "--out", "last.yaml")
    assert rackfit("explain", "last.yaml", "a", "--json").json["slices"] == ["r0n[0-3]"]
    assert "never changed" in rackfit("place", cluster, jobs, "--out", cluster, exits=2).stderr
    assert cluster.read_bytes() == before


def test_fail_prints_repairs_and_exits_with_1_if_a_job_is_degraded(rackfit, write):
    cluster = write(snapshot("aaaa."))
    (repair,) = rackfit("fail", cluster, "r0n1", "--json").json["repairs"]
    assert repair.items() >= {"job": "a", "slice": 0, "action": "swap", "nodes": "r0n[0,4,2-3]", "evicts": []}.items()
    assert "degraded" in rackfit("fail", cluster, "r0n[1-2]", exits=1).stdout
    assert 'no node "r7n7"' in rackfit("fail", cluster, "r0n1,r7n7", exits=2).stderr


def test_drain_leaves_jobs_alone_and_resume_brings_nodes_back(rackfit, write):
    cluster = write(snapshot("aa!.", "...."))
    drained = rackfit("drain", cluster, "r0n[1,3]", "--out", "drained.yaml", "--json").json
    assert drained == {"drained": "r0n[1,3]", "jobs": ["a"]}
    assert "r0 ##!-" in rackfit("status", "drained.yaml").stdout
    resumed = rackfit("resume", "drained.yaml", "r0n[0-2]", "--out", "resumed.yaml", "--json").json
    assert resumed == {"up": "r0n[1-2]", "kept_out": "", "repairs": []}
    assert "r0 ##.-" in rackfit("status", "resumed.yaml").stdout
    for command in ("drain", "resume"):
        assert "HOSTLIST is empty" in rackfit(command, cluster, "", exits=2).stderr


def test_resume_tells_of_the_jobs_that_it_mends_and_the_nodes_that_stay_out(rackfit, serve):
    client = serve(snapshot("aaaa.", timing={"flap_failures": 2}))
    server = f"grpc://{client.address}"
    client.report_nodes(down="r0n4")
    client.report_nodes(down="r0n0")
    resumed = rackfit("resume", server, "r0n4").stdout
    assert "Resumed 1 node." in resumed and "swap    r0n[4,1-3]" in resumed
    client.report_nodes(down="r0n4")
    assert "r0n4 failed too often" in rackfit("resume", server, "r0n4", exits=1).stderr


def test_a_server_that_is_named_wrongly_draws_a_hint(rackfit, serve, tmp_path):
    client = serve(None, "--state", tmp_path / "state")
    for name in (client.address, f"http://{client.address}"):
        assert "write grpc://HOST:PORT" in rackfit("status", name, exits=2).stderr
    assert "serve --state" in rackfit("jobs", "state", exits=2).stderr
    rackfit("backup", "state", "monday")
    assert "rackfit restore" in rackfit("status", "monday", exits=2).stderr


def test_a_server_that_lacks_a_call_is_said_to_be_old(rackfit):
    server = grpc.server(ThreadPoolExecutor(1))
    port = server.add_insecure_port("127.0.0.1:0")
    server.start()
    try:
        assert "earlier release" in rackfit("tenants", f"grpc://127.0.0.1:{port}", exits=2).stderr
    finally:
        server.stop(None).wait()


def test_a_bad_job_is_named_by_file_and_line(rackfit, write):
    jobs = write("jobs:\n- {id: ok, nodes: 1}\n- id: eval-7\n  nodes: 6\n  slice: 4\n", "jobs.yaml")
    result = rackfit("place", write(snapshot("....")), jobs, "--json", exits=2)
    assert 'jobs.yaml: line 5: job "eval-7": slice 4 does not divide nodes 6' in result.stderr
    assert result.stdout == ""


def test_names_are_never_read_as_markup(rackfit, write):
    cluster = write({"nodes": [{"names": "n", "path": ["[red]", "[/x]:smile:"]}], "jobs": [{"id": "[b]", "nodes": 1}]})
    assert "[/x]:smile:" in rackfit("status", cluster).stdout
    assert "[b]" in rackfit("jobs", cluster).stdout


def test_the_same_commands_work_on_a_server_of_a_slurm_topology(rackfit, serve, write):
    server = "grpc://" + serve(write("BlockName=b1 Nodes=n[01-18]\nBlockName=b2 Nodes=n[19-36]\n")).address
    command = [sys.executable, "-m", "rackfit.cli", "watch", server, "--after", "0", "--json"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as watcher:
        try:
            assert "n[01-16] n[19-34]" in rackfit("place", server, write("[{id: x, gpus: 128}]", "jobs")).stdout
            assert "swap" in rackfit("fail", server, "n02").stdout
            assert rackfit("status", server, "--json").json["free_nodes"] == 3
            assert rackfit("release", server, "x", "y", "--json").json == {"released": ["x"], "unknown": ["y"]}
            kinds = [json.loads(watcher.stdout.readline())["kind"] for _ in range(4)]
            assert kinds == ["placed", "health", "repaired", "released"]
        finally:
            watcher.terminate()


def test_a_server_that_has_gone_is_a_clear_error(rackfit, serve):
    client = serve()
    client.process.terminate()
    client.process.wait()
    assert "no rackfit server answers" in rackfit("status", f"grpc://{client.address}", exits=2).stderr


def test_generate_writes_what_status_reads(rackfit):
    rackfit("generate", "--gpus", 10_000, "--fill", 0.5, "--cpu", 2, "--out", "made.yaml")
    figures = rackfit("status", "made.yaml", "--json").json
    assert (figures["racks"], figures["resources"]) == (139, {"cpu": {"total": 5004, "idle": 5004}})
    assert "Each mark is a rack" in rackfit("status", "made.yaml").stdout


def test_the_demo_runs_to_its_end(rackfit):
    printed = rackfit("demo", "--racks", 256).stdout
    for outcome in (
        "64 slices in",
        "; decode: r",
        "swap: slice 1",
        "move: slice 1",
        "urgent is placed",
        "research is placed",
    ):
        assert outcome in printed


def test_help_loads_no_heavy_library():
    script = "import sys, rackfit.cli.app; print({'numpy', 'grpc', 'ortools', 'scipy'} & sys.modules.keys())"
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "set()\n"


def test_jobs_and_nodes_are_listed_with_filters(rackfit, write):
    cluster = write(snapshot("aab!", "....", jobs={"b": {"tenant": "t"}}), "cluster.json")
    (job,) = rackfit("jobs", cluster, "--tenant", "t", "--status", "placed", "--nodes", "r0n2", "--json").json["jobs"]
    assert (job["id"], job["request"]) == ("b", {"id": "b", "nodes": 1, "tenant": "t"})
    assert rackfit("jobs", cluster, "--status", "queued").stdout == "There are no such jobs.\n"
    assert [line.split() for line in rackfit("nodes", cluster).stdout.splitlines()[1:]] == [
        ["r0n[0-1]", "b0/r0", "4", "0", "up", "a"],
        ["r0n2", "b0/r0", "4", "0", "up", "b"],
        ["r0n3", "b0/r0", "4", "0", "down"],
        ["r1n[0-3]", "b0/r1", "4", "4", "up"],
    ]
    assert [node["name"] for node in rackfit("nodes", cluster, "--unhealthy", "--json").json["nodes"]] == ["r0n3"]
    assert 'there is no node "r7n0"' in rackfit("nodes", cluster, "r7n0", exits=2).stderr
