"""The engine's values as JSON's, and back: version 1 of what a journal holds.

Unlike a snapshot file, this is exact and unchecked: nodes go by number, and a job's defaults are already filled in.
Fields are listed here by position, so that a change to a class can't change the format unnoticed.
"""

import json
from collections.abc import Iterable, Mapping
from dataclasses import asdict
from functools import lru_cache
from operator import attrgetter
from typing import Any

import numpy as np

from rackfit.cluster.allocation import Allocation
from rackfit.cluster.arrays import Ints, ranges, run_lengths, run_starts
from rackfit.cluster.job import Spec
from rackfit.cluster.record import Flaps, Gathering, Handover, Record
from rackfit.cluster.settings import Planning, Settings, Spares, Timing
from rackfit.cluster.standbys import Pool, Standby
from rackfit.cluster.topology import Kind, Rack, natural

_SPEC_FIELDS = (
    "nodes", "min_nodes", "slice", "slice_level", "within", "compact", "exclusive", "max_slices_per_rack", "gpu_type",
    "selector", "exclude", "gpus_per_node", "node_gpus", "priority", "preemptible", "grace_s", "borrow", "movable",
    "restart_s", "duration_s", "tenant", "given",
)  # fmt: skip
_SPEC_VALUES = attrgetter(*_SPEC_FIELDS)
_spec_texts: dict[int, tuple[Spec, str]] = {}  # by identity, which the Spec in the entry keeps from being reused

dumps = json.JSONEncoder(separators=(",", ":"), check_circular=False, default=lambda value: value.tolist()).encode


def of_nodes(nodes: Ints) -> Any:
    if len(nodes) <= 64:
        return nodes.tolist()
    starts = run_starts(nodes - np.arange(len(nodes)))
    return {"first": nodes[starts].tolist(), "count": run_lengths(starts, len(nodes)).tolist()}


def nodes(value: Any) -> Ints:
    if type(value) is list:
        return np.array(value, np.intp)
    return ranges(np.array(value["first"], np.intp), np.array(value["count"], np.intp))


def of_allocation(one: Allocation | None) -> Any:
    return one and (of_nodes(one.nodes), one.sizes, one.gpus, one.has_lost)


def allocation(value: Any) -> Allocation:
    numbers, sizes, indices, has_lost = value
    return Allocation(nodes(numbers), tuple(sizes), gpus(indices), has_lost)


def gpus(value: Any) -> Ints | None:
    return None if value is None else np.array(value, np.intp)


def _of_spec(spec: Spec) -> str:
    """As text, so that jobs which ask alike are encoded once and share one Spec again when read."""
    if (known := _spec_texts.get(id(spec))) is None:
        if len(_spec_texts) >= 1024:
            _spec_texts.clear()
        known = _spec_texts[id(spec)] = spec, dumps(_SPEC_VALUES(spec))
    return known[1]


@lru_cache(maxsize=4096)
def _spec(text: str) -> Spec:
    fields = dict(zip(_SPEC_FIELDS, json.loads(text), strict=True))
    fields.update(selector=tuple(map(tuple, fields["selector"])), exclude=tuple(fields["exclude"]))
    # It has no position of its own, so every reader of version 1 can open a journal that holds it.
    return Spec(**fields, may_preempt=fields["given"].get("may_preempt", True))


def of_record(r: Record) -> Any:
    h = r.handover
    notice = h and (h.cause, of_allocation(h.leaving), h.deadline, h.generation, h.by, h.stage, of_allocation(h.target))
    return (
        r.id, _of_spec(r.spec), r.submitted_at, r.order, r.generation, of_allocation(r.held), r.started_at, r.awaiting,
        notice, r.checkpoint_at, r.degraded_until, r.guest, r.preempts, r.shrinks, r.origin, r.moved_at,
    )  # fmt: skip


def record(value: Any) -> Record:
    (
        job_id, spec, submitted_at, order, generation, held, started_at, awaiting,
        notice, checkpoint_at, degraded_until, guest, preempts, shrinks, origin, moved_at,
    ) = value  # fmt: skip
    return Record(
        job_id, _spec(spec), submitted_at, order, generation, held and allocation(held), started_at, awaiting,
        notice and _handover(*notice), checkpoint_at, degraded_until, guest, tuple(preempts), tuple(shrinks),
        origin and tuple(origin), moved_at,
    )  # fmt: skip


def _handover(cause: Any, leaving: Any, deadline: float, generation: int, by: str, stage: Any, target: Any) -> Handover:
    return Handover(
        cause, leaving and allocation(leaving), deadline, generation, by, stage, target and allocation(target)
    )


def of_gathering(one: Gathering | None) -> Any:
    return one and (one.job, of_allocation(one.nodes), one.until)


def gathering(value: Any) -> Gathering | None:
    return None if value is None else Gathering(value[0], allocation(value[1]), value[2])


def of_flaps(by_node: Mapping[str, Flaps | None]) -> Any:
    return {name: one and (one.failed_at, one.returns_at) for name, one in by_node.items()}


def flaps(value: Any) -> dict[str, Any]:
    return {name: one and Flaps(tuple(one[0]), one[1]) for name, one in value.items()}


def of_pools(wanted: Mapping[Pool, int]) -> Any:
    return [(pool.path, pool.gpu_type, pool.nodes, count) for pool, count in wanted.items()]


def pools(value: Any) -> dict[Pool, int]:
    return {Pool(tuple(path), gpu_type, size): count for path, gpu_type, size, count in value}


def of_standbys(held: Iterable[Standby]) -> Any:
    return [(pool.path, pool.gpu_type, pool.nodes, of_nodes(numbers)) for pool, numbers in held]


def standbys(value: Any) -> tuple[Standby, ...]:
    return tuple(Standby(Pool(tuple(path), gpu_type, size), nodes(held)) for path, gpu_type, size, held in value)


def of_settings(one: Settings) -> Any:
    return asdict(one)


def settings(value: Any) -> Settings:
    parts = {"spares": Spares, "timing": Timing, "planning": Planning}
    nested = {name: kind(**value[name]) for name, kind in parts.items()}
    return Settings(**value | nested | {"remedies": tuple(value["remedies"])})


def of_rack(one: Rack) -> Any:
    """Nodes that are all alike have their kind written once."""
    kinds = one.kinds[:1] if one.kinds.count(one.kinds[0]) == len(one.kinds) else one.kinds
    return one.path, one.names, [(kind.gpus, kind.gpu_type, kind.labels) for kind in kinds]


def rack(value: Any) -> Rack:
    path, names, kinds = value
    kinds = tuple(Kind(count, gpu_type, tuple(map(tuple, labels))) for count, gpu_type, labels in kinds)
    return Rack(tuple(map(natural, path)), tuple(path), tuple(names), kinds * (len(names) // len(kinds)))
