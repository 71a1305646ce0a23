"""Stories in which plans of made-up steps are nearly always under way."""

from collections import Counter
from functools import partial

from rackfit.engine.api import start_plan
from support.made_up_plans import Author
from support.role_story import RoleStory
from support.sharing import SharingRoleStory, SharingStory
from support.story import Story


def place_of(job):
    return [(one.nodes, one.gpus) for one in job.slices], dict(job.roles), dict(job.role_gpus)


def target_of(notice):
    slices = [(one.nodes, one.gpus) for one in notice.moves_to]
    return slices, dict(notice.moves_to_roles), dict(notice.moves_to_role_gpus)


class Watcher:
    """Holds exchanges and scores to what docs/running-jobs.md says of them, by public events alone."""

    def __init__(self, engine):
        self.seen, self.endings = Counter(), Counter()
        self.told, self.vacated, self.arrived = {}, set(), set()  # by job id. `told` has its state at the notice.
        self.faults = []  # a subscriber must not raise
        engine.subscribe(self.hear)

    def hear(self, event):
        if event.kind == "step_ended":
            why = event.detail.split(": ", 1)[1]
            self.endings[next((word for word in ("done", "declined", "timed out") if why.startswith(word)), "")] += 1
        elif event.kind == "plan_ended":
            self.hear_score(event.score)
        elif event.job and event.job.notice and event.job.notice.exchange:
            self.told.setdefault(event.job.id, event.job)
        elif event.job and event.job.id in self.told and event.job.id not in self.arrived:
            self.hear_of_a_member(event, event.job)

    def hear_score(self, score):
        counts = tuple(self.endings.pop(word, 0) for word in ("done", "declined", "timed out"))
        if score and (score.moved, score.declined, score.timed_out, score.dropped) != (
            *counts,
            score.steps - sum(counts),
        ):
            self.faults.append(f"{score}, but the steps ended as {counts}")

    def hear_of_a_member(self, event, job):
        told = self.told[job.id]
        members = {other.id for other in self.told.values() if other.notice.exchange == told.notice.exchange}
        if job.status == "preempting":
            self.vacated.add(job.id)
        elif event.kind == "placed" and place_of(job) == target_of(told.notice) != place_of(told):
            self.arrived.add(job.id)
            if not members <= self.vacated:
                self.faults.append(f"{job.id} is placed before {members - self.vacated} have vacated")
            if members <= self.arrived:
                self.seen["exchanged"] += 1
                self.forget(members)
        else:
            if event.kind == "placed" and place_of(job) != place_of(told):
                self.faults.append(f"{job.id} has not kept its old nodes")
            self.seen["stayed after vacating"] += job.id in self.vacated
            self.forget({job.id})

    def forget(self, ids):
        self.told = {job_id: told for job_id, told in self.told.items() if job_id not in ids}
        self.vacated -= ids
        self.arrived -= ids

    def check_between_commands(self, engine):
        assert not self.faults
        assert not self.arrived, "an exchange ends whole"
        for job_id, told in self.told.items():
            members = [other.id for other in self.told.values() if other.notice.exchange == told.notice.exchange]
            assert not self.vacated.issuperset(members), "an exchange ends once all have vacated"
            assert engine.job(job_id).status == ("preempting" if job_id in self.vacated else "vacating")


class Steps:
    """Mixed into a story."""

    def __init__(self, seed, **options):
        super().__init__(seed, **options | {"plans": True})
        self.watcher = Watcher(self.engine)
        self.commands |= {self.apply_plan: 10, self.place: 7, self.release: 2, self.vacate: 14, self.refuse: 1.5}
        self.commands |= {self.checkpoint: 2, self.fail: 1.5}
        for i in range(8):
            self.engine.place(self.new_job(f"first{i}", elastic=i % 3 == 0, movable=True, tenant="t0"))
        self.check()

    def new_engine(self, **settings):
        planning = {"moves_in_flight": 2, "move_interval_s": 10, "step_timeout_s": 60, "checkpoint_wait_s": 100}
        return super().new_engine(**settings | {"planning": planning})

    def new_job(self, job_id, **fields):
        fields |= {"saves_on_notice": self.random.random() < 0.85, "borrow": self.random.random() < 0.15}
        return super().new_job(job_id, **fields)

    def apply_plan(self):
        """A plan that was made a while ago may be stale."""
        random = self.random
        if self.state.applying and random.random() < 0.9:
            self.vacate()
        elif self.plans and random.random() < 0.1:
            self.twins.run(partial(start_plan, plan=random.choice(self.plans)))
        else:
            author = Author(random, self.engine.snapshot())
            self.plans.append(author.plan(tries=20, exchanges_first=6))
            self.twins.apply_plan(self.plans[-1])
            self.seen += author.seen
        if member := self.some_job(lambda record: record.handover and record.handover.exchange):
            self.check()
            self.twins.vacate(member.id, member.generation)
            self.check()
            random.choices(list(self.commands), [min(weight, 2) for weight in self.commands.values()])[0]()

    def checkpoint(self):
        if record := self.some_job(lambda record: not record.spec.saves_on_notice):
            self.twins.update_job(record.id, checkpoint_at=self.engine.now)

    def check(self):
        super().check()
        self.watcher.check_between_commands(self.engine)
        self.seen += self.watcher.seen
        self.watcher.seen.clear()


class StepStory(Steps, Story):
    pass


class StepRoleStory(Steps, RoleStory):
    pass


class SharingStepStory(Steps, SharingStory):
    pass


class SharingStepRoleStory(Steps, SharingRoleStory):
    pass
