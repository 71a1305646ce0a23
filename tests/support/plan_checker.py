"""Checks a plan against a snapshot document, step by step, in plain Python. It uses only rackfit's hostlists."""

from collections import Counter, defaultdict

from rackfit.cluster.hostlist import expand


class Checker:
    def __init__(self, document):
        self.levels, self.spares = document["levels"], document["spares"].get("per_rack", 0)
        usual = {"gpus": document["gpus_per_node"], "gpu_type": "", "labels": {}}
        self.node = {name: usual | entry for entry in document["nodes"] for name in expand(entry["names"])}
        self.rack = defaultdict(list)
        for name, node in self.node.items():
            self.rack[tuple(node["path"])].append(name)
        self.unwell = {*expand(document.get("down", "")), *expand(document.get("drained", ""))}
        running = (job for job in document.get("jobs", []) if "slices" in job)
        self.jobs = {job["id"]: document.get("defaults", {}) | job for job in running}

    def gpus(self, job):
        names = expand(job["slices"])
        rows = job.get("gpu_indices") or [range(self.node[name]["gpus"]) for name in names]
        return [(name, gpu) for name, row in zip(names, rows, strict=True) for gpu in row]

    def counted(self, rack):
        """The nodes of a rack that count against its spares."""
        ordinary = (job for job in self.jobs.values() if not job.get("borrow"))
        return {name for job in ordinary for name in expand(job["slices"]) if name in self.rack[rack]}

    def domain(self, name, level):
        return tuple(self.node[name]["path"][: self.levels.index(level) + 1])

    def take(self, step):
        old = self.jobs[step.job]
        new = old | {"slices": list(step.slices), "gpu_indices": step.gpu_indices}
        assert old.get("movable") and list(step.before) == old["slices"]
        assert [len(expand(one)) for one in new["slices"]] == [len(expand(one)) for one in old["slices"]]
        assert step.cost == len(self.gpus(old)) * old.get("restart_s", 300)
        others = {gpu: job for job in self.jobs.values() if job is not old for gpu in self.gpus(job)}
        assert len(set(self.gpus(new))) == len(self.gpus(new)) and not others.keys() & self.gpus(new)
        names = expand(new["slices"])
        assert (
            len(set(names)) == len(names)
            and len({self.node[n]["gpu_type"] for n in names + expand(old["slices"])}) == 1
        )
        arrivals = set(names) - set(expand(old["slices"]))
        assert not arrivals & self.unwell and not arrivals & set(expand(old.get("exclude", "")))
        assert all(old.get("selector", {}).items() <= self.node[name]["labels"].items() for name in arrivals)
        for one in new["slices"]:
            assert len({self.domain(name, old.get("slice_level", "rack")) for name in expand(one)}) == 1
        if "within" in old:
            assert len({self.domain(name, old["within"]) for name in names}) == 1
        in_rack = Counter(self.domain(expand(one)[0], "rack") for one in new["slices"])
        assert max(in_rack.values()) <= old.get("max_slices_per_rack", len(names))
        racks = {self.domain(name, "rack") for name in arrivals}
        before = {rack: len(self.counted(rack)) for rack in racks}
        self.jobs[step.job] = new
        for rack in racks:
            assert len(self.counted(rack)) <= max(len(self.rack[rack]) - self.spares, before[rack])
            neighbours = [job for (name, _), job in others.items() if name in self.rack[rack]]
            assert not neighbours or not any(job.get("exclusive") for job in [old, *neighbours])

    def slots(self, size):
        used = {name: job for job in self.jobs.values() for name in expand(job["slices"])}
        total = 0
        for rack, names in self.rack.items():
            if not any(used[name].get("exclusive") for name in names if name in used):
                free = Counter(self.node[n]["gpu_type"] for n in names if n not in used and n not in self.unwell)
                allowed = max(len(names) - self.spares - len(self.counted(rack)), 0)
                total += min(sum(count // size for count in free.values()), allowed // size)
        return total


def check_plan(document, plan, figures=True):
    """Every prefix is valid, and the plan's figures are true. Returns the checker, at the end of the plan."""
    checker = Checker(document)
    assert checker.slots(plan.slice) == plan.slots_before
    for step in plan.steps:
        checker.take(step)
    assert checker.slots(plan.slice) == plan.slots_after
    assert len({step.job for step in plan.steps}) == len(plan.steps), "a gang restarts once"
    assert plan.cost == sum(step.cost for step in plan.steps)
    assert not figures or (plan.bound or 0) <= plan.cost <= (
        plan.cost if plan.greedy_cost is None else plan.greedy_cost
    )
    return checker
