"""A plan being put together, from one solution or from several in turn."""

import dataclasses

from msgspec.structs import replace

from rackfit.cluster.plan import Plan, Step
from rackfit.cluster.record import Record
from rackfit.cluster.state import Cluster, State
from rackfit.cluster.summary import slots_by_rack
from rackfit.cluster.transaction import Transaction
from rackfit.heuristics.defrag.naming import name_nodes
from rackfit.heuristics.defrag.ordering import Ordered


@dataclasses.dataclass(frozen=True)
class Draft:
    cluster: Cluster
    size: int  # of a slot
    steps: tuple[Step, ...] = ()
    changed: dict[str, Record] = dataclasses.field(default_factory=dict)  # the steps' jobs, as they are afterwards
    waits_for: tuple[str, ...] = ()
    keeps: frozenset[int] = frozenset()  # racks that take no other job while the plan runs

    def state(self) -> State:
        """A scratch copy of the cluster after the steps so far. The jobs waited for are still there."""
        records = self.cluster.records
        if self.changed:
            records = tuple(self.changed.get(record.id, record) for record in records)
        return State(dataclasses.replace(self.cluster, records=records, applying=None))

    def plus(self, ordered: Ordered) -> "Draft":
        named = name_nodes(ordered, max((step.exchange for step in self.steps), default=0))
        return dataclasses.replace(
            self,
            steps=(*self.steps, *named.steps),
            changed=self.changed | {record.id: record for record in named.records},
            waits_for=(*self.waits_for, *named.waits_for),
            keeps=self.keeps | named.chained_racks,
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
            what_if.put(self.changed.values())
            after = slots()
            what_if.put(replace(start.jobs[job_id], held=None) for job_id in self.waits_for)
            later = slots()
        return Plan(
            steps=list(self.steps),
            slice=self.size,
            slots_before=before,
            slots_after=after,
            cost=self.cost,
            waits_for=list(self.waits_for),
            slots_after_waiting=later,
            keeps=[start.topology.racks[rack].path for rack in sorted(self.keeps)],
        )
