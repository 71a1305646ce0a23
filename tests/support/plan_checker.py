"""Checks a plan against a snapshot document, step by step, in plain Python. It uses only rackfit's hostlists.

The document is one that rackfit wrote. Each job is seen as a list of pods: one on each node, for a job without roles.
"""

import math
import re
from collections import Counter, defaultdict
from fractions import Fraction
from itertools import chain, groupby
from typing import NamedTuple

from rackfit.cluster.hostlist import expand

UNITS = {"": 1, "m": Fraction(1, 1000)} | {f"{letter}i": 1024 ** (i + 1) for i, letter in enumerate("KMGTP")}
UNITS |= {letter: 1000 ** (i + 1) for i, letter in enumerate("kMGTP")}


class Pod(NamedTuple):
    role: str
    node: str
    gpus: tuple[int, ...]


def amounts(quantities):
    parts = {name: re.fullmatch(r"([\d.]+)(\D*)", str(quantity)) for name, quantity in quantities.items()}
    return Counter({name: Fraction(part[1]) * UNITS[part[2]] for name, part in parts.items()})


def cut(items, size):
    return [items[start : start + size] for start in range(0, len(items), size)]


def gpus_of(pods):
    return [(pod.node, gpu) for pod in pods for gpu in pod.gpus]


class Checker:
    """`jobs` has the entries of those that run, with their `slices` or `ranks` as of the last step that was taken."""

    def __init__(self, document):
        self.document, self.now = document, document.get("now", 0)
        self.levels, self.spares = [*document["levels"], "node"], document["spares"].get("per_rack", 0)
        usual = {"gpus": document["gpus_per_node"], "gpu_type": "", "labels": {}, "resources": {}, "used": {}}
        self.node = {name: usual | entry for entry in document["nodes"] for name in expand(entry["names"])}
        self.rack = defaultdict(list)
        for name, node in self.node.items():
            self.rack[tuple(node["path"])].append(name)
        self.unwell = {*expand(document.get("down", "")), *expand(document.get("drained", ""))}
        self.standbys = {name for pool in document.get("pools", []) for name in expand(pool["held"])}
        self.bookings = [one | {"names": set(expand(one.get("names", "")))} for one in document.get("reservations", [])]
        self.known = {job["id"]: document.get("defaults", {}) | job for job in document.get("jobs", [])}
        self.jobs = {job_id: job for job_id, job in self.known.items() if "slices" in job or "ranks" in job}
        self.pods = {job_id: self.read_pods(job) for job_id, job in self.jobs.items()}
        self.leaving = {job_id: self.read_pods(job["notice"]) for job_id, job in self.known.items() if "notice" in job}

    def read_pods(self, entry):
        if runs := entry.get("ranks") or entry.get("moves_to_ranks"):
            return [
                pod
                for run in runs
                for pod in self.pods_on(
                    run["role"],
                    [name for name in expand(run.get("nodes", "")) for _ in range(run.get("per_node", 1))],
                    run.get("gpu_indices"),
                )
            ]
        names = expand(entry.get("slices") or entry.get("moves_to") or entry.get("nodes", ""))
        return self.pods_on("", names, entry.get("gpu_indices"))

    def pods_on(self, role, names, rows):
        rows = rows or [() if role or name not in self.node else range(self.node[name]["gpus"]) for name in names]
        return [Pod(role, name, tuple(row)) for name, row in zip(names, rows, strict=True) if name in self.node]

    def everyone(self):
        """Each pod with its job, those under notice too."""
        return [(self.known[job_id], pod) for of in (self.pods, self.leaving) for job_id in of for pod in of[job_id]]

    def domain(self, name, level):
        return (*self.node[name]["path"], name)[: self.levels.index(level) + 1]

    def rack_of(self, name):
        return tuple(self.node[name]["path"])

    def in_one(self, pods, level):
        return level is None or len({self.domain(pod.node, level) for pod in pods}) <= 1

    def lineage(self, tenant):
        while tenant:
            yield tenant
            tenant = self.document.get("tenants", {}).get(tenant, {}).get("parent")

    def role_of(self, job, pod):
        roles = [*job.get("roles", []), *job.get("notice", {}).get("removed_roles", [])]
        return next((role for role in roles if role["name"] == pod.role), job)

    def used_by(self, pods):
        odd = {name for name, node in self.node.items() if not node["gpus"] or node["used"].get("gpus")}
        return {pod.node for job, pod in pods if pod.gpus and not job.get("borrow")} | odd

    def counted(self):
        """The nodes that count against their racks' spares."""
        return self.used_by(self.everyone()) | self.standbys

    def due_as_spares(self):
        """Those that only leavers keep in use, in racks that lack spares."""
        used = self.used_by(self.everyone())
        staying = self.used_by((self.known[job_id], pod) for job_id, pods in self.pods.items() for pod in pods)
        return {
            name
            for names in self.rack.values()
            if len(used.intersection(names)) > len(names) - self.spares
            for name in (used - staying).intersection(names)
        }

    def charged(self):
        """GPUs by tenant, with those of the tenants under it."""
        gpus = Counter()
        for job_id, pods in self.pods.items():
            job, racks = self.jobs[job_id], {self.rack_of(pod.node) for pod in pods}
            shut = sum(self.node[name]["gpus"] for rack in racks for name in self.rack[rack])
            for tenant in self.lineage(job.get("tenant")):
                gpus[tenant] += shut if job.get("exclusive") else len(gpus_of(pods))
        return gpus

    def take(self, *steps, costs=True):
        """One step, or all those of an exchange."""
        assert len({step.job for step in steps}) == len(steps)
        before, counted, due, charged = dict(self.pods), self.counted(), self.due_as_spares(), self.charged()
        for step in steps:
            job, old = self.jobs[step.job], before[step.job]
            assert expand(step.before) == [pod.node for pod in old], "the job is elsewhere"
            assert job.get("roles") or list(step.before) == job["slices"]
            self.check_is_undisturbed(job)
            cost = len(gpus_of(old)) * self.lost_s(job)
            if not step.slices:
                assert job.get("borrow") and not step.exchange, "only a borrower is evicted"
                new = []
            elif len(step.slices) < len(step.before):
                assert job.get("movable") and (job.get("borrow") or job.get("preemptible", True)) and not step.exchange
                new = self.shrunk(job, old, step)
                regrow_s = self.document.get("timing", {}).get("regrow_s", 3600)
                cost += (len(gpus_of(old)) - len(gpus_of(new))) * regrow_s
            else:
                assert job.get("movable"), "it is not movable"
                new = self.moved(job, old, step)
            assert not costs or math.isclose(step.cost, cost, abs_tol=1e-6), f"{step} costs {cost}"
            self.put(job, new, step)
        for step in steps:
            if len(step.slices) == len(step.before):
                self.check_shape(self.jobs[step.job], before[step.job])
                self.check_arrivals(self.jobs[step.job], before[step.job], counted, due)
        moved = {gpu for step in steps for gpu in gpus_of(self.pods.get(step.job, []))}
        owners = Counter(gpus_of(pod for _, pod in self.everyone()))
        assert all(owners[gpu] == 1 for gpu in moved), "a GPU has two owners"
        for tenant, gpus in self.charged().items():
            limit = self.document.get("tenants", {}).get(tenant, {}).get("limit_gpus", math.inf)
            assert gpus <= max(limit, charged[tenant]), "a tenant passes its limit"

    def check_is_undisturbed(self, job):
        assert not job.keys() & {"notice", "degraded_until", "lost_ranks", "awaiting"}, "it is not just running"
        promised = set(gpus_of(self.pods[job["id"]])) & set(gpus_of(chain(*self.leaving.values())))
        assert not promised, "it waits for others to leave"
        assert all(other.get("beside", {}).get("job") != job["id"] for other in self.known.values()), "one is beside it"

    def lost_s(self, job):
        saved_at = max(job.get("started_at", self.now), job.get("checkpoint_at", 0))
        return job.get("restart_s", 300) + (0 if job.get("saves_on_notice", True) else max(self.now - saved_at, 0))

    def listed(self, job, step):
        """The node and the GPUs of each rank."""
        names = expand(step.slices)
        assert bool(step.gpu_indices) == bool(job.get("roles") or job.get("gpu_indices"))
        rows = step.gpu_indices or [range(self.node[name]["gpus"]) for name in names]
        return [(name, tuple(row)) for name, row in zip(names, rows, strict=True)]

    def moved(self, job, old, step):
        assert [len(expand(one)) for one in step.slices] == [len(expand(one)) for one in step.before]
        new = [Pod(pod.role, *place) for pod, place in zip(old, self.listed(job, step), strict=True)]
        assert new != old, "nothing moves"
        assert not step.gpu_indices or [len(pod.gpus) for pod in new] == [len(pod.gpus) for pod in old]
        return new

    def shrunk(self, job, old, step):
        """The pods that are left, by some choice of the slices to keep that leaves each role enough."""
        if job.get("roles"):
            parts = [(role, [pod for pod in old if pod.role == role["name"]]) for role in job["roles"]]
            least = {role["name"]: role.get("min_pods", role["pods"]) for role, _ in parts}
            slices = [
                one for role, pods in parts for one in cut(pods, (role.get("layers") or [{"size": 1}])[0]["size"])
            ]
        else:
            least, slices = {"": job.get("min_nodes", len(old))}, cut(old, len(expand(job["slices"][0])))
        wanted, choices = self.listed(job, step), {()}
        for one in slices:
            longer = {(*kept, *one) for kept in choices}
            choices |= {kept for kept in longer if [pod[1:] for pod in kept] == wanted[: len(kept)]}
        enough = [
            kept for kept in choices if len(kept) == len(wanted) and Counter(pod.role for pod in kept) >= Counter(least)
        ]
        assert enough, "it must keep enough whole slices, as they are"
        return list(min(enough))

    def put(self, job, pods, step):
        if not pods:
            del self.jobs[step.job], self.pods[step.job]
            return
        ranks = [{"role": pod.role, "nodes": pod.node, "gpu_indices": [list(pod.gpus)]} for pod in pods]
        where = {"ranks": ranks} if job.get("roles") else {"slices": list(step.slices), "gpu_indices": step.gpu_indices}
        self.jobs[step.job], self.pods[step.job] = job | where, pods

    def check_shape(self, job, old):
        pods = self.pods[job["id"]]
        assert self.in_one(pods, job.get("within")), "it leaves its domain"
        if (level := job.get("beside", {}).get("level")) != "node":
            assert self.in_one(pods, level), "it is beside the other in two domains"
        for name in {pod.role for pod in pods if pod.gpus}:
            assert len({self.node[pod.node]["gpu_type"] for pod in pods + old if pod.role == name}) == 1
        if not job.get("roles"):
            assert len({pod.node for pod in pods}) == len(pods), "a node is there twice"
            slices = [self.pods_on("", expand(one), None) for one in job["slices"]]
            assert all(self.in_one(one, job.get("slice_level", self.levels[-2])) for one in slices), "a slice is split"
            in_rack = Counter(self.rack_of(one[0].node) for one in slices)
            entered = {self.rack_of(name) for name in {pod.node for pod in pods} - {pod.node for pod in old}}
            assert all(in_rack[rack] <= job.get("max_slices_per_rack", math.inf) for rack in entered)
        for role in job.get("roles", []):
            own = [pod for pod in pods if pod.role == role["name"]]
            group = [other for other in job["roles"] if other is role or other.get("group", 0) == role.get("group")]
            widest = min((one["within"] for one in group if "within" in one), key=self.levels.index, default=None)
            assert self.in_one([pod for pod in pods if self.role_of(job, pod) in group], widest), "a group is split"
            assert self.in_one(own, role.get("within")), "a role is split"
            for layer in role.get("layers", []):
                assert all(self.in_one(one, layer["level"]) for one in cut(own, layer["size"])), "a slice is split"
            assert max(Counter(pod.node for pod in own).values()) <= role.get("max_per_node", math.inf)

    def check_arrivals(self, job, old, counted_before, due_before):
        """The rules for nodes and racks, where the job gains pods."""
        pods, everyone, counted = self.pods[job["id"]], self.everyone(), self.counted()
        gained = Counter(pod[:2] for pod in pods) - Counter(pod[:2] for pod in old)
        for name, gpu in gpus_of(pods):
            assert 0 <= gpu < self.node[name]["gpus"]
            assert name not in self.unwell or (name, gpu) in gpus_of(old), "it takes a GPU of a drained node"
        for pod in (pod for pod in pods if pod[:2] in gained):
            node, role, rack = self.node[pod.node], self.role_of(job, pod), self.rack_of(pod.node)
            assert pod.node not in self.unwell, "a node is down or drained"
            assert pod.gpus or job.get("roles"), "a node has no GPUs"
            assert role.get("gpu_type") in (None, node["gpu_type"])
            for asker in (job, role):
                assert pod.node not in expand(asker.get("exclude", "")), "a node is excluded"
                assert asker.get("selector", {}).items() <= node["labels"].items(), "a node lacks a label"
            assert job.get("borrow") or not pod.gpus or pod.node not in self.standbys, "a node is a standby"
            self.check_amounts(job, pod, [(other, one) for other, one in everyone if one.node == pod.node])
            self.check_bookings(job, pod.node, old)
            others = [other for other, one in everyone if other["id"] != job["id"] and one.node in self.rack[rack]]
            assert not others or not any(one.get("exclusive") for one in [job, *others]), "an exclusive rack is shared"
            used, used_before = (len(names.intersection(self.rack[rack])) for names in (counted, counted_before))
            assert job.get("borrow") or used <= max(len(self.rack[rack]) - self.spares, used_before), "it takes a spare"
            is_due = pod.node in due_before and pod.gpus and used > len(self.rack[rack]) - self.spares
            assert job.get("borrow") or not is_due, "it takes a node that is due to be a spare"
            if (beside := job.get("beside")) and beside["job"] in self.pods:
                near = {self.domain(one.node, beside["level"]) for one in self.pods[beside["job"]]}
                assert not near or self.domain(pod.node, beside["level"]) in near, "it is not beside the other"

    def takes(self, job, pod):
        counts_as_pod = bool(job.get("roles") or job.get("resources"))
        return amounts(self.role_of(job, pod).get("resources", {})) + Counter(pods=int(counts_as_pod))

    def check_amounts(self, job, pod, there):
        node = self.node[pod.node]
        has = amounts({"pods": 1024, "gpus": node["gpus"]} | node["resources"])
        taken = sum((self.takes(*one) for one in there), amounts(node["used"]))
        taken["gpus"] += len(set(gpus_of(one for _, one in there)))
        for name in self.takes(job, pod) + Counter(gpus=len(pod.gpus)):
            assert taken[name] <= has[name], f"{pod.node} has too little {name}"

    def check_bookings(self, job, name, old):
        """As for a repair: see "Reservations" in docs/sharing.md."""
        own = [one for one in self.bookings if one["id"] == job.get("reservation")]
        own = [one for one in own if one.get("tenant") in self.lineage(job.get("tenant"))]

        def first_start(names):
            racks = {other for one in names for other in self.rack[self.rack_of(one)]}
            return min(
                (
                    one["start"]
                    for one in self.bookings
                    if one not in own and one["names"] & (racks if job.get("exclusive") and "tenant" in one else names)
                ),
                default=math.inf,
            )

        start, ends_at = first_start({name}), job.get("started_at", self.now) + job.get("duration_s", math.inf)
        most_grace_s = self.document.get("timing", {}).get("borrower_grace_s", 10) if job.get("borrow") else math.inf
        can_be_told = self.now + min(job.get("grace_s", 30), most_grace_s) < start
        if job.get("preemptible", True) or job.get("borrow"):
            assert can_be_told or self.now < ends_at <= start, "a node is reserved"
        else:
            assert can_be_told and start >= first_start({pod.node for pod in old}), "a node is reserved"

    def slots(self, size):
        everyone, counted = self.everyone(), self.counted()
        closed = {name for one in self.bookings if one["start"] <= self.now for name in one["names"]}
        closed |= {pod.node for _, pod in everyone if pod.gpus} | self.unwell | counted
        shut = {self.rack_of(pod.node) for job, pod in everyone if job.get("exclusive")}
        total = 0
        for rack, names in self.rack.items():
            if rack not in shut:
                free = Counter(self.node[name]["gpu_type"] for name in names if name not in closed)
                allowed = max(len(names) - self.spares - len(counted.intersection(names)), 0)
                total += min(sum(count // size for count in free.values()), allowed // size)
        return total


def units(steps):
    """The steps of each exchange together, and each other step by itself."""
    numbers = [number for number, _ in groupby(step.exchange for step in steps) if number]
    assert numbers == list(range(1, len(numbers) + 1)), "exchanges are counted from 1, and their steps are neighbours"
    return [list(unit) for _, unit in groupby(steps, key=lambda step: step.exchange or object())]


def check_plan(document, plan, figures=True, restarts=1):
    """Every prefix is valid, and the plan's figures are true. Returns the checker, at the end of the plan.

    No job has more steps than `restarts`.
    """
    checker = Checker(document)
    assert checker.slots(plan.slice) == plan.slots_before
    for unit in units(plan.steps):
        checker.take(*unit)
    assert checker.slots(plan.slice) == plan.slots_after
    assert max(Counter(step.job for step in plan.steps).values(), default=0) <= restarts, "a gang restarts too often"
    assert math.isclose(plan.cost, sum(step.cost for step in plan.steps), abs_tol=1e-6)
    for path in plan.empties:
        assert not any(checker.rack_of(pod.node) == tuple(path) for pods in checker.pods.values() for pod in pods)
    assert not figures or (plan.bound or 0) <= plan.cost <= (
        plan.cost if plan.greedy_cost is None else plan.greedy_cost
    )
    return checker
