"""Whether a node suits a pod, by kube-scheduler's rules: node selector, node affinity, tolerations and sort of GPUs."""

import json
import re
import threading
from collections.abc import Collection, Iterable, Mapping
from functools import lru_cache
from typing import Any

from rackfit.cluster.formats.node_status import is_closing_taint
from rackfit.service.kube.fleet.claims import GpuNeed, allows
from rackfit.service.kube.fleet.nodes import Node

parsed = lru_cache(maxsize=1024)(json.loads)


@lru_cache(maxsize=1024)
def needs_from(constraints: str, gpus: GpuNeed) -> str:
    """`constraints` is JSON: a node selector, the terms of a required node affinity, and tolerations."""
    return json.dumps([*json.loads(constraints), gpus])


@lru_cache(maxsize=1024)
def _unpacked(needs: str) -> tuple[Any, Any, Any, GpuNeed]:
    selector, terms, tolerations, gpus = json.loads(needs)
    return selector, terms, tolerations, GpuNeed(*gpus)


def gpus_in(needs: str) -> int | None:
    return _unpacked(needs)[-1].number


def suits(node: Node, needs: str) -> bool:
    selector, terms, tolerations, gpus = _unpacked(needs)
    taints = (taint for taint in node.taints if not is_closing_taint(taint[0]))  # those drain it for everyone
    return (
        selector.items() <= node.labels.items()
        and (not terms or any(_matches(node, term) for term in terms))
        and all(any(_tolerates(one, *taint) for one in tolerations) for taint in taints)
        and _offers(node, gpus)
    )


def _offers(node: Node, gpus: GpuNeed) -> bool:
    if gpus.on_any_gpu_node:
        return not node.is_cpu_node
    if gpus.number == 0 or node.status.working_gpus == 0:  # the second is drained until it is known what it offers
        return True
    if gpus.by_plugin and node.has_plugin_gpus:
        return True
    if not gpus.by_dra or not node.dra_models:
        return False
    return all(allows(gpus.model, attribute, value) for model in node.dra_models for attribute, value in model)


def _matches(node: Node, term: dict[str, Any]) -> bool:
    return (
        bool(term)
        and all(holds(rule, node.labels) for rule in term.get("matchExpressions", ()))
        and all(holds(rule, {"metadata.name": node.name}) for rule in term.get("matchFields", ()))
    )


def holds(rule: dict[str, Any], labels: Mapping[str, str]) -> bool:
    value, values, operator = labels.get(rule["key"]), rule.get("values", ()), str(rule["operator"])
    if operator in ("In", "NotIn"):
        return (value in values) == (operator == "In")
    if operator in ("Exists", "DoesNotExist"):
        return (value is not None) == (operator == "Exists")
    if value is None or len(values) != 1 or not all(re.fullmatch(r"[-+]?[0-9]{1,19}", one) for one in (value, *values)):
        return False
    return int(value) > int(values[0]) if operator == "Gt" else int(value) < int(values[0])


def _tolerates(toleration: dict[str, Any], key: str, value: str, effect: str) -> bool:
    return bool(
        toleration.get("effect", effect) == effect
        and toleration.get("key", key) == key
        and (toleration.get("operator") == "Exists" or toleration.get("value", "") == value)
    )


class Unsuited:
    """The server's nodes that don't suit each sort of pod that has been asked about. Any thread may call it."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._nodes: dict[str, Node] = {}
        self._by_needs: dict[str, frozenset[str]] = {}

    def to(self, needs: str) -> frozenset[str]:
        if (known := self._by_needs.get(needs)) is not None:
            return known
        with self._lock:
            return self._by_needs.setdefault(needs, _unsuited_among(self._nodes.values(), needs))

    def update(self, nodes: Mapping[str, Node | None]) -> bool:
        """None is for a node that the server does not have. Returns whether any answer has changed."""
        with self._lock:
            names = {name for name, node in nodes.items() if node is not self._nodes.get(name)}
            changed = {name: node for name in names if (node := nodes[name])}
            self._nodes |= changed
            for name in names - changed.keys():
                del self._nodes[name]
            news = {}
            for needs, old in self._by_needs.items() if names else ():
                if (now := _unsuited_among(changed.values(), needs)) != old & names:
                    news[needs] = (old - names) | now
            self._by_needs |= news
            return bool(news)

    def keep_only(self, needs: Collection[str]) -> None:
        with self._lock:
            self._by_needs = {one: nodes for one, nodes in self._by_needs.items() if one in needs}


def _unsuited_among(nodes: Iterable[Node], needs: str) -> frozenset[str]:
    """The server puts no pod with GPUs on a node with none, so those need not be listed."""
    has_gpus = gpus_in(needs) != 0
    return frozenset(node.name for node in nodes if (node.gpus or not has_gpus) and not suits(node, needs))
