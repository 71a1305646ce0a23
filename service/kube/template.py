"""What a pod asks for, read from the pod or from its owner's template."""

import json
import sys
from collections.abc import Mapping
from typing import Any, NamedTuple

from rackfit.cluster.formats.node_status import GPU
from rackfit.service.kube.fleet.demand import Demand, demand_of

OWN, KUEUE = "rackfit/", "kueue.x-k8s.io/"
NODE, ROLE, RANK, RELEASED_AT = (f"{OWN}{key}" for key in ("node", "role", "rank", "released-at"))  # written at release
REQUIRED_TERMS = "requiredDuringSchedulingIgnoredDuringExecution"


class Template(NamedTuple):
    demand: Demand
    constraints: str  # its node selector, required node affinity and tolerations, as JSON
    pod_affinity: str  # its required affinity and anti-affinity terms, as JSON; empty if it has none
    labels: Mapping[str, str]
    annotations: Mapping[str, str]  # those that ask something of rackfit
    priority: int
    may_preempt: bool
    grace_s: int


def template_of(pod: Any, ignored_selector: str = "") -> Template:
    """`ignored_selector` is a key of its node selector that only repeats where its gang is."""
    metadata, spec = pod.get("metadata") or {}, pod["spec"]
    annotations, affinity = metadata.get("annotations") or {}, spec.get("affinity") or {}
    required = (affinity.get("nodeAffinity") or {}).get(REQUIRED_TERMS) or {}
    terms = [_unpinned(term, annotations.get(NODE)) for term in required.get("nodeSelectorTerms", ())]
    selector = {key: value for key, value in (spec.get("nodeSelector") or {}).items() if key != ignored_selector}
    return Template(
        demand=demand_of(spec),
        constraints=_as_json([selector, terms if any(terms) else [], spec.get("tolerations") or []]),
        pod_affinity=pod_affinity_of(spec),
        labels=metadata.get("labels") or {},
        annotations=asking(annotations),
        priority=spec.get("priority", 0),
        may_preempt=spec.get("preemptionPolicy") != "Never",
        grace_s=spec.get("terminationGracePeriodSeconds", 30),
    )


def pod_affinity_of(spec: Any) -> str:
    affinity = spec.get("affinity") or {}
    terms = [(affinity.get(kind) or {}).get(REQUIRED_TERMS) or [] for kind in ("podAffinity", "podAntiAffinity")]
    return _as_json(terms) if any(terms) else ""


def as_admitted(template: Template) -> Template:
    """An owner's template, with the toleration for each extended resource that admission may add to its pods."""
    selector, terms, tolerations = json.loads(template.constraints)
    extended = [name for name, _ in template.demand.resources if "/" in name] + ([GPU] if template.demand.gpus else [])
    tolerations += [{"key": name, "operator": "Exists", "effect": "NoSchedule"} for name in extended]
    return template._replace(constraints=_as_json([selector, terms, tolerations]))


def asking(annotations: Mapping[str, str]) -> dict[str, str]:
    return {
        key: value
        for key, value in annotations.items()
        if key.startswith((OWN, f"{KUEUE}podset-")) and key not in (NODE, ROLE, RANK, RELEASED_AT)
    }


def _as_json(value: object) -> str:
    return sys.intern(json.dumps(value, sort_keys=True))


def pin_to(node: str) -> dict[str, Any]:
    return {"key": "metadata.name", "operator": "In", "values": [node]}


def _unpinned(term: dict[str, Any], node: str | None) -> dict[str, Any]:
    fields = term.get("matchFields", [])
    fields = fields[:-1] if node and fields[-1:] == [pin_to(node)] else fields
    return {key: value for key, value in (term | {"matchFields": fields}).items() if value}
