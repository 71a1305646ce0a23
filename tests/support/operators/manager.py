"""Installs imitated operators: their CRDs, their webhooks, and one loop that reconciles for all."""

import base64
import json
import ssl
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import trustme

from rackfit.service.kube.api import ApiError
from support.operators.objects import (
    CONFLICT,
    JOB,
    NOT_FOUND,
    POD,
    STATEFUL_SET,
    Kind,
    RefusalError,
    View,
    controller,
    labels,
    name,
    uid,
)
from support.programs import eventually

CRDS = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions"
WEBHOOKS = "/apis/admissionregistration.k8s.io/v1/mutatingwebhookconfigurations"
_PASS_S = 0.2


@contextmanager
def defined(api, *operators):
    """Their CRDs are installed."""
    kinds = [kind for operator in operators for kind in operator.KINDS]

    def is_served(kind):
        with suppress(ApiError):
            return api.call("GET", kind.path)

    with ExitStack() as stack:
        stack.callback(eventually, lambda: not any(map(is_served, kinds)))
        for kind in kinds:
            stack.callback(api.call, "DELETE", f"{CRDS}/{name(api.call('POST', CRDS, _definition(kind)))}")
        eventually(lambda: all(map(is_served, kinds)))
        yield


def _definition(kind):
    group, version = kind.api_version.split("/")
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    spec = {
        "group": group,
        "scope": "Namespaced",
        "names": {"kind": kind.name, "plural": kind.plural},
        "versions": [{"name": version, "served": True, "storage": True, "schema": schema}],
    }
    return {"metadata": {"name": f"{kind.plural}.{group}"}, "spec": spec}


@contextmanager
def running(api, operator):
    """The operator is at work. What users wrote for it is deleted afterwards."""
    done, memory = threading.Event(), {}

    def loop():
        while not done.wait(_PASS_S):
            view = View(api, memory)
            for owner in view.all(operator.KINDS[0]):
                try:
                    operator.reconcile(view, owner)
                except ApiError as error:
                    if error.status not in (NOT_FOUND, CONFLICT):  # the next pass will have seen more
                        raise

    with ExitStack() as stack:
        stack.callback(lambda: [api.call("DELETE", kind.path) for kind in operator.KINDS])
        if hasattr(operator, "admit"):
            stack.enter_context(_webhook(api, operator))
        stack.callback(stack.enter_context(ThreadPoolExecutor(1)).submit(loop).result)
        stack.callback(done.set)
        yield


@contextmanager
def _webhook(api, operator):
    asked = threading.Event()

    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"

        def do_POST(self):
            review = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            request = review.pop("request")
            asked.set()
            verdict = {"allowed": True} if request["dryRun"] else _verdict(operator, View(api, {}), request["object"])
            body = json.dumps(review | {"response": {"uid": request["uid"], **verdict}}).encode()
            self.send_response_only(200)
            self.send_header("Content-Type", "application/json")
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

    authority, context = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server, ExitStack() as stack:
        server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=(0.1,)).start()
        stack.callback(server.shutdown)
        hook = {
            "name": "pods.example.com",
            "clientConfig": {
                "url": f"https://127.0.0.1:{server.server_port}/",
                "caBundle": base64.b64encode(authority.cert_pem.bytes()).decode(),
            },
            "rules": [{"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["pods"]}],
            "objectSelector": {"matchExpressions": [{"key": operator.WEBHOOK_LABEL, "operator": "Exists"}]},
            "sideEffects": "None",
            "admissionReviewVersions": ["v1"],
        }
        made = api.call("POST", WEBHOOKS, {"metadata": {"generateName": "operator-"}, "webhooks": [hook]})
        stack.callback(api.call, "DELETE", f"{WEBHOOKS}/{name(made)}")
        probe = {
            "metadata": {"name": "probe", "labels": {operator.WEBHOOK_LABEL: "probe"}},
            "spec": {"containers": [{"name": "main", "image": "none"}]},
        }
        eventually(lambda: api.call("POST", POD.path, probe, dryRun="All") and asked.is_set())
        yield


def _verdict(operator, view, pod):
    try:
        operator.admit(view, pod)
    except RefusalError as refusal:
        return {"allowed": False, "status": {"message": str(refusal)}}
    changes = [
        {"op": "replace", "path": "/metadata/labels", "value": labels(pod)},
        {"op": "replace", "path": "/spec", "value": pod["spec"]},
    ]
    return {"allowed": True, "patchType": "JSONPatch", "patch": base64.b64encode(json.dumps(changes).encode()).decode()}


def _kind_of(one):
    return Kind(one["apiVersion"], one["kind"])


def create(api, one):
    return api.call("POST", _kind_of(one).path, one)


@contextmanager
def editing(api, one):
    """Gives its spec, to be changed in place."""
    path = f"{_kind_of(one).path}/{name(one)}"
    spec = api.call("GET", path)["spec"]
    yield spec

    def saved():
        with suppress(ApiError):  # the operator may have written its status meanwhile
            return api.call("PUT", path, api.call("GET", path) | {"spec": spec})

    eventually(saved)


def delete(api, one):
    """With what it owns, since the garbage collector takes up to 30 s to learn of a new kind."""
    view = View(api, {})
    view.delete(_kind_of(one), one)
    for kind in (JOB, STATEFUL_SET, POD):
        for dependent in view.all(kind):
            if controller(dependent).get("uid") == uid(one):
                view.delete(kind, dependent)
