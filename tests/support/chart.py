"""Helm, and a stand-in for the kubelet that runs the containers of rackfit's own pods as processes on loopback."""

import base64
import http.client
import json
import os
import re
import shutil
import socket
import ssl
import subprocess
import sys
from collections import defaultdict
from contextlib import closing, suppress

from support.kubernetes import ROOT
from support.programs import eventually, free_port, missing

CHART = ROOT / "deploy" / "chart"
CORE = "/api/v1/namespaces/rackfit"


def helm(command, values, *flags, kubeconfig=os.devnull):
    if not shutil.which("helm"):
        missing("Helm is not on the PATH: install kubernetes-helm from conda-forge")
    arguments = [command, "rackfit", CHART, "--namespace=rackfit", "--values=-", f"--kubeconfig={kubeconfig}", *flags]
    return subprocess.run(["helm", *arguments], input=json.dumps(values), capture_output=True, text=True)


class Containers:
    """Only what a pod's own network and mounts would give is changed: hosts, ports, and where paths start."""

    def __init__(self, plane, stack, folder):
        self._plane, self._stack, self._folder = plane, stack, folder
        self._ports = defaultdict(free_port)  # by a pod's name and its own port

    def pods(self, component, count):
        """As the control plane has made and admitted them."""

        def made():
            selector = f"app.kubernetes.io/component={component}"
            pods = self._plane.api.call("GET", f"{CORE}/pods", labelSelector=selector)["items"]
            return len(pods) == count and pods

        return eventually(made)

    def address(self, pod, port):
        return f"localhost:{self._ports[pod['metadata']['name'], port]}"

    def secret(self, name, key):
        return base64.b64decode(self._plane.api.call("GET", f"{CORE}/secrets/{name}")["data"][key]).decode()

    def run(self, pod, name):
        (container,) = [one for one in pod["spec"]["containers"] if one["name"] == name]
        root = self._folder / pod["metadata"]["name"] / name
        root.mkdir(parents=True, exist_ok=True)
        volumes = {volume["name"]: volume for volume in pod["spec"].get("volumes", ())}
        for mount in container.get("volumeMounts", ()):
            (folder := root / mount["mountPath"].lstrip("/")).mkdir(parents=True, exist_ok=True)
            for file, text in self._files(volumes[mount["name"]]).items():
                (folder / file).write_text(text)

        def local(text):
            text = re.sub(r"(^|=)/(?=etc|var)", rf"\1{root}/", text)
            return re.sub(r"([\w.-]+):(72\d\d)\b", lambda match: self._reach(pod, match[1], int(match[2])), text)

        env = dict(os.environ)
        for variable in container.get("env", ()):
            if reference := variable.get("valueFrom"):
                env[variable["name"]] = self.secret(**reference["secretKeyRef"])
            else:
                env[variable["name"]] = local(variable["value"])
        has_account = pod["spec"].get("serviceAccountName") == "rackfit"
        env["KUBECONFIG"] = str(self._plane.controller_kubeconfig) if has_account else os.devnull
        command = [sys.executable, "-P", "-m", "rackfit.cli", *map(local, container["args"])]
        process = self._stack.enter_context(subprocess.Popen(command, env=env, cwd=root))
        self._stack.callback(process.kill)
        return process

    def _files(self, volume):
        if "configMap" in volume:
            return self._plane.api.call("GET", f"{CORE}/configmaps/{volume['configMap']['name']}")["data"]
        if "secret" in volume:
            name = volume["secret"]["secretName"]
            return {
                key: self.secret(name, key) for key in self._plane.api.call("GET", f"{CORE}/secrets/{name}")["data"]
            }
        if "projected" in volume:
            secrets = [source["secret"] for source in volume["projected"]["sources"]]
            return {item["path"]: self.secret(one["name"], item["key"]) for one in secrets for item in one["items"]}
        self._plane.api.call("GET", f"{CORE}/persistentvolumeclaims/{volume['persistentVolumeClaim']['claimName']}")
        return {}

    def _reach(self, pod, host, port):
        """A name in the cluster must be one that its DNS would have, of a pod that listens there for others."""
        if host not in ("localhost", "127.0.0.1", "0.0.0.0"):
            hostname, subdomain = re.fullmatch(r"([\w-]+)\.([\w-]+)\.rackfit\.svc", host).groups()
            service = self._plane.api.call("GET", f"{CORE}/services/{subdomain}")
            assert service["spec"]["clusterIP"] == "None"
            (pod,) = [one for one in self.behind(service) if one["spec"]["hostname"] == hostname]
            assert pod["spec"]["subdomain"] == subdomain and port in open_ports(pod)
        return self.address(pod, port).replace("localhost", "localhost" if host == "localhost" else "127.0.0.1")

    def behind(self, service):
        selector = ",".join(f"{key}={value}" for key, value in service["spec"]["selector"].items())
        return self._plane.api.call("GET", f"{CORE}/pods", labelSelector=selector)["items"]

    def get(self, pod, port_name, path, tls=None, server_name=None, headers=()):
        """As from another machine. Returns the status and the text."""
        (port,) = [one["containerPort"] for one in pod["spec"]["containers"][0]["ports"] if one["name"] == port_name]
        assert port in open_ports(pod)
        with closing(http.client.HTTPConnection("a-pod-address")) as connection:
            connection.sock = socket.create_connection(("127.0.0.1", self._ports[pod["metadata"]["name"], port]), 30)
            if tls:
                connection.sock = tls.wrap_socket(connection.sock, server_hostname=server_name)
            connection.request("GET", path, headers=dict(headers))
            response = connection.getresponse()
            return response.status, response.read().decode()

    def passes(self, pod, probe):
        """The kubelet sends no credentials, and checks no certificate."""
        request = pod["spec"]["containers"][0][probe]["httpGet"]
        tls = ssl._create_unverified_context() if request["scheme"] == "HTTPS" else None
        with suppress(ConnectionError):
            return self.get(pod, request["port"], request["path"], tls)[0] == 200

    def scrape(self, monitor):
        """Each target's text, by its pod's name."""
        selector = ",".join(f"{key}={value}" for key, value in monitor["spec"]["selector"]["matchLabels"].items())
        (service,) = self._plane.api.call("GET", f"{CORE}/services", labelSelector=selector)["items"]
        (endpoint,) = monitor["spec"]["endpoints"]
        (port,) = [one["targetPort"] for one in service["spec"]["ports"] if one["name"] == endpoint["port"]]
        credentials = {}
        if endpoint.get("scheme") == "https":
            credentials = {
                "tls": ssl.create_default_context(cadata=self.secret(**endpoint["tlsConfig"]["ca"]["secret"])),
                "server_name": endpoint["tlsConfig"]["serverName"],
                "headers": {"Authorization": f"Bearer {self.secret(**endpoint['authorization']['credentials'])}"},
            }
        texts = {}
        for pod in self.behind(service):
            status, texts[pod["metadata"]["name"]] = self.get(pod, port, endpoint["path"], **credentials)
            assert status == 200
        return texts


def open_ports(pod):
    """Those that its server listens on beyond loopback."""
    return set(map(int, re.findall(r"0\.0\.0\.0:(\d+)", " ".join(pod["spec"]["containers"][0]["args"]))))
