"""Finding the levels of a Kubernetes cluster from the labels that clouds and NVIDIA's tools put on nodes."""

import re
from collections.abc import Mapping, Sequence

from rackfit.cluster.errors import InputError
from rackfit.cluster.formats.switches import Warn

Labels = Mapping[str, str]

_PLACES = ("topology.kubernetes.io/region", "topology.kubernetes.io/zone")
_TOPOGRAPH_TIER = re.compile(r"fabric\.topograph\.run/tier-([0-9]{1,2})")
# Each from the top. Of several that are present, the one on most nodes is used, and then the first.
_FABRICS = (
    [f"network.topology.nvidia.com/{tier}" for tier in ("core", "spine", "leaf")],
    [f"cloud.google.com/gce-topology-{tier}" for tier in ("block", "subblock")],
    [f"topology.k8s.aws/network-node-layer-{tier}" for tier in (1, 2, 3, 4)],
    [f"oci.oraclecloud.com/rdma.{tier}_id" for tier in ("hpc_island", "network_block", "local_block")],
    [f"ib.coreweave.cloud/{tier}" for tier in ("fabric", "superpod", "leafgroup")],
    [f"topology.nebius.com/{tier}" for tier in ("gpu-cluster-id", "tier-2", "tier-1")],
)
_NVLINK = (
    ["accelerator.topograph.run/domain", "accelerator.topograph.run/sub-domain"],
    ["network.topology.nvidia.com/accelerator"],
    ["topology.k8s.aws/ultraserver-id"],
    ["oci.oraclecloud.com/host.gpu_memory_fabric_id"],
    ["ds.coreweave.com/nvlink.domain"],
    ["topology.nebius.com/tier-0"],
    ["nvidia.com/gpu.clique"],
)
_GKE_RACK = "cloud.google.com/gce-topology-subblock"


def find_levels(nodes: Sequence[Labels], warn: Warn) -> dict[str, str]:
    """Level names and their label keys, from the top. The last level is named `rack`."""
    keys = {key for labels in nodes for key in labels}
    tiers = {int(match[1]): key for key in keys if (match := _TOPOGRAPH_TIER.fullmatch(key))}
    fabric = _commonest([[tiers[tier] for tier in sorted(tiers, reverse=True)], *_FABRICS], keys, nodes)
    nvlink = [] if _GKE_RACK in fabric else _commonest(_NVLINK, keys, nodes)
    if not fabric and not nvlink:
        raise InputError(
            "the nodes have no topology labels that rackfit knows, such as nvidia.com/gpu.clique. "
            "Name the labels of your levels, from the top, with --levels."
        )
    found = [*(key for key in _PLACES if key in keys), *fabric, *nvlink]
    anchor = (nvlink or fabric)[0]
    placed = [labels for labels in nodes if labels.get(anchor)]
    usable = []
    for key in found:
        if 2 * sum(bool(labels.get(key)) for labels in placed) < len(placed):
            warn(f"the label {key} is on under half of the nodes, so it is not used as a level")
        elif nvlink and key not in nvlink and (split := _split_by(placed, nvlink[0], key)):
            warn(f"NVLink domain {split} spans several values of {key}, so that label is not used as a level")
        else:
            usable.append(key)
    names = [re.sub(r"^(gce-topology-|network-node-|rdma\.)|_id$", "", key.rpartition("/")[2]) for key in usable]
    return dict(zip([*names[:-1], "rack"], usable, strict=True))


def _commonest(families: Sequence[list[str]], keys: set[str], nodes: Sequence[Labels]) -> list[str]:
    present = [[key for key in family if key in keys] for family in families]
    return max(present, key=lambda family: sum(family[0] in labels for labels in nodes) if family else 0)


def _split_by(nodes: Sequence[Labels], inner: str, outer: str) -> str | None:
    """A value of the `inner` label that is found with several values of the `outer` one."""
    around: dict[str, str] = {}
    for labels in nodes:
        if labels.get(outer) and around.setdefault(labels[inner], labels[outer]) != labels[outer]:
            return labels[inner]
    return None
