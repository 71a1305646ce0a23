"""Random commands against one engine, with every rule checked after each."""

from collections import Counter
from functools import partial
from random import Random

from rackfit.cluster import InputError, Job, Nodes
from rackfit.cluster.formats import documents
from rackfit.cluster.formats.snapshot_reader import read_snapshot
from rackfit.cluster.formats.snapshot_writer import snapshot_of
from rackfit.cluster.invariants import check
from rackfit.cluster.state import State
from rackfit.engine.api import start_plan
from rackfit.engine.events import apply
from rackfit.heuristics.repair import failed_ranks
from rackfit.solver import defrag
from rackfit.solver.wishes import plan_for_wish
from support import brute, wakeups
from support.chance import random_engine, random_job, some_nodes
from support.thorough import THOROUGH
from support.twins import Twins


class Story:
    def __init__(self, seed, plans=False, pooled=False, quotas=0.3):
        self.random = random = Random(seed)
        timing = {"min_run_s": random.choice([0, 0, 40]), "degraded_s": 200, "flap_hold_s": 100}
        quotas = {"t0": {"quota_gpus": 24}, "t1": {"quota_gpus": 40}} if random.random() < quotas else {}
        planning = {"moves_in_flight": 2, "move_interval_s": 20, "step_timeout_s": 60, "cost_per_hour_gpu_s": 60_000}
        size = random.choice([{"standby": 1}, {"target": 0.9, "down_fraction": 0.02}])
        spares = {"spares": {"policy": "pooled"} | size} if pooled else {}
        self.engine = self.new_engine(timing=timing, tenants=quotas, planning=planning, **spares)
        self.state = self.engine.view.state
        self.twins = Twins(self.engine)
        self.engine.advance(self.engine.now)
        self.pooled = pooled
        self.replica, self.events = State(self.engine.snapshot()), []
        self.batches = []
        self.engine.view.listen(self.events.extend)
        self.engine.view.listen(self.batches.append)
        self.generations, self.seen, self.submitted = {}, Counter(), 0
        self.commands = {
            self.place: 10, self.release: 4, self.vacate: 5, self.fail: 3, self.recover: 3, self.wait: 3,
            self.resize: 1, self.update: 1, self.change_terms: 1, self.change_nodes: 0.5,
        }  # fmt: skip
        self.plans = []
        if plans:
            self.commands |= {self.apply_plan: 5, self.refuse: 1, self.release: 7, self.vacate: 9, self.fail: 2}

    def new_engine(self, **settings):
        return random_engine(self.random, **settings)

    def new_job(self, job_id, **fields):
        return random_job(self.random, self.engine, job_id, **fields)

    def run(self, steps):
        for _ in range(steps):
            self.random.choices(list(self.commands), list(self.commands.values()))[0]()
            self.check()
        return self.seen

    def as_input(self):
        """For a test of something that listens to the engine. The engine's own tests check its rules, which is slow.

        The long form checks them here too. It puts back the numbers that they draw, so a seed is one story in both.
        """
        check = self.check

        def check_without_drawing():
            drawn = self.random.getstate()
            check()
            self.random.setstate(drawn)

        if THOROUGH:
            self.check = check_without_drawing
        else:
            self.check = self.check_answer = lambda *_: None
        return self

    def some_job(self, wanted=lambda record: True):
        records = [record for record in self.state.jobs.values() if wanted(record)]
        return self.random.choice(records) if records else None

    def place(self):
        random, state = self.random, self.state
        self.submitted += 1
        job = self.new_job(
            f"j{self.submitted}",
            elastic=random.random() < 0.25,
            priority=random.choice([0, 0, 1, 2]),
            preemptible=random.random() < 0.9,
            duration_s=random.choice([None, 20, 100, 500]),
            tenant=random.choice(["t0", "t1", ""]),
            grace_s=random.choice([0, 30]),
            movable=random.random() < 0.8,
            may_preempt=random.random() < 0.9,
        )
        queue, before = random.random() < 0.6, snapshot_of(self.engine.snapshot())
        rehearsed = self.twins.place(job, queue=queue, dry_run=True)
        assert snapshot_of(self.engine.snapshot()) == before, "a dry run changes nothing"
        if not self.engine.view.head() and not state.settings.tenants and not state.plan_holds.needs:
            self.check_answer(job, rehearsed)
        told = self.twins.place(job, queue=queue)
        is_taken_back = state.settings.tenants and told.notice  # its start put its tenant over quota
        if rehearsed.status == "placed" and not state.gathering and not is_taken_back:
            self.check_rehearsal(rehearsed, told)

    def check_rehearsal(self, rehearsed, told):
        assert (told.status, told.slices[: len(rehearsed.slices)]) == ("placed", rehearsed.slices[:])

    def evictable(self, spec, repair=False):
        def outranks(record):
            return record.spec.priority < spec.priority and not spec.borrow

        def gives_way(record):
            if not record.held or record.awaiting or (record.handover and record.handover.target):
                return False
            if not spec.may_preempt and not record.spec.borrow:
                return False
            settled = record.spec.borrow or record.started_at + self.state.settings.timing.min_run_s <= self.state.now
            return (record.spec.preemptible and settled and outranks(record)) or (repair and record.spec.borrow)

        def answered(record):
            return record.handover.stage != "set_aside" and (repair or outranks(record))

        return {record.id for record in self.state.jobs.values() if gives_way(record)}, answered

    def check_answer(self, job, told):
        """With no queue or quota in the way: it starts if it can, and every job that it evicts was needed."""
        state, spec = self.state, self.state.specs.of(job)
        everyone, answered = self.evictable(spec)

        def fits(gone):
            return brute.fewest_top_domains(state, spec, brute.occupants(state, gone, answered=answered)) is not None

        assert bool(told.slices) == fits(everyone)
        assert {*told.preempts, *told.shrinks} <= everyone
        if brute.fewest_top_domains(state, spec) is not None:
            assert told.status == "placed"
        elif not told.shrinks:
            assert not any(fits(set(told.preempts) - {victim}) for victim in told.preempts)

    def release(self):
        if record := self.some_job():
            assert not self.twins.release(record.id, generation=record.generation - 1)
            assert self.twins.release(record.id, generation=record.generation)

    def vacate(self):
        if record := self.some_job(lambda record: record.handover):
            self.twins.vacate(record.id, self.random.choice([record.generation, record.handover.generation]))

    def fail(self):
        topology, nodes = self.state.topology, some_nodes(self.random, self.engine, 3)
        if self.random.random() < 0.15:
            nodes = list(self.random.choice(topology.racks).names)
        self.twins.report_nodes(**{self.random.choice(["down", "down", "down", "drained"]): nodes})

    def recover(self):
        topology = self.state.topology
        unhealthy = topology.names[topology.in_order(self.state.health.nonzero()[0])].tolist()
        self.twins.report_nodes(up=[name for name in unhealthy if self.random.random() < 0.6])

    def wait(self):
        self.twins.advance(self.engine.now + self.random.choice([1, 15, 31, 70, 250]))

    def resize(self):
        if record := self.some_job():
            before = snapshot_of(self.engine.snapshot())
            try:
                self.twins.resize(record.id, record.spec.slice * self.random.randint(1, 4))
            except InputError:
                assert snapshot_of(self.engine.snapshot()) == before

    def update(self):
        if record := self.some_job():
            self.twins.update_job(record.id, priority=self.random.randint(0, 2), checkpoint_at=self.engine.now)

    def change_terms(self):
        random = self.random
        flags = {name: random.random() < 0.5 for name in ("preemptible", "may_preempt", "movable")}
        times = {name: random.choice([0, 20, 500]) for name in ("grace_s", "restart_s", "duration_s")}
        if record := self.some_job():
            try:
                self.twins.update_job(record.id, **dict(random.sample([*flags.items(), *times.items()], 2)))
            except InputError as error:
                assert record.backfilled or "not within the quota" in str(error)

    def change_nodes(self):
        random, topology = self.random, self.state.topology
        name = random.choice([f"new{self.engine.revision}", *some_nodes(random, self.engine, 1)])
        known = topology.node_named(name)
        labels = {"pool": "a"} if known is None else dict(topology.kind_of(known).labels)
        added = Nodes(names=name, path=random.choice(topology.racks).path, gpu_type="x", labels=labels)
        removed = [other for other in some_nodes(random, self.engine, 1) if other != name and topology.size > 4]
        self.twins.update_nodes([added], remove=removed)

    def apply_plan(self):
        """Made now or a while ago, so that it may be stale."""
        random, engine = self.random, self.engine
        if not self.plans or random.random() < 0.75:
            queued = self.some_job(lambda record: record.status == "queued")
            wishes = [
                {"slice": random.randint(2, 5)},
                {"empty_drained": True},
                {"jobs": [Job(id=queued.id)] if queued else []},
            ]
            self.plans.append(defrag(engine.snapshot(), time_limit_s=0, **random.choice(wishes)))
            if self.pooled and random.random() < 0.5:
                self.plans[-1] = plan_for_wish(
                    engine.snapshot(), {random.choice(["spares", "refill"]): True, "time_limit_s": 0}
                )
            self.twins.apply_plan(self.plans[-1])
        else:
            self.twins.run(partial(start_plan, plan=random.choice(self.plans)))
        if self.state.applying:  # plans are short, so make sure that things happen to them
            self.check()
            random.choice([self.refuse, self.outwait, self.fail, self.place, self.vacate])()

    def outwait(self):
        self.twins.advance(self.engine.now + 61)

    def refuse(self):
        if self.random.random() < 0.2:
            self.twins.cancel_plan()
        elif record := self.some_job(lambda record: record.handover and record.handover.target):
            self.twins.decline_step(record.id, record.generation)

    def check(self):
        state = self.state
        check(state)
        wakeups.check_indexes(self.engine)
        wakeups.check_no_wakeup_is_missed(self.engine)
        for record in state.jobs.values():
            if record.held:
                assert failed_ranks(state, record).any() == (record.degraded_until is not None)
        self.check_jobs()
        self.check_events()
        document = snapshot_of(self.engine.snapshot())
        if self.random.random() < 0.2:
            text = documents.dump(document, as_json=self.random.random() < 0.5)
            loaded = State(read_snapshot(documents.parse(text)[0]))
            check(loaded)
            assert snapshot_of(loaded.frozen()) == document, "a snapshot holds everything"
            if not self.twins.twin or self.random.random() < 0.2:
                self.twins.reload(loaded.frozen())

    def check_jobs(self):
        for record in self.state.jobs.values():
            if record.held:
                brute.check_constraints(self.state, record)
            if not self.state.settings.tenants:
                self.check_nothing_left_to_do(record)

    def check_nothing_left_to_do(self, record):
        state, spec = self.state, record.spec
        if record.degraded_until is not None:
            gone, answered = self.evictable(spec, repair=not spec.borrow)
            taken = brute.occupants(state, gone, answered=answered)
            for index in set(record.held.slice_of()[failed_ranks(state, record)].tolist()):
                assert not self.has_remedy(record, index, taken), f"slice {index} of {record.id} has a remedy"
        elif record.status == "queued" and not state.plan_holds.needs:
            head = self.engine.view.head()
            if head is record or not state.gathering:
                gone, answered = self.evictable(spec)
                assert brute.fewest_top_domains(state, spec, brute.occupants(state, gone, answered=answered)) is None

    def has_remedy(self, record, index, taken):
        state, topology, spec, held = self.state, self.state.topology, record.spec, record.held
        if len(held.nodes) - held.sizes[index] >= spec.min_nodes:
            return True
        slices = [[n for n in held.nodes[held.ranks(i)].tolist() if n >= 0] for i in range(len(held.sizes))]
        own, others = slices[index], [one for i, one in enumerate(slices) if i != index and one]
        types = {topology.kind_of(n).gpu_type for one in slices for n in one} or topology.gpu_types
        for gpu_type in types:
            stand_ins, slots = Counter(), Counter()
            for path, nodes in brute.room(state, spec, gpu_type, taken, 0, record).items():
                stand_ins[path[: spec.slice_level + 1]] += nodes
            for path, nodes in brute.room(state, spec, gpu_type, taken, None, record).items():
                there = sum(topology.path_of(one[0]) == path for one in others)
                inside = not others or path[: spec.within + 1] == topology.path_of(others[0][0])[: spec.within + 1]
                slots[path[: spec.slice_level + 1]] += nodes * (inside and there < (spec.max_slices_per_rack or 99))
            failed = failed_ranks(state, record)[held.ranks(index)].sum()
            if own and stand_ins[topology.path_of(own[0])[: spec.slice_level + 1]] >= failed:
                return True
            if max(slots.values(), default=0) >= held.sizes[index]:
                return True
        return False

    def check_repairs(self, before, record, repairs):
        """Applied one after another, as a watcher would, they give the job's new slices, and each changes just one."""
        slices = [before.nodes[before.ranks(index)].tolist() for index in range(len(before.sizes))]
        for repair in repairs:
            assert slices[repair.slice] != repair.nodes.tolist() or repair.gpus is not None
            slices[repair.slice : repair.slice + 1] = [] if repair.action == "shrink" else [repair.nodes.tolist()]
        assert [node for one in slices for node in one] == record.held.nodes.tolist()

    def check_events(self):
        """The events alone rebuild the state, and say truly what changed."""
        for batch in self.batches:
            # Any other batch is also valid an event at a time.
            may_end_an_exchange = getattr(batch[0], "kind", "") == "placed" and self.replica.applying
            for events in [batch] if may_end_an_exchange else ([event] for event in batch):
                for event in events:
                    self.check_told_truly(event)
                apply(self.replica, events)
        self.events.clear()
        self.batches.clear()
        self.replica.set_time(self.state.now)
        assert snapshot_of(self.replica.frozen()) == snapshot_of(self.engine.snapshot())
        check(self.replica)

    def check_told_truly(self, event):
        if record := getattr(event, "record", None):
            before = self.replica.jobs.get(record.id)
            self.seen[event.mended.action if event.mended else event.kind] += 1
            assert record.generation >= self.generations.get(record.id, 0)
            if before and event.kind != "released" and before.held is not record.held:
                same = before.held and record.held and before.held.nodes.tolist() == record.held.nodes.tolist()
                assert same or record.generation > before.generation
            if event.mended and before is not record:
                self.check_repairs(
                    before.held,
                    record,
                    [one.mended for one in self.events if getattr(one, "record", None) is record],
                )
            self.generations[record.id] = record.generation
        elif kind := getattr(event, "kind", None):
            self.seen[event.detail.split(": ")[1] if kind == "step_ended" else kind] += 1
