"""The two things that the controller does to pods: release them to a node, and evict them."""

import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from functools import partial
from typing import Any

from rackfit.service.kube.api import WRITERS, Api, ApiError
from rackfit.service.kube.fleet.suits import parsed
from rackfit.service.kube.objects import GATE, NODE, RANK, RELEASED_AT, Pod, pin_to, slim_pod
from rackfit.service.kube.view import View


def release_patch(pod: Pod, rank: int, node: str) -> dict[str, Any]:
    """A gated pod's node affinity may be narrowed. The version makes the patch fail if the pod has changed."""
    terms = [
        term and term | {"matchFields": [*term.get("matchFields", ()), pin_to(node)]} for term in parsed(pod.needs)[1]
    ]
    required = {"nodeSelectorTerms": terms or [{"matchFields": [pin_to(node)]}]}
    annotations = {NODE: node, RANK: str(rank), RELEASED_AT: f"{time.time():.3f}"}
    return {
        "metadata": {"resourceVersion": pod.version, "annotations": annotations},
        "spec": {
            "schedulingGates": [{"name": GATE, "$patch": "delete"}],
            "affinity": {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": required}},
        },
    }


class Pods:
    def __init__(self, api: Api, view: View) -> None:
        self._api, self._view = api, view
        self._writers = ThreadPoolExecutor(WRITERS, "writer")

    def _all(self, writes: Iterable[Callable[[], None]]) -> bool:
        """Every write is over before any error is raised. One about a pod that has changed or gone is passed over:
        news of that is on its way, and brings the gang up again."""
        futures = list(map(self._writers.submit, writes))
        wait(futures)
        errors = [error for future in futures if (error := future.exception())]
        for error in errors:
            if not isinstance(error, ApiError) or not (error.status in (404, 409) or error.is_budget):
                raise error
        return not any(isinstance(error, ApiError) and error.is_budget for error in errors)

    def release(self, pods: Mapping[int, Pod], nodes: Sequence[str]) -> None:
        """Both are by rank."""
        self._all(partial(self._release, pod, rank, nodes[rank]) for rank, pod in pods.items())

    def _release(self, pod: Pod, rank: int, node: str) -> None:
        if released := slim_pod(self._api.call("PATCH", pod.path, release_patch(pod, rank, node))):
            self._view.put_released(released)

    def is_stranded(self, pod: Pod) -> bool:
        """No kubelet is there to end it."""
        return bool(pod.bound_to) and not self._view.fleet.is_ready(pod.bound_to)

    def evict(self, pods: Iterable[Pod], *, rehearse: bool = False) -> bool:
        """Returns False if a disruption budget forbids some of it for now."""
        return self._all(
            partial(self._evict, pod, rehearse) for pod in pods if not pod.terminating or self.is_stranded(pod)
        )

    def _evict(self, pod: Pod, rehearse: bool) -> None:
        stranded = self.is_stranded(pod)
        options: dict[str, Any] = {"preconditions": {"uid": pod.uid}}
        options |= ({"gracePeriodSeconds": 0} if stranded else {}) | ({"dryRun": ["All"]} if rehearse else {})
        eviction = {
            "apiVersion": "policy/v1",
            "kind": "Eviction",
            "metadata": {"name": pod.name},
            "deleteOptions": options,
        }
        self._api.call("POST", f"{pod.path}/eviction", eviction)
        if stranded and not rehearse:  # a Job may wait for this before it makes the next pod
            status = {"phase": "Failed", "reason": "NodeLost", "message": "rackfit has moved its rank to another node"}
            try:
                self._api.call("PATCH", f"{pod.path}/status", {"metadata": {"uid": pod.uid}, "status": status})
            except ApiError as error:
                if error.status != 422:  # its successor has the name already
                    raise
