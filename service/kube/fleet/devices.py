"""The GPUs that NVIDIA's DRA driver publishes in ResourceSlices, and which of them claims have been allocated."""

from collections import defaultdict
from collections.abc import Mapping
from functools import lru_cache
from typing import Any, NamedTuple

from rackfit.cluster.limits import MAX_GPUS_PER_NODE
from rackfit.service.kube.fleet.demand import Demand
from rackfit.service.kube.fleet.nodes import Model, Node

DRIVER = "gpu.nvidia.com"
MODEL_ATTRIBUTES = ("productName", "brand", "architecture")
_COUNT_LABEL = "nvidia.com/gpu.count"
MADE_FOR_AN_EXTENDED_RESOURCE = "resource.kubernetes.io/extended-resource-claim"  # a claim's annotation


class Device(NamedTuple):
    name: str
    model: Model | None  # None: it is no whole GPU, but a MIG instance or the like
    counter_sets: frozenset[str]  # a GPU shares one with the parts that it may be cut into
    taints: frozenset[str]  # their effects


class Slice(NamedTuple):
    node: str
    pool: str
    generation: int
    slices_in_pool: int
    devices: tuple[Device, ...]


class Allocation(NamedTuple):
    """Of one ResourceClaim."""

    devices: tuple[tuple[str, str], ...]  # the pool and the name of each of the driver's
    pods: frozenset[str]  # the uids of those that it is reserved for
    has_other_users: bool  # it is reserved for something that is no pod
    is_for_extended_resource: bool  # kube-scheduler made the claim, for nvidia.com/gpu or for another name

    def adds_to(self, pods: Mapping[str, Demand]) -> bool:
        """Whether it takes GPUs for no pod, or for one of these, by uid, beyond its count of nvidia.com/gpu."""
        users = [pods[uid] for uid in self.pods if uid in pods]
        return self.has_other_users or any(not (self.is_for_extended_resource and user.gpus) for user in users)


def slim_slice(item: Any) -> Slice | None:
    spec = item["spec"]
    if spec["driver"] != DRIVER or not spec.get("nodeName"):
        return None
    pool, devices = spec["pool"], tuple(map(_device, spec.get("devices") or ()))
    return Slice(spec["nodeName"], pool["name"], pool["generation"], pool["resourceSliceCount"], devices)


def _device(device: Any) -> Device:
    texts = {key.removeprefix(f"{DRIVER}/"): one.get("string") for key, one in device.get("attributes", {}).items()}
    model = tuple((key, texts.get(key) or "") for key in MODEL_ATTRIBUTES)
    return _shared(
        device["name"],
        model if texts.get("type") == "gpu" else None,
        frozenset(one["counterSet"] for one in device.get("consumesCounters", ())),
        frozenset(taint["effect"] for taint in device.get("taints", ())),
    )


_shared = lru_cache(4096)(Device)  # most nodes have the same devices


def allocation_of(claim: Any) -> Allocation | None:
    """None if it takes nothing of the driver's. Admin access takes nothing."""
    status = claim.get("status", {})
    results = status.get("allocation", {}).get("devices", {}).get("results", ())
    devices = [
        (one["pool"], one["device"]) for one in results if one["driver"] == DRIVER and not one.get("adminAccess")
    ]
    users = status.get("reservedFor", ())
    pods = frozenset(one["uid"] for one in users if one["resource"] == "pods" and not one.get("apiGroup"))
    is_for_extended_resource = MADE_FOR_AN_EXTENDED_RESOURCE in claim["metadata"].get("annotations", {})
    return Allocation(tuple(devices), pods, len(pods) < len(users), is_for_extended_resource) if devices else None


class Devices:
    """Each `put` returns the nodes that it concerns. The caller keeps threads apart."""

    def __init__(self) -> None:
        self.in_use = False  # it stays true while the driver restarts and its slices are gone
        self._slices: dict[str, Slice] = {}  # by uid, as are the inner ones below
        self._slices_on: dict[str, dict[str, Slice]] = defaultdict(dict)  # by node
        self._node_of: dict[str, str] = {}  # by pool
        self._allocations: dict[str, Allocation] = {}
        self._allocations_in: dict[str, dict[str, Allocation]] = defaultdict(dict)  # by pool

    def put_slice(self, uid: str, new: Slice | None) -> set[str]:
        if old := self._slices.pop(uid, None):
            _discard(self._slices_on, old.node, uid)
            if all(one.pool != old.pool for one in self._slices_on.get(old.node, {}).values()):
                self._node_of.pop(old.pool, None)
        if new:
            self._slices[uid] = self._slices_on[new.node][uid] = new
            self._node_of[new.pool], self.in_use = new.node, True
        return {one.node for one in (old, new) if one}

    def put_allocation(self, uid: str, new: Allocation | None) -> set[str]:
        old = self._allocations.pop(uid, None)
        before, after = ({pool for pool, _ in one.devices} if one else set() for one in (old, new))
        for pool in before:
            _discard(self._allocations_in, pool, uid)
        if new:
            self._allocations[uid] = new
            for pool in after:
                self._allocations_in[pool][uid] = new
        return {self._node_of[pool] for pool in before | after if pool in self._node_of} if new != old else set()

    def _pools_on(self, node: str) -> dict[str, list[Device]]:
        """The devices of each pool's latest generation. A pool has none until all of that is published."""
        slices, pools = self._slices_on.get(node, {}).values(), {}
        for pool, generation in dict(sorted((one.pool, one.generation) for one in slices)).items():
            latest = [one for one in slices if (one.pool, one.generation) == (pool, generation)]
            if len(latest) >= latest[0].slices_in_pool:
                pools[pool] = [device for one in latest for device in one.devices]
        return pools

    def completed(self, node: Node) -> Node:
        """With the GPUs of its slices. Where the device plugin offers GPUs too, they are the same ones."""
        if not self.in_use:
            return node
        devices = [device for pool in self._pools_on(node.name).values() for device in pool]
        gpus = [device for device in devices if device.model is not None]
        node = node._replace(dra_models=frozenset(gpu.model or () for gpu in gpus))
        if node.has_plugin_gpus or node.status.unfit or not (devices or node.gpus):
            return node
        if not devices:  # its labels tell of GPUs that nothing offers just now
            return node._replace(status=node.status._replace(working_gpus=0))
        if not 0 < len(gpus) <= MAX_GPUS_PER_NODE:
            unfit = f"over {MAX_GPUS_PER_NODE} GPUs" if gpus else "no whole GPU in its ResourceSlices"
            return node._replace(status=node.status._replace(gpus=0, working_gpus=0, unfit=unfit))
        may_lack_some = len(gpus) == len(devices) and _COUNT_LABEL in node.labels  # the driver drops a GPU that fails
        status = node.status._replace(
            gpus=max(len(gpus), node.gpus if may_lack_some else 0),
            working_gpus=sum("NoExecute" not in gpu.taints for gpu in gpus),
            closed=node.status.closed or any("NoSchedule" in gpu.taints for gpu in gpus),
        )
        return node._replace(status=status)

    def gpus_held(self, node: str, pods: Mapping[str, Demand]) -> int:
        """The whole GPUs that are of no use to others because of these pods' claims, or of claims of no pod."""
        count = 0
        for pool, devices in self._pools_on(node).items() if self.in_use else ():
            claims = self._allocations_in.get(pool, {}).values()
            theirs = (one for one in claims if one.adds_to(pods))
            taken = {name for one in theirs for its_pool, name in one.devices if its_pool == pool}
            cut = {name for device in devices if device.name in taken for name in device.counter_sets}
            count += sum(
                one.model is not None and (one.name in taken or bool(one.counter_sets & cut)) for one in devices
            )
        return count


def _discard(index: dict[str, dict[str, Any]], key: str, uid: str) -> None:
    del index[key][uid]
    if not index[key]:
        del index[key]
