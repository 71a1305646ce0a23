"""Reading and writing the objects that the imitations deal in."""

import hashlib
from contextlib import suppress
from copy import deepcopy
from typing import NamedTuple

from rackfit.service.kube.api import ApiError

NOT_FOUND, CONFLICT = 404, 409


class Kind(NamedTuple):
    api_version: str
    name: str

    @property
    def plural(self):
        return f"{self.name.lower()}s"

    @property
    def path(self):
        return f"/{'apis' if '/' in self.api_version else 'api'}/{self.api_version}/namespaces/default/{self.plural}"

    def new(self, name, spec, annotations=None):
        metadata = {"name": name, "annotations": annotations or {}}
        return {"apiVersion": self.api_version, "kind": self.name, "metadata": metadata, "spec": spec}


POD, JOB, STATEFUL_SET = Kind("v1", "Pod"), Kind("batch/v1", "Job"), Kind("apps/v1", "StatefulSet")


class View:
    """The cluster as one pass sees it: each kind is listed once. `memory` outlasts the pass."""

    def __init__(self, api, memory):
        self.api, self.memory, self._listed = api, memory, {}

    def all(self, kind):
        if kind not in self._listed:
            named = {"apiVersion": kind.api_version, "kind": kind.name}
            self._listed[kind] = [one | named for one in self.api.call("GET", kind.path)["items"]]
        return self._listed[kind]

    def labelled(self, kind, wanted):
        return [one for one in self.all(kind) if wanted.items() <= labels(one).items()]

    def owned(self, kind, owner):
        return {name(one): one for one in self.all(kind) if controller(one).get("uid") == uid(owner)}

    def create(self, kind, body, owner):
        reference = {"apiVersion": owner["apiVersion"], "kind": owner["kind"], "name": name(owner), "uid": uid(owner)}
        owners = [reference | {"controller": True, "blockOwnerDeletion": True}]
        return self.api.call("POST", kind.path, body | {"metadata": body["metadata"] | {"ownerReferences": owners}})

    def update(self, kind, one, **fields):
        if any(one.get(key) != value for key, value in fields.items()):
            self.api.call("PUT", f"{kind.path}/{name(one)}", one | fields)

    def delete(self, kind, one, propagation="Background"):
        if not is_terminating(one):
            options = {"propagationPolicy": propagation, "preconditions": {"uid": uid(one)}}
            with suppress(ApiError):
                self.api.call("DELETE", f"{kind.path}/{name(one)}", options)

    def domain_of(self, pod, key):
        return self.api.call("GET", f"/api/v1/nodes/{pod['spec']['nodeName']}")["metadata"]["labels"][key]


def name(one):
    return one["metadata"]["name"]


def uid(one):
    return one["metadata"]["uid"]


def labels(one):
    return one["metadata"].get("labels", {})


def annotations(one):
    return one["metadata"].get("annotations", {})


def controller(one):
    return one["metadata"].get("ownerReferences", [{}])[0]


def is_terminating(one):
    return "deletionTimestamp" in one["metadata"]


def has_condition(one, kind):
    return any(c["type"] == kind and c["status"] == "True" for c in one.get("status", {}).get("conditions", ()))


def has_ended(pod):
    return pod["status"]["phase"] in ("Failed", "Succeeded")


def digest(text):
    return hashlib.sha1(text.encode()).hexdigest()


def lowest_unused(used, count):
    return [index for index in range(len(used) + count) if index not in used][: max(count, 0)]


def template(gpus=4, annotations=None, **spec):
    """A pod template as a user writes it, with rackfit's gate."""
    limits = {"cpu": 1, "nvidia.com/gpu": gpus} if gpus else {"cpu": 1}
    container = {"name": "main", "image": "none", "resources": {"limits": limits}}
    return {
        "metadata": {"annotations": annotations or {}},
        "spec": {"schedulingGates": [{"name": "rackfit/gang"}], "containers": [container], **spec},
    }


def stamped(original, more_labels, more_annotations=None, **metadata):
    copy = deepcopy(original)
    copy["metadata"] = {
        "labels": labels(copy) | {key: str(value) for key, value in more_labels.items()},
        "annotations": annotations(copy) | {key: str(value) for key, value in (more_annotations or {}).items()},
        **metadata,
    }
    return copy


def add_exclusive_affinity(pod, label, topology_key, rivals=(), **scope):
    """With the pods that share its value of `label`, and away from those that have another and match `rivals`."""
    own = {"key": label, "values": [labels(pod)[label]]}
    for side, expressions in (
        ("podAffinity", [own | {"operator": "In"}]),
        ("podAntiAffinity", [{"key": label, "operator": "Exists"}, own | {"operator": "NotIn"}, *rivals]),
    ):
        terms = pod["spec"].setdefault("affinity", {}).setdefault(side, {})
        term = {"labelSelector": {"matchExpressions": expressions}, "topologyKey": topology_key, **scope}
        terms.setdefault("requiredDuringSchedulingIgnoredDuringExecution", []).append(term)


class RefusalError(Exception):
    """A webhook does not let the pod be created."""
