"""Whether a node suits a pod's node selector, required node affinity and tolerations, by kube-scheduler's rules."""

import json
import re
from collections.abc import Mapping
from functools import lru_cache
from typing import Any

from rackfit.cluster.formats.node_status import is_closing_taint
from rackfit.service.kube.fleet.nodes import Node

parsed = lru_cache(maxsize=1024)(json.loads)


def suits(node: Node, needs: str) -> bool:
    selector, terms, tolerations = parsed(needs)
    taints = (taint for taint in node.taints if not is_closing_taint(taint[0]))  # those drain it for everyone
    return (
        selector.items() <= node.labels.items()
        and (not terms or any(_matches(node, term) for term in terms))
        and all(any(_tolerates(one, *taint) for one in tolerations) for taint in taints)
    )


def _matches(node: Node, term: dict[str, Any]) -> bool:
    return (
        bool(term)
        and all(_holds(rule, node.labels) for rule in term.get("matchExpressions", ()))
        and all(_holds(rule, {"metadata.name": node.name}) for rule in term.get("matchFields", ()))
    )


def _holds(rule: dict[str, Any], labels: Mapping[str, str]) -> bool:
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
