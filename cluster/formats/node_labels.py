"""Finding the levels of a Kubernetes cluster from the labels that clouds and NVIDIA's tools put on nodes."""

import re
from collections.abc import Mapping, Sequence

from rackfit.cluster.errors import InputError, quote, suggest
from rackfit.cluster.formats.switches import Warn

Labels = Mapping[str, str]

CLIQUE = "nvidia.com/gpu.clique"

# What a labeller writes where it has no answer. The first is OCI's.
_PLACEHOLDERS = {"no-imds-data", "unknown", "not-available", "unavailable", "none", "null"}
_COREWEAVE_IB, _COREWEAVE_BACKEND = "ib.coreweave.cloud/", "backend.coreweave.cloud/"
_PLACES = ("topology.kubernetes.io/region", "topology.kubernetes.io/zone")
_TOPOGRAPH_TIER = re.compile(r"fabric\.topograph\.run/tier-([0-9]{1,2})")
# Each from the top. Of several that are present, the one on most nodes is used, and then the first.
_FABRICS = (
    [f"network.topology.nvidia.com/{tier}" for tier in ("core", "spine", "leaf")],
    [f"cloud.google.com/gce-topology-{tier}" for tier in ("block", "subblock")],
    [f"topology.k8s.aws/network-node-layer-{tier}" for tier in (1, 2, 3, 4)],
    [f"oci.oraclecloud.com/rdma.{tier}_id" for tier in ("hpc_island", "network_block", "local_block")],
    [f"{_COREWEAVE_IB}{tier}" for tier in ("fabric", "superpod", "leafgroup")],
    [f"{_COREWEAVE_BACKEND}{tier}" for tier in ("fabric", "superpod", "leafgroup")],
    [f"topology.nebius.com/{tier}" for tier in ("gpu-cluster-id", "tier-2", "tier-1")],
)
_NVLINK = (
    ["accelerator.topograph.run/domain", "accelerator.topograph.run/sub-domain"],
    ["network.topology.nvidia.com/accelerator"],
    ["topology.k8s.aws/ultraserver-id"],
    ["oci.oraclecloud.com/host.gpu_memory_fabric_id"],
    ["ds.coreweave.com/nvlink.domain"],
    ["topology.nebius.com/tier-0"],
    [CLIQUE],
)
_GKE_RACK = "cloud.google.com/gce-topology-subblock"


def is_known(value: str) -> bool:
    """Whether a label's value names a domain."""
    return bool(value) and value.lower() not in _PLACEHOLDERS


def find_levels(nodes: Sequence[Labels], warn: Warn) -> dict[str, str]:
    """Level names and their label keys, from the top. The last level is named `rack`."""
    keys = {key for labels in nodes for key in labels}
    tiers = {int(match[1]): key for key in keys if (match := _TOPOGRAPH_TIER.fullmatch(key))}
    fabric = _commonest([[tiers[tier] for tier in sorted(tiers, reverse=True)], *_FABRICS], keys, nodes)
    answered = {key for family in _NVLINK for key in family if any(is_known(one.get(key, "")) for one in nodes)}
    nvlink = [] if _GKE_RACK in fabric else _commonest(_NVLINK, answered, nodes)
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


def named_levels(levels: Sequence[str], nodes: Sequence[Labels]) -> dict[str, str]:
    """The same, from what `--levels` says: label keys, each perhaps written `name=key`."""
    known = {key for labels in nodes for key in labels}
    keys = {level.partition("=")[0]: level.rpartition("=")[2] for level in levels}
    for key in keys.values():
        if key not in known:
            raise InputError(f"--levels: no node has the label {quote(key)}. {suggest(key, sorted(known))}")
    if len(keys) < len(levels):
        raise InputError("--levels names one level twice")
    return keys


def levels_by_label(levels: Mapping[str, str]) -> dict[str, str]:
    """The level that each label stands for: the levels' own labels, and others that say the same."""
    own = {label: name for name, label in levels.items()}
    same = {label.replace(_COREWEAVE_IB, _COREWEAVE_BACKEND): name for label, name in own.items()}
    same |= {label.replace(_COREWEAVE_BACKEND, _COREWEAVE_IB): name for label, name in own.items()}
    rack, rack_label = list(levels.items())[-1]
    if rack_label == _GKE_RACK or any(rack_label in family for family in _NVLINK):
        same[CLIQUE] = rack
    return same | own


def _commonest(families: Sequence[list[str]], keys: set[str], nodes: Sequence[Labels]) -> list[str]:
    present = [[key for key in family if key in keys] for family in families]
    return max(present, key=lambda family: sum(family[0] in labels for labels in nodes) if family else 0)


def _split_by(nodes: Sequence[Labels], nvlink: str, outer: str) -> str | None:
    """An NVLink domain, by its clique or else the label `nvlink`, that has several values of the label `outer`."""
    around: dict[str, str] = {}
    for labels in nodes:
        domain, value = labels.get(CLIQUE) or labels[nvlink], labels.get(outer, "")
        if is_known(domain) and is_known(value) and around.setdefault(domain, value) != value:
            return domain
    return None
