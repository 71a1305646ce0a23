"""`rackfit tenants`, `configure`, `reserve` and `history`."""

import json

import pytest
from support.pictures import snapshot
from typer.testing import CliRunner

from rackfit.cli.app import app
from rackfit.cluster import InputError, Job

LATER = ("--start", "2100-01-01", "--end", "2100-01-02T04:00")


def rackfit(*arguments):
    """In this process, as a new one for each command would take most of the time."""
    result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    result.json = json.loads(result.stdout) if "--json" in arguments else None
    return result


def rows(result):
    return [" ".join(line.split()) for line in result.stdout.splitlines()]


def test_on_a_server(serve, write):
    client = serve(snapshot("....", "...."))
    server = f"grpc://{client.address}"
    changes = write("tenants:\n  lab: {limit_gpus: 64, weight: 3}\n  vision: {parent: lab, quota_gpus: {x: 8}}\n")
    assert rows(rackfit("configure", server, changes)) == ["Done: tenants."]
    client.place(Job(id="low", nodes=8, tenant="speech"))
    client.place(Job(id="high", nodes=2, tenant="lab", priority=1))
    client.release("low")
    assert rows(rackfit("tenants", server))[1:3] == [
        f"lab 8 64 3 100.0% 100.0% 1 0 {round(client.tenants()[0].waited_s)} s 0",
        "vision 0 8 x 1 0.0% 0.0% 0 0 0",
    ]
    told = [row.partition("UTC ")[2] for row in rows(rackfit("history", server, "low"))]
    assert told[3:] == ["preempted must leave 8 nodes, for high of tenant lab", "ended"]

    made = rackfit("reserve", "create", server, "launch", "--nodes", 4, "--tenant", "visoin", *LATER)
    assert rows(made)[1] == "launch visoin 2100-01-01 00:00:00 UTC 2100-01-02 04:00:00 UTC 4 r1n[0-3]"
    assert "Is that its name?" in made.stderr
    assert rackfit("reserve", "cancel", server, "launch", "--json").json == {"cancelled": True}


def test_on_a_file(write, tmp_path):
    out = tmp_path / "next.yaml"
    shape = {"id": "launch", "tenant": "a", "shape": {"nodes": 4}, "start": 100, "end": 200}
    file = write(snapshot("a...", "....", tenants={"a": {"quota_gpus": {"x": 1024}}}, reservations=[shape]))
    assert rackfit("reserve", "list", file, "--json").json["reservations"][0]["names"] == "r1n[0-3]"
    rackfit("reserve", "create", file, "firmware", "--names", "r0n0", "--end", 50, "--out", out)
    assert "a 0 1,024 x 0.0" in rows(rackfit("status", out))
    assert rackfit("history", out, "a", "--json").json["history"][0]["kind"] == "submitted"
    wrong = write("tenants:\n  b: {weight: 2}\n  a: {parent: a}\n", "changes.yaml")
    with pytest.raises(InputError, match=r"changes\.yaml: line 3: .* cycle"):
        rackfit("configure", file, wrong)
