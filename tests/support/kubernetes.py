"""A real Kubernetes control plane on loopback, with Node objects and no kubelets."""

import json
import shutil
import subprocess
import sys
import tempfile
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import trustme

from rackfit.service.kube.api import Api, ApiError
from rackfit.service.kube.informer import Informer
from support.programs import eventually, free_port

PROGRAMS = ("etcd", "kube-apiserver", "kube-scheduler", "kube-controller-manager", "kubectl")
INSTALL = "install them from conda-forge: etcd, kubernetes-server and kubernetes-client"
ROOT = Path(__file__).parents[2]
RACK, BLOCK = "nvidia.com/gpu.clique", "network.topology.nvidia.com/spine"
KUEUE = "kueue.x-k8s.io/"


def is_installed():
    return all(map(shutil.which, PROGRAMS))


class Kubernetes:
    def __init__(self, *, scheduling=True):
        self._scheduling = scheduling

    def __enter__(self):
        with ExitStack() as self._stack:
            self.folder = Path(self._stack.enter_context(tempfile.TemporaryDirectory()))
            self._start()
            self._stack = self._stack.pop_all()
        return self

    def __exit__(self, *error):
        self._stack.close()

    def _run(self, program, *arguments):
        with (self.folder / f"{program}.log").open("a") as log:
            process = subprocess.Popen([program, *arguments], cwd=self.folder, stdout=log, stderr=log)
        self._stack.callback(process.wait)
        self._stack.callback(process.kill)
        return process

    def _start(self):
        authority, self.port, self._etcd, peer = trustme.CA(), free_port(), free_port(), free_port()
        issued = authority.issue_cert("127.0.0.1")
        for name, pem in (
            ("ca", authority.cert_pem),
            ("crt", issued.cert_chain_pems[0]),
            ("key", issued.private_key_pem),
        ):
            pem.write_to_path(self.folder / name)
        (self.folder / "tokens").write_text("admin-token,admin,admin,system:masters\n")
        self.kubeconfig = self._kubeconfig("admin", "admin-token")
        self.api = Api(self.kubeconfig)
        url, peer = f"http://127.0.0.1:{self._etcd}", f"http://127.0.0.1:{peer}"
        self._run(
            "etcd", "--data-dir=etcd", f"--listen-client-urls={url}", f"--advertise-client-urls={url}",
            f"--listen-peer-urls={peer}", f"--initial-advertise-peer-urls={peer}", f"--initial-cluster=default={peer}",
            "--unsafe-no-fsync",
        )  # fmt: skip
        self.start_api_server()
        quick = (f"--kubeconfig={self.kubeconfig}", "--leader-elect=false", "--secure-port=0", "--kube-api-qps=500")
        if self._scheduling:
            self._run("kube-scheduler", *quick)
            controllers = "job,statefulset,deployment,replicaset,garbagecollector,disruption,resource-claim-controller"
            self._run("kube-controller-manager", *quick, f"--controllers={controllers}")
        self.kubectl("apply", "--filename", ROOT / "deploy" / "kubernetes.yaml")
        self.api.call("DELETE", "/apis/apps/v1/namespaces/rackfit/deployments/rackfit")  # it runs as a process here
        token = self.kubectl("create", "token", "rackfit", "--namespace=rackfit", "--duration=4h")
        self.controller_kubeconfig = self._kubeconfig("rackfit", token.strip())

    def start_api_server(self):
        self.api_server = self._run(
            "kube-apiserver", f"--etcd-servers=http://127.0.0.1:{self._etcd}", "--bind-address=127.0.0.1",
            f"--secure-port={self.port}", "--advertise-address=127.0.0.1", "--endpoint-reconciler-type=none",
            "--tls-cert-file=crt", "--tls-private-key-file=key", "--token-auth-file=tokens",
            "--service-account-key-file=key", "--service-account-signing-key-file=key",
            "--service-account-issuer=test", "--authorization-mode=RBAC", "--service-cluster-ip-range=10.0.0.0/24",
            "--disable-admission-plugins=TaintNodesByCondition,ServiceAccount",
            "--feature-gates=MutatingAdmissionPolicy=true",
            "--runtime-config=admissionregistration.k8s.io/v1beta1=true",
        )  # fmt: skip

        def ready():
            with suppress(ApiError):
                return self.api.call("GET", "/api/v1/namespaces/default")

        eventually(ready, 90)

    def _kubeconfig(self, name, token):
        cluster = {"server": f"https://127.0.0.1:{self.port}", "certificate-authority": str(self.folder / "ca")}
        document = {
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{"name": "test", "cluster": cluster}],
            "users": [{"name": name, "user": {"token": token}}],
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": name}}],
            "current-context": "test",
        }
        (path := self.folder / f"{name}.kubeconfig").write_text(json.dumps(document))
        return path

    def kubectl(self, *arguments):
        command = ["kubectl", f"--kubeconfig={self.kubeconfig}", f"--cache-dir={self.folder}/cache", *arguments]
        return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout

    def create(self, path, items):
        with ThreadPoolExecutor(16) as pool:
            return list(pool.map(lambda item: self.api.call("POST", path, item), items))

    def add_racks(self, racks, width):
        self.create(
            "/api/v1/nodes", [node(f"r{r}n{n}", f"r{r}", f"b{r // 2}") for r in range(racks) for n in range(width)]
        )

    def pods(self, selector=""):
        return self.api.call("GET", "/api/v1/pods", labelSelector=selector)["items"]

    @contextmanager
    def kubelets(self):
        """Stands in for them on ready nodes: a bound pod runs, and a terminating one ends unless it is `stubborn`."""
        done, nodes, pods = threading.Event(), {}, {}

        def tend():
            while not done.wait(0.05):
                ready = {one["metadata"]["name"] for one in list(nodes.values()) if one and _is_ready(one)}
                for pod in list(pods.values()):
                    if pod and pod["spec"].get("nodeName") in ready:
                        with suppress(ApiError):
                            self._tend(pod)

        for path, known in (("/api/v1/nodes", nodes), ("/api/v1/pods", pods)):
            informer = Informer(self.api, path, dict, known.__setitem__)
            threading.Thread(target=informer.follow, args=[done], daemon=True).start()
        (thread := threading.Thread(target=tend)).start()
        try:
            yield
        finally:
            done.set()
            thread.join()

    def _tend(self, pod):
        metadata = pod["metadata"]
        if "deletionTimestamp" not in metadata:
            if pod["status"]["phase"] == "Pending":
                self.set_phase(pod, "Running", resourceVersion=metadata["resourceVersion"])
        elif "stubborn" not in metadata.get("labels", {}):
            if pod["status"]["phase"] in ("Pending", "Running"):
                self.set_phase(pod, "Failed", resourceVersion=metadata["resourceVersion"])
            self.api.call("DELETE", path_of(pod), {"gracePeriodSeconds": 0, "preconditions": {"uid": metadata["uid"]}})

    def set_phase(self, pod, phase, **preconditions):
        status = {"phase": phase, "conditions": [{"type": "Ready", "status": str(phase == "Running")}]}
        self.api.call(
            "PATCH",
            f"{path_of(pod)}/status",
            {"metadata": {"uid": pod["metadata"]["uid"], **preconditions}, "status": status},
        )

    def clear(self):
        for kind in ("apis/batch/v1/namespaces/default/jobs", "apis/apps/v1/namespaces/default/statefulsets",
                     "apis/apps/v1/namespaces/default/deployments", "apis/apps/v1/namespaces/default/replicasets",
                     "apis/policy/v1/namespaces/default/poddisruptionbudgets", "api/v1/nodes"):  # fmt: skip
            self.api.call("DELETE", f"/{kind}", {"propagationPolicy": "Background"})

        def no_pods():
            self.api.call("DELETE", "/api/v1/namespaces/default/pods", {"gracePeriodSeconds": 0})
            return not self.pods()

        eventually(no_pods)
        self.api.call("DELETE", "/api/v1/namespaces/default/events")

    def controller(self, address, *flags, **popen):
        """With only the rights that the manifests give it."""
        command = [
            sys.executable,
            "-P",
            "-m",
            "rackfit.cli",
            "kube",
            address,
            "--kubeconfig",
            self.controller_kubeconfig,
        ]
        return subprocess.Popen([*command, *flags], **popen)


def _is_ready(node):
    return node["status"]["conditions"][0]["status"] == "True"


def path_of(pod):
    return f"/api/v1/namespaces/{pod['metadata']['namespace']}/pods/{pod['metadata']['name']}"


def node(name, rack, block):
    room = {"cpu": "64", "memory": "512Gi", "pods": "110", "nvidia.com/gpu": "4"}
    labels = {key: value for key, value in ((RACK, rack), (BLOCK, block), ("kubernetes.io/hostname", name)) if value}
    status = {"capacity": room, "allocatable": room, "conditions": [{"type": "Ready", "status": "True"}]}
    return {"metadata": {"name": name, "labels": labels}, "status": status}


def template(group, size, annotations=None, *, gpus=4, cpu=1, labels=None, **spec):
    container = {"name": "main", "image": "none", "resources": {"limits": {"nvidia.com/gpu": gpus, "cpu": cpu}}}
    metadata = {
        "labels": {f"{KUEUE}pod-group-name": group, **(labels or {})},
        "annotations": {f"{KUEUE}pod-group-total-count": str(size), **(annotations or {})},
    }
    return {
        "metadata": metadata,
        "spec": {"schedulingGates": [{"name": "rackfit/gang"}], "containers": [container], **spec},
    }


def group_pods(group, size, annotations=None, **more):
    pod = template(group, size, annotations, **more)
    return [pod | {"metadata": pod["metadata"] | {"name": f"{group}-{i}"}} for i in range(size)]
