"""Random commands with roles, resources and `beside`. The independent checker follows every event as a watcher."""

from collections import Counter, defaultdict
from dataclasses import replace
from functools import reduce

from rackfit.cluster import InputError
from rackfit.cluster.formats.snapshot_writer import snapshot_of
from support import brute
from support.brute_repairs import can_replace, failed_ranks, with_node_mates
from support.brute_roles import fits
from support.chance import random_job_with_roles, random_node, random_nodes, with_other_use
from support.pods import Pod, Site, engine_with, ranks_of
from support.story import Story


class RoleStory(Story):
    """Several roles are a bounded search, so for those `seen` counts what was "found" and "missed"."""

    def __init__(self, seed, **options):
        super().__init__(seed, **options)
        self.commands |= {self.resize: 2, self.change_nodes: 1.5}
        self.site, self.heard = Site(self.engine, self.nodes), []
        self.exchanging = {}  # by job: the event of its notice, which says where its pods are until the exchange ends
        self.running, self.leavers = Counter(), []  # pods, as of the last check
        self.takes = {}  # by job and role. It outlasts the role, whose pods may be leaving.
        self.engine.subscribe(self.heard.append)

    def new_engine(self, **settings):
        levels, self.nodes = random_nodes(self.random)
        spares = {"policy": "per-rack", "per_rack": self.random.choice([0, 0, 1])}
        return engine_with(levels, self.nodes, **{"spares": spares} | settings)

    def new_job(self, job_id, **fields):
        roles = self.random.choice([0, 0, 1, 1, 1, 2, 2, 3])
        return random_job_with_roles(self.random, self.engine, job_id, roles, 8 if roles == 1 else 4, **fields)

    def resize(self):
        if not (record := self.some_job(lambda record: record.spec.roles)) or self.random.random() < 0.2:
            return super().resize()
        role, before = self.random.choice(record.spec.roles), snapshot_of(self.engine.snapshot())
        was, pods = self.engine.job(record.id), role.step * self.random.randint(1, 4)
        try:
            told = self.twins.resize(record.id, pods, role=role.name)
        except InputError:
            assert snapshot_of(self.engine.snapshot()) == before
            return
        asked = {one["name"]: one["pods"] for one in told.request.roles}
        assert asked[role.name] == pods or told.reason.startswith("did not grow")
        if was.status == "placed" and told.roles:
            self.seen["resized"] += len(told.roles[role.name]) != len(was.roles[role.name])
            if self.state.settings.tenants:  # its growth may have put its tenant over quota
                return
            for name, nodes in was.roles.items():
                assert told.roles[name][: len(nodes)] == nodes[: asked[name]], "other ranks stay where they are"

    def change_nodes(self):
        """The first node stays, as it may be the only one with some resource."""
        random, nodes, removed = self.random, {node.names: node for node in self.nodes}, []
        node = random.choice(self.nodes)
        if random.random() < 0.6:
            node = with_other_use(random, node, 0.3)
        elif random.random() < 0.4:
            node = replace(node, resources={**node.resources, "cpu": random.choice([8, 12, 16])}, used={})
        else:
            node = random_node(random, f"new{self.engine.revision}", node.path)
            removed = [random.choice(self.nodes[1:]).names] if random.random() < 0.7 else []
        self.nodes = [one for name, one in (nodes | {node.names: node}).items() if name not in removed]
        self.twins.update_nodes([node], remove=removed)

    def check_rehearsal(self, rehearsed, told):
        assert told.status == "placed"
        for role, ranks in ranks_of(rehearsed).items():
            assert ranks_of(told)[role][: len(ranks)] == ranks

    def occupants(self):
        """The pods that the list of nodes shows, by their status."""
        site, pods = self.site, defaultdict(list)
        self.takes |= {
            (told.id, role["name"]): tuple(role["takes"].items())
            for told in site.jobs.values()
            for role in site.roles_of(told.request)
        }
        for node in self.engine.nodes():
            for one in node.jobs:
                gpus = tuple(one.gpus if one.gpus or one.role else range(node.gpus))
                pods[one.status].append(Pod(one.job, one.role, node.name, gpus, self.takes[one.job, one.role]))
        return pods

    def room(self, gone=(), answered=lambda record: False):
        """The site without the `gone` jobs, but with the pods under notice that can't be counted on to leave."""
        jobs = self.state.jobs
        leavers = [pod for pod in self.leavers if jobs[pod.job].moving or not answered(jobs[pod.job])]
        site = self.site.with_pods(self.site.without(gone).pods + leavers)
        site.due_as_spares = {self.state.topology.names[node] for node in brute.due_as_spares(self.state)}
        return site

    def room_by_preempting(self, job, spec):
        everyone, answered = self.evictable(spec)
        return self.room(everyone - {job.beside and job.beside["job"]}, answered)

    def expect(self, job, is_found, what):
        """Of something that exhaustive search can do."""
        if len(job.roles or ()) <= 1:
            assert is_found, f"{job}: {what}"
        self.seen["found" if is_found else "missed"] += len(job.roles or ()) > 1

    def check_answer(self, job, told):
        if self.pooled:
            return
        spec = self.state.specs.of(job)
        assert {*told.preempts, *told.shrinks} <= self.evictable(spec)[0] - {job.beside and job.beside["job"]}
        if fits(self.room(), job):
            self.expect(job, told.status == "placed", "it fits on free room")
        elif fits(self.room_by_preempting(job, spec), job):
            self.expect(job, bool(told.slices), "it fits by preempting")
        else:
            assert not told.slices, job

    def check_repairs(self, before, record, repairs):
        """Applied one after another, as a watcher would, they give the job's new ranks."""
        if not record.spec.roles:
            return super().check_repairs(before, record, repairs)
        names = [role.name for role in record.spec.roles]
        ranks = {name: before.nodes[before.ranks_of_role(i)].tolist() for i, name in enumerate(names)}
        for repair in repairs:
            self.seen[f"{repair.action} of pods"] += 1
            if repair.action == "shrink":
                ranks[repair.role] = [node for i, node in enumerate(ranks[repair.role]) if i not in repair.ranks]
            else:
                for rank, node in zip(repair.ranks, repair.nodes.tolist(), strict=True):
                    ranks[repair.role][rank] = node
        assert [node for name in names for node in ranks[name]] == record.held.nodes.tolist()

    def check_jobs(self):
        for event in self.heard:
            if event.kind == "nodes":
                self.site = self.site.with_nodes(self.nodes)
            self.follow(event)
        self.heard.clear()
        heard, self.site = self.site, reduce(Site.after, self.exchanging.values(), Site(self.engine, self.nodes))
        assert (Counter(heard.pods), heard.unhealthy) == (Counter(self.site.pods), self.site.unhealthy)
        self.check_occupants()
        down = {node.name for node in self.engine.nodes(unhealthy=True) if node.down}
        for told in self.site.jobs.values():
            if told.slices:
                self.site.check_shape(told)
            if not (self.state.settings.tenants or self.pooled or self.state.plan_holds.needs):
                self.check_nothing_left_for(told, down)

    def follow(self, event):
        told, stopped = event.job, ()
        if told and told.notice and told.notice.exchange:
            self.exchanging[told.id] = event
        elif told and told.id in self.exchanging:
            if told.status == "preempting":
                return
            number = self.exchanging.pop(told.id).job.notice.exchange
            stopped = [job_id for job_id, notice in self.exchanging.items() if notice.job.notice.exchange == number]
        before, self.site = self.site, self.site.after(event)
        if told and told.slices:
            self.check_event(before.without(stopped), self.site.without(stopped), event)

    def check_event(self, before, site, event):
        told = event.job
        had = [pod for pod in before.pods if pod.job == told.id]
        new = list((Counter(site.pods_of(told)) - Counter(had)).elements())
        if not new:
            return
        if event.kind in ("placed", "preempting") and not had:
            before.check_placement(told)
            self.seen["beside"] += bool(told.request.beside)
            self.seen["evicted for pods"] += bool(told.request.roles and told.preempts)
            self.seen["shrunk for pods"] += bool(told.request.roles and told.shrinks)
            return
        # A pod that is amended stays where it is, so only what it takes more of must fit.
        took = {pod[:4]: Counter(dict(pod.takes)) for pod in had}
        amended = [
            pod._replace(gpus=(), takes=(Counter(dict(pod.takes)) - took[pod[:4]]).items())
            for pod in new
            if pod[:4] in took and event.kind != "repaired"
        ]
        new = [pod for pod in new if pod[:4] not in took or event.kind == "repaired"]
        site.check_room(site.pods, new + amended)
        fresh = {pod.node for pod in new} - {pod.node for pod in had}
        assert fresh <= before.open_nodes(replace(told.request, beside=None)), event
        if event.kind == "grown":
            before.check_spares(told.request, new)
            self.seen["grown by pods"] += bool(told.request.roles)

    def check_occupants(self):
        """Nodes list what jobs say that they have, and no pod starts on what another has yet to leave."""
        site, pods = self.site, self.occupants()
        moving = {told.id for told in site.jobs.values() if told.notice and told.notice.moves_to}
        listed = Counter(pods["held"] + [pod for pod in pods["promised"] if pod.job not in moving])
        assert listed + Counter(pod for pod in pods["leaving"] if pod.job in moving) == Counter(site.pods)
        leaving = [pod for pod in pods["leaving"] if pod.job not in moving]
        for told in site.jobs.values():
            if told.notice and told.request.roles:
                roles, gpus = told.notice.roles, told.notice.role_gpus
                named = [
                    Pod(told.id, role, node, tuple(indices), self.takes[told.id, role])
                    for role in roles
                    for node, indices in zip(roles[role], gpus[role], strict=True)
                ]
                assert Counter(named) == Counter(pod for pod in pods["leaving"] if pod.job == told.id), "its notice"
        left, running = site.left(pods["held"] + pods["leaving"]), Counter(pods["held"] + pods["leaving"])
        for pod in running - self.running:
            for other in (one for one in leaving if one.node == pod.node and one.job != pod.job):
                assert not set(pod.gpus) & set(other.gpus), f"{pod} did not wait for {other}"
                both = dict(pod.takes).keys() & dict(other.takes).keys()
                assert pod in leaving or all(left[pod.node][name] >= 0 for name in both), f"{pod} did not wait"
        self.running = running
        targets = [pod for pod in pods["promised"] if pod.job in moving]
        self.leavers = [pod._replace(leaving=True) for pod in leaving + targets]

    def check_nothing_left_for(self, told, down):
        job, record = told.request, self.state.jobs[told.id]
        if len(job.roles or ()) > 1:  # a fresh engine has tried it, which is all that can be asked
            return
        if told.status == "degraded" and not record.awaiting:
            holes = with_node_mates(self.site, told, failed_ranks(told, down))
            assert not can_replace(self.room(), told, holes, down), f"{job} has a remedy"
        elif told.status == "queued" and (self.engine.view.head() is record or not self.state.gathering):
            assert not fits(self.room_by_preempting(job, record.spec), job), f"{job} could start"
