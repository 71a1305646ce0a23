"""A server and a controller on a real control plane. Racks have 5 nodes: a slice of 4, and one to spare."""

from rackfit.service import Client
from support.havoc import Process
from support.kubernetes import KUEUE, group_pods, template
from support.programs import eventually

PODS = "/api/v1/namespaces/default/pods"


class Scene:
    def __init__(self, plane, stack, write):
        self.plane, self.api, self._stack, self._write = plane, plane.api, stack, write

    def start(self, racks, *flags, width=5, spares=1):
        self.plane.add_racks(racks, width)
        settings = {
            "slice": width - spares,
            "spares": {"policy": "per-rack", "per_rack": spares},
            "planning": {"mode": "off", "move_interval_s": 0},
        }
        self.server = self._stack.enter_context(Process(self._write(settings)))
        self.client, self._flags = self._stack.enter_context(Client(self.server.address)), flags
        self.start_controller()
        eventually(lambda: self.client.snapshot().topology.size == racks * width, 90)

    def start_controller(self):
        self.controller = self._stack.enter_context(self.plane.controller(self.server.address, *self._flags))
        self._stack.callback(self.controller.kill)

    def group(self, name, size, annotations=None, **more):
        self.plane.create(PODS, group_pods(name, size, annotations, **more))

    def stateful_set(self, name, size, annotations=None, **more):
        """A group whose pods come back."""
        index = {f"{KUEUE}pod-group-pod-index-label": "apps.kubernetes.io/pod-index"}
        spec = {
            "replicas": size,
            "podManagementPolicy": "Parallel",
            "selector": {"matchLabels": {f"{KUEUE}pod-group-name": name}},
            "template": template(name, size, index | (annotations or {}), **more),
        }
        self.plane.create("/apis/apps/v1/namespaces/default/statefulsets", [{"metadata": {"name": name}, "spec": spec}])

    def pods(self, name):
        return [pod for pod in self.plane.pods() if pod["metadata"]["name"].startswith(f"{name}-")]

    def nodes(self, name):
        """Of the pods that run, by rank."""
        running = [pod for pod in self.pods(name) if pod["status"]["phase"] == "Running"]
        ranks = {int(pod["metadata"]["annotations"]["rackfit/rank"]): pod["spec"]["nodeName"] for pod in running}
        return [ranks[rank] for rank in sorted(ranks)]

    def runs(self, name, size):
        return eventually(lambda: len(nodes := self.nodes(name)) == size and nodes)

    def is_gated(self, name):
        return all(pod["spec"].get("schedulingGates") for pod in self.pods(name))

    def terminating(self, name):
        return [pod for pod in self.pods(name) if "deletionTimestamp" in pod["metadata"]]

    def notes(self, name, reason):
        selector = f"involvedObject.name={name},reason={reason}"
        return [event["message"] for event in self.api.call("GET", "/api/v1/events", fieldSelector=selector)["items"]]

    def note(self, name, reason, words=""):
        return eventually(lambda: next((message for message in self.notes(name, reason) if words in message), None))

    def delete(self, name):
        self.api.call("DELETE", PODS, labelSelector=f"{KUEUE}pod-group-name={name}")

    def set_ready(self, name, ready):
        self.api.call(
            "PATCH",
            f"/api/v1/nodes/{name}/status",
            {"status": {"conditions": [{"type": "Ready", "status": str(ready)}]}},
        )

    def health(self):
        cluster = self.client.snapshot()
        marks = zip(cluster.topology.all_names(), cluster.health.tolist(), strict=True)
        return {name: "down" if mark & 1 else "drained" for name, mark in marks if mark}

    def racks(self):
        return {one.path[-1]: list(one.names) for one in self.client.snapshot().topology.racks}

    def stop_controller(self):
        self.controller.kill()
        self.controller.wait()

    def forbid_evictions(self, name, min_available=99, labels=None):
        spec = {"minAvailable": min_available, "selector": {"matchLabels": labels or {f"{KUEUE}pod-group-name": name}}}
        budgets = "/apis/policy/v1/namespaces/default/poddisruptionbudgets"
        self.plane.create(budgets, [{"metadata": {"name": name}, "spec": spec}])
        eventually(lambda: self.api.call("GET", f"{budgets}/{name}")["status"].get("observedGeneration"))
        return lambda: self.api.call("DELETE", f"{budgets}/{name}")


def rack(number, nodes=range(4)):
    return [f"r{number}n{n}" for n in nodes]
