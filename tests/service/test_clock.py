"""Deadlines pass on time, and never early, whatever the wall clock does."""

import time

import pytest
from support.pictures import place, racks, snapshot
from support.programs import eventually

from rackfit.cluster import Job
from rackfit.service.clock import Clock

START, DAY = 1_800_000_000, 86_400


def kill_times(wall_error_s, notices, grace_s=30):
    """Each job in `notices` is preempted at that second. Returns the second at which each is told to kill."""
    engine = racks("aaaa", "bbbb", "cccc", defaults={"grace_s": grace_s}, now=START)
    clock, kills, seconds = Clock(START, 0), {}, {second: job for job, second in notices.items()}
    for second in range(1, 2000):
        engine.advance(clock.read(START + second + wall_error_s(second), second, engine.next_deadline()))
        if job := seconds.get(second):
            others = [f"r{i}n0" for i in range(3) if "abc"[i] != job]
            place(engine, f"after-{job}", 4, priority=1, exclude=others)
        for job in notices.keys() - kills.keys():
            if (notice := engine.job(job).notice) and notice.stage == "kill":
                kills[job] = second
    return kills


@pytest.mark.parametrize("lasts_s", [1, 50])
def test_a_short_jump_forward_moves_no_deadline_set_before_during_or_after_it(lasts_s):
    kills = kill_times(lambda second: DAY * (100 <= second < 100 + lasts_s), {"a": 90, "b": 100, "c": 160})
    assert kills == {"a": 120, "b": 130, "c": 190}


def test_a_lasting_jump_forward_waits_for_the_deadlines_in_its_way():
    assert kill_times(lambda second: DAY * (second >= 100), {"a": 90}, grace_s=300) == {"a": 390}


@pytest.mark.parametrize(("deadline", "believed_after_s"), [(None, 60), (START + 3600, 900)])
def test_a_lasting_jump_forward_is_believed_in_the_end(deadline, believed_after_s):
    clock = Clock(START, 0)
    times = [clock.read(START + DAY + second, second, deadline) - START - second for second in range(1000)]
    assert times == [0] * believed_after_s + [DAY] * (1000 - believed_after_s)


def test_after_a_jump_back_deadlines_are_a_little_late():
    kills = kill_times(lambda second: -DAY * (second > 100), {"a": 90, "b": 200})
    assert kills == {"a": 123, "b": 234}


def test_a_wall_clock_that_is_behind_is_caught_up_with():
    clock = Clock(START, 0)
    clock.not_before(START + 5)
    times = [clock.read(START + second, second) for second in range(100)]
    assert times == sorted(set(times))
    assert times[-1] == START + 99


def test_deadlines_pass_in_a_state_whose_time_is_a_day_ahead_and_after_a_restart(serve, tmp_path):
    cluster = snapshot("aaaa", "bbbb", defaults={"grace_s": 0.2}, now=time.time() + DAY)
    for newcomer in ("first", "second"):
        client = serve(cluster, "--state", tmp_path / "state")
        (victim,) = client.place(Job(id=newcomer, nodes=4, priority=1)).preempts
        assert eventually(lambda: client.job(victim).notice.stage == "kill")  # noqa: B023
        client.process.kill()
        client.process.wait()
