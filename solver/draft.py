"""A plan being put together on a scratch state, from one goal or from several in turn."""

import dataclasses
from collections.abc import Callable

from msgspec.structs import replace

from rackfit.cluster.plan import Plan, Step
from rackfit.cluster.record import Record
from rackfit.cluster.state import Cluster, State
from rackfit.cluster.summary import slots_by_rack
from rackfit.cluster.transaction import Transaction
from rackfit.heuristics.defrag.board import Board, Outcome
from rackfit.heuristics.defrag.naming import name_nodes
from rackfit.heuristics.defrag.options import Options
from rackfit.heuristics.defrag.scene import Scene
from rackfit.solver.effort import Effort
from rackfit.solver.result import Result


@dataclasses.dataclass
class Draft:
    cluster: Cluster
    size: int
    assume_movable: bool = False
    steps: list[Step] = dataclasses.field(default_factory=list)
    moved: dict[str, Record] = dataclasses.field(default_factory=dict)  # as they are afterwards
    waits_for: dict[str, None] = dataclasses.field(default_factory=dict)

    def state(self) -> State:
        """The cluster after the steps so far. The jobs waited for are still there."""
        records = self.cluster.records
        if self.moved:
            records = tuple(self.moved.get(record.id, record) for record in records)
        return State(dataclasses.replace(self.cluster, records=records, applying=None))

    def scene(self, state: State, pinned: set[str] | None = None) -> Scene:
        return Scene(state, assume_movable=self.assume_movable, pinned=self.moved.keys() | (pinned or set()))

    def plus(self, scene: Scene, outcome: Outcome) -> "Draft":
        waits = dict.fromkeys(scene.records[piece.job].id for piece in outcome.waits)
        return self.with_steps(name_nodes(scene, outcome), waits)

    def with_steps(self, named: list[tuple[Step, Record]], waits: dict[str, None] | None = None) -> "Draft":
        return dataclasses.replace(
            self,
            steps=self.steps + [step for step, _ in named],
            moved=self.moved | {record.id: record for _, record in named},
            waits_for=self.waits_for | (waits or {}),
        )

    @property
    def cost(self) -> float:
        return sum(step.cost for step in self.steps)

    def plan(self, start: State) -> Plan:
        """`start` is the state before any step."""

        def slots() -> int:
            return int(slots_by_rack(start, self.size).sum())

        with Transaction(start) as what_if:
            before = slots()
            what_if.put(self.moved.values())
            after = slots()
            what_if.put(replace(start.jobs[job_id], held=None) for job_id in self.waits_for)
            later = slots()
        return Plan(
            steps=self.steps,
            slice=self.size,
            slots_before=before,
            slots_after=after,
            cost=self.cost,
            waits_for=list(self.waits_for),
            slots_after_waiting=later,
        )


def optimize(options: Options, start: Board, effort: Effort, report: Callable[[Result], None]) -> Result:
    """The best that can be found from a greedy start."""
    first = Result(start.outcome())
    if first.outcome.progress == options.goal.full and not first.outcome.moves:
        return first._replace(bound=first.outcome.cost)
    if effort.spent:
        return first
    from rackfit.solver import chains, search

    small = chains.suits(options)
    best = first._replace(bound=first.outcome.cost if options.complete else None)
    if any(option.pieces for option in options.all):
        best = search.improve(options, start, effort.share(0.5) if small else effort, report)
    return chains.ChainModel(options).solve(best, effort) if small and not effort.spent else best
