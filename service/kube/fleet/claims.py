"""From a pod's resource claims to the GPUs that it needs.

Devices are selected in CEL, of which rackfit reads only the usual form: comparisons of the driver or of an attribute
with a constant, joined by `&&`. What it can't read, it does not guess at: the pod then gets all of a node's GPUs, so
that whichever of them kube-scheduler chooses are free.
"""

import re
from collections.abc import Iterable
from typing import Any, NamedTuple

from rackfit.cluster.errors import InputError, quote
from rackfit.cluster.formats.node_status import GPU
from rackfit.service.kube.fleet.demand import ClaimSource, Demand
from rackfit.service.kube.fleet.devices import (
    DRIVER,
    MADE_FOR_AN_EXTENDED_RESOURCE,
    MODEL_ATTRIBUTES,
    Allocation,
    allocation_of,
)
from rackfit.service.kube.notes import Subject

Term = tuple[str, bool, str]  # an attribute or "driver", whether it must be equal or unequal, and to what
Key = tuple[str, str, str]  # a kind, a namespace and a name

CLASS, CLAIM, TEMPLATE = "DeviceClass", "ResourceClaim", "ResourceClaimTemplate"

_COMPARISON = re.compile(
    r"""\s*device\.(?:driver|attributes\[\s*['"](?P<domain>[\w.-]+)['"]\s*\]\.(?P<attribute>\w+))
    \s*(?P<operator>[=!]=)\s*(?:'(?P<single>[^'\\]*)'|"(?P<double>[^"\\]*)"|[0-9]+|true|false)\s*""",
    re.VERBOSE,
)
_MADE_FOR_A_POD = {"resource.kubernetes.io/pod-claim-name", MADE_FOR_AN_EXTENDED_RESOURCE}  # a claim's annotations


class Selector(NamedTuple):
    terms: tuple[Term, ...]  # on the driver, and on a GPU's type and model
    unread: str  # an expression that says more than those, if there is one


class Request(NamedTuple):
    device_class: str
    number: int | None  # None: all that the node has
    selector: Selector


class Claim(NamedTuple):
    """A ResourceClaim, or a template for one."""

    subject: Subject
    requests: tuple[Request, ...]
    is_constrained: bool  # its devices must match one another
    allocation: Allocation | None = None


class DeviceClass(NamedTuple):
    subject: Subject
    selector: Selector
    serves_plugin_pods: bool  # kube-scheduler gives its devices to pods that ask for nvidia.com/gpu


class GpuNeed(NamedTuple):
    """How many GPUs a pod takes, and which nodes can give them. With `by_plugin` and `by_dra`, either will do."""

    number: int | None  # None: all of a node's
    by_plugin: bool = False  # a node suits if its device plugin offers GPUs
    by_dra: bool = False  # a node suits if it has GPUs in ResourceSlices, and all of them satisfy `model`
    model: tuple[Term, ...] = ()
    on_any_gpu_node: bool = False  # in place of those: it claims devices that rackfit does not see


def _selector(selectors: Iterable[Any] | None) -> Selector:
    terms, unread = [], ""
    for expression in (one["cel"]["expression"] for one in selectors or ()):
        comparisons = [_COMPARISON.fullmatch(part) for part in expression.split("&&")]
        if not all(comparisons):  # then none can be trusted: they may be under a `!` or beside a `||`
            unread = expression
            continue
        for term in map(_term, filter(None, comparisons)):
            if term:
                terms.append(term)
            else:
                unread = expression
    return Selector(tuple(terms), unread)


def _term(comparison: re.Match[str]) -> Term | None:
    """None unless it compares the driver, or a GPU's type or model, with some text."""
    attribute, text = comparison["attribute"], comparison["single"] or comparison["double"]
    is_known = not attribute or (comparison["domain"] == DRIVER and attribute in ("type", *MODEL_ATTRIBUTES))
    return (attribute or "driver", comparison["operator"] == "==", text) if text and is_known else None


def _claim(kind: str, metadata: Any, spec: Any) -> Claim:
    """Of `firstAvailable`, the first counts: kube-scheduler takes it if it fits, and rackfit sees that it does."""
    devices = spec.get("devices", {})
    asked = [request.get("exactly") or request["firstAvailable"][0] for request in devices.get("requests", ())]
    requests = tuple(
        Request(
            one["deviceClassName"],
            None if one.get("allocationMode") == "All" else one.get("count", 1),
            _selector(one.get("selectors")),
        )
        for one in asked
        if not one.get("adminAccess")
    )
    return Claim(_subject(kind, metadata), requests, bool(devices.get("constraints")))


def _subject(kind: str, metadata: Any) -> Subject:
    return Subject("resource.k8s.io/v1", kind, metadata["name"], metadata["uid"], metadata.get("namespace", ""))


def slim_template(template: Any) -> Claim:
    return _claim(TEMPLATE, template["metadata"], template["spec"]["spec"])


def slim_claim(claim: Any) -> Claim | None:
    """Of one that Kubernetes made for a pod, only the allocation matters: no pod names it."""
    metadata, allocation = claim["metadata"], allocation_of(claim)
    if _MADE_FOR_A_POD.intersection(metadata.get("annotations", {})):
        return Claim(_subject(CLAIM, metadata), (), False, allocation) if allocation else None
    return _claim(CLAIM, metadata, claim["spec"])._replace(allocation=allocation)


def slim_class(item: Any) -> DeviceClass:
    spec = item["spec"]
    selector = _selector(spec.get("selectors"))
    return DeviceClass(_subject(CLASS, item["metadata"]), selector, spec.get("extendedResourceName") == GPU)


class Claims:
    """The cluster's claims, templates and classes. The caller keeps threads apart."""

    def __init__(self) -> None:
        self.doubts: dict[Subject, str] = {}  # for the caller to take, and tell their authors
        self._claims: dict[Key, Claim] = {}  # and templates
        self._classes: dict[str, DeviceClass] = {}  # by name
        self._keys: dict[str, Key] = {}  # by uid
        self._asked_for: set[Key] = set()  # since they last changed

    def put_claim_or_template(self, uid: str, new: Claim | None) -> bool:
        """Returns whether that may change an answer that `need_of` has given."""
        key = (new.subject.kind, new.subject.namespace, new.subject.name) if new else self._keys.pop(uid)
        old = self._claims.get(key)
        if new:
            self._claims[key], self._keys[uid] = new, key
        elif old and old.subject.uid == uid:
            del self._claims[key]
        if new == old or key not in self._asked_for:
            return False
        self._asked_for.remove(key)
        return True

    def put_class(self, uid: str, new: DeviceClass | None) -> None:
        self._classes = {name: one for name, one in self._classes.items() if one.subject.uid != uid}
        self._classes |= {new.subject.name: new} if new else {}

    def need_of(self, namespace: str, demand: Demand) -> GpuNeed:
        """For a cluster that has GPUs in ResourceSlices."""
        if demand.gpus:  # its claims are for other devices, so they may as well come later
            serving = next((one for one in self._classes.values() if one.serves_plugin_pods), None)
            model = _on_models(serving.selector.terms) if serving else ()
            return GpuNeed(demand.gpus, by_plugin=True, by_dra=serving is not None, model=model)
        counts: list[int | None] = []
        terms: set[Term] = set()
        for claim in (self._claim_of(namespace, source) for source in demand.claims):
            for request in claim.requests:
                selector = self._selector_of(claim, request)
                if _is_for_gpus(claim, selector):
                    doubt = _doubt(claim, selector)
                    counts.append(None if doubt else request.number)
                    terms.update(selector.terms)
                    self.doubts |= {claim.subject: f"its pods get a whole node each, as {doubt}"} if doubt else {}
        if not counts:  # other drivers' devices, such as an NVLink channel or a NIC, are taken to be on GPU nodes only
            return GpuNeed(0, on_any_gpu_node=bool(demand.claims))
        count = None if None in counts else sum(filter(None, counts))
        if ("driver", True, DRIVER) not in terms:  # they may be any devices
            return GpuNeed(count, on_any_gpu_node=True)
        return GpuNeed(count, by_dra=True, model=_on_models(terms))

    def _claim_of(self, namespace: str, source: ClaimSource) -> Claim:
        self._asked_for.add(key := (TEMPLATE if source.is_template else CLAIM, namespace, source.name))
        if key not in self._claims:
            raise InputError(f"there is no {key[0]} {quote(source.name)} in the namespace {quote(namespace)}")
        return self._claims[key]

    def _selector_of(self, claim: Claim, request: Request) -> Selector:
        if not (device_class := self._classes.get(request.device_class)):
            raise InputError(f"{_named(claim)}: there is no {CLASS} {quote(request.device_class)}")
        first, second = device_class.selector, request.selector
        return Selector(first.terms + second.terms, second.unread or first.unread)


def _named(claim: Claim) -> str:
    return f"{claim.subject.kind} {quote(claim.subject.name)}"


def allows(terms: Iterable[Term], attribute: str, value: str) -> bool:
    return all((text == value) == is_equal for its, is_equal, text in terms if its == attribute)


def _is_for_gpus(claim: Claim, selector: Selector) -> bool:
    """True also if that can't be ruled out."""
    if not allows(selector.terms, "driver", DRIVER):
        return False
    if not allows(selector.terms, "type", "gpu"):
        raise InputError(f"{_named(claim)} asks for MIG instances or the like, and rackfit places only on whole GPUs")
    return True


def _doubt(claim: Claim, selector: Selector) -> str:
    if selector.unread:
        return (
            f"rackfit can't judge the selector {quote(selector.unread)}. Keep them to the right nodes by nodeSelector."
        )
    if ("driver", True, DRIVER) not in selector.terms:
        return "neither its selectors nor its DeviceClass's name a driver"
    return "rackfit can't judge its constraints" if claim.is_constrained else ""


def _on_models(terms: Iterable[Term]) -> tuple[Term, ...]:
    return tuple(sorted(term for term in terms if term[0] in MODEL_ATTRIBUTES))
