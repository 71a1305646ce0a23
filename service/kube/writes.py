"""What the controller does to pods: it releases them to nodes, and evicts them."""

import threading
import time
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from functools import partial
from typing import Any, NamedTuple

from rackfit.service.kube.api import WRITERS, Api, ApiError
from rackfit.service.kube.budgets import objection, slim_budget
from rackfit.service.kube.fleet.suits import parsed
from rackfit.service.kube.pod import GATE, Pod, slim_pod
from rackfit.service.kube.template import NODE, RANK, RELEASED_AT, REQUIRED_TERMS, ROLE, pin_to
from rackfit.service.kube.view import View

_LIFT_GATE = {"schedulingGates": [{"name": GATE, "$patch": "delete"}]}


class Release(NamedTuple):
    pod: Pod
    role: str
    rank: int
    node: str


def release_patch(release: Release) -> dict[str, Any]:
    """A gated pod's node affinity may be narrowed. The version makes the patch fail if the pod has changed."""
    pod, role, rank, node = release
    own_terms = parsed(pod.template.constraints)[1]
    terms = [term and term | {"matchFields": [*term.get("matchFields", ()), pin_to(node)]} for term in own_terms]
    required = {"nodeSelectorTerms": terms or [{"matchFields": [pin_to(node)]}]}
    annotations = {NODE: node, RANK: str(rank), RELEASED_AT: f"{time.time():.3f}"}
    if not pod.is_of_former_gang:  # which is told by its having no role
        annotations[ROLE] = role
    return {
        "metadata": {"resourceVersion": pod.version, "annotations": annotations},
        "spec": _LIFT_GATE | {"affinity": {"nodeAffinity": {REQUIRED_TERMS: required}}},
    }


class Writes:
    def __init__(self, api: Api, view: View) -> None:
        self._api, self._view = api, view
        self._writers = ThreadPoolExecutor(WRITERS, "writer")
        self._spending = threading.Lock()  # so that two gangs do not count on the same allowance of a budget

    def _all(self, writes: Iterable[Callable[[], object]]) -> str:
        """Returns a budget's refusal, if there was one. Every write is over before any other error is raised.

        One about a pod that has changed or gone is passed over: news of that will bring the gang up again.
        """
        futures = list(map(self._writers.submit, writes))
        wait(futures)
        errors = [error for future in futures if (error := future.exception())]
        for error in errors:
            if not isinstance(error, ApiError) or not (error.status in (404, 409) or error.is_budget):
                raise error
        return next((str(error) for error in errors if isinstance(error, ApiError) and error.is_budget), "")

    def release(self, releases: Iterable[Release]) -> None:
        self._all(partial(self._release, release) for release in releases)

    def _release(self, release: Release) -> None:
        if isinstance(released := slim_pod(self._api.call("PATCH", release.pod.path, release_patch(release))), Pod):
            self._view.put_released(released)

    def lift_gates(self, pods: Iterable[Pod]) -> None:
        """Of pods that rackfit does not place."""
        patches = {pod.path: {"metadata": {"resourceVersion": pod.version}, "spec": _LIFT_GATE} for pod in pods}
        self._all(partial(self._api.call, "PATCH", path, patch) for path, patch in patches.items())

    def is_stranded(self, pod: Pod) -> bool:
        """No kubelet is there to end it."""
        return bool(pod.bound_to) and not self._view.fleet.is_ready(pod.bound_to)

    def evict(self, pods: Sequence[Pod]) -> str:
        """All of one gang's `pods`, or none but those on dead nodes. Returns a budget's objection, if any."""
        refusal = self._all(partial(self._evict_stranded, pod) for pod in pods if self.is_stranded(pod))
        if not (alive := [pod for pod in pods if not pod.terminating and not self.is_stranded(pod)]):
            return refusal
        with self._spending:
            refusal = self.objection_now(alive) or self._all(partial(self._evict, pod) for pod in alive) or refusal
        return refusal

    def objection_now(self, pods: Sequence[Pod]) -> str:
        """By the budgets as they are now, and not as the informer has them: an eviction may just have used one up."""
        if not pods:
            return ""
        try:
            listed = self._api.call("GET", f"/apis/policy/v1/namespaces/{pods[0].namespace}/poddisruptionbudgets")
        except ApiError as error:
            if error.status != 403:
                raise
            return ""  # under an older ClusterRole. The API server still judges each pod.
        return objection(list(map(slim_budget, listed["items"])), pods)

    def _evict(self, pod: Pod, **options: Any) -> None:
        eviction = {
            "apiVersion": "policy/v1",
            "kind": "Eviction",
            "metadata": {"name": pod.name},
            "deleteOptions": {"preconditions": {"uid": pod.uid}, **options},
        }
        self._api.call("POST", f"{pod.path}/eviction", eviction)

    def _evict_stranded(self, pod: Pod) -> None:
        """It is marked as failed too, since a Job may wait for that before it makes the next pod."""
        self._evict(pod, gracePeriodSeconds=0)
        status = {"phase": "Failed", "reason": "NodeLost", "message": "rackfit has moved its rank to another node"}
        try:
            self._api.call("PATCH", f"{pod.path}/status", {"metadata": {"uid": pod.uid}, "status": status})
        except ApiError as error:
            if error.status != 422:  # its successor has the name already
                raise
