"""The node side of the controller: what Kubernetes' nodes offer and what others use of it, kept alike on the server."""

from rackfit.service.kube.fleet.demand import Demand, demand_of
from rackfit.service.kube.fleet.mirror import Mirror
from rackfit.service.kube.fleet.nodes import GPUS_LABEL, LOCATED_LABEL
from rackfit.service.kube.fleet.state import Fleet

__all__ = ["GPUS_LABEL", "LOCATED_LABEL", "Demand", "Fleet", "Mirror", "demand_of"]
