"""A story for each operator, played by its imitation. All share a server and a controller, on four racks of 4 + 1."""

import json
from contextlib import ExitStack, contextmanager
from typing import NamedTuple

import pytest
import yaml
from support.kubernetes import RACK, ROOT
from support.operators import grove, jobset, kueue, lws, manager, mpi, pytorch, ray
from support.operators.objects import POD, annotations, is_terminating, labels, name, stamped, template, uid
from support.programs import eventually
from support.scene import Scene

GPU, CPU = template(), template(gpus=0)
IN_ONE_RACK = {"rackfit/podset-required-topology": RACK}


class Seat(NamedTuple):
    role: str
    rank: int
    node: str


@pytest.fixture(scope="module")
def shared(plane, tmp_path_factory):
    """The CRDs come only once the controller runs."""

    def write(settings):
        settings |= {"timing": {"flap_hold_s": 0}}  # several stories may fail the same node
        (path := tmp_path_factory.mktemp("operators") / "settings").write_text(json.dumps(settings))
        return path

    with ExitStack() as stack:
        stack.callback(plane.clear)
        (scene := Scene(plane, stack, write)).start(4)
        stack.enter_context(manager.defined(plane.api, grove, jobset, lws, mpi, ray))
        yield scene


@pytest.fixture
def scene(shared):
    yield shared
    assert shared.controller.poll() is None
    for node in shared.health():
        shared.set_ready(node, True)

    def is_empty():
        shared.api.call("DELETE", POD.path, {"gracePeriodSeconds": 0})
        return not shared.api.call("GET", POD.path)["items"] and not shared.client.jobs() and not shared.health()

    eventually(is_empty)


@contextmanager
def applied(scene, one):
    made = manager.create(scene.api, one)
    try:
        yield made
    finally:
        manager.delete(scene.api, made)


def seat(pod):
    notes = annotations(pod)
    return Seat(notes["rackfit/role"], int(notes["rackfit/rank"]), pod["spec"]["nodeName"])


def running(scene, called, count, *, none_of=(), seconds=30):
    """Its pods by role and rank, once just so many are there, and all run, and none is among `none_of`."""

    def look():
        pods = [pod for pod in scene.pods(called) if pod["status"]["phase"] != "Succeeded"]
        states = {name(pod): "Terminating" if is_terminating(pod) else pod["status"]["phase"] for pod in pods}
        assert list(states.values()) == ["Running"] * count, states
        assert not uids(pods) & uids(none_of)
        return sorted(pods, key=lambda pod: (labels(pod).get(lws.GROUP), seat(pod)))

    return eventually(look, seconds)


def uids(pods):
    return set(map(uid, pods))


def nodes(pods):
    return [pod["spec"]["nodeName"] for pod in pods]


def racks(pods):
    return {node[:2] for node in nodes(pods)}


def places(pods):
    return [seat(pod)[:2] for pod in pods]


def ranks(role, count):
    return [(role, rank) for rank in range(count)]


def fail_under(scene, pods, index):
    """Returns the nodes that they should then have: the same, but for the first free one of that rack."""
    expected = nodes(pods)
    scene.set_ready(expected[index], False)
    expected[index] = min({f"{expected[index][:2]}n{n}" for n in range(5)} - set(expected))
    return expected


def waits_whole(scene, called, count):
    assert "queued" in scene.note(called, "Waiting")
    eventually(lambda: len(scene.pods(called)) == count)
    assert scene.is_gated(called)


def test_a_job_set_starts_whole_with_each_job_in_a_rack_and_restarts_in_place(scene):
    scene.group("filler", 12)
    scene.runs("filler", 12)
    workers = jobset.replicated("workers", GPU, replicas=2, pods=3, backoffLimit=0)
    train = jobset.build("train", jobset.replicated("driver", CPU), workers, failurePolicy={"maxRestarts": 1})
    exclusive = jobset.build("alone", workers, annotations={jobset.EXCLUSIVE: RACK})
    with manager.running(scene.api, jobset), applied(scene, train), applied(scene, exclusive):
        waits_whole(scene, "train", 7)
        scene.delete("filler")
        pods = running(scene, "train", 7)
        assert places(pods) == [("driver", 0), *ranks("workers", 6)]
        assert [name(pod)[:-6] for pod in pods[1:]] == [f"train-workers-{j}-{i}" for j in range(2) for i in range(3)]
        assert len(racks(pods[1:4])) == len(racks(pods[4:])) == 1
        assert "exclusive-topology" in scene.note("alone", "Refused") and scene.is_gated("alone")

        expected = fail_under(scene, pods[1:], 4)
        assert nodes(running(scene, "train", 7, none_of=pods)[1:]) == expected
        with manager.editing(scene.api, train) as spec:
            spec["suspend"] = True
        eventually(lambda: not scene.client.jobs())


def test_a_train_job_holds_no_gpus_while_it_downloads_and_keeps_a_node_for_its_late_launcher(scene):
    together = template(annotations=IN_ONE_RACK | {"rackfit/podset-group-name": "mpi"})
    tune = jobset.build(
        "tune",
        jobset.replicated("dataset-initializer", CPU),
        jobset.replicated("model-initializer", CPU),
        jobset.replicated(
            "node", together, pods=3, after={"dataset-initializer": "Complete", "model-initializer": "Complete"}
        ),
        jobset.replicated("launcher", together, after={"node": "Ready"}),
        successPolicy={"operator": "All", "targetReplicatedJobs": ["launcher"]},
    )
    with manager.running(scene.api, jobset), applied(scene, tune):
        initializers = running(scene, "tune", 2)
        assert places(initializers) == [("dataset-initializer", 0), ("model-initializer", 0)]
        scene.group("most", 12)
        scene.group("one", 1)
        scene.runs("most", 12), scene.runs("one", 1)
        for pod in initializers:
            scene.plane.set_phase(pod, "Succeeded")
        scene.note("tune", "Waiting", "queued")
        assert len(scene.pods("tune-node")) == 3 and scene.is_gated("tune-node"), "they fit, but not with the launcher"
        scene.delete("one")
        pods = running(scene, "tune", 4)
        assert places(pods) == [("launcher", 0), *ranks("node", 3)] and len(racks(pods)) == 1
        scene.plane.set_phase(pods[0], "Succeeded")
        eventually(lambda: [job.id for job in scene.client.jobs()] == ["kube/default/group/most"])


def test_a_leader_worker_set_keeps_each_group_in_a_rack_as_it_scales_fails_and_rolls(scene):
    def groups(count, **more):
        pods = running(scene, "serve", 3 * count, **more)
        assert places(pods) == ranks("main", 3) * count
        assert [name(pod) for pod in pods] == [f"serve-{g}{w}" for g in range(count) for w in ("", "-1", "-2")]
        assert all(len(racks(pods[first : first + 3])) == 1 for first in range(0, len(pods), 3))
        return pods

    def scale(replicas):
        with manager.editing(scene.api, serve) as spec:
            spec["replicas"] = replicas

    def roll(image, surge):
        with manager.editing(scene.api, serve) as spec:
            spec["leaderWorkerTemplate"]["workerTemplate"]["spec"]["containers"][0]["image"] = image
            spec["rolloutStrategy"]["rollingUpdateConfiguration"] |= {"maxSurge": surge, "maxUnavailable": 1 - surge}

    with manager.running(scene.api, lws), applied(scene, lws.build("serve", 0, 3, GPU)) as serve:
        scale(5)
        scene.note("serve", "Waiting", "queued")  # each rack has a node free, and the fifth group would straddle three
        eventually(lambda: sum("nodeName" in pod["spec"] for pod in scene.pods("serve")) == 12)
        assert len({labels(pod)[lws.GROUP] for pod in scene.pods("serve") if "nodeName" in pod["spec"]}) == 4
        scale(2)
        pods = groups(2)
        eventually(lambda: len(scene.client.jobs()) == 2)

        expected = fail_under(scene, pods, 4)
        repaired = groups(2, none_of=pods[3:])
        assert nodes(repaired) == expected and uids(repaired[:3]) == uids(pods[:3])
        roll("second", surge=0)
        assert nodes(rolled := groups(2, none_of=repaired)) == expected
        roll("third", surge=1)
        assert nodes(groups(2, none_of=rolled, seconds=60)) == expected
        scale(0)
        eventually(lambda: not scene.client.jobs())


def test_exclusive_groups_get_a_rack_each_though_their_workers_come_only_once_the_leader_runs(scene):
    exclusive = {lws.EXCLUSIVE: RACK}
    solo = lws.build("solo", 3, 3, GPU, leaderTemplate=CPU, annotations=exclusive, startup="LeaderReady")
    with manager.running(scene.api, lws), applied(scene, solo):
        pods = running(scene, "solo", 9)
        assert places(pods) == [("leader", 0), *ranks("worker", 2)] * 3
        assert [len(racks(pods[first : first + 3])) for first in (0, 3, 6)] == [1, 1, 1] and len(racks(pods)) == 3
        with applied(scene, lws.build("plain", 1, 2, GPU)):  # the others' leaders repel it
            assert not racks(running(scene, "plain", 2)) & racks(pods)
            with manager.editing(scene.api, solo) as spec:
                spec["replicas"] = 4
            scene.note("solo-3", "Waiting")
            assert "schedulingGates" in scene.api.call("GET", f"{POD.path}/solo-3")["spec"]
        pods = running(scene, "solo", 12)
        assert len(racks(pods)) == 4

        expected = fail_under(scene, pods[1:3], 0)
        assert nodes(running(scene, "solo", 12, none_of=pods[:3])[1:3]) == expected


def test_an_mpi_job_has_its_launcher_as_a_role_or_as_its_first_rank(scene):
    late = mpi.build("late", CPU, 8, GPU, launcherCreationPolicy="WaitForWorkersReady")
    first = mpi.build("first", GPU, 3, GPU, runLauncherAsWorker=True)
    with manager.running(scene.api, mpi), applied(scene, late), applied(scene, first):
        pods = running(scene, "late", 9)
        assert places(pods) == [("launcher", 0), *ranks("worker", 8)]
        assert [name(pod) for pod in pods[1:]] == [f"late-worker-{i}" for i in range(8)]
        assert len(racks(pods[1:5])) == len(racks(pods[5:])) == 1
        alike = running(scene, "first", 4)
        assert places(alike) == ranks("main", 4) and len(racks(alike)) == 1
        assert [labels(pod)[mpi.INDEX] for pod in alike] == ["0", "1", "2", "3"]

        expected = fail_under(scene, alike, 2)
        repaired = running(scene, "first", 4, none_of=[alike[2]])
        assert nodes(repaired) == expected and len(uids(repaired) & uids(alike)) == 3
        with applied(scene, mpi.build("large", CPU, 8, GPU)):
            waits_whole(scene, "large", 9)
            with manager.editing(scene.api, late) as spec:
                spec["runPolicy"] = {"suspend": True}
            running(scene, "large", 9)


def test_a_pytorch_job_whose_crd_comes_last_is_repaired_and_scales(scene):
    marks = {"operator-name": "pytorchjob-controller", "job-name": "early", "replica-type": "master"}
    early = stamped(GPU, {pytorch.PREFIX + key: value for key, value in marks.items()}, name="early-master-0")
    scene.plane.create(POD.path, [early])
    scene.group("other", 1)
    scene.runs("other", 1)
    assert "no such kind" in scene.note("early-master-0", "Incomplete") and scene.is_gated("early")
    scene.delete("other")

    torch = pytorch.build("torch", GPU, 3, GPU, restart_policy="Never")
    with manager.defined(scene.api, pytorch), manager.running(scene.api, pytorch), applied(scene, torch):
        pods = running(scene, "torch", 4)
        assert [name(pod) for pod in pods] == ["torch-master-0", *(f"torch-worker-{i}" for i in range(3))]
        assert places(pods) == ranks("main", 4) and len(racks(pods)) == 1
        expected = fail_under(scene, pods, 1)
        pods = running(scene, "torch", 4, none_of=[pods[1]])
        assert nodes(pods) == expected

        for workers in (7, 3):
            with manager.editing(scene.api, torch) as spec:
                spec["pytorchReplicaSpecs"]["Worker"]["replicas"] = workers
            scaled = running(scene, "torch", 1 + workers)
            assert uids(scaled[:4]) == uids(pods) and len(racks(scaled[-4:])) == 1
        eventually(lambda: scene.client.job("kube/default/pytorchjob/torch").nodes == 4)


def test_a_ray_group_grows_from_nothing_by_whole_replicas_and_gives_up_any_of_them(scene):
    def scale(replicas, going=()):
        with manager.editing(scene.api, cluster) as spec:
            spec["workerGroupSpecs"][0] |= {"replicas": replicas, "scaleStrategy": {"workersToDelete": list(going)}}

    def replicas(count, **more):
        workers = [pod for pod in running(scene, "rays", 1 + 3 * count, **more) if ray.HOST in labels(pod)]
        workers.sort(key=lambda pod: (labels(pod)[ray.REPLICA], labels(pod)[ray.HOST]))
        whole = [workers[first : first + 3] for first in range(0, len(workers), 3)]
        assert all(len(racks(one)) == 1 and [seat(pod).rank % 3 for pod in one] == [0, 1, 2] for one in whole)
        eventually(lambda: set(job().roles.get("gpus", ())) == set(nodes(workers)))
        return whole

    def job():
        return scene.client.job("kube/default/raycluster/rays")

    cluster = ray.build("rays", CPU, ray.group("gpus", 0, GPU, hosts=3), enableInTreeAutoscaling=True)
    with manager.running(scene.api, ray), applied(scene, cluster):
        (head,) = running(scene, "rays", 1)
        scale(3)
        first, second, third = replicas(3)
        scale(2, going=[name(second[1])])
        assert list(map(uids, replicas(2))) == [uids(first), uids(third)]
        expected = fail_under(scene, third, 1)
        kept, repaired = replicas(2, none_of=third)
        assert uids(kept) == uids(first) and nodes(repaired) == expected

        scale(5)  # there are racks for four
        eventually(lambda: sum(pod["status"]["phase"] == "Running" for pod in scene.pods("rays")) == 13)
        scene.note("rays", "Waiting")
        assert len({labels(pod).get(ray.REPLICA) for pod in scene.pods("rays") if "nodeName" not in pod["spec"]}) == 1
        scale(0, going=[name(pod) for pod in scene.pods("rays-gpus")])
        assert replicas(0) == [] and uids(scene.pods("rays")) == {uid(head)}
        with manager.editing(scene.api, cluster) as spec:
            spec["suspend"] = True
        eventually(lambda: not scene.client.jobs())


@contextmanager
def gated_by_admission(scene):
    made, probe = [], {"metadata": {"name": "probe"}, "spec": GPU["spec"] | {"schedulingGates": []}}

    def is_gating():
        return "schedulingGates" in scene.api.call("POST", POD.path, probe, dryRun="All")["spec"]

    def label(value):
        scene.api.call("PATCH", "/api/v1/namespaces/default", {"metadata": {"labels": {"rackfit/managed": value}}})

    version = "admissionregistration.k8s.io/v1beta1"
    for one in yaml.safe_load_all((ROOT / "deploy" / "chart" / "admission-policy.yaml").read_text()):
        path = f"/apis/{version}/{one['kind'].lower()}s".replace("policys", "policies")
        made.append(f"{path}/{name(scene.api.call('POST', path, one | {'apiVersion': version}))}")
    try:
        label("true")
        eventually(is_gating)
        yield
    finally:
        label(None)
        for path in made:
            scene.api.call("DELETE", path)
        eventually(lambda: not is_gating())


def test_groves_base_gang_and_scaled_gangs_keep_their_own_constraints(scene):
    def engines(count, **more):
        pods = running(scene, "llm-0-engine", 3 * count, **more)
        whole = [pods[first : first + 3] for first in range(0, len(pods), 3)]
        for index, one in enumerate(whole):
            stem = f"llm-0-engine-{index}"
            assert places(one) == [(f"{stem}-leader", 0), *ranks(f"{stem}-worker", 2)] and len(racks(one)) == 1
        return whole

    llm = grove.build(
        "llm",
        grove.clique("router", 2, CPU),
        grove.clique("leader", 1, GPU),
        grove.clique("worker", 2, GPU),
        scaling_groups=[grove.scaling_group("engine", ["leader", "worker"], 3, at_least=2, pack=RACK)],
    )
    scene.group("filler", 12)
    scene.runs("filler", 12)
    with gated_by_admission(scene), manager.running(scene.api, grove), applied(scene, llm):
        waits_whole(scene, "llm-0", 11)
        scene.delete("filler")
        *_, scaled = engines(3)
        assert places(running(scene, "llm-0-router", 2)) == ranks("llm-0-router", 2)
        expected = fail_under(scene, scaled, 1)
        assert nodes(engines(3, none_of=[scaled[1]])[2]) == expected
        with manager.editing(scene.api, llm) as spec:
            spec["template"]["podCliqueScalingGroups"][0]["replicas"] = 2
        eventually(lambda: [job.id for job in scene.client.jobs()] == ["kube/default/podgang/llm-0"])


def test_rackfit_places_what_kueue_admits_on_quota_and_counts_what_kueue_pins(scene):
    quota = kueue.stateful_set("quota", 4, template(annotations=IN_ONE_RACK))
    with applied(scene, quota), applied(scene, kueue.stateful_set("pinned", 3, GPU)):
        eventually(lambda: len(scene.pods("quota")) == 4 and len(scene.pods("pinned")) == 3)
        assert "no other gate" in scene.note("quota", "Incomplete") and not scene.client.jobs()

        kueue.admit(scene.api, pinned := scene.pods("pinned"), with_topology=True)
        for index, pod in enumerate(pinned):
            kueue.pin(scene.api, pod, f"r{index}n0")
        eventually(lambda: [pod["spec"].get("nodeName") for pod in scene.pods("pinned")] == ["r0n0", "r1n0", "r2n0"])
        assert not any("rackfit/node" in annotations(pod) for pod in scene.pods("pinned"))

        kueue.admit(scene.api, scene.pods("quota"))
        pods = running(scene, "quota", 4)
        assert places(pods) == ranks("main", 4) and racks(pods) == {"r3"}
        assert [job.id for job in scene.client.jobs()] == ["kube/default/statefulset/quota"]
