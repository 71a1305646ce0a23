import signal
import subprocess
import sys

import pytest
from support.pictures import snapshot

from rackfit.cluster import InputError, generate, load_plan, save, save_plan
from rackfit.solver import defrag

FRAGMENTED = snapshot("a...", "b...", "xx..", jobs={"a": {"movable": True}, "b": {"movable": True}})


def test_a_plan_is_shown_saved_and_applied_to_a_file(rackfit, write):
    cluster = write(FRAGMENTED)
    shown = rackfit("defrag", cluster, "--plan", "plan.yaml", "--out", "after.yaml").stdout
    for part in (
        "r0n0 > r2n2",
        "r0 #...  r1 #...  r2 ##..",
        "r0 ....  r1 ....  r2 ####",
        "0 > 2",
        "0.67 GPU-hours, $7.33",
    ):
        assert part in shown
    assert rackfit("status", "after.yaml", "--json").json["slots"] == 2
    assert rackfit("apply", cluster, "plan.yaml", "--json").json["slots_after"] == 2
    assert 'plan.yaml: step 0 (job "a"): it is on "r2n2"' in rackfit("apply", "after.yaml", "plan.yaml", exits=2).stderr


def test_a_wish_out_of_reach_exits_with_1_and_the_best_there_is(rackfit, write):
    result = rackfit("defrag", write(FRAGMENTED), "--slots", 3, "--json", exits=1)
    assert (
        result.json.items()
        >= {"slots_before": 0, "slots_after": 2, "cost": 2400, "greedy_cost": 2400, "bound": 2400}.items()
    )
    assert "out of reach" in result.stderr


def test_wishes_combine_and_the_plan_is_written_as_a_page(rackfit, write, tmp_path):
    jobs = {"a": {"movable": True}, "b": {"borrow": True}, "c": {"movable": True}, "e": {"duration_s": 3000}}
    cluster, page = write(snapshot("ab..", "c...", "xx..", "e...", jobs=jobs)), tmp_path / "page.html"
    flags = "--slots", 1, "--drain-racks", 1, "--keep", "c,x", "--by", 3000, "--exchanges", "--report", page
    shown = rackfit("defrag", cluster, *flags).stdout
    assert all(part in shown for part in ("evicted from r0n1", "empties", "wait for  e", "the least possible"))
    assert "Moves by tenant" in page.read_text()
    missed = rackfit("defrag", cluster, "--slots", 3, exits=1).stdout
    assert "the wish is not met" in missed and "least possible" not in missed
    assert "name the same file" in rackfit("defrag", cluster, "--plan", page, "--report", page, exits=2).stderr


def test_the_slots_of_a_rack_that_is_to_be_drained_are_not_promised(rackfit, write):
    shown = rackfit("defrag", write(snapshot("aaaa", "....", "....")), "--drain-racks", 1, "--out", "after.yaml").stdout
    assert "slots     2 > 2 " in shown and "to be drained, which leaves 1 slot\n" in shown
    assert rackfit("status", "after.yaml", "--json").json["slots"] == 1


def test_the_json_of_a_plan_for_jobs_starts_on_a_server(rackfit, write, serve):
    client = serve(FRAGMENTED)
    server = f"grpc://{client.address}"
    printed = rackfit("defrag", server, "--for", write("[{id: w, nodes: 8}]", "jobs"), "--json").stdout
    assert "Started 2 steps" in rackfit("apply", server, write(printed, "plan")).stdout
    assert client.job("a").notice.cause == "plan"
    bad = write("- {id: w, nodes: 8}\n- {id: v, nodes: 3, slice: 2}", "jobs")
    assert 'jobs: line 2: job "v"' in rackfit("defrag", server, "--for", bad, exits=2).stderr


def as_in_a_terminal():
    """A test run that was started in the background passes on that SIGINT is ignored."""
    signal.signal(signal.SIGINT, signal.SIG_DFL)


def test_ctrl_c_keeps_the_best_plan(tmp_path):
    save(generate(2000, fill=0.8), tmp_path / "cluster.json")
    command = [sys.executable, "-m", "rackfit.cli", "defrag", "cluster.json", "--time-limit", "600", "--plan", "plan"]
    with subprocess.Popen(
        command, cwd=tmp_path, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True, preexec_fn=as_in_a_terminal
    ) as process:
        assert "slots for" in process.stderr.readline()
        process.send_signal(signal.SIGINT)
        assert "keeping the best plan" in process.stderr.read()
    assert process.returncode == 0
    assert load_plan(tmp_path / "plan").steps


@pytest.mark.parametrize("name", ["plan.yaml", "plan.json"])
def test_a_plan_cut_off_anywhere_or_edited_is_refused(tmp_path, name):
    plan, path = defrag(generate(16, fill=0.7), time_limit_s=0), tmp_path / name
    save_plan(plan, path)
    text = path.read_text()
    assert len(plan.steps) > 1 and load_plan(path).steps == plan.steps
    for end in range(len(text) - 2):
        path.write_text(text[:end])
        with pytest.raises(InputError):
            load_plan(path)
    edits = {
        text.replace(
            f'"slices": ["{plan.steps[1].slices[0]}"]', '"slices": ["r0n00"]'
        ): r"line \d+: step 1 .* was edited",
        text[: text.index(f'"job": "{plan.steps[1].job}"')]: "cut off.* step 1",
        text.replace(": 1", ": 99", 1): "Use a newer rackfit",
    }
    for edited, message in edits.items():
        path.write_text(edited)
        with pytest.raises(InputError, match=message):
            load_plan(path)
