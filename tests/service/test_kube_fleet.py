"""From Kubernetes' objects to a real server's nodes, tenants and reservations."""

import time
from datetime import UTC, datetime

import pytest
from support import devices
from support.devices import DRIVER, attribute, bare_node, claim_template, device, gpus, request, resource_slice
from support.kubernetes import BLOCK, RACK, group_pods, node

from rackfit.cluster import InputError, Job, Reservation
from rackfit.cluster.tenants import Tenant
from rackfit.service import ServerError
from rackfit.service.kube.fleet import GPUS_LABEL, LOCATED_LABEL, Fleet, Mirror, demand_of
from rackfit.service.kube.fleet.claims import slim_claim, slim_class, slim_template
from rackfit.service.kube.fleet.devices import slim_slice
from rackfit.service.kube.fleet.nodes import slim_node
from rackfit.service.kube.fleet.tenants import slim_namespace
from rackfit.service.kube.fleet.widths import commonest
from rackfit.service.kube.gang import plain_gang
from rackfit.service.kube.pod import slim_pod
from rackfit.service.kube.request import Site, job_of

GPU = "nvidia.com/gpu"
PRESENT = {f"{GPU}.present": "true"}
ANYWHERE = "[{}, [], []]"
KINDS = {
    "node": (slim_node, Fleet.put_node),
    "slice": (slim_slice, Fleet.put_slice),
    "class": (slim_class, Fleet.put_class),
    "template": (slim_template, Fleet.put_template),
    "claim": (slim_claim, Fleet.put_claim),
    "namespace": (slim_namespace, Fleet.put_namespace),
}


class World:
    """It hands objects to a Fleet as the informers would, and keeps the warnings about them by name."""

    def __init__(self):
        self.warnings, self.wakings = {}, []
        self.fleet = Fleet(list, lambda: self.wakings.append(None))

    def warn(self, subject, reason, message):
        self.warnings[subject.name] = message

    def put(self, kind, *items):
        slim, put = KINDS[kind]
        for item in items:
            uid = f"{kind}/{item['metadata']['name']}"
            if kept := slim(item | {"metadata": item["metadata"] | {"uid": uid, "namespace": "team"}}):
                put(self.fleet, uid, kept)

    def delete(self, kind, name):
        KINDS[kind][1](self.fleet, f"{kind}/{name}", None)

    def connect(self, client):
        """As when the controller starts."""
        self.client, self.mirror = client, Mirror(self.fleet, client, self, None, client.snapshot())
        self.sync()

    def sync(self):
        for _ in range(3):  # a sync may ask for another
            self.mirror.sync()
        return {one.name: one for one in self.client.nodes()}

    def health(self):
        return {name: "down" if one.down else "drained" for name, one in self.sync().items() if one.down or one.drained}

    def needs(self, demand):
        return self.fleet.needs_of("team", ANYWHERE, demand)


def asking(template=None, **limits):
    resources = {"limits": {GPU if name == "gpus" else name: amount for name, amount in limits.items()}}
    return demand_of({"containers": [{"resources": resources}], **(devices.claiming(template) if template else {})})


def annotated(item, **annotations):
    item["metadata"]["annotations"] = {f"rackfit/{key.replace('_', '-')}": text for key, text in annotations.items()}
    return item


def namespace(name, tenant=None, **annotations):
    return annotated({"metadata": {"name": name, "labels": {"rackfit/tenant": tenant or ""}}}, **annotations)


def test_nodes_with_and_without_gpus_reach_a_server_that_has_them_from_the_last_release(serve):
    stored = [{"names": "g[0-1],gone", "path": ["b0", "r0"], "labels": {GPUS_LABEL: "4"}}]
    running = {"id": "old", "nodes": 1, "slices": ["g0"]}
    client = serve({"levels": ["spine", "rack"], "nodes": stored, "jobs": [running]}, "--planner", "off")
    before, world = client.job("old"), World()
    many = {f"example.com/r{n:02}": "1" for n in range(70)}
    world.put("node", node("g0", "r0", "b0"), node("g1", "r0", "b0"), bare_node("near", "r0", "b0"))
    world.put("node", bare_node("half", "", "b0"), bare_node("far", **{GPU: "0"}), bare_node("odd", **many))
    world.put(
        "node", bare_node("starting", "r0", "b0", labels=PRESENT), bare_node("mig", **{"nvidia.com/mig-1g.10gb": "7"})
    )
    world.fleet.put_foreign("a", "g0", "team", asking(gpus=1))
    world.fleet.put_foreign("a", "g1", "team", asking(gpus=1, cpu="1500m"))
    world.fleet.put_foreign("b", "g1", "team", asking(memory="1Pi", **{"example.com/absent": 1}))
    world.connect(client)
    nodes = world.sync()
    assert {name: (one.gpus, *one.path) for name, one in nodes.items()} == {
        "g0": (4, "b0", "r0"),
        "g1": (4, "b0", "r0"),
        "near": (0, "b0", "r0"),
        "half": (0, "b0", "(half)"),
        "far": (0, "(none)", "(far)"),
        "odd": (0, "(none)", "(odd)"),
    }
    assert [name for name, one in nodes.items() if LOCATED_LABEL in one.labels] == ["g0", "g1", "near"]
    assert nodes["g0"].resources == {"cpu": "64", "memory": "512Gi", "pods": "110"} and not nodes["g0"].used
    assert nodes["g1"].used == {"cpu": "1500m", "gpus": "1", "memory": "512Gi", "pods": "2"}
    assert world.warnings.keys() == {"odd", "mig"} and "too many resources" in world.warnings["odd"]
    assert not world.health() and client.job("old").generation == before.generation
    assert world.mirror.widths(()) == {4: 2}

    demands = [asking(gpus=3), asking(gpus=4), asking(cpu=63), asking(memory=1)]
    assert [world.mirror.takes("g1", world.needs(one), one) for one in demands] == [True, False, False, False]
    world.fleet.drop_foreign("a")
    assert world.sync()["g1"].used == {"memory": "512Gi", "pods": "1"}
    revision = client.snapshot().revision
    world.connect(client)
    assert client.snapshot().revision == revision

    world.put("node", bare_node("g0"))  # its GPUs and its labels go for a while
    assert world.health() == {"g0": "drained"}
    world.put("node", node("g0", "r0", "b0"))
    assert not world.health() and client.job("old").generation == before.generation

    others = ["g0", "g1", "near", "far", "odd"]
    launcher = client.place(Job(id="launcher", roles=[{"name": "a", "pods": 1, "gpus": 0}], exclude=others))
    world.put("node", node("half", "r1", "b0"))  # its driver has started
    assert world.health() == {"half": "drained"} and client.job("launcher").generation == launcher.generation
    client.release("launcher")
    world.mirror.look_again_at_staying()
    assert world.sync()["half"].gpus == 4 and not world.health() and world.mirror.widths(()) == {4: 3}


def labelled(item, labels):
    item["metadata"]["labels"] |= labels
    return item


def with_gpus(item, count):
    room = item["status"]["allocatable"] | {GPU: str(count)}
    item["status"] |= {"capacity": room, "allocatable": room}
    return item


def not_ready(item):
    item["status"]["conditions"] = []
    return item


def test_a_job_keeps_a_node_whose_gpus_change_their_name_or_grow_in_number_but_not_one_that_loses_some(serve):
    world, named = World(), {f"{GPU}.product": "GB200"}
    world.put("node", labelled(node("n", "r0", "b0"), named))
    world.connect(client := serve(None, "--planner", "off"))
    before = client.place(Job(id="job", nodes=1))
    for changed in (node("n", "r0", "b0"), with_gpus(labelled(node("n", "r0", "b0"), named), 8)):
        world.put("node", changed)
        assert world.health() == {"n": "drained"} and client.job("job").generation == before.generation
    world.put("node", labelled(node("n", "r0", "b0"), named))
    assert not world.health() and client.job("job").generation == before.generation
    world.put("node", with_gpus(labelled(node("n", "r0", "b0"), named), 3))
    assert world.sync()["n"].gpus == 3 and client.job("job").generation > before.generation


def test_no_waiting_job_gets_a_node_that_comes_or_changes_while_it_is_closed(serve):
    world = World()
    world.put("node", node("busy", "r0", "b0"))
    world.fleet.put_foreign("other", "busy", "team", asking(gpus=4))
    world.connect(client := serve(None, "--planner", "off"))
    launcher = Job(id="launcher", roles=[{"name": "a", "pods": 1, "gpus": 0}], exclude="busy")
    waiting = [client.place(job, queue=True).generation for job in (Job(id="train", nodes=1), launcher)]
    world.fleet.drop_foreign("other")
    world.put("node", not_ready(node("busy", "r0", "b0")), not_ready(node("new", "r0", "b0")))
    world.put("node", not_ready(bare_node("cpu")), node("cordoned", "r0", "b0") | {"spec": {"unschedulable": True}})
    due = {"maintenance_start": "2020-01-01", "maintenance_end": "2100-01-01"}
    world.put("node", *(annotated(node(f"due{n}", "r1", "b0"), **due) for n in range(40)))
    assert world.health() == {"busy": "down", "new": "down", "cpu": "down", "cordoned": "drained"}
    assert [client.job(name).generation for name in ("train", "launcher")] == waiting
    assert len(client.reservations()) == 40 and not any(one.used for one in client.nodes())
    world.put("node", node("new", "r0", "b0"))
    assert world.sync()["new"].jobs


def test_a_restart_keeps_the_servers_levels_though_one_node_spoils_a_label(serve):
    world = World()
    world.put("node", *(node(f"n{n}", "r0", "b0") for n in range(3)))
    world.connect(client := serve(None, "--planner", "off"))
    world.put("node", node("n2", "r0", "odd"))
    world.connect(client)
    assert world.mirror.levels == {"spine": BLOCK, "rack": RACK}
    assert [list(one.path) for one in world.sync().values()] == [["b0", "r0"], ["b0", "r0"], ["odd", "r0"]]
    world.put("node", node("n1", "r0", ""), node("n2", "r0", ""))
    world.connect(client)
    assert world.health() == {"n1": "drained", "n2": "drained"}
    world.put("node", *(node(f"n{n}", "", "b0") for n in range(3)))
    with pytest.raises(InputError, match="the server has the levels spine, rack, but the labels give rack"):
        world.connect(client)


def test_a_pod_takes_whole_nodes_only_of_a_size_that_it_can_have(serve):
    def asked(gpus, *excluded):
        site = Site(
            levels=world.mirror.levels, widths=world.mirror.widths, slice=16, tenant="t", gpus_of=lambda _: gpus
        )
        marks = {"namespace": "team", "uid": "1", "resourceVersion": "1"}
        pods = [slim_pod(pod | {"metadata": pod["metadata"] | marks}) for pod in group_pods("g", 2)]
        job = job_of(plain_gang(pods, {}), site, {"main": excluded})
        return job.selector and int(job.selector[GPUS_LABEL])

    world, wide = World(), [with_gpus(node(f"wide{n}", "r0", "b0"), 8) for n in range(2)]
    world.put(
        "node", *wide, with_gpus(node("broken", "r0", "b0"), 2), not_ready(with_gpus(node("down", "r2", "b0"), 1))
    )
    world.put("node", *(node(name, "r1", "b0") for name in "abc"))
    world.connect(serve(None, "--planner", "off"))
    assert [asked(gpus) for gpus in (1, 2, 4, 8)] == [None, None, 4, 8] and asked(4, *"abc") is None
    assert commonest(world.mirror.widths(())) == 4 and commonest(world.mirror.widths("abc")) == 8
    world.put("node", *map(not_ready, wide))
    world.sync()
    assert world.mirror.widths(()) == {4: 3, 8: 0} and asked(8) == 8
    for name in ("wide0", "wide1"):
        world.delete("node", name)
    world.sync()
    assert world.mirror.widths(()) == {4: 3, 2: 1}


def test_a_sync_that_fails_asks_for_no_other_and_loses_nothing(serve):
    world, asked = World(), []
    world.put("node", node("n", "r0", "b0"))
    world.connect(client := serve(None, "--planner", "off"))
    client.update_nodes(remove="n")
    world.put("node", not_ready(node("n", "r0", "b0")), node("new", "r0", "b0"))
    world.fleet.on_nodes_changed = lambda: asked.append(None)
    with pytest.raises(ServerError):
        world.mirror.sync()
    assert not asked and world.fleet.take_changed() == {"n", "new"}


def allocated(name, node, names, *users, made_for="pod-claim-name", **more):
    results = [{"driver": DRIVER, "pool": node, "device": one, **more} for one in names]
    reserved = [{"resource": "pods", "uid": uid} for uid in users]
    metadata = {"name": name, "annotations": {f"resource.kubernetes.io/{made_for}": "devices"}}
    return {"metadata": metadata, "status": {"allocation": {"devices": {"results": results}}, "reservedFor": reserved}}


def test_gpus_in_resource_slices(serve):
    world, counted = World(), {f"{GPU}.count": "4"}
    world.put("node", node("plugin", "r0", "b0"), bare_node("cpu"), bare_node("new", "r0", "b0", labels=counted))
    world.put("node", *(bare_node(name, "r1", "b0", labels=PRESENT) for name in ("old", "mig")))
    world.put("class", *devices.classes())
    world.put("template", claim_template("two", request(2)), claim_template("channel", request(of="channel")))
    world.put("template", claim_template("hopper", request(1, f"{attribute('productName')} == 'NVIDIA H100'")))
    world.connect(serve(None, "--planner", "off"))
    assert world.fleet.gpus_of("team", asking("two")) is None and not world.health()
    world.fleet.put_foreign("stray", "new", "team", asking("two"), stray=True)
    assert world.sync()["new"].used["gpus"] == "4"
    world.fleet.drop_foreign("stray")

    shares = {"consumesCounters": [{"counterSet": "gpu-7"}]}
    hoppers = [*gpus(7, product="NVIDIA H100"), device("gpu-7", product="NVIDIA H100", **shares)]
    world.put("slice", resource_slice("old", hoppers, of=2), resource_slice("mig", [device("m", "mig")]))
    assert world.health() == {"new": "drained"} and "old" not in world.sync()
    world.put("slice", resource_slice("old", [device("part", "mig", **shares)], name="parts", of=2))
    world.put("slice", resource_slice("new", gpus(2), name="stale"), resource_slice("new", gpus(4), generation=2))
    assert {name: one.gpus for name, one in world.sync().items()} == {"plugin": 4, "cpu": 0, "new": 4, "old": 8}
    assert not world.health() and "no whole GPU" in world.warnings["mig"]

    def unsuited(demand):
        return set(world.mirror.unsuited(world.needs(demand)))

    assert unsuited(asking(gpus=1)) == {"new", "old"} and unsuited(asking("two")) == {"plugin"}
    assert unsuited(asking("hopper")) == {"plugin", "new"}
    assert unsuited(asking("channel")) == {"cpu"} and not unsuited(asking(cpu=1))
    world.put("class", devices.device_class("mapped", f"device.driver == '{DRIVER}'", extendedResourceName=GPU))
    assert not unsuited(asking(gpus=1))

    world.fleet.put_foreign("other", "old", "team", asking("two"))
    world.put("claim", allocated("theirs", "old", ["gpu-0", "part"], "other"))
    world.put("claim", allocated("ours", "old", ["gpu-1"], "own"))
    world.put("claim", allocated("watching", "old", ["gpu-2"], "other", adminAccess=True))
    assert world.sync()["old"].used == {"gpus": "2", "pods": "1"}
    world.delete("claim", "theirs")
    assert world.sync()["old"].used == {"pods": "1"}

    def tainted(effect):
        return [*gpus(3), device("gpu-3", taints=[{"key": "xid", "effect": effect}])]

    for now, health in ((gpus(3), "down"), (tainted("NoExecute"), "down"), (tainted("NoSchedule"), "drained")):
        world.put("slice", resource_slice("new", now, generation=3))
        assert world.health() == {"new": health}
    world.put("slice", resource_slice("new", gpus(4), generation=4))
    assert not world.health()
    job = world.client.place(Job(id="job", nodes=1, exclude="plugin,old"))
    for name in ("new", "stale", "old", "parts", "mig"):  # the driver restarts
        world.delete("slice", name)
    assert (
        world.health() == {"new": "drained", "old": "drained"} and world.client.job("job").generation == job.generation
    )
    assert job.status == "placed" and world.fleet.gpus_of("team", asking("two")) == 2


def test_gpus_that_a_pod_gets_by_any_extended_resource_count_once(serve):
    world = World()
    world.put("node", bare_node("n", "r0", "b0", labels=PRESENT))
    world.put("slice", resource_slice("n", gpus()))
    world.fleet.put_foreign("usual", "n", "team", asking(gpus=1))
    world.fleet.put_foreign("by-class", "n", "team", asking(**{f"deviceclass.resource.kubernetes.io/{DRIVER}": 2}))
    for pod, names in (("usual", ["gpu-0"]), ("by-class", ["gpu-1", "gpu-2"])):
        world.put("claim", allocated(pod, "n", names, pod, made_for="extended-resource-claim"))
    world.connect(serve(None, "--planner", "off"))
    assert world.sync()["n"].used["gpus"] == "3"


@pytest.fixture
def world():
    world = World()
    world.put("slice", resource_slice("n", gpus()))
    world.put("class", *devices.classes(), devices.device_class("any", "true"))
    return world


MEMORY = f"device.capacity['{DRIVER}'].memory.compareTo(quantity('80Gi')) >= 0"
MODEL = f"{attribute('productName')} != 'A' && {attribute('brand')} == \"Nvidia\""


@pytest.mark.parametrize(
    ("template", "count", "doubt"),
    [
        (claim_template("t", request(2), request(1, MODEL), request(of="channel")), 3, None),
        (claim_template("t", request(of="channel")), 0, None),
        (claim_template("t", request(None), request(1)), None, None),
        (claim_template("t", request(None, adminAccess=True)), 0, None),
        (claim_template("t", [request(2), request(4), request(of="mig.nvidia.com")]), 2, None),
        (claim_template("t", request(1, MEMORY)), None, "can't judge the selector"),
        (claim_template("t", request(1, f"{attribute('uuid')} == 'GPU-1'")), None, "can't judge the selector"),
        (claim_template("t", request(1, "!(true && device.driver == 'x' && true)")), None, "can't judge the selector"),
        (claim_template("t", request(1, "device.driver == 'x' || true")), None, "can't judge the selector"),
        (claim_template("t", request(2), constraints=[{"matchAttribute": "a/b"}]), None, "constraints"),
        (claim_template("t", request(1, of="any")), None, "can't judge the selector"),
    ],
)
def test_the_gpus_that_a_claim_takes(world, template, count, doubt):
    world.put("template", template)
    assert world.fleet.gpus_of("team", asking("t")) == count
    assert [doubt in said for said in world.fleet.take_doubts().values()] == [True] * bool(doubt)


def test_a_claim_that_cannot_be_met_is_refused_by_name_until_it_is_mended(world):
    for template, cause in (
        (claim_template("other", request()), 'there is no ResourceClaimTemplate "t" in the namespace "team"'),
        (claim_template("t", request(of="typo")), 'ResourceClaimTemplate "t": there is no DeviceClass "typo"'),
        (claim_template("t", request(of="mig.nvidia.com")), "asks for MIG instances"),
    ):
        world.put("template", template)
        with pytest.raises(InputError, match=cause):
            world.fleet.gpus_of("team", asking("t"))
    assert world.fleet.gpus_of("team", asking("absent", gpus=4)) == 4
    world.wakings.clear()
    world.put("template", claim_template("unasked", request()), claim_template("t", request(3)))
    assert world.fleet.gpus_of("team", asking("t")) == 3 and len(world.wakings) == 1
    world.put("claim", {"metadata": {"name": "t"}, "spec": claim_template("", request(2))["spec"]["spec"]})
    named = demand_of({"resourceClaims": [{"name": "a", "resourceClaimName": "t"}]})
    assert world.fleet.gpus_of("team", named) == 2


def test_tenants_follow_namespaces_and_others_are_left_alone(serve):
    theirs = {"tenants": {"company": {"quota_gpus": 100}, "legal": {"max_queued": 3}}}
    client, world = serve({"levels": ["rack"], "nodes": [], **theirs}, "--planner", "off"), World()

    def tenants():
        world.sync()
        return {name: one for name, one in client.snapshot().settings.tenants.items() if "/" not in name}

    others = {"company": Tenant(quota_gpus=100), "legal": Tenant(max_queued=3)}
    world.put("node", node("n", "r0", ""))
    wrong = {
        "legal": ({"weight": "2"}, "has it from its settings"),
        "typo": ({"quota_gpu": "1"}, 'Did you mean "rackfit/quota-gpus"'),
        "words": ({"limit_gpus": "many"}, 'rackfit/limit-gpus must be a whole number, not "many"'),
        "light": ({"weight": "nan"}, "weight must be from"),
        "orphan": ({"parent": "compny"}, 'there is no tenant "compny"'),
        "greedy": ({"parent": "company", "quota_gpus": "101"}, "more than its own 100"),
    }
    world.put("namespace", *(namespace(name, **said) for name, (said, _) in wrong.items()), namespace("research"))
    world.put("namespace", namespace("a", "vision", parent="company", quota_gpus="64"))
    world.put("namespace", namespace("b", "vision", weight="0.5"), namespace("audio", parent="research"))
    world.connect(client)
    ours = {"vision": Tenant(parent="company", quota_gpus=64, weight=0.5), "audio": Tenant(parent="research")}
    assert tenants() == others | ours | {"research": Tenant()}
    for name, (_, cause) in wrong.items():
        assert cause in world.warnings[name]
    assert [world.fleet.tenant_of(name) for name in ("a", "audio", "unseen")] == ["vision", "audio", "unseen"]

    world.put("namespace", namespace("b", "vision", quota_gpus="8"))
    assert tenants()["vision"] == ours["vision"] and "differ in rackfit/quota-gpus" in world.warnings["b"]
    client.update_settings(tenants={"company": {"quota_gpus": 200}})
    world.mirror.refresh()
    assert tenants()["greedy"].quota_gpus == 101

    world = World()  # the annotations went while no controller ran
    world.put("node", node("n", "r0", ""))
    world.connect(client)
    assert client.snapshot().settings.tenants == others | {"company": Tenant(quota_gpus=200)}


def test_a_marker_is_no_parent_and_what_the_server_refuses_holds_up_no_other_tenant(serve):
    client, world = serve(None, "--planner", "off"), World()
    world.put("node", node("n", "r0", ""))
    world.put("namespace", namespace("a", weight="2"), namespace("b", weight="2"))
    world.connect(client)
    client.update_settings(tenants={"theirs": {"parent": "kube/b"}})
    world.put("namespace", namespace("child", parent="kube/a"))
    world.sync()
    world.put("namespace", namespace("a"), namespace("b"), namespace("new", weight="3"))
    world.connect(client)
    assert client.snapshot().settings.tenants.keys() == {"b", "kube/b", "theirs", "new", "kube/new"}
    assert 'Did you mean "a"' in world.warnings["child"]


def test_maintenance_follows_nodes_annotations(serve):
    client, world, now = serve(None, "--planner", "off"), World(), int(time.time())

    def due(name, start_h, end_h):
        start, end = (datetime.fromtimestamp(now + hours * 3600, UTC).isoformat() for hours in (start_h, end_h))
        return annotated(node(name, "r0", "b0"), maintenance_start=start, maintenance_end=end)

    def booked():
        world.sync()
        return {one.id: (one.names, (one.start - now) / 3600, (one.end - now) / 3600) for one in client.reservations()}

    world.put("node", due("a", -1, 2), due("b", 1, 2), due("c", 3, 4), due("past", -2, -1), due("backwards", 2, 1))
    world.put("node", annotated(node("half", "r0", "b0"), maintenance_start="2030-01-01"), node("taken", "r0", "b0"))
    world.put("node", due("n" * 253, 1, 2))
    world.connect(client)
    client.create_reservation(Reservation(id="theirs", names="taken", start=now, end=now + 7200))
    world.put("node", due("taken", 1, 2))
    world.put("node", annotated(node("c", "r0", "b0"), maintenance_start="soon", maintenance_end="later"))
    ours = {"kube/a": ("a", -1, 2), "kube/b": ("b", 1, 2), "kube/c": ("c", 3, 4)}
    assert booked() == ours | {"theirs": ("taken", 0, 2)}
    causes = {"backwards": "must be after", "half": "give both", "taken": "theirs", "c": '"soon"', "n" * 253: "253"}
    assert world.warnings.keys() == causes.keys() and all(causes[name] in world.warnings[name] for name in causes)

    waiting = client.place(Job(id="waiting", nodes=1, exclude=f"b,c,past,backwards,half,{'n' * 253}"), queue=True)
    world.put("node", due("a", -1, 5))
    assert booked()["kube/a"] == ("a", -1, 5) and not world.health()
    assert client.job("waiting").status == waiting.status == "queued"

    world.put("node", node("a", "r0", "b0"))
    world.delete("node", "b")
    world.connect(client)
    assert booked().keys() == {"kube/c", "theirs"} and client.job("waiting").status == "placed"


def test_a_node_that_was_removed_from_the_server_by_hand_makes_the_controller_start_afresh(serve):
    client, world = serve({"levels": ["spine", "rack"], "nodes": []}, "--planner", "off"), World()
    world.put("node", node("g0", "r0", "b0"), node("g1", "r0", "b0"))
    world.connect(client)
    client.update_nodes(remove="g0")
    world.put("node", node("g0", "r0", "b0") | {"spec": {"unschedulable": True}})
    with pytest.raises(ServerError, match="somebody else"):
        world.sync()
    world.connect(client)
    assert world.health() == {"g0": "drained"}
