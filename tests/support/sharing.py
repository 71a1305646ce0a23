"""Random tenants and reservations, and their rules as the manual words them."""

import math
from collections import Counter
from contextlib import suppress

from rackfit.cluster import InputError, Reservation, hostlist
from support.chance import some_nodes
from support.role_story import RoleStory
from support.story import Story

TENANTS = ["t0", "t1", "t2", "org", ""]


def random_tenants(random, gpus=40):
    """t0 and t1 are often under org. Each figure is up to `gpus`."""

    def some_gpus():
        return 4 * random.randint(0, gpus // 4)

    tenants, is_typed = {name: {"weight": random.choice([1, 1, 3])} for name in TENANTS[:4]}, random.random() < 0.15
    for name in TENANTS[:3]:
        if random.random() < 0.75:
            tenants[name]["quota_gpus"] = {"x": some_gpus()} if is_typed else some_gpus()
    guaranteed = {
        name: quota["x"] if is_typed else quota for name in tenants if (quota := tenants[name].get("quota_gpus"))
    }
    if random.random() < 0.5:
        tenants["t0"]["parent"] = tenants["t1"]["parent"] = "org"
        if random.random() < 0.7:
            guaranteed["org"] = tenants["org"]["quota_gpus"] = guaranteed.get("t0", 0) + guaranteed.get("t1", 0) + 4
    for name, tenant in tenants.items():
        if random.random() < 0.25:
            tenant["limit_gpus"] = guaranteed.get(name, 0) + some_gpus()
    return tenants


def random_reservation(random, engine, reservation_id):
    start = engine.now + random.choice([-5, 0, 10, 40, 100, 300])
    fields = {
        "start": start,
        "end": start + random.choice([20, 100, 400]),
        "tenant": random.choice([None, "t0", "org"]),
    }
    if random.random() < 0.3:
        levels = engine.view.state.topology.levels
        shape = {"nodes": random.randint(1, 6)} | ({"within": random.choice(levels)} if random.random() < 0.3 else {})
        return Reservation(id=reservation_id, shape=shape, **fields)
    rack = random.choice(engine.view.state.topology.racks).names
    return Reservation(id=reservation_id, names=random.choice([rack, some_nodes(random, engine, 4)]), **fields)


class Rules:
    """Checks each event of an engine as it happens."""

    def __init__(self, engine):
        self.state, self.seen, self.held = engine.view.state, Counter(), {}
        engine.view.listen(self.hear)

    def lineage(self, name):
        tenant = self.state.settings.tenants.get(name)
        return [name, *(self.lineage(tenant.parent) if tenant and tenant.parent else ())]

    def gpus_of(self, name):
        """Those of the tenant and of all under it."""
        topology, gpus = self.state.topology, 0
        for record in self.state.jobs.values():
            if record.held and name in self.lineage(record.spec.tenant):
                racks = [topology.racks[rack] for rack in set(topology.rack_of[record.held.present().nodes])]
                shut = sum(kind.gpus for rack in racks for kind in rack.kinds)
                gpus += shut if record.spec.exclusive else record.held.gpu_count(topology)
        return gpus

    def names(self, allocation):
        return set(self.state.topology.names[allocation.present().nodes]) if allocation else set()

    def starts_on(self, record, names):
        """Those of the reservations that the job may not stay for."""
        lineage = self.lineage(record.spec.tenant)
        return [
            one.start
            for one in self.state.reservations.values()
            if names & set(hostlist.expand(one.names))
            and not (one.id == record.spec.reservation and one.tenant in lineage)
        ]

    def may_stay(self, record, start):
        now = self.state.now
        ends_at = (now if record.started_at is None else record.started_at) + record.spec.duration_s
        return now < start - record.spec.grace_s or now < ends_at <= start + 0.01

    def hear(self, events):
        for event in events:
            if record := getattr(event, "record", None):
                before = self.held.get(record.id)
                self.held[record.id] = held = None if event.kind == "released" else record.held
                if event.kind == "notice" and record.handover:
                    self.seen[record.handover.cause + (" slices" if record.held else "")] += 1
                if held and (event.kind == "grown" or not before):
                    self.check_gain(record, self.names(held) - self.names(before), before)
                elif event.kind == "repaired":
                    starts = self.starts_on(record, self.names(held) - self.names(before))
                    assert all(self.may_stay(record, start) for start in starts), f"the repair of {record.id}"

    def check_gain(self, record, names, before):
        spec, topology, tenants = record.spec, self.state.topology, self.state.settings.tenants
        for start in self.starts_on(record, names):
            self.seen["entered"] += 1
            assert spec.preemptible and self.may_stay(record, start), f"{record.id} is on reserved nodes"
        self.seen["own"] += bool(spec.reservation)
        count = record.held.shut_gpus if spec.exclusive else record.held.gpu_count
        if count(topology) > (
            0 if not before else (before.shut_gpus if spec.exclusive else before.gpu_count)(topology)
        ):
            for name in self.lineage(spec.tenant):
                if name in tenants and tenants[name].limit_gpus is not None:
                    self.seen["limited"] += 1
                    assert self.gpus_of(name) <= tenants[name].limit_gpus, f"{record.id} passes the limit of {name}"
            quota = tenants[spec.tenant].quota_gpus if spec.tenant in tenants else None
            if not spec.preemptible and isinstance(quota, int) and spec.tenant != "org":
                assert self.gpus_of(spec.tenant) <= quota, f"{record.id} can't be preempted, and is over quota"

    def check_between_commands(self):
        for record in self.state.jobs.values():
            assert all(self.may_stay(record, start) for start in self.starts_on(record, self.names(record.held)))
            if record.handover and record.handover.stage == "grace":
                starts = self.starts_on(record, self.names(record.handover.leaving))
                assert record.handover.deadline <= min((at for at in starts if at > self.state.now), default=math.inf)
        assert all(one.end > self.state.now for one in self.state.reservations.values())


def settle(engine, state, most_notices=200):
    """Answer one notice at a time, with no other input, until there is none."""
    for answered in range(most_notices):
        if not (record := next((record for record in state.jobs.values() if record.status == "vacating"), None)):
            return answered
        engine.vacate(record.id, record.generation)
    raise AssertionError("evictions do not end")


class Sharing:
    """Mixed into a story."""

    def __init__(self, seed, **options):
        super().__init__(seed, **options)
        self.rules, self.reserved = Rules(self.engine), 0
        self.commands |= {self.reserve: 3, self.cancel: 0.5, self.retune: 1, self.settle: 1, self.wait: 4}

    def new_engine(self, **settings):
        fair_share = {"fair_share": {"half_life_s": 2000}} if self.random.random() < 0.5 else {}
        tenants = random_tenants(self.random) if self.random.random() < 0.7 else {"org": {"weight": 2}}
        return super().new_engine(**settings | fair_share | {"tenants": tenants})

    def new_job(self, job_id, **fields):
        fields["tenant"] = self.random.choice(TENANTS)
        own = [one for one in self.engine.reservations() if one.tenant]
        if own and self.random.random() < 0.3:
            reservation = self.random.choice(own)
            fields |= {"tenant": reservation.tenant, "reservation": reservation.id}
        return super().new_job(job_id, **fields)

    def reserve(self):
        self.reserved += 1
        before = self.engine.revision
        try:
            self.twins.create_reservation(random_reservation(self.random, self.engine, f"v{self.reserved}"))
        except InputError:
            assert self.engine.revision == before

    def cancel(self):
        if reservations := self.engine.reservations():
            assert self.twins.cancel_reservation(self.random.choice(reservations).id)

    def retune(self):
        random, tenants = self.random, random_tenants(self.random)
        one = {name: tenants[name] for name in random.sample(TENANTS[:3], 1)}
        changes = [
            {"tenants": tenants | {"org": tenants["org"] | {"weight": 2}}},
            {"tenants": one},
            {"tenants": one},
            {"tenants": {f"new{self.engine.revision}": tenants["t0"]}},
            {"fair_share": {"half_life_s": random.choice([0, 500])}},
            {"timing": {"min_run_s": random.choice([0, 40])}},
        ]
        with suppress(InputError):
            self.twins.update_settings(**random.choice(changes))

    def settle(self):
        settle(self.twins, self.state)

    def check_rehearsal(self, rehearsed, told):
        """A start may change who is in excess, and so let others take slices back at once."""
        assert told.slices or told.notice or told.status == "queued"

    def check(self):
        super().check()
        self.rules.check_between_commands()
        self.seen += self.rules.seen
        self.rules.seen.clear()


class SharingStory(Sharing, Story):
    pass


class SharingRoleStory(Sharing, RoleStory):
    pass
