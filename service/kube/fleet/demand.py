"""What one pod takes of its node, added up by kube-scheduler's rules."""

import math
from collections import Counter
from collections.abc import Mapping
from functools import lru_cache
from typing import Any, NamedTuple

import msgspec
from kubernetes.utils import parse_quantity

from rackfit.cluster.errors import InputError, quote
from rackfit.cluster.formats.node_status import GPU
from rackfit.cluster.limits import MAX_QUANTITY
from rackfit.cluster.resources import ONE, PODS, quantity_of


class ClaimSource(NamedTuple):
    """A ResourceClaim in the pod's namespace, or the ResourceClaimTemplate from which the pod gets one of its own."""

    name: str
    is_template: bool


class Demand(NamedTuple):
    gpus: int = 0  # nvidia.com/gpu
    resources: tuple[tuple[str, str], ...] = ()  # names and quantities, sorted; without GPUs, `pods` and zeros
    claims: tuple[ClaimSource, ...] = ()


def demand_of(spec: Mapping[str, Any]) -> Demand:
    """`spec` is a pod's or a pod template's. Pods that ask alike share one answer, which is worked out once."""
    parts = (
        [container.get("resources") for container in spec.get("containers") or ()],
        [(one.get("resources"), one.get("restartPolicy") == "Always") for one in spec.get("initContainers") or ()],
        spec.get("resources"),
        spec.get("overhead"),
        spec.get("resourceClaims"),
    )
    return _demand_of(msgspec.json.encode(parts))


@lru_cache(4096)
def _demand_of(parts: bytes) -> Demand:
    containers, init_containers, whole_pod, overhead, claims = msgspec.json.decode(parts)
    sidecars, starting = Counter[str](), Counter[str]()
    for resources, is_sidecar in init_containers:  # they run one at a time, beside the sidecars before them
        starting |= sidecars + _requests(resources)
        if is_sidecar:
            sidecars += _requests(resources)
    total = starting | sum(map(_requests, containers), sidecars)
    for name, limit in _amounts((whole_pod or {}).get("limits")).items():
        if name not in total or name.startswith("hugepages-"):
            total[name] = limit
    total = Counter({**total, **_amounts((whole_pod or {}).get("requests"))}) + _amounts(overhead)
    sources = (
        ClaimSource(one.get("resourceClaimName") or one["resourceClaimTemplateName"], not one.get("resourceClaimName"))
        for one in claims or ()
    )
    return Demand(
        gpus=total.pop(GPU, 0) // ONE,
        resources=tuple((name, str(quantity_of(total[name]))) for name in sorted(total.keys() - {PODS})),
        claims=tuple(sorted(sources)),
    )


def _requests(resources: Mapping[str, Any] | None) -> Counter[str]:
    """A limit stands for a request that is left out. The API server writes that into pods, but not into templates."""
    resources = resources or {}
    return _amounts({**(resources.get("limits") or {}), **(resources.get("requests") or {})})


def _amounts(quantities: Mapping[str, Any] | None) -> Counter[str]:
    return Counter({name: amount_of(quantity) for name, quantity in (quantities or {}).items()})


@lru_cache(4096)
def amount_of(quantity: str | float) -> int:
    """In thousandths, rounded up. What is far past rackfit's limit comes out just past it."""
    try:
        if (number := parse_quantity(str(quantity))) >= 0:
            amount: int = math.ceil(min(number, MAX_QUANTITY + 1) * ONE)
            return amount
    except (ValueError, ArithmeticError):
        pass
    raise InputError(f"{quote(quantity)} is not a quantity such as 2, 1500m or 900Gi")
