"""Plans of made-up steps of every sort, on random clusters."""

from collections import Counter
from random import Random

from support.made_up_plans import Author, busy_cluster
from support.plan_checker import Checker
from support.step_story import SharingStepRoleStory, SharingStepStory, StepRoleStory, StepStory, Watcher

from rackfit.cluster.formats.snapshot_writer import snapshot_of
from rackfit.cluster.invariants import check


def test_the_engine_takes_the_steps_that_the_checker_does_and_ends_where_it_does():
    seen = Counter()
    for seed in range(30):
        random = Random(seed)
        engine = busy_cluster(random, with_roles=seed % 2 == 1)
        author, watcher, events = Author(random, engine.snapshot()), Watcher(engine), []
        plan = author.plan(tries=25)
        engine.subscribe(events.append)
        engine.apply_plan(plan)
        while told := engine.jobs(status="vacating"):
            engine.vacate((job := random.choice(told)).id, job.generation)
            watcher.check_between_commands(engine)
        check(engine.view.state)
        # Those that it evicts or shrinks may go on to take room that the plan has no use for.
        evicted = {step.job for step in plan.steps if not step.slices}
        gains = [one for one in events if one.kind == "grown" or (one.kind == "placed" and one.job.id in evicted)]
        (end,) = [event for event in events if event.kind == "plan_ended"]
        if plan.steps and all(gain.revision > end.revision for gain in gains):
            assert (end.score.moved, end.score.ending) == (len(plan.steps), "finished"), seed
            pods = Checker(snapshot_of(engine.snapshot())).pods
            for job_id in author.checker.pods.keys() - {gain.job.id for gain in gains}:
                assert pods[job_id] == author.checker.pods[job_id], seed
            seen["compared"] += len(plan.steps)
        seen += author.seen + watcher.seen
    sorts = {f"{sort} of {what}" for sort in ("move", "exchange", "shrink", "eviction") for what in ("nodes", "pods")}
    assert seen.keys() >= sorts | {"refused", "exchanged"} and seen["compared"] > 80


def test_every_rule_holds_while_steps_of_every_sort_meet_faults_declines_and_restarts():
    seen = Counter()
    for story, seeds in {
        StepStory: [2, 6],
        SharingStepStory: [7],
        StepRoleStory: [1],
        SharingStepRoleStory: [2],
    }.items():
        for seed in seeds:
            seen += story(seed, pooled=seed % 4 == 3).run(30)
    assert seen.keys() >= {"exchanged", "stayed after vacating", "step_waiting", "stale", "timed out", "move of pods"}
