"""The controller on a large cluster, through a real API server. No kube-scheduler runs, as it would take the cores."""

import json
import os
import subprocess
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from itertools import cycle
from pathlib import Path

from harness import Timing, at_most, duration, heading, row
from mode import QUICK, rounds
from serving import fresh_id, memory_mb
from support import kubernetes
from support.havoc import Process
from support.programs import eventually

from rackfit.service import Client
from rackfit.service.kube.api import WRITERS
from rackfit.service.kube.pod import slim_pod
from rackfit.service.kube.writes import Release, release_patch

NODES, PODS, GANG = (500, 5_000, 128) if QUICK else (5_000, 50_000, 1024)
RUNNING = NODES // 40  # gangs of 16
_TIMED, _OTHERS = "/api/v1/namespaces/default/pods", "/api/v1/namespaces/kube-system/pods"
_RELABEL_S = 0.1


def _name(node: int) -> str:
    return f"r{node // 18}n{node % 18}"


def _node(number: int) -> dict:
    """With as many labels as feature discovery gives one, and its own amount of memory."""
    item = kubernetes.node(_name(number), f"r{number // 18}", f"b{number // 18 // 64}")
    item["metadata"]["labels"] |= {f"feature.node.kubernetes.io/cpu-cpuid.F{n}": "true" for n in range(60)}
    item["status"]["allocatable"] = item["status"]["capacity"] | {"memory": f"{500_000_000 + number % 97}Ki"}
    return item


def _other_pod(number: int) -> dict:
    """Like a DaemonSet's."""
    daemon = f"daemon-{number // NODES}"
    container = {
        "name": "main",
        "image": f"example.com/{daemon}:1.0",
        "env": [{"name": f"SETTING_{n}", "value": f"value-{n}"} for n in range(10)],
        "resources": {"requests": {"cpu": f"{50 + number // NODES}m", "memory": "128Mi"}},
        "volumeMounts": [{"name": f"v{n}", "mountPath": f"/host/{n}"} for n in range(3)],
    }
    spec = {
        "nodeName": _name(number % NODES),
        "containers": [container],
        "tolerations": [{"operator": "Exists"}],
        "volumes": [{"name": f"v{n}", "hostPath": {"path": f"/var/{n}"}} for n in range(3)],
    }
    return {"metadata": {"name": f"{daemon}-{number}", "labels": {"app": daemon}}, "spec": spec}


def _fill(plane) -> None:
    for path, make, count in (("/api/v1/nodes", _node, NODES), (_OTHERS, _other_pod, PODS - 16 * RUNNING)):
        for first in range(0, count, 1000):
            plane.create(path, map(make, range(first, min(first + 1000, count))))
    for gang in range(RUNNING):
        plane.create(_OTHERS, kubernetes.group_pods(f"running{gang}", 16))


def _cpu_s(pid: int) -> float:
    """Linux only."""
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def _until_idle(*pids: int) -> None:
    def is_idle() -> bool:
        before = sum(map(_cpu_s, pids))
        time.sleep(2)
        return sum(map(_cpu_s, pids)) - before < 0.1

    eventually(is_idle, 900)


def _bare_lists(plane) -> float:
    """The same pages, left undecoded."""
    started_at = time.perf_counter()
    for path in ("/api/v1/nodes", "/api/v1/pods"):
        page, _ = plane.api.page(path, limit=500)
        while page.get("continue"):
            page, _ = plane.api.page(path, limit=500, **{"continue": page["continue"]})
    return time.perf_counter() - started_at


@contextmanager
def _controller(plane, address: str) -> Iterator[subprocess.Popen]:
    """It is in step with the server on entry."""
    with plane.controller(address, "--bind-timeout", "86400", stderr=subprocess.PIPE, text=True) as controller:
        try:
            next(line for line in controller.stderr if json.loads(line)["message"] == "in step with the server")
            threading.Thread(target=controller.stderr.read, daemon=True).start()
            yield controller
        finally:
            controller.kill()


def _until_released(plane, size: int, release: Callable[[list], None] = lambda pods: None) -> float:
    """From when a gang's last pod is made until a watch has seen every pod without its gate."""
    version = plane.api.call("GET", _TIMED, limit=1)["metadata"]["resourceVersion"]

    def watch() -> float:
        released = set()
        for _, pod in plane.api.watch(_TIMED, version):
            if "uid" in pod["metadata"] and not pod["spec"].get("schedulingGates"):
                released.add(pod["metadata"]["uid"])
            if len(released) == size:
                return time.perf_counter()
        raise TimeoutError(f"only {len(released)} of {size} pods were released")

    with ThreadPoolExecutor(1) as watcher:
        done = watcher.submit(watch)
        pods = list(map(slim_pod, plane.create(_TIMED, kubernetes.group_pods(fresh_id(), size))))
        started_at = time.perf_counter()
        release(pods)
        seconds = done.result() - started_at
    plane.api.call("DELETE", _TIMED, {"gracePeriodSeconds": 0})
    return seconds


def _patch_bare(plane, pods: list) -> None:
    def patch(pod) -> None:
        plane.api.call("PATCH", pod.path, release_patch(Release(pod, "main", 0, "r0n0")))

    with ThreadPoolExecutor(WRITERS) as pool:
        list(pool.map(patch, pods))


def _while_patching(plane, client: Client, part: str, work: Callable[[], float]) -> tuple[list[float], list[float]]:
    """Times `work` while idle nodes get a new clique, in their labels or, to no effect, in their annotations.

    Also returns how long each label took to reach the server.
    """
    done, delays = threading.Event(), []
    idle = [one.name for one in client.nodes() if not one.jobs]

    def keep_patching() -> None:
        for name in cycle(idle[-36:]):
            if done.wait(_RELABEL_S):
                return
            clique, events = fresh_id(), client.watch()
            plane.api.call("PATCH", f"/api/v1/nodes/{name}", {"metadata": {part: {kubernetes.RACK: clique}}})
            started_at = time.perf_counter()
            if part == "labels":
                next(event for event in events if event.kind == "nodes" and name in event.nodes)
                delays.append(time.perf_counter() - started_at)
            events.close()

    with ThreadPoolExecutor(1) as pool:
        patching = pool.submit(keep_patching)
        try:
            seconds = [work() for _ in range(5)]
        finally:
            done.set()
        patching.result()
    return seconds, delays


def _beside_label_changes(plane, client: Client) -> None:
    place, seconds, delays = partial(_until_released, plane, 16), {"annotations": [], "labels": []}, []
    for _ in range(rounds(10)):
        for part, its in seconds.items():
            more, more_delays = _while_patching(plane, client, part, place)
            its += more
            delays += more_delays
    quiet, busy = map(Timing.of, seconds.values())
    row("a node's new clique reaches the server", Timing.of(delays), result=f"{len(delays):,} changes")
    beside = f"while only annotations change, {quiet}"
    row("meanwhile, a gang of 16 is released", busy, beside, f"{busy.p50 / quiet.p50:.1f}×")


def run() -> None:
    heading(f"Kubernetes, with {NODES:,} nodes and {PODS:,} pods")
    if not kubernetes.is_installed():
        return row("Kubernetes", f"not measured: {kubernetes.INSTALL}")
    with (
        kubernetes.Kubernetes(scheduling=False) as plane,
        Process("--planner", "off") as server,
        Client(server.address) as client,
    ):
        _fill(plane)

        def start(name: str) -> Iterator[subprocess.Popen]:
            bare_s, started_at = _bare_lists(plane), time.perf_counter()
            with _controller(plane, server.address) as controller:
                seconds, cpu_s = time.perf_counter() - started_at, _cpu_s(controller.pid)
                beside = f"bare lists, {duration(bare_s)}"
                row(name, f"{duration(seconds)} ({cpu_s:.1f} s of CPU)", beside, f"{seconds / bare_s:.1f}×")
                eventually(lambda: len(client.jobs()) == RUNNING, 900)
                _until_idle(controller.pid, server.process.pid)
                yield controller

        with contextmanager(start)("start, with an empty server"):
            pass
        patched, placed, cpu_s, memory = [], [], [], []
        for _ in range(rounds(3)):
            patched.append(_until_released(plane, GANG, partial(_patch_bare, plane)))
            with contextmanager(start)(f"start again, with {RUNNING} gangs running") as controller:
                before_s = _cpu_s(controller.pid)
                placed.append(_until_released(plane, GANG))
                eventually(lambda: len(client.jobs()) == RUNNING, 900)
                cpu_s.append(_cpu_s(controller.pid) - before_s)
                memory.append(memory_mb(controller.pid))
                if len(placed) == rounds(3):
                    _beside_label_changes(plane, client)
    at_most(f"last pod created to all {GANG:,} released", Timing.of(placed), "bare patches", Timing.of(patched), 1.5)
    row("the controller's CPU, from that gang's first pod to its end", Timing.of(cpu_s))
    row("the controller's most memory", f"{max(memory):.0f} MB")
