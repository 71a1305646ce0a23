"""The engine with tenants, fair shares and reservations, beside the same jobs and calls without them."""

from collections import Counter
from dataclasses import dataclass, field
from itertools import count
from random import Random

from clusters import RACKS, SIZE
from harness import Case, Timing, at_most, duration, heading, measure, row
from mode import QUICK
from trial import started
from worst_day_clusters import GPUS_PER_NODE, SLICE, document_of

from rackfit.cluster import Job, generate
from rackfit.cluster.formats.snapshot_reader import read_snapshot
from rackfit.cluster.reservations import Reservation
from rackfit.engine import Engine
from rackfit.engine.api import answer_all_notices

DIVISIONS, RESERVATIONS, QUEUED = (1, 10, 1000) if QUICK else (10, 100, 10_000)
TEAMS = [f"d{division}-g{group}-t{team}" for division in range(DIVISIONS) for group in range(9) for team in range(10)]
DEMAND = [Random(team).lognormvariate(0, 0.7) for team in TEAMS]  # some teams ask for ten times what others do
SCARCE_RACKS = RACKS // 50  # the last ones
HOUR_S, URGENT = 3600, 9


def some_terms(random: Random) -> dict:
    """A quarter of the jobs don't say how long they run."""
    hours = random.choice([None, 2, 12, 72])
    return {"tenant": random.choices(TEAMS, DEMAND)[0]} | ({"duration_s": hours * HOUR_S} if hours else {})


def tenants_for(jobs: list[dict]) -> dict[str, dict]:
    """Three deep. Two teams in five are over their quota, and one in ten is at its limit. Quotas add up to the use."""
    random, used, tenants = Random(1), Counter(), {}
    for job in jobs:
        used[job["tenant"]] += job["nodes"] * GPUS_PER_NODE
    for team in TEAMS:
        quota = max(round(used[team] * random.uniform(0.7, 1.45) / 1.075), SLICE * GPUS_PER_NODE)
        limit = {"limit_gpus": max(quota, used[team])} if random.random() < 0.1 else {}
        group = team.rpartition("-")[0]
        division = group.rpartition("-")[0]
        tenants[team] = {"parent": group, "quota_gpus": quota, "weight": random.choice([1, 1, 2, 4])} | limit
        tenants.setdefault(group, {"parent": division, "quota_gpus": 0})["quota_gpus"] += quota
        tenants.setdefault(division, {"quota_gpus": 0})["quota_gpus"] += quota
    return tenants


def reservations() -> list[Reservation]:
    """Half are maintenance of four racks, and half are a team's four slices. Three in ten have begun."""
    random, made = Random(2), []
    firsts = random.sample(range(0, RACKS - SCARCE_RACKS - 4, 4), RESERVATIONS)
    for i, first in enumerate(firsts):
        start = 0 if i % 10 < 3 else random.uniform(6, 96) * HOUR_S
        what = (
            {"names": f"r[{first}-{first + 3}]n[00-17]"}
            if i < RESERVATIONS // 2
            else {"tenant": random.choice(TEAMS), "shape": {"nodes": 4 * SLICE, "within": "block"}}
        )
        made.append(Reservation(id=f"reservation{i}", start=start, end=start + 24 * HOUR_S, **what))
    return made


@dataclass
class Side:
    """One engine, and its callers. Both sides of a comparison draw the same jobs."""

    engine: Engine
    random: Random = field(default_factory=lambda: Random(3))
    ids: count = field(default_factory=count)
    seen: Counter = field(default_factory=Counter)

    def new_job(self, **fields) -> Job:
        return Job(id=f"new{next(self.ids)}", **{"nodes": SLICE, "priority": 1} | some_terms(self.random) | fields)

    def usual_job(self, **fields) -> Job:
        size = self.random.choice([1, 2, 4, 8, SLICE, SLICE, 2 * SLICE])
        return self.new_job(nodes=size, priority=self.random.randint(0, 2), **fields)

    def note(self, call: str, outcome: str) -> None:
        self.seen[call, outcome] += 1
        answer_all_notices(self.engine)

    def placing(self, call: str, new_job, rounds: int, *, stays: bool = False) -> Case:
        def after(job):
            self.note(call, job.status)
            if not stays:
                self.engine.release(job.id)
                answer_all_notices(self.engine)

        return Case(lambda job: self.engine.place(job, queue=True), rounds, after, new_job)

    def releasing(self, rounds: int) -> Case:
        """A running job ends, and whoever can then start does."""
        jobs, waiting = self.engine.view.state.jobs, [0]
        ids = [job_id for job_id in jobs if job_id.startswith("job")]
        Random(4).shuffle(ids)

        def before():
            while not jobs[job_id := ids.pop()].held:
                pass
            waiting[0] = self.engine.view.queued
            return job_id

        def after(_):
            self.note("release", "some start" if self.engine.view.queued < waiting[0] else "none starts")

        return Case(self.engine.release, rounds, after, before)

    def changing_a_quota(self, tenants: dict[str, dict], rounds: int) -> Case:
        """A team's quota is halved, and at the next round put back."""
        changes = []

        def before():
            if not changes:
                its = tenants[team := self.random.choice(TEAMS)]
                changes.extend([{team: its}, {team: its | {"quota_gpus": its["quota_gpus"] // 2}}])
            return changes.pop()

        def run(change):
            self.engine.update_settings(tenants=change)

        return Case(run, rounds, lambda _: answer_all_notices(self.engine), before)

    def ageing(self, rounds: int) -> Case:
        engine = self.engine
        return Case(lambda: engine.advance(engine.now + 300), rounds, lambda _: answer_all_notices(engine))

    def outcomes(self, call: str) -> str:
        seen = {outcome: times for (which, outcome), times in sorted(self.seen.items()) if which == call}
        return ", ".join(f"{times / sum(seen.values()):.0%} {outcome}" for outcome, times in seen.items())


def sides(fill: float) -> tuple[Side, Side, dict[str, dict]]:
    """Without and with sharing, and the tenants. Unless the fleet is full, the queue waits for scarce nodes."""
    document, random = document_of(generate(RACKS, fill=fill)), Random(0)
    for job in document["jobs"]:
        job |= some_terms(random)
    for entry in document["nodes"][-SCARCE_RACKS:]:
        entry["labels"] = {"scarce": "yes"}
    tenants = tenants_for(document["jobs"])
    sharing = {"tenants": tenants, "fair_share": {"half_life_s": 7 * 24 * HOUR_S}}
    plain, shared = (Side(started(read_snapshot(document | more))) for more in ({}, sharing))
    for reservation in reservations():
        shared.engine.create_reservation(reservation)
    for side in (plain, shared):
        engine, selector = side.engine, {"selector": {"scarce": "yes"}} if fill < 1 else {}
        engine.advance(HOUR_S)  # so that tenants have had use, and are ranked by it
        answer_all_notices(engine)
        while (lacking := QUEUED - engine.view.queued) > 0:
            engine.place_batch([side.usual_job(**selector) for _ in range(min(lacking, 500))], queue=True)
            answer_all_notices(engine)
        side.random = Random(5)
    return plain, shared, tenants


def calls(side: Side, fill: float) -> dict[str, tuple[str, Case]]:
    """By title: the name under which its outcomes are counted, and the case."""
    if fill < 1:
        places = {"`Place` of one slice": ("slice", side.placing("slice", side.new_job, 1000))}
    else:
        places = {
            "`Place` of a usual job": ("usual", side.placing("usual", side.usual_job, 1000, stays=True)),
            "`Place` of an urgent slice": (
                "urgent",
                side.placing("urgent", lambda: side.new_job(priority=URGENT), 300),
            ),
        }
    return places | {"`Release`": ("release", side.releasing(1000))}


def compare(title: str, shared: Timing, plain: Timing) -> None:
    at_most(title, shared, "without", plain, 3)
    ratio = shared.slowest / plain.slowest
    beside = f"without, {duration(plain.slowest)}"
    row("the slowest of those", duration(shared.slowest), beside, f"{ratio:.1f}×", "≤ 3×", ratio <= 3)


def run() -> None:
    heading(f"Sharing, on {SIZE} with {100 * DIVISIONS:,} tenants, {RESERVATIONS} reservations and {QUEUED:,} queued")
    notes, one_slice = [], None
    for fleet, fill in {"70% full": 0.7, "full": 1}.items():
        plain, shared, tenants = sides(fill)
        without, with_sharing = calls(plain, fill), calls(shared, fill)
        cases = [case for title in without for _, case in (without[title], with_sharing[title])]
        *timings, quota, ageing = measure(*cases, shared.changing_a_quota(tenants, 200), shared.ageing(10))
        one_slice = one_slice or timings[0]
        for (title, (call, _)), baseline, timing in zip(without.items(), timings[::2], timings[1::2], strict=True):
            compare(f"{title}, {fleet}", timing, baseline)
            notes.append(f"- {title}, {fleet}: {shared.outcomes(call)}; without: {plain.outcomes(call)}.")
        title = f"changing a quota, {fleet} (slowest {duration(quota.slowest)})"
        at_most(title, quota, "one slice without sharing, 70% full", one_slice, 100)
        row(f"ranking the tenants afresh, as every 5 minutes, {fleet}", ageing)
        teams = [tenant for tenant in shared.engine.tenants() if tenant.name in TEAMS]
        over = sum(team.gpus > tenants[team.name]["quota_gpus"] for team in teams)
        queued = f"{shared.engine.view.queued:,} jobs are queued; without: {plain.engine.view.queued:,}"
        notes.append(f"- Afterwards, {fleet}: {over} of {len(teams)} teams are over their quota, and {queued}.")
    print("", *notes, sep="\n")
