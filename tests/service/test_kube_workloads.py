"""From each operator's object and pods to the job that is asked for. tests/e2e/kubernetes has them at work."""

import pytest
from support.kubernetes import BLOCK, KUEUE, RACK
from support.operators import grove, jobset, lws, mpi, pytorch, ray
from support.operators.objects import JOB, stamped, template

from rackfit.cluster import InputError
from rackfit.service.kube.gang import IncompleteError, owned_gang, plain_gang
from rackfit.service.kube.owners import Owners
from rackfit.service.kube.pod import slim_pod
from rackfit.service.kube.request import Site, job_of
from rackfit.service.kube.workloads import KINDS

GPU, CPU, HALF = template(), template(gpus=0), template(gpus=2)
KUEUES_TOPOLOGY = {f"{KUEUE}podset-required-topology": RACK}
PINNED = stamped(GPU, {f"{KUEUE}podset": "worker"}, KUEUES_TOPOLOGY | {f"{KUEUE}workload": "w"})
OPTED_OUT = stamped(template(gpus=0, schedulingGates=[]), {"rackfit/managed": "false"})
SITE = Site(
    levels={"block": BLOCK, "rack": RACK},
    widths=lambda excluded: {4: 1},
    slice=16,
    tenant="team",
    gpus_of=lambda demand: demand.gpus,
)


def stored(item):
    return item | {"metadata": item["metadata"] | {"namespace": "team", "uid": item["metadata"]["name"]}}


def read(item):
    return next(kind for kind in KINDS if kind.name == item["kind"]).read(stored(item))


def pod(name, original, prefix, labels, annotations=None):
    labels = {prefix + key: value for key, value in labels.items()}
    return slim_pod(stored(stamped(original, labels, annotations, name=name, resourceVersion="1")))


def gang(item, pods, *others):
    owners = Owners(wake=print)
    for owner in map(read, (item, *others)):
        owners.put(owner.uid, owner)
    return owned_gang(owners.of(pods[0].member.gang), pods, owners, {}, {}, lambda one: one.demand.gpus)


def asked(*arguments):
    """Each role's pods, what it is within, and the sizes of its slices. A plain job is its nodes and slice."""
    job = job_of(gang(*arguments), SITE, {}, None)
    if not job.roles:
        return job.nodes, job.slice
    return {
        one["name"]: (one["pods"], one.get("within"), *(layer["size"] for layer in one.get("layers", ())))
        for one in job.roles
    }


def ranks(*arguments):
    return {role.name: list(role.indexes.values()) for role in gang(*arguments).roles}


def job_set_pod(role, job=0, index=0, original=GPU):
    labels = {"jobset-name": "x", "replicatedjob-name": role, "job-index": job}
    return pod(f"x-{role}-{job}-{index}", original, jobset.PREFIX, labels, {jobset.INDEX: index})


def lws_pod(worker, size, original=GPU):
    labels = {"name": "x", "group-index": 1, "worker-index": worker}
    return pod(f"x-1-{worker}", original, lws.PREFIX, labels, {f"{lws.PREFIX}size": size})


def mpi_pod(name, original=GPU, **index):
    labels = {"operator-name": "mpi-operator", "job-name": "x", "job-role": name.split("-")[1], **index}
    return pod(name, original, mpi.PREFIX, labels)


def torch_pod(role, index):
    labels = {"operator-name": "pytorchjob-controller", "job-name": "x", "replica-type": role, "replica-index": index}
    return pod(f"x-{role}-{index}", GPU, pytorch.PREFIX, labels)


def ray_head():
    return pod("x-head", CPU, "ray.io/", {"cluster": "x", "node-type": "head", "group": "headgroup"})


def grove_pod(clique, instance=None):
    labels = {"podgang": "x", "podclique": clique, "podclique-pod-index": 0}
    if instance is not None:
        labels |= {"podcliquescalinggroup": "x-engine", "podcliquescalinggroup-replica-index": instance}
    return pod(f"{clique}-0", GPU, "grove.io/", labels)


def pod_gang(sizes, **spec):
    groups = [{"name": name, "minReplicas": size, "podReferences": []} for name, size in sizes.items()]
    return grove.POD_GANG.new("x", {"podgroups": groups, **spec})


def packed(label):
    return {"topologyConstraint": {"packConstraint": {"required": label}}}


def test_independent_pods_of_a_job_are_gangs_of_one_but_an_operators_are_refused():
    def of_sweep(name, text):
        owners = [{"apiVersion": "batch/v1", "kind": "Job", "name": "sweep", "uid": "sweep", "controller": True}]
        made = stamped(HALF, {}, {"rackfit/independent": text}, name=name, resourceVersion="1", ownerReferences=owners)
        return slim_pod(stored(made))

    pods = [of_sweep(name, "true") for name in "ab"]
    jobs = [job_of(plain_gang([one], {}), SITE, {}) for one in pods]
    assert [(job.id, job.gpus_per_node) for job in jobs] == [("kube/team/pod/a-a", 2), ("kube/team/pod/b-b", 2)]
    with pytest.raises(InputError, match="annotate its pod template with rackfit/independent"):
        asked(JOB.new("sweep", {"completions": 5, "parallelism": 2}), [of_sweep("a", "false")])
    with pytest.raises(InputError, match="rackfit/independent must be true or false"):
        asked(JOB.new("sweep", {}), [of_sweep("a", "yes")])
    alone = template(annotations={"rackfit/independent": "true"})
    with pytest.raises(InputError, match="in no other gang"):
        asked(jobset.build("x", jobset.replicated("w", alone, pods=2)), [job_set_pod("w", original=alone)])


def test_a_job_sets_ranks_run_through_its_jobs_each_of_which_is_a_slice():
    one, pods = jobset.build("x", jobset.replicated("w", GPU, replicas=3, pods=6)), [job_set_pod("w", 2, 1)]
    assert ranks(one, pods) == {"main": [13]} and asked(one, pods) == (18, 6)


def test_a_job_sets_stage_is_asked_for_once_those_before_it_are_complete():
    staged = jobset.build(
        "x",
        jobset.replicated("fetch", CPU),
        jobset.replicated("node", GPU, pods=4, after={"fetch": "Complete"}),
        jobset.replicated("launcher", CPU, after={"node": "Ready"}),
    )
    assert asked(staged, [job_set_pod("fetch", original=CPU)]) == {"fetch": (1, None)}
    fetched = JOB.new("x-fetch-0", {}) | {"status": {"conditions": [{"type": "Complete", "status": "True"}]}}
    roles = gang(staged, [job_set_pod("node")], fetched).roles
    assert [(role.name, role.size, role.awaited) for role in roles] == [("node", 4, 4), ("launcher", 1, 0)]


def test_only_the_first_of_a_job_set_in_order_is_waited_for():
    parts = jobset.replicated("a", GPU, pods=2), jobset.replicated("b", GPU, pods=3)
    in_order = jobset.build("x", *parts, startupPolicy={"startupPolicyOrder": "InOrder"})
    assert [(role.size, role.awaited) for role in gang(in_order, [job_set_pod("a")]).roles] == [(2, 2), (3, 0)]


@pytest.mark.parametrize(
    ("group", "expected"),
    [
        ({}, (5, None)),
        ({"leaderTemplate": GPU}, (5, None)),
        ({"leaderTemplate": CPU}, {"leader": (1, None), "worker": (4, None, 4)}),
        ({"leaderTemplate": HALF}, {"leader": (1, "rack"), "worker": (4, "rack")}),
    ],
)
def test_a_leader_asks_for_its_whole_group_at_the_size_of_its_own_revision(group, expected):
    leader = lws_pod(0, 5, group.get("leaderTemplate", GPU))
    assert leader.member.gang == "kube/team/leaderworkerset/x/1"
    assert asked(lws.build("x", 2, 9, GPU, **group), [leader]) == expected


def test_a_new_leader_speaks_for_its_group_while_the_old_workers_still_run():
    old, new = lws_pod(1, 2)._replace(created="1", gates=()), lws_pod(0, 2, HALF)._replace(created="2")
    assert job_of(gang(lws.build("x", 2, 2, HALF), [old, new]), SITE, {}, None).roles[0]["gpus"] == 2


def test_ranks_are_those_that_the_frameworks_count():
    as_worker = mpi.build("x", GPU, 2, GPU, runLauncherAsWorker=True)
    pods = [mpi_pod("x-launcher-b2345", **{"replica-index": 0}), mpi_pod("x-worker-1", **{"replica-index": 2})]
    assert ranks(as_worker, pods) == {"main": [0, 2]}
    assert ranks(pytorch.build("x", GPU, 2, GPU), [torch_pod("master", 0), torch_pod("worker", 1)]) == {"main": [0, 2]}
    assert ranks(pytorch.build("x", None, 2, GPU), [torch_pod("worker", 1)]) == {"main": [1]}
    apart = lws.build("x", 2, 3, GPU, leaderTemplate=CPU)
    assert ranks(apart, [lws_pod(0, 3, CPU), lws_pod(2, 3)]) == {"leader": [0], "worker": [1]}


@pytest.mark.parametrize(
    ("changes", "workers"),
    [({}, 6), ({"minReplicas": 3}, 9), ({"maxReplicas": 1}, 3), ({"suspend": True}, 0), ({"replicas": 0}, 0)],
)
def test_a_ray_group_has_as_many_replicas_as_its_limits_allow(changes, workers):
    roles = asked(ray.build("x", CPU, ray.group("g", 2, GPU, hosts=3) | changes), [ray_head()])
    assert roles == {"headgroup": (1, None)} | ({"g": (workers, None, 3)} if workers else {})


def test_groves_constraints_hold_for_a_gang_a_group_and_a_clique():
    configs = [{"name": "both", "podGroupNames": ["a", "b"], **packed(BLOCK)}]
    one = pod_gang({"a": 2, "b": 3, "c": 4}, topologyConstraintGroupConfigs=configs, **packed(BLOCK))
    for clique in one["spec"]["podgroups"][1:]:
        clique |= packed(RACK)
    pods = list(map(grove_pod, "abc"))
    assert asked(one, pods) == {"a": (2, "block"), "b": (3, "block", 3), "c": (4, "rack")}
    assert job_of(gang(one, pods), SITE, {}, None).within == "block"


def test_each_replica_of_groves_scaling_group_is_a_slice_unasked():
    sizes = {"l0": 1, "w0": 3, "l1": 1, "w1": 3, "large": 32, "alone": 4}
    pods = [grove_pod(name, instance) for name, instance in zip(sizes, (0, 0, 1, 1, 2, None), strict=True)]
    roles = job_of(gang(pod_gang(sizes), pods), SITE, {}, None).roles
    assert [one.get("group") for one in roles] == ["x-engine-0"] * 2 + ["x-engine-1"] * 2 + [None] * 2
    assert list(asked(pod_gang(sizes), pods).values())[3:] == [(3, "rack"), (32, None, 16), (4, None)]


def test_a_pod_gang_is_waited_for_only_if_it_says_that_it_lacks_pods():
    old, pods = pod_gang({"a": 1}), [grove_pod("a")]
    assert asked(old, pods) == {"a": (1, None)}
    with pytest.raises(IncompleteError, match="does not list all"):
        gang(old | {"status": {"conditions": [{"type": "Initialized", "status": "False"}]}}, pods)


@pytest.mark.parametrize("elsewhere", [PINNED, OPTED_OUT])
def test_a_gang_does_without_the_pods_that_others_place(elsewhere):
    parts = jobset.replicated("a", CPU), jobset.replicated("b", elsewhere, pods=2)
    assert asked(jobset.build("x", *parts), [job_set_pod("a", original=CPU)]) == {"a": (1, None)}
    assert asked(mpi.build("x", CPU, 2, elsewhere), [mpi_pod("x-launcher-b", CPU)]) == {"main": (1, None)}
    late = mpi.build("x", elsewhere, 2, GPU, launcherCreationPolicy="WaitForWorkersReady")
    assert [(role.size, role.awaited) for role in gang(late, [mpi_pod("x-worker-0")]).roles] == [(2, 2)]
    assert asked(ray.build("x", CPU, ray.group("g", 2, elsewhere)), [ray_head()]) == {"headgroup": (1, None)}


@pytest.mark.parametrize(("marks", "roles"), [({f"{KUEUE}pod-index-offset": "1"}, 1), ({}, 2)])
def test_a_leader_takes_no_nodes_for_workers_that_kueue_will_pin(marks, roles):
    one = lws.build("x", 2, 3, template(annotations=KUEUES_TOPOLOGY | marks), leaderTemplate=CPU)
    assert len(asked(one, [lws_pod(0, 3, CPU)])) == roles


def test_what_would_start_in_part_is_refused_before_its_first_pod():
    first, late = jobset.replicated("a", CPU), jobset.replicated("b", GPU, pods=2, after={"a": "Ready"})
    late["template"]["metadata"] = {"annotations": {jobset.EXCLUSIVE: RACK}}
    with pytest.raises(InputError, match=f"replicated job b: {jobset.EXCLUSIVE} is not supported"):
        gang(jobset.build("x", first, late), [job_set_pod("a")])
    by_selector = jobset.build("x", first, late, annotations={"alpha.jobset.sigs.k8s.io/node-selector": "true"})
    assert len(gang(by_selector, [job_set_pod("a")]).roles) == 2
    with pytest.raises(InputError, match="replicated job b: a gang's pods all run at once"):
        gang(jobset.build("x", first, jobset.replicated("b", GPU, completions=2)), [job_set_pod("a")])
    policy = {"subGroupSize": 2, "subGroupPolicyType": "LeaderExcluded"}
    subgroups = lws.build("x", 2, 5, GPU, annotations={lws.SUBGROUP_EXCLUSIVE: RACK}, subGroupPolicy=policy)
    with pytest.raises(InputError, match=f"{lws.SUBGROUP_EXCLUSIVE} is not supported"):
        gang(subgroups, [lws_pod(0, 5)])


@pytest.mark.parametrize(
    "item",
    [
        jobset.build("x", jobset.replicated("a", GPU, replicas=2**31 - 1)),
        ray.build("x", CPU, ray.group("g", 2**31 - 1, GPU)),
        mpi.build("x", CPU, -1, GPU),
    ],
)
def test_a_size_beyond_any_cluster_is_refused_at_once(item):
    with pytest.raises(InputError, match="its number of pods"):
        read(item)


@pytest.mark.parametrize(
    ("item", "condition"),
    [
        (jobset.build("x", jobset.replicated("a", GPU)), "Completed"),
        (mpi.build("x", CPU, 1, GPU), "Succeeded"),
        (pytorch.build("x", GPU, 1, GPU), "Failed"),
        (JOB.new("x", {}), "Complete"),
    ],
)
def test_a_workload_is_over_by_its_own_kinds_condition(item, condition):
    states = [{"status": {"conditions": [{"type": condition, "status": status}]}} for status in ("False", "True")]
    assert [read(item | state).is_over for state in states] == [False, True]
