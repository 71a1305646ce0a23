"""The jobs of a snapshot. What runs is a fact, so only the impossible is refused, not what breaks a policy.

The topology has just been read, so a node's id is also its place.
"""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from operator import sub
from typing import Any

import numpy as np
from msgspec.structs import replace

from rackfit.cluster import checks, hostlist
from rackfit.cluster.allocation import LOST, NO_GPU, Allocation, in_role_order
from rackfit.cluster.arrays import Int64s, Ints
from rackfit.cluster.errors import InputError, inside, quote
from rackfit.cluster.formats.schema import KnownJob, NoticeEntry
from rackfit.cluster.formats.snapshot_ranks import check_roles, read_ranks
from rackfit.cluster.job import FIELDS, Job, Spec, Specs
from rackfit.cluster.limits import MAX_DEADLINE, MAX_GPUS_PER_NODE, MAX_JOBS, MAX_PODS_PER_NODE, MAX_RANGE_NAMES
from rackfit.cluster.moves import claims_ahead, inheritances
from rackfit.cluster.record import Handover, Record
from rackfit.cluster.resources import asked_of_a_node
from rackfit.cluster.roles import RoleSpec, removed_role
from rackfit.cluster.settings import Settings
from rackfit.cluster.topology import Topology

_JOB_KEYS = frozenset(("id", *FIELDS))
_NOT_WITH_ROLES = frozenset(("slices", "nodes", "moves_to", "gpu_indices", "lost_ranks"))


def read_jobs(entries: Sequence[KnownJob], topology: Topology, settings: Settings, now: float) -> tuple[Record, ...]:
    """In order of age."""
    if len(entries) > MAX_JOBS:
        raise InputError(f"there are {len(entries):,} jobs; the limit is {MAX_JOBS:,}", "jobs")
    reader = _Reader(topology, settings, now, entries)
    # Jobs that name their GPUs go first, so that the others can be given those that are left.
    by_index = {}
    for i in sorted(range(len(entries)), key=lambda i: not _names_its_gpus(entries[i])):
        with inside("", "jobs", i):
            by_index[i] = reader.record(i)
    reader.claim_for_exchanges(by_index)
    records = sorted((by_index[i] for i in range(len(entries))), key=lambda record: record.submitted_at)
    return tuple(reader.finished(record, order + 1) for order, record in enumerate(records))


def _names_its_gpus(entry: KnownJob) -> bool:
    return "gpu_indices" in entry or any("gpu_indices" in run for run in entry.get("ranks", ()))


class _Owners:
    """Who has what, among the jobs that stay or among those that have notice."""

    def __init__(self, topology: Topology, entries: Sequence[KnownJob]) -> None:
        self.topology, self.entries = topology, entries
        self.of_gpus: Ints = np.zeros((topology.size, topology.most_gpus), np.int32)  # 1 + the index of the entry
        self.pods: Ints = np.zeros(topology.size, np.int32)  # by node: those that take resources

    def claim(self, index: int, spec: Spec, allocation: Allocation, *, counts_pods: bool = True) -> None:
        names, present = self.topology.names, allocation.present()
        nodes, gpus = _cells(present)
        if np.count_nonzero(owners := self.of_gpus[nodes, gpus]):
            clash = tuple(np.argwhere(owners)[0])
            gpu = "" if present.gpus is None else f"GPU {gpus[clash[0]]} of "
            other = self.entries[owners[clash] - 1]["id"]
            raise InputError(f"{gpu}node {quote(names[nodes[clash[0]]])} is in job {quote(other)} too")
        self.of_gpus[nodes, gpus] = index + 1
        if spec.takes_resources and counts_pods:
            np.add.at(self.pods, present.nodes, 1)
            if len(full := present.nodes[self.pods[present.nodes] > MAX_PODS_PER_NODE]):
                raise InputError(
                    f"node {quote(names[full[0]])} has over {MAX_PODS_PER_NODE:,} pods, which is the limit"
                )


class _Reader:
    def __init__(self, topology: Topology, settings: Settings, now: float, entries: Sequence[KnownJob]) -> None:
        self.topology, self.now, self.entries = topology, now, entries
        self.specs = Specs(topology, settings)
        self.ids: set[str] = set()
        self.held, self.leaving = _Owners(topology, entries), _Owners(topology, entries)
        self.racks_left: dict[int, list[tuple[str, bool]]] = {}  # who has notice there, and whether it is exclusive

    def record(self, index: int) -> Record:
        entry: dict[str, Any] = dict(self.entries[index])
        fields = {key: value for key, value in entry.items() if key in _JOB_KEYS}
        if "slices" in entry and entry.keys().isdisjoint(("nodes", "gpus", "roles")):
            with inside(f"job {quote(entry['id'])}"):
                fields["nodes"] = sum(map(hostlist.count, entry["slices"]))
        spec = self.specs.of(Job(**fields), stored=True)
        with inside(f"job {quote(entry['id'])}"):
            if entry["id"] in self.ids:
                raise InputError("another job has this id", "id")
            self.ids.add(entry["id"])
            for field in ("submitted_at", "started_at", "checkpoint_at"):
                if field in entry:
                    checks.seconds(field, entry[field])
            checks.seconds("degraded_until", entry.get("degraded_until", 0), MAX_DEADLINE)
            held = handover = None
            _check_keys(spec, entry)
            if entry.get("ranks"):
                held = in_role_order(
                    spec.roles, read_ranks(self.topology, spec.roles, entry["ranks"], self.held.of_gpus)
                )
                check_roles(self.topology, spec.roles, held)
                with inside("", "ranks"):
                    self.held.claim(index, spec, held)
            elif entry.get("slices"):
                with inside("", "slices"):
                    held = self._allocation(
                        spec, entry["slices"], entry.get("gpu_indices"), entry.get("lost_ranks", [])
                    )
                    if spec.slice == 1:  # slices of one node may be written together
                        held = replace(held, sizes=(1,) * len(held.nodes))
                    self._check_shape(spec, held)
                    self.held.claim(index, spec, held)
            if "notice" in entry:
                with inside("notice", "notice"):
                    handover = self._handover(index, spec, held, entry["notice"])
            generation = checks.whole("generation", entry.get("generation", 0), 0, 2**62)
        return Record(
            id=entry["id"],
            spec=spec,
            submitted_at=entry.get("submitted_at", entry.get("started_at", self.now)),
            generation=max(generation, handover.generation if handover else 0),
            held=held,
            started_at=entry.get("started_at"),
            awaiting=entry.get("awaiting", False),
            handover=handover,
            checkpoint_at=entry.get("checkpoint_at"),
            degraded_until=entry.get("degraded_until") if held else None,
            backfilled=entry.get("guest", False),
            preempts=tuple(entry.get("preempts", ())),
            shrinks=tuple(entry.get("shrinks", ())),
            origin=entry.get("submitted_as"),
            moved_at=entry.get("moved_at"),
            evicted_from=entry.get("evicted_from", ""),
            most_shut_gpus=entry.get("most_shut_gpus", 0),
        )

    def claim_for_exchanges(self, records: dict[int, Record]) -> None:
        """What a member claims ahead depends on the others. `records` are by index, and are changed in place."""
        exchanges = defaultdict[int, list[tuple[int, Allocation, Allocation, Handover]]](list)
        for index, record in records.items():
            if record.held and (step := record.handover) and step.target and step.exchange:
                exchanges[step.exchange].append((index, record.held, step.target, step))
        afterwards = _Owners(self.topology, self.entries) if exchanges else self.held
        for members in exchanges.values():
            inherited = inheritances(self.topology, (one[1] for one in members), (one[2] for one in members))
            for (index, held, target, step), inherits in zip(members, inherited, strict=True):
                record, step = records[index], replace(step, inherits=inherits)
                with inside("", "jobs", index), inside(f"job {quote(record.id)}"), inside("notice", "notice"):
                    afterwards.claim(index, record.spec, target)
                    self.held.claim(index, record.spec, claims_ahead(self.topology, held, step), counts_pods=False)
                records[index] = replace(record, handover=step)

    def finished(self, record: Record, order: int) -> Record:
        """With what depends on the other jobs: whether some of its nodes are only promised."""
        awaiting, started_at = False, record.started_at
        if record.held and self.racks_left:
            held = record.held.present()
            racks = set(self.topology.rack_of[held.nodes].tolist())
            leavers = (leaver for rack in racks for leaver in self.racks_left.get(rack, ()))
            awaiting = bool(self.leaving.of_gpus[_cells(held)].any()) or any(
                job_id != record.id and (exclusive or record.spec.exclusive) for job_id, exclusive in leavers
            )
            # An overdrawn resource does not show who was promised it, so there the file's word counts.
            awaiting |= record.awaiting and record.spec.takes_resources and bool(self.leaving.pods[held.nodes].any())
        if not record.held and not record.handover:
            started_at = None
        elif started_at is None and (record.handover or not awaiting):
            started_at = self.now
        return replace(record, order=order, awaiting=awaiting, started_at=started_at)

    def _allocation(
        self,
        spec: Spec,
        slices: list[list[str]],
        indices: list[list[int]] | None,
        lost: Sequence[int] = (),
        *,
        repeats: bool = False,
    ) -> Allocation:
        """`repeats` is for a notice, which may name two shares of one node."""
        topology = self.topology
        names: list[str] = []
        ends = []
        for one in slices:
            names += hostlist.expand(one)
            ends.append(len(names))
            if len(names) > topology.size * topology.most_gpus + len(lost) + MAX_RANGE_NAMES:
                raise InputError("it lists more nodes than the cluster has")
        numbers = list(map(topology.ids.id_of.get, names))
        for rank in lost:
            numbers[checks.whole("lost_ranks", rank, 0, len(names) - 1)] = LOST
        if None in numbers:
            raise InputError(f"there is no node {quote(names[numbers.index(None)])}")
        if not (repeats and spec.gpus_per_node) and len(set(numbers) - {LOST}) < len(numbers) - len(set(lost)):
            twice = Counter(name for name, number in zip(names, numbers, strict=True) if number != LOST).most_common(1)[
                0
            ][0]
            raise InputError(f"node {quote(twice)} is listed twice")
        nodes = np.array(numbers, np.intp)
        allocation = Allocation(nodes, tuple(map(sub, ends, [0, *ends])), None, bool(lost))
        if not spec.gpus_per_node:
            if indices is not None:
                raise InputError("gpu_indices is only for a job with gpus_per_node")
            if topology.hardware.total() < topology.size:
                for node in allocation.present().nodes.tolist():
                    if not topology.gpus[node]:
                        raise InputError(f"node {quote(topology.names[node])} has no GPUs, so only a role can use it")
            return allocation
        return replace(allocation, gpus=self._gpus(spec.gpus_per_node, nodes.tolist(), indices))

    def _gpus(self, share: int, nodes: list[int], indices: list[list[int]] | None) -> Int64s:
        topology = self.topology
        if indices is not None and len(indices) != len(nodes):
            raise InputError(f"gpu_indices must have one list for each of its {len(nodes)} nodes")
        rows = []
        for rank, node in enumerate(nodes):
            gpus = range(share if node == LOST else topology.gpus[node])
            if indices is None:  # the free ones first: if they are too few, the clash is reported as any other
                row = sorted(sorted(gpus, key=lambda gpu: node != LOST and self.held.of_gpus[node, gpu] != 0)[:share])
            else:
                row = indices[rank]
            if len(row) != share or (node != LOST and len(set(row).intersection(gpus)) != share):
                raise InputError(
                    f"it needs {share} distinct GPUs of the {len(gpus)} on {topology.names[node]}, not {row}"
                )
            rows.append(list(gpus) if node == LOST else row)
        return np.array(rows, np.intp).reshape(len(nodes), share)

    def _check_shape(self, spec: Spec, held: Allocation) -> None:
        topology = self.topology
        if not spec.min_nodes <= len(held.nodes) <= spec.nodes:
            wanted = f"{spec.min_nodes} to {spec.nodes}" if spec.elastic else spec.nodes
            raise InputError(f"its slices have {len(held.nodes)} nodes, but it asks for {wanted}")
        start = 0
        for index, size in enumerate(held.sizes):
            if not size or (size != spec.slice and ("slice" in spec.given or spec.elastic)):
                raise InputError(f"slice {index} has {size} nodes, but slice is {spec.slice}", index)
            nodes = [node for node in held.nodes[start : start + size].tolist() if node != LOST]
            first, last = (topology.path_of(min(nodes)), topology.path_of(max(nodes))) if nodes else ((), ())
            if first is not last and first[: spec.slice_level + 1] != last[: spec.slice_level + 1]:
                level, one, other = topology.levels[spec.slice_level], "/".join(first), "/".join(last)
                raise InputError(f"slice {index} is in both {one} and {other}, but must sit in one {level}", index)
            start += size

    def _handover(self, index: int, spec: Spec, held: Allocation | None, notice: NoticeEntry) -> Handover:
        leaving = target = None
        _check_keys(spec, notice)
        removed = _removed_roles(spec, notice)
        if "moves_to" in notice or "moves_to_ranks" in notice:
            target = self._target(spec, held, notice)
        elif stray := sorted(notice.keys() & {"exchange", "answered"}):
            raise InputError(f"{stray[0]} is only for a step of a plan", stray[0])
        else:
            if spec.roles:
                leaving = read_ranks(
                    self.topology, spec.roles + removed, notice.get("ranks", []), self.held.of_gpus
                ).present()
            else:
                leaving = self._allocation(spec, [notice.get("nodes", [])], notice.get("gpu_indices"), repeats=True)
            self.leaving.claim(index, spec, leaving)
            for rack in set(self.topology.rack_of[leaving.nodes].tolist()):
                self.racks_left.setdefault(rack, []).append((self.entries[index]["id"], spec.exclusive))
        deadline = checks.seconds("deadline", notice["deadline"], MAX_DEADLINE)
        generation = checks.whole("generation", notice.get("generation", 0), 0, 2**62)
        by, stage = notice.get("by", ""), notice.get("stage", "grace")
        handover = Handover(
            cause=notice["cause"],
            deadline=deadline,
            leaving=leaving,
            generation=generation,
            by=by,
            stage=stage,
            target=target,
            exchange=checks.whole("exchange", notice.get("exchange", 0), 0, 2**63 - 1),
            answered=notice.get("answered", False),
            removed_roles=removed,
        )
        if held and target and not handover.exchange:
            if handover.answered:
                raise InputError("answered is only for a step in an exchange", "answered")
            self.held.claim(index, spec, claims_ahead(self.topology, held, handover), counts_pods=False)
        return handover

    def _target(self, spec: Spec, held: Allocation | None, notice: NoticeEntry) -> Allocation:
        if not spec.roles:
            target = self._allocation(spec, notice["moves_to"], notice.get("gpu_indices"))
            if not held or target.sizes != held.sizes:
                raise InputError("moves_to must have slices of the same sizes as the job's")
            self._check_shape(spec, target)
            return target
        with inside("moves_to_ranks", "moves_to_ranks"):
            pods = read_ranks(self.topology, spec.roles, notice["moves_to_ranks"], self.held.of_gpus)
            target = in_role_order(spec.roles, pods)
            if not held or target.has_lost or not np.array_equal(np.asarray(target.roles), np.asarray(held.roles)):
                raise InputError("it must give a node to each of the job's pods")
            check_roles(self.topology, spec.roles, target)
        return target


def _removed_roles(spec: Spec, notice: NoticeEntry) -> tuple[RoleSpec, ...]:
    entries, roles = notice.get("removed_roles", []), {role.name: role for role in spec.roles}
    if entries and "moves_to_ranks" in notice:
        raise InputError("removed_roles is not for a step of a plan", "removed_roles")
    for i, entry in enumerate(entries):
        with inside(f"removed_roles[{i}]", "removed_roles", i):
            if (name := checks.name("name", entry["name"])) in roles:
                raise InputError("name: two roles have this name", "name")
            gpus = checks.whole("gpus", entry["gpus"], 0, MAX_GPUS_PER_NODE)
            roles[name] = removed_role(name, gpus, asked_of_a_node(entry.get("resources", {})))
    return tuple(roles.values())[len(spec.roles) :]


def _check_keys(spec: Spec, entry: Mapping[str, object]) -> None:
    """Of a job or of its notice."""
    if spec.roles and (stray := sorted(_NOT_WITH_ROLES.intersection(entry))):
        raise InputError(
            f"a job with roles has no {stray[0]}. Say where its pods are in ranks, as in "
            f"ranks: [{{role: {spec.roles[0].name}, nodes: HOSTLIST}}]",
            stray[0],
        )
    if not spec.roles and (stray := sorted(entry.keys() & {"ranks", "moves_to_ranks", "removed_roles"})):
        raise InputError(f"{stray[0]} is only for a job with roles", stray[0])


def _cells(allocation: Allocation) -> tuple[Int64s, Any]:
    """An index to an allocation's GPUs in an array by node and GPU."""
    if allocation.gpus is None:
        return allocation.nodes, slice(None)
    ranks, columns = (allocation.gpus != NO_GPU).nonzero()
    return allocation.nodes[ranks], allocation.gpus[ranks, columns]
