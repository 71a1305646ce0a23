"""Plans on a crowded fleet, where room must be made for the jobs that make room; and what planning adds to goodput."""

import dataclasses
from collections import Counter
from random import Random

import numpy as np
from clusters import RACKS, SIZE
from harness import duration, heading, row
from mode import QUICK, rounds
from planning import solved
from scipy.optimize import LinearConstraint, milp

from rackfit.cluster import Cluster, Job, generate
from rackfit.cluster.allocation import Allocation
from rackfit.cluster.job import Specs
from rackfit.cluster.record import Record
from rackfit.cluster.state import State
from rackfit.engine import Engine
from rackfit.engine.answers import names_of
from rackfit.heuristics.steps import rehearse
from rackfit.sim import Scenario, simulate
from rackfit.sim.comparisons import interval
from rackfit.solver import defrag

WIDTH, SLOT = 18, 16
SIZES = {"3 to 12": (3, 4, 5, 6, 8, 10, 12), "2, 4, 8 or 12": (2, 4, 8, 12)}


def crowded(racks: int, sizes: tuple[int, ...], seed: int = 0) -> Cluster:
    """Each rack takes jobs until no size fits. Then random ones end, down to 95% full. 8% are unmovable."""
    random, cluster, slices = Random(seed), generate(racks), []
    for rack in range(racks):
        used = 0
        while fitting := [size for size in sizes if used + size <= WIDTH]:
            slices.append((rack * WIDTH + used, size := random.choice(fitting)))
            used += size
    random.shuffle(slices)
    in_use = sum(size for _, size in slices)
    while in_use > 0.95 * racks * WIDTH:
        in_use -= slices.pop()[1]
    specs, records = Specs(cluster.topology, cluster.settings), []
    for i, (first, size) in enumerate(sorted(slices)):
        job = Job(id=f"job{i}", nodes=size, movable=random.random() >= 0.08, restart_s=random.randint(30, 900))
        held = Allocation(first + np.arange(size), (size,))
        records.append(Record(id=job.id, spec=specs.of(job), submitted_at=0.0, order=i + 1, held=held, started_at=0.0))
    return dataclasses.replace(cluster, records=tuple(records))


def most_slots(cluster: Cluster) -> int:
    """Of any rearrangement: the movable jobs are packed afresh around the others, by an arc flow of its own."""
    room, jobs = [WIDTH] * len(cluster.topology.racks), Counter[int]()
    for record in cluster.records:
        if record.spec.movable:
            jobs[record.spec.nodes] += 1
        else:
            room[record.held.nodes[0] // WIDTH] -= record.spec.nodes
    arcs = np.array([(left, size) for size in (*jobs, SLOT) for left in range(size, WIDTH + 1)])
    left, size = arcs.T
    rooms = np.arange(WIDTH + 1)[:, None]
    passes_on = LinearConstraint(
        (left == rooms) * 1 - (left - size == rooms), ub=np.bincount(room, minlength=WIDTH + 1)
    )
    all_packed = LinearConstraint(size == np.array(list(jobs))[:, None], lb=list(jobs.values()))
    return round(-milp(-1.0 * (size == SLOT), constraints=[passes_on, all_packed], integrality=1).fun)


def _crowded_plans() -> None:
    for name, racks, time_limit_s, most in (("256 racks", 256, 10, 0.01), (SIZE, RACKS, rounds(60), 0.03)):
        for jobs, sizes in SIZES.items():
            cluster = crowded(racks, sizes)
            slots, greedy = most_slots(cluster) * 9 // 10, defrag(cluster, time_limit_s=0).slots_after
            for exchanges in (True, False):
                plan, seconds, peak = solved(cluster, slots, time_limit_s, exchanges=exchanges)
                rehearse(State(cluster), plan)
                gap = plan.cost / plan.bound - 1 if plan.bound else np.inf
                together = Counter(step.exchange for step in plan.steps if step.exchange)
                in_exchanges = f"; {together.total():,} in exchanges of up to {max(together.values(), default=0):,}"
                row(
                    f"{slots:,} slots, {name}, jobs of {jobs}, {'with exchanges' if exchanges else 'chains alone'}",
                    f"{duration(seconds)}, {peak:,.0f} MB",
                    f"the greedy plan: {greedy:,} slots",
                    f"{plan.slots_after:,} slots, {gap:.2%} over the bound, {len(plan.steps):,} steps"
                    + (in_exchanges if together else ""),
                    f"≤ {most:.0%} in {time_limit_s} s" if exchanges else "",
                    (plan.reached and gap <= most and seconds <= time_limit_s and peak < 2000) if exchanges else None,
                )


def _four_blocks(seed: int) -> Engine:
    """Filled with small jobs and gangs `within` a block, of which random ones then end, down to 70% full."""
    random, engine = Random(seed), Engine(generate(64, racks_per_block=16))
    for i in range(400):
        shape = {"nodes": SLOT * random.randint(1, 4), "within": "block"}
        shape = shape if random.random() < 0.15 else {"nodes": random.randint(1, 12)}
        if engine.place(Job(id=f"job{i}", movable=True, restart_s=random.randint(30, 900), **shape)).status != "placed":
            engine.release(f"job{i}")
    running = random.sample(engine.snapshot().records, len(engine.snapshot().records))
    while sum(record.spec.nodes for record in running) > 0.7 * 64 * WIDTH:
        engine.release(running.pop().id)
    return engine


def _fit_afresh(cluster: Cluster) -> bool:
    """Whether all the jobs fit on the three other blocks, emptied, when the largest are placed first."""
    engine = Engine(generate(48, racks_per_block=16))
    for record in sorted(cluster.records, key=lambda record: -record.spec.nodes):
        job = Job(id=record.id, nodes=record.spec.nodes, within="block" if record.spec.within >= 0 else None)
        if engine.place(job).status != "placed":
            return False
    return True


def _draining() -> None:
    afresh, planned, worst_gap = set(), set(), 0.0
    for seed in range(trials := rounds(16)):
        engine = _four_blocks(seed)
        topology = engine.snapshot().topology
        engine.report_nodes(drained=names_of(topology, topology.nodes_in(np.arange(16) + seed % 4 * 16)))
        cluster = engine.snapshot()
        plan = defrag(cluster, empty_drained=True, time_limit_s=10)
        rehearse(State(cluster), plan)
        afresh |= {seed} if _fit_afresh(cluster) else set()
        if plan.reached:
            planned.add(seed)
            worst_gap = max(worst_gap, plan.cost / plan.bound - 1 if plan.bound else np.inf)
    row(
        "draining one block of four, 70% full, chains alone",
        f"{len(planned)} of {trials} succeed",
        f"placing every job afresh: {len(afresh)}",
        f"at most {worst_gap:.1%} over the bound",
        "whenever that does",
        afresh <= planned,
    )


def _goodput() -> None:
    cluster = generate(128, racks_per_block=32)
    for lending in (True, False):
        gains = []
        for seed in range(2 if QUICK else 8):
            scenario = Scenario(jobs="blocks", lending=lending, seed=seed, warmup_days=3, days=5)
            with_plans, without = (simulate(cluster, dataclasses.replace(scenario, defrag=on)) for on in (True, False))
            gains.append(100 * (with_plans.goodput - with_plans.lent - (without.goodput - without.lent)))
        mean, half = interval(gains)
        row(
            f"ordinary jobs' goodput, {'with' if lending else 'without'} lending",
            f"{len(gains)} seeds",
            "no planner, on the same seeds",
            f"{mean:+.1f} ± {half:.1f} points",
            "≥ 2 points" if lending else "",
            mean >= 2 if lending else None,
        )


def run() -> None:
    heading("A crowded fleet")
    _crowded_plans()
    _draining()
    _goodput()
