"""From a gang's pods and their annotations to its size, its ranks and a rackfit job."""

import dataclasses
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

from rackfit.cluster import InputError, Job, checks
from rackfit.cluster.errors import inside, quote, suggest
from rackfit.cluster.formats.node_labels import levels_by_label
from rackfit.cluster.limits import MAX_NODES
from rackfit.cluster.racks import natural
from rackfit.service.kube.fleet import GPUS_LABEL
from rackfit.service.kube.objects import KUEUE, NODE, RANK, RELEASED_AT, BatchJob, Pod

_HOSTNAME = "kubernetes.io/hostname"
_REQUIRED, _PREFERRED, _UNCONSTRAINED = (
    f"{KUEUE}podset-{how}-topology" for how in ("required", "preferred", "unconstrained")
)
_SLICE_LEVEL, _SLICE_SIZE = f"{KUEUE}podset-slice-required-topology", f"{KUEUE}podset-slice-size"
_TOTAL = f"{KUEUE}pod-group-total-count"
_UNSUPPORTED = {
    f"{KUEUE}podset-group-name": "leader groups are not supported. Make the leader rank 0 of one gang.",
    f"{_SLICE_LEVEL}-constraints": f"multi-layer slices are not supported. Use {_SLICE_LEVEL} and {_SLICE_SIZE}.",
}
_STOPPING_S = 10  # beyond a pod's grace period, for its end to be seen


def _whole(key: str, text: str, least: int = 1, most: int = MAX_NODES) -> int:
    return checks.whole(key, int(text) if text.isascii() and text.isdigit() and len(text) < 16 else text, least, most)


def _flag(key: str, text: str) -> bool:
    return checks.flag(key, {"true": True, "false": False}.get(text.lower(), text))


def _seconds(key: str, text: str) -> int:
    return _whole(key, text, 0, 10**9)


_OWN: dict[str, Callable[[str, str], Any]] = {
    **dict.fromkeys(("rackfit/movable", "rackfit/preemptible", "rackfit/borrow", "rackfit/exclusive"), _flag),
    **dict.fromkeys(("rackfit/restart-s", "rackfit/duration-s"), _seconds),
    "rackfit/max-slices-per-rack": _whole,
}
_TOPOLOGY = (_REQUIRED, _PREFERRED, _UNCONSTRAINED, _SLICE_LEVEL, _SLICE_SIZE)


def _asks(pod: Pod) -> tuple[object, ...]:
    keys = (key for key in pod.annotations if key not in (NODE, RANK, RELEASED_AT))
    ours = {key: pod.annotations[key] for key in keys if key.startswith(("rackfit/", f"{KUEUE}podset-", _TOTAL))}
    return pod.gpus, pod.priority, pod.needs, ours


def size_of(pod: Pod, owner: BatchJob | None) -> int:
    if owner is None:
        if "/group/" in pod.gang and _TOTAL not in pod.annotations:
            raise InputError(f"a pod of a group needs the annotation {_TOTAL}")
        return _whole(_TOTAL, pod.annotations[_TOTAL]) if "/group/" in pod.gang else 1
    if owner.parallelism < owner.completions or (owner.parallelism > 1 and not owner.indexed):
        raise InputError(
            "a gang's pods all run at once. The Job needs completionMode: Indexed, and parallelism = completions."
        )
    return owner.completions


def completed(owner: BatchJob | None) -> set[int]:
    spans = [part.split("-") for part in owner.completed.split(",") if part] if owner else []
    return {index for span in spans for index in range(int(span[0]), int(span[-1]) + 1)}


def rank_of(pod: Pod) -> int:
    """Of a pod that has been released; -1 if that has been tampered with."""
    text = pod.annotations.get(RANK, "")
    return int(text) if text.isdecimal() and len(text) < 9 else -1


def ranked(waiting: Sequence[Pod], taken: Collection[int], size: int) -> dict[int, Pod]:
    """Pods with an index have that rank, and the others fill the gaps in order of name. Any left over must wait."""
    by_rank: dict[int, Pod] = {}
    ordered = sorted(waiting, key=lambda pod: natural(pod.name))
    for pod in ordered:
        with inside(f"pod {pod.name}"):
            if pod.written_index and (rank := _whole("its index", pod.written_index, 0, size - 1)) not in taken:
                by_rank.setdefault(rank, pod)
    gaps = (rank for rank in range(size) if rank not in taken and rank not in by_rank)
    return by_rank | dict(zip(gaps, (pod for pod in ordered if not pod.written_index), strict=False))


def job_of(pods: Sequence[Pod], size: int, levels: Mapping[str, str], widths: Collection[int]) -> Job:
    """`levels` has the label of each level's name, and `widths` the numbers of GPUs that nodes have."""
    pod, asks = pods[0], _asks(pods[0])
    if odd := next((other for other in pods if _asks(other) != asks), None):
        raise InputError(f"pods {pod.name} and {odd.name} differ in GPUs, priority, node constraints or annotations")
    if not pod.gpus and not pod.demand.claims:
        raise InputError("the pod asks for no nvidia.com/gpu and has no resource claim")
    job = Job(
        id=pod.gang,
        nodes=size,
        priority=pod.priority,
        may_preempt=None if all(one.may_preempt for one in pods) else False,
        tenant=pod.namespace,
        grace_s=pod.grace_s + _STOPPING_S,
        selector={GPUS_LABEL: str(pod.gpus)} if pod.gpus in widths else None,
        gpus_per_node=pod.gpus if pod.gpus and pod.gpus not in widths else None,
    )
    return dataclasses.replace(job, **_own_fields(pod.annotations), **_topology(pod.annotations, size, levels))


def _own_fields(annotations: Mapping[str, str]) -> dict[str, Any]:
    fields = {}
    for key, text in annotations.items():
        if key in _UNSUPPORTED:
            raise InputError(f"{key}: {_UNSUPPORTED[key]}")
        if key in _OWN:
            fields[key.removeprefix("rackfit/").replace("-", "_")] = _OWN[key](key, text)
        elif key.startswith(("rackfit/", f"{KUEUE}podset-")) and key not in (NODE, RANK, RELEASED_AT, *_TOPOLOGY):
            raise InputError(f"the annotation {quote(key)} is not known. {suggest(key, [*_OWN, *_TOPOLOGY])}")
    return fields


def _topology(annotations: Mapping[str, str], size: int, levels: Mapping[str, str]) -> dict[str, Any]:
    """As in Kueue, a gang that has one of its annotations is cut into slices only if it asks to be."""
    level_of = levels_by_label(levels)

    def level(key: str, pods: int) -> str | None:
        if (label := annotations[key]) == _HOSTNAME:
            if pods > 1:
                raise InputError(f"{key}: each pod gets a node of its own, so {pods} can't share one {_HOSTNAME}")
            return None
        if label not in level_of:
            raise InputError(f"{key}: {quote(label)} is not the label of a level. {suggest(label, level_of)}")
        return level_of[label]

    if len(given := [key for key in (_REQUIRED, _PREFERRED, _UNCONSTRAINED) if key in annotations]) > 1:
        raise InputError(f"give only one of {' and '.join(given)}")
    if (_SLICE_LEVEL in annotations) != (_SLICE_SIZE in annotations):
        raise InputError(f"{_SLICE_LEVEL} and {_SLICE_SIZE} go together: give both")
    fields: dict[str, Any] = {"slice": 1} if given else {}
    if _REQUIRED in annotations:
        fields["within"] = level(_REQUIRED, size)
    if _PREFERRED in annotations:
        level(_PREFERRED, 1)  # rackfit prefers the fewest domains at every level
    if _UNCONSTRAINED in annotations:
        fields["compact"] = not _flag(_UNCONSTRAINED, annotations[_UNCONSTRAINED])
    if _SLICE_SIZE in annotations:
        fields["slice"] = _whole(_SLICE_SIZE, annotations[_SLICE_SIZE])
        if size % fields["slice"]:
            raise InputError(f"{_SLICE_SIZE}: {fields['slice']} does not divide the gang's {size} pods")
        fields["slice_level"] = level(_SLICE_LEVEL, fields["slice"])
    return fields
