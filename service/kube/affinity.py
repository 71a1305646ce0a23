"""The required pod affinity that rackfit heeds: anti-affinity by host, and a LeaderWorkerSet's exclusive topology."""

from collections.abc import Mapping
from functools import lru_cache
from typing import Any, NamedTuple

from rackfit.cluster import InputError
from rackfit.cluster.errors import quote
from rackfit.service.kube.fleet.suits import parsed
from rackfit.service.kube.pod import HOSTNAME
from rackfit.service.kube.selectors import selects
from rackfit.service.kube.template import Template
from rackfit.service.kube.workloads.leader_worker_set import GROUP_KEY

_ADVICE = "Ask for a topology by annotation, or make the term preferred."


class Repulsion(NamedTuple):
    """A pod must not be in a domain, by the node label `topology_key`, that has a pod which `selector` selects."""

    selector: Any
    topology_key: str
    namespaces: tuple[str, ...] | None  # of those pods; None: any

    def repels(self, namespace: str, labels: Mapping[str, str]) -> bool:
        return (self.namespaces is None or namespace in self.namespaces) and selects(self.selector, labels)


class Affinity(NamedTuple):
    together_in: str = ""  # a node label of which its whole gang needs one value
    repulsions: tuple[Repulsion, ...] = ()


def affinity_of(template: Template, namespace: str) -> Affinity:
    """Any other required term is refused: kube-scheduler might not bind the pod where rackfit put it."""
    if not template.pod_affinity:
        return Affinity()
    attractions, repulsions = parsed(template.pod_affinity)
    for term in attractions:
        if not _is_exclusive_topology(term):
            raise InputError(f"required podAffinity by {quote(term.get('topologyKey'))} is not supported. {_ADVICE}")
    for term in repulsions:
        if term.get("topologyKey") != HOSTNAME and not _is_exclusive_topology(term):
            raise InputError(
                f"required podAntiAffinity by {quote(term.get('topologyKey'))} is not supported, only by {HOSTNAME}. "
                f"{_ADVICE}"
            )
        if term.get("namespaceSelector"):
            raise InputError("required podAntiAffinity with a namespaceSelector is not supported. List its namespaces.")
    together_in = attractions[0]["topologyKey"] if attractions else ""
    return Affinity(together_in, repulsions_in(template.pod_affinity, namespace))


@lru_cache(maxsize=4096)
def repulsions_in(pod_affinity: str, namespace: str) -> tuple[Repulsion, ...]:
    """A term with a namespaceSelector, which only another's pod can have, is taken to hold for every namespace."""
    return tuple(
        Repulsion(
            term.get("labelSelector"),
            term["topologyKey"],
            None if term.get("namespaceSelector") is not None else tuple(term.get("namespaces") or [namespace]),
        )
        for term in parsed(pod_affinity)[1]
    )


def _is_exclusive_topology(term: Any) -> bool:
    rules = (term.get("labelSelector") or {}).get("matchExpressions", ())
    return {rule["key"] for rule in rules} == {GROUP_KEY}
