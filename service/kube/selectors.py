"""Label selectors, as disruption budgets and pod affinity write them."""

from collections.abc import Mapping
from typing import Any

from rackfit.service.kube.fleet.suits import holds


def selects(selector: Any, labels: Mapping[str, str]) -> bool:
    """An empty selector selects everything, and a missing one nothing."""
    return (
        selector is not None
        and selector.get("matchLabels", {}).items() <= labels.items()
        and all(holds(rule, labels) for rule in selector.get("matchExpressions", ()))
    )
