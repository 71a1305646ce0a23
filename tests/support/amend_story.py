"""The stories, with jobs that are amended and that abandon ranks."""

from dataclasses import replace

from rackfit.cluster import InputError
from rackfit.cluster.formats.snapshot_writer import snapshot_of
from support.chance import random_resources, random_role
from support.pods import ranks_of
from support.role_story import RoleStory
from support.step_story import SharingStepRoleStory
from support.story import Story

# The checkers hold a job to its filters, so those of a job that has nodes are only ever lifted.
FILTERS = ("selector", "exclude", "beside")


class Amending:
    def __init__(self, seed, **options):
        super().__init__(seed, **options)
        self.commands |= {self.amend: 12, self.abandon: 1.5, self.vacate: 9}

    def amend(self):
        random = self.random
        if not (record := self.some_job(lambda record: record.held or random.random() < 0.3)):
            return
        was, before = self.engine.job(record.id), snapshot_of(self.engine.snapshot())
        job = was.request
        for _ in range(random.choice([1, 1, 2, 3])):
            job = self.changed(job, was)
        drop = self.some_drop(was, job)
        try:
            told = self.twins.amend(job, drop=drop)
        except InputError:
            assert snapshot_of(self.engine.snapshot()) == before
            return
        if told.refused:
            self.seen["never" if told.never_fits else "later"] += 1
            assert told.request == was.request
            assert self.state.jobs[record.id] is record or self.state.gathering, "only room may have been gathered"
            return
        assert self.twins.place(job) == self.twins.amend(job) == told
        assert told.submitted_at == was.submitted_at
        if was.slices and told.slices and was.status != "preempting":
            self.check_amended(was, told, drop)

    def check_amended(self, was, told, drop):
        had, has = ranks_of(was), ranks_of(told)
        self.seen["role added"] += bool(has.keys() - had.keys())
        self.seen["role removed"] += bool(had.keys() - has.keys())
        self.seen["dropped"] += any(drop.values())
        if was.status == "degraded" or self.state.settings.tenants:  # it may since have been repaired, or shrunk
            return
        asked = {role["name"]: role["pods"] for role in told.request.roles or ()} or {"": told.nodes}
        for name in had.keys() & has.keys():
            stayed = [one for rank, one in enumerate(had[name]) if rank not in drop.get(name, ())][: asked[name]]
            assert has[name][: len(stayed)] == stayed
            self.seen["amended to more"] += len(has[name]) > len(had[name])

    def changed(self, job, was):
        random, other = self.random, self.new_job(job.id, elastic=self.random.random() < 0.3)
        if random.random() < (0.05 if was.slices else 0.4):
            return replace(other, **dict.fromkeys(FILTERS))
        if random.random() < 0.35:
            fields = random.choice([
                {"exclusive": not job.exclusive}, {"within": other.within}, {"gpu_type": other.gpu_type},
                {"priority": random.randint(0, 2), "movable": random.random() < 0.7}, dict.fromkeys(FILTERS),
            ])  # fmt: skip
            return replace(job, **fields)
        if job.roles:
            return replace(job, roles=self.changed_roles(list(job.roles)))
        if self.state.topology.resources and random.random() < 0.5:
            return replace(job, resources=random_resources(random))
        if other.roles or random.random() < 0.5:
            return replace(job, nodes=max(job.nodes + random.randint(-3, 4), 1), slice=None, min_nodes=None)
        shape = ("nodes", "slice", "min_nodes", "slice_level", "max_slices_per_rack")
        return replace(job, **{field: getattr(other, field) for field in shape})

    def changed_roles(self, roles):
        random = self.random
        other = random_role(random, self.engine, f"p{random.randrange(4)}", 4, random.random() < 0.3)
        role = roles.pop(random.randrange(len(roles)))
        match random.choice(["add", "remove", "resources", "shape", "size", "size"]):
            case "add" if all(one["name"] != other["name"] for one in (role, *roles)):
                roles.append(other)
            case "remove":
                return roles or [other | {"name": role["name"] + "x"}]
            case "resources":
                role = role | {"resources": other["resources"]}
            case "shape":
                role = {field: value for field, value in other.items() if field not in FILTERS} | {
                    field: role[field] for field in ("name", "gpus", "resources")
                }
            case _:
                role = role | {"pods": (role["layers"][0]["size"] if role["layers"] else 1) * random.randint(1, 4)}
        roles.insert(random.randint(0, len(roles)), role)
        return roles

    def some_drop(self, was, job):
        asked = {role["name"]: role["pods"] for role in job.roles or ()} or {"": job.nodes}
        return {
            name: self.random.sample(range(len(ranks)), max(len(ranks) - asked.get(name, 0), 0))
            for name, ranks in ranks_of(was).items()
            if self.random.random() < 0.3
        }

    def abandon(self):
        """All its ranks on one node, which it then avoids; or else just one."""
        if not (record := self.some_job(lambda record: record.held)):
            return
        ranks = ranks_of(self.engine.job(record.id))
        name = self.random.choice(list(ranks))
        rank = self.random.randrange(len(ranks[name]))
        if (node := ranks[name][rank][0]) and self.random.random() < 0.5:
            there = {role: [i for i, (on, _) in enumerate(pods) if on == node] for role, pods in ranks.items()}
            told = self.twins.update_job(record.id, abandon=there, exclude=node)
            assert all(node not in one.nodes for one in told.slices)
        else:
            self.twins.update_job(record.id, abandon={name: [rank]})
        self.seen["abandoned"] += 1


class AmendStory(Amending, Story):
    pass


class AmendRoleStory(Amending, RoleStory):
    pass


class AmendSharingStory(Amending, SharingStepRoleStory):
    pass
