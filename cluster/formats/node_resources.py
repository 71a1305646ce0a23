"""What Kubernetes nodes offer to pods beside GPUs: CPU, memory, pods and any other resource."""

from collections import Counter, defaultdict
from collections.abc import Mapping

from rackfit.cluster import hostlist
from rackfit.cluster.errors import InputError, quote
from rackfit.cluster.formats.node_status import GPU
from rackfit.cluster.formats.switches import Warn
from rackfit.cluster.limits import MAX_RESOURCES
from rackfit.cluster.resources import PODS, amounts_of, refuse_gpus

_ALWAYS_KEPT = ("cpu", "memory", PODS)


def read_resources(offered: Mapping[str, Mapping[str, str]], warn: Warn) -> dict[str, dict[str, str]]:
    """By node, like `offered`. What can't be held is left out with a warning, and its node is still of use."""
    resources: dict[str, dict[str, str]] = {node: {} for node in offered}
    faulty: dict[str, list[str]] = defaultdict(list)  # nodes, by fault
    for node, quantities in offered.items():
        for name in quantities.keys() - {GPU}:
            try:
                amounts = amounts_of("allocatable", {name: quantities[name]})
                refuse_gpus(amounts)
            except InputError as error:
                faulty[str(error)].append(node)
                continue
            if amounts[0][1] or name == PODS:  # a node that does not state pods takes any number
                resources[node][name] = quantities[name]
    for fault, nodes in sorted(faulty.items()):
        warn(f"a resource of {quote(hostlist.compress(nodes))} is left out: {fault}")
    nodes_with = Counter(name for quantities in resources.values() for name in quantities)
    rarest = sorted(nodes_with, key=lambda name: (name not in _ALWAYS_KEPT, -nodes_with[name], name))[MAX_RESOURCES:]
    if rarest:
        warn(f"the limit is {MAX_RESOURCES} resources, so the rarest are left out: {quote(', '.join(rarest))}")
    dropped = set(rarest)
    return {node: {name: own[name] for name in own.keys() - dropped} for node, own in resources.items()}
