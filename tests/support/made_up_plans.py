"""Plans of random steps of every sort. rackfit and the independent checker must agree on each that is proposed."""

import copy
from collections import Counter
from contextlib import suppress
from dataclasses import replace

from msgspec import structs

from rackfit.cluster import InputError, Plan, Step
from rackfit.cluster.formats.snapshot_writer import hostlists, snapshot_of
from rackfit.cluster.hostlist import compress
from rackfit.cluster.state import State
from rackfit.engine.api import answer_all_notices
from rackfit.heuristics.steps import StepError, effects_of, rehearse
from support.chance import random_engine, random_job, random_job_with_roles, random_nodes
from support.plan_checker import Checker, gpus_of
from support.pods import engine_with
from support.sharing import random_reservation, random_tenants

# The checker knows nothing of how often and how much a server moves.
PACING = ("move_interval_s", "cost_per_hour_gpu_s")


class Author:
    def __init__(self, random, cluster):
        """Steps that are under way are withdrawn, as they are when another plan starts."""
        records = tuple(structs.replace(one, handover=None) if one.moving else one for one in cluster.records)
        cluster = replace(cluster, records=records, applying=None)
        self.random, self.state, self.checker = random, State(cluster), Checker(snapshot_of(cluster))
        self.steps, self.exchanges, self.seen = [], 0, Counter()

    def plan(self, tries, exchanges_first=0):
        sorts = self.random.choices([self.move, self.exchange, self.shrink, self.evict], [4, 5, 2, 1], k=tries)
        for sort in [self.exchange] * exchanges_first + sorts:
            if unit := sort():
                self.propose(unit)
        size = self.random.randint(1, 3)
        return Plan(steps=self.steps, slice=size, slots_after=self.checker.slots(size))

    def propose(self, unit):
        try:
            effects = effects_of(self.state, unit)
        except StepError as error:
            self.seen["refused"] += 1
            if not any(word in str(error.cause) for word in PACING):
                assert not self.passes_the_checker(unit), f"{unit} was refused: {error.cause}"
            return
        unit = [replace(step, cost=effect.cost) for step, effect in zip(unit, effects, strict=True)]
        self.checker.take(*unit)
        rehearse(self.state, Plan(steps=unit))
        self.steps += unit
        self.exchanges += bool(unit[0].exchange)
        step = unit[0]
        sort = "exchange" if step.exchange else "move" if step.moves else "shrink" if step.slices else "eviction"
        self.seen[f"{sort} of {'pods' if effects[0].record.spec.roles else 'nodes'}"] += 1

    def passes_the_checker(self, unit):
        trial = copy.copy(self.checker)
        trial.jobs, trial.pods = dict(trial.jobs), dict(trial.pods)
        try:
            trial.take(*unit, costs=False)
        except AssertionError:
            return False
        return True

    def some_jobs(self, count, wanted):
        """Now and then, one that is not wanted."""
        whole = [one for one in self.state.jobs.values() if one.held and not one.held.has_lost]
        records = [one for one in whole if wanted(one) or self.random.random() < 0.05]
        return self.random.sample(records, count) if len(records) >= count else []

    def slices_of(self, record):
        pods = iter(self.checker.pods[record.id])
        return [[next(pods) for _ in range(size)] for size in record.held.sizes]

    def step(self, record, slices, exchange=0):
        topology, pods = self.state.topology, self.checker.pods[record.id]
        racks = {self.checker.rack_of(pod.node) for pod in pods}
        racks -= {self.checker.rack_of(pod.node) for one in slices for pod in one}
        return Step(
            job=record.id,
            cost=0,
            before=hostlists(topology, record.held),
            slices=[compress(pod.node for pod in one) for one in slices],
            gpu_indices=[] if record.held.gpus is None else [list(pod.gpus) for one in slices for pod in one],
            clears=sorted(racks)[: self.random.randint(0, 1)],
            exchange=exchange,
        )

    def evict(self):
        return [self.step(record, []) for record in self.some_jobs(1, lambda one: one.spec.borrow)]

    def shrink(self):
        for record in self.some_jobs(1, lambda one: len(one.held.nodes) > one.spec.min_nodes):
            slices = self.slices_of(record)
            del slices[self.random.randrange(len(slices))]
            return [self.step(record, slices)]
        return []

    def exchange(self):
        return self.move(self.random.choice([2, 2, 3]), self.exchanges + 1)

    def move(self, count=1, exchange=0):
        records = self.some_jobs(count, lambda one: one.spec.movable and one.status == "placed")
        ids = {record.id for record in records}
        taken = set(gpus_of(pod for job, pod in self.checker.everyone() if job["id"] not in ids))
        unit = []
        for record in records:
            slices, nodes = [], set()
            for one in self.slices_of(record):
                if not (there := self.somewhere(record, one, taken, () if record.spec.roles else nodes)):
                    return []
                slices.append(there)
                nodes.update(pod.node for pod in there)
                taken.update(gpus_of(there) if self.random.random() < 0.97 else ())
            unit.append(self.step(record, slices, exchange))
        return unit

    def somewhere(self, record, pods, taken, avoided):
        """In one rack, on GPUs that are not taken. No other rule is heeded."""
        random, checker = self.random, self.checker
        for names in random.sample(list(checker.rack.values()), len(checker.rack)):
            idle = {name: [g for g in range(checker.node[name]["gpus"]) if (name, g) not in taken] for name in names}
            names, there = [name for name in random.sample(names, len(names)) if name not in avoided], []
            for pod in pods:
                counts = {
                    name: checker.node[name]["gpus"] if record.held.gpus is None else len(pod.gpus) for name in names
                }
                if name := next((name for name in names if len(idle[name]) >= counts[name]), None):
                    there.append(pod._replace(node=name, gpus=tuple(idle[name][: counts[name]])))
                    del idle[name][: counts[name]]
                    names = names if record.spec.roles else [other for other in names if other != name]
            if len(there) == len(pods):
                return there
        return None


def busy_cluster(random, with_roles):
    settings = {"tenants": random_tenants(random), "planning": {"move_interval_s": 0, "moves_in_flight": 3}}
    engine = engine_with(*random_nodes(random), **settings) if with_roles else random_engine(random, 5, **settings)
    for i in range(10):
        fields = {"movable": True, "elastic": random.random() < 0.3, "tenant": "t0", "may_preempt": False}
        if with_roles:
            engine.place(random_job_with_roles(random, engine, f"j{i}", random.randint(0, 2), 4, **fields))
        else:
            engine.place(random_job(random, engine, f"j{i}", most_nodes=4, **fields))
    with suppress(InputError):
        engine.create_reservation(random_reservation(random, engine, "v"))
    answer_all_notices(engine)
    engine.release_batch([job.id for job in engine.jobs(status="queued")])
    return engine
