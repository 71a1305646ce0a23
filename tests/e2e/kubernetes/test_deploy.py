"""Installing rackfit in a cluster, and keeping it running: the chart, the admission policy and the Lease."""

import os
import re
import signal
import ssl
import subprocess
import threading
import time
from contextlib import ExitStack

import pytest
import trustme
import yaml
from prometheus_client.parser import text_string_to_metric_families
from support.chart import CORE, Containers, helm, open_ports
from support.kubernetes import INSTALL, KUEUE, ROOT, Kubernetes, group_pods, is_installed
from support.programs import eventually, missing
from support.scene import PODS, Scene, rack

from rackfit.cluster import Job
from rackfit.service import Client, ServerError
from rackfit.service.kube.api import ApiError
from rackfit.service.kube.lease import FencedApi, Lease, fenced

GATE, TOPOLOGY = "rackfit/gang", f"{KUEUE}topology"
LEASES = "/apis/coordination.k8s.io/v1/namespaces/rackfit/leases"
MONITORING = "/apis/monitoring.coreos.com/v1/namespaces/rackfit"
MANIFESTS = ROOT / "deploy" / "kubernetes.yaml"
GUIDE = ROOT / "docs" / "kubernetes-install.md"
SETTINGS = {"slice": 4, "spares": {"policy": "none"}, "planning": {"mode": "off"}}
SECURED = {"tls": {"secret": "rackfit-tls"}, "access": {"secret": "rackfit-access"}}
STANDBY = SECURED | {"postgres": {"secret": "rackfit-postgres"}}
START_S = 120  # for a process, on a busy machine
MONITORED = {"metrics": {"serviceMonitor": True, "alerts": True}}


@pytest.fixture(scope="module")
def plane():
    """One of its own, as these tests replace the installation and freeze the API server."""
    if not is_installed():
        missing(f"Kubernetes' servers are not on the PATH: {INSTALL}")
    with Kubernetes() as plane, plane.kubelets():
        definitions = map(definition_of, ("ServiceMonitor", "PrometheusRule"))
        plane.create("/apis/apiextensions.k8s.io/v1/customresourcedefinitions", definitions)
        yield plane


def definition_of(kind):
    """Stands in for the Prometheus operator's."""
    group, plural = "monitoring.coreos.com", f"{kind.lower()}s"
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    versions = [{"name": "v1", "served": True, "storage": True, "schema": schema}]
    spec = {"group": group, "scope": "Namespaced", "names": {"kind": kind, "plural": plural}, "versions": versions}
    return {"metadata": {"name": f"{plural}.{group}"}, "spec": spec}


@pytest.fixture
def stack(plane):
    with ExitStack() as stack:
        yield stack
    for kind in ("deployments", "replicasets", "statefulsets"):
        plane.api.call("DELETE", f"/apis/apps/v1/namespaces/rackfit/{kind}", {"propagationPolicy": "Background"})
    for path in (LEASES, f"{CORE}/pods", f"{CORE}/secrets"):
        plane.api.call("DELETE", path, {"gracePeriodSeconds": 0})
    plane.clear()


@pytest.fixture
def scene(plane, stack, write):
    return Scene(plane, stack, write)


@pytest.fixture
def containers(plane, stack, tmp_path):
    return Containers(plane, stack, tmp_path)


def install(plane, values):
    """Over deploy/kubernetes.yaml, whose namespace admits only restricted pods."""
    flags = ["--install", "--take-ownership"]
    if "--force-conflicts" in helm("upgrade", {}, "--help").stdout:  # Helm 4 needs it, and Helm 3 lacks it
        flags.append("--force-conflicts")
    result = helm("upgrade", {"settings": SETTINGS} | values, *flags, kubeconfig=plane.kubeconfig)
    assert result.returncode == 0, result.stderr
    return result.stdout


def rendered(values, *flags):
    result = helm("template", values, *flags)
    assert result.returncode == 0, result.stderr
    return list(filter(None, yaml.safe_load_all(result.stdout)))


def holder(plane):
    return next((lease["spec"]["holderIdentity"] for lease in plane.api.call("GET", LEASES)["items"]), "")


def ungated(name, size):
    return [pod | {"spec": pod["spec"] | {"schedulingGates": []}} for pod in group_pods(name, size)]


def test_the_simple_form_gates_the_right_pods_and_runs_them(plane, scene, containers):
    plane.kubectl("apply", "--filename", MANIFESTS)
    assert "rackfit/managed=true" in install(plane, {})
    plane.kubectl("label", "namespace", "default", "rackfit", "rackfit/managed=true")

    def gates(namespace="default", metadata=None, **spec):
        # A variable that is set twice is allowed in a pod, though not by server-side apply.
        container = {"name": "main", "image": "none", "env": [{"name": "A", "value": "1"}, {"name": "A", "value": "2"}]}
        pod = {"metadata": {"name": "trial", **(metadata or {})}, "spec": {"containers": [container], **spec}}
        made = plane.api.call("POST", f"/api/v1/namespaces/{namespace}/pods", pod, dryRun="All")
        return [gate["name"] for gate in made["spec"].get("schedulingGates", ())]

    def owned_by(kind):
        return {"ownerReferences": [{"apiVersion": "apps/v1", "kind": kind, "name": "owner", "uid": "1"}]}

    eventually(lambda: gates() == [GATE])
    assert gates(schedulingGates=[]) == gates(schedulingGates=[{"name": GATE}]) == [GATE]
    assert gates(schedulingGates=[{"name": f"{KUEUE}admission"}]) == [f"{KUEUE}admission", GATE]
    assert gates(metadata=owned_by("StatefulSet")) == [GATE]
    assert gates(schedulingGates=[{"name": TOPOLOGY}]) == [TOPOLOGY]
    assert gates(nodeName="r0n0") == gates(metadata=owned_by("DaemonSet")) == []
    assert gates(metadata={"labels": {"rackfit/managed": "false"}}) == gates("kube-public") == []

    plane.api.call("DELETE", f"{CORE}/pods")
    (pod,) = containers.pods("server", 1)
    assert not pod["spec"].get("schedulingGates"), "in a managed namespace, it would wait for itself"
    assert not open_ports(pod) and not plane.api.call("GET", f"{CORE}/services")["items"]
    plane.add_racks(2, 4)
    plane.create(PODS, ungated("a", 4))
    containers.run(pod, "server")
    controller = containers.run(pod, "controller")
    eventually(lambda: holder(plane), START_S)
    assert len({name[:2] for name in scene.runs("a", 4)}) == 1
    with Client(containers.address(pod, 7272)) as client:
        assert client.snapshot().settings.slice == 4
    controller.terminate()
    assert controller.wait(30) == 0 and not holder(plane)


def test_the_standby_form_is_secured_is_scraped_and_outlives_its_leaders(plane, scene, containers, postgres):
    authority, guide = trustme.CA(), GUIDE.read_text()
    issued = authority.issue_cert("127.0.0.1", *re.findall(r"DNS:([\w.*-]+)", guide))
    pems = {"ca.crt": authority.cert_pem, "tls.crt": issued.cert_chain_pems[0], "tls.key": issued.private_key_pem}
    access = {"access.yaml": re.search(r"(?s)> access.yaml <<EOF\n(.*?)EOF", guide)[1]}
    secrets = {
        "rackfit-tls": {name: pem.bytes().decode() for name, pem in pems.items()},
        "rackfit-access": access | {name: name * 2 for name in re.findall(r"\w+\.token", access["access.yaml"])},
        "rackfit-postgres": {"uri": postgres.new_database()},
    }
    plane.create(f"{CORE}/secrets", [{"metadata": {"name": n}, "stringData": data} for n, data in secrets.items()])
    plane.add_racks(3, 4)
    plane.kubectl("delete", "deployment", "rackfit", "--namespace=rackfit", "--ignore-not-found")
    install(plane, STANDBY | MONITORED)
    pods = containers.pods("server", 2)
    servers = {pod["metadata"]["name"]: containers.run(pod, "server") for pod in pods}
    first, second = containers.pods("controller", 2)
    leading = containers.run(first, "controller")
    eventually(lambda: holder(plane) and all(containers.passes(pod, "startupProbe") for pod in pods), START_S)
    containers.run(second, "controller")
    scene.group("a", 4)
    scene.runs("a", 4)

    trusting = ssl.create_default_context(cadata=secrets["rackfit-tls"]["ca.crt"])
    for pod in pods:
        assert containers.passes(pod, "readinessProbe") and containers.passes(pod, "livenessProbe")
        name = f"{pod['metadata']['name']}.rackfit.rackfit.svc"
        assert name in first["spec"]["containers"][0]["args"][1]
        assert containers.get(pod, "http", "/metrics", trusting, name)[0] == 401
    for component in ("server", "controller"):
        eventually(
            lambda c=component: len({pod["spec"].get("nodeName") for pod in containers.pods(c, 2)} - {None}) == 2
        )
        budget = f"/apis/policy/v1/namespaces/rackfit/poddisruptionbudgets/rackfit-{component}"
        eventually(lambda path=budget: plane.api.call("GET", path)["status"]["disruptionsAllowed"] == 1)

    texts = containers.scrape(plane.api.call("GET", f"{MONITORING}/servicemonitors/rackfit"))
    (leader,) = [name for name, text in texts.items() if "\nrackfit_leader 1.0" in text]
    assert texts.keys() == servers.keys() and "\nrackfit_watchers 1.0" in texts[leader]
    samples = [sample for family in text_string_to_metric_families(texts[leader]) for sample in family.samples]
    (group,) = plane.api.call("GET", f"{MONITORING}/prometheusrules/rackfit")["spec"]["groups"]
    for rule in group["rules"]:
        ((metric, matchers),) = re.findall(r"(\w+){(.*?)}", rule["expr"])
        targets = {"job": "rackfit", "namespace": "rackfit"}  # the operator's labels: the Service's name and namespace
        wanted = dict(re.findall(r'(\w+)="(.*?)"', matchers))
        assert wanted in [sample.labels | targets for sample in samples if sample.name == metric], rule

    servers[leader].kill()
    scene.group("b", 4)
    scene.runs("b", 4)
    leading.terminate()
    scene.group("c", 4)
    scene.runs("c", 4)
    assert leading.wait(30) == 0
    assert len({node for name in "abc" for node in scene.nodes(name)}) == 12


def test_gangs_are_placed_while_leading_controllers_are_killed_frozen_and_cut_off(plane, scene, stack):
    flags = ("--lease", "rackfit/rackfit", "--lease-duration", "6")

    def standby():
        controller = stack.enter_context(plane.controller(scene.server.address, *flags, stderr=subprocess.PIPE))
        stack.callback(controller.kill)
        return controller

    def versions():
        return {
            pod["metadata"]["uid"]: pod["metadata"]["resourceVersion"] for pod in plane.api.call("GET", PODS)["items"]
        }

    scene.start(4, *flags)
    scene.group("before", 4)
    second, third = standby(), standby()
    assert b"standing by" in second.stderr.readline() and b"standing by" in third.stderr.readline()
    scene.runs("before", 4)
    before, killed = versions(), holder(plane)

    scene.stop_controller()
    scene.group("killed", 4)
    time.sleep(1)
    assert scene.is_gated("killed") and holder(plane) == killed
    scene.runs("killed", 4)

    # Only one of the two that raced has taken it.
    identity = holder(plane).encode()
    for controller in (second, third):
        os.set_blocking(controller.stderr.fileno(), False)
    logs = {controller: controller.stderr.read() or b"" for controller in (second, third)}
    (frozen,) = [controller for controller, log in logs.items() if b'"leading"' in log]
    (last,) = logs.keys() - {frozen}
    assert identity in logs[frozen]
    frozen.send_signal(signal.SIGSTOP)
    scene.group("frozen", 4)
    scene.runs("frozen", 4)
    pods, revision = versions(), scene.client.snapshot().revision
    frozen.send_signal(signal.SIGCONT)
    assert frozen.wait(30) == 75 and b"the lease is lost" in frozen.stderr.read()
    assert (versions(), scene.client.snapshot().revision) == (pods, revision)

    scene.group("after", 4)
    scene.runs("after", 4)
    assert before.items() <= versions().items()
    assert len({node for name in ("before", "killed", "frozen", "after") for node in scene.nodes(name)}) == 16
    assert plane.api.call("GET", f"{LEASES}/rackfit")["spec"]["leaseTransitions"] == 2

    plane.api_server.send_signal(signal.SIGSTOP)  # so that the renewal hangs
    stack.callback(plane.api_server.send_signal, signal.SIGCONT)
    assert last.wait(20) == 75


def test_the_first_releases_rights_and_flags_still_place_a_gang(plane, scene, stack):
    rules = [
        {"apiGroups": [""], "resources": ["nodes"], "verbs": ["list", "watch"]},
        {"apiGroups": ["batch"], "resources": ["jobs"], "verbs": ["list", "watch"]},
        {"apiGroups": [""], "resources": ["pods"], "verbs": ["list", "watch", "patch"]},
        {"apiGroups": [""], "resources": ["pods/eviction"], "verbs": ["create"]},
        {"apiGroups": [""], "resources": ["pods/status"], "verbs": ["patch"]},
        {"apiGroups": [""], "resources": ["events"], "verbs": ["create", "patch"]},
    ]
    rbac = "/apis/rbac.authorization.k8s.io/v1"
    for path, fewer in ((f"{rbac}/clusterroles/rackfit", rules), (f"{rbac}/namespaces/rackfit/roles/rackfit", [])):
        stack.callback(plane.api.call, "PATCH", path, {"rules": plane.api.call("GET", path)["rules"]})
        plane.api.call("PATCH", path, {"rules": fewer})
    scene.start(1)
    scene.stateful_set("a", 4)
    assert scene.runs("a", 4) == rack(0)
    scene.set_ready("r0n1", False)
    eventually(lambda: scene.nodes("a") == rack(0, [0, 4, 2, 3]))


def test_no_call_is_made_without_the_lease_and_a_deleted_one_is_waited_out(plane, stack, serve, monkeypatch):
    monkeypatch.setattr(os, "_exit", lambda status: pytest.fail(f"exit {status}"))
    plane.create(PODS, group_pods("a", 1))
    server = serve(ROOT / "examples" / "cluster.yaml")
    lease = Lease(plane.api, "rackfit/rackfit", 60)
    api, client = FencedApi(plane.controller_kubeconfig, lease), stack.enter_context(Client(server.address))
    fenced(client, lease)

    def patch(value):
        api.call("PATCH", f"{PODS}/a-0", {"metadata": {"labels": {"patched": value}}})

    def place(name):
        client.place(Job(id=name, nodes=1), queue=True)

    for call in (patch, place):
        with pytest.raises(pytest.fail.Exception, match="exit 75"):
            call("early")
    lease.lead(lambda: (patch("held"), place("held")), threading.Event())
    for call, refusal in ((patch, ApiError), (place, ServerError)):
        with pytest.raises(refusal, match="the controller is stopping"):
            call("late")
    assert plane.api.call("GET", f"{PODS}/a-0")["metadata"]["labels"]["patched"] == "held"
    assert {job.id for job in server.jobs()} & {"early", "held", "late"} == {"held"}

    # Its holder's clock is years behind, and its own duration counts, not the standby's.
    spec = {"holderIdentity": "other", "leaseDurationSeconds": 2, "renewTime": "2001-01-01T00:00:00.000000Z"}
    plane.api.call("PATCH", f"{LEASES}/rackfit", {"spec": spec})
    threading.Timer(0.5, plane.api.call, ["DELETE", f"{LEASES}/rackfit"]).start()
    began, waited = time.monotonic(), []
    Lease(plane.api, "rackfit/rackfit", 6).lead(lambda: waited.append(time.monotonic() - began), threading.Event())
    assert waited[0] > 2.5


def test_the_plain_manifests_give_the_same_rights_as_the_chart():
    def rights(documents):
        return {one["kind"]: one for one in documents if "Role" in one["kind"] or one["kind"] == "ServiceAccount"}

    plain = rights(yaml.safe_load_all(MANIFESTS.read_text()))
    assert len(plain) == 5 and plain == rights(rendered({})) == rights(rendered(STANDBY))


def test_the_policy_has_the_clusters_version_and_insecure_opens_only_what_is_needed():
    def versions(values, *served):
        flags = [f"--api-versions=admissionregistration.k8s.io/{one}/MutatingAdmissionPolicy" for one in served]
        return [one["apiVersion"].split("/")[1] for one in rendered(values, *flags) if "Admission" in one["kind"]]

    assert versions({}, "v1beta1", "v1") == ["v1", "v1"]
    assert versions({}) == versions({"admissionPolicy": False}, "v1") == []
    (simple,) = [one for one in rendered({"insecure": True} | MONITORED) if one["kind"] == "Deployment"]
    assert open_ports(simple["spec"]["template"]) == {7280}


@pytest.mark.parametrize(
    ("values", "cause"),
    [
        ({"postgres": {"secret": "db"}}, "the servers listen on the pod network"),
        ({"tls": {"secret": "tls"}}, "go together"),
        (SECURED | {"insecure": True}, "choose one way"),
        (MONITORED, "needs an open port"),
        (SECURED | {"metrics": {"alerts": True}}, "set metrics.serviceMonitor"),
        ({"server": {"replicas": 2}}, "server.replicas: the simple form is one pod"),
        ({"settings": {"nodes": []}}, "settings.nodes"),
        ({"admissionPolicy": True}, "the cluster has no MutatingAdmissionPolicy"),
        ({"postgress": {"secret": "db"}}, "postgress"),
    ],
)
def test_contradictory_values_are_refused(values, cause):
    result = helm("template", values)
    assert result.returncode and cause in result.stderr
