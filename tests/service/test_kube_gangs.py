"""From plain pods to jobs, ranks and budgets. tests/e2e/kubernetes has the controller at work."""

import json

import pytest
from support.kubernetes import BLOCK, KUEUE, RACK, group_pods

from rackfit.cluster import InputError, Job, Nodes, generate
from rackfit.engine import Engine
from rackfit.service.kube.budgets import objection, slim_budget
from rackfit.service.kube.gang import plain_gang
from rackfit.service.kube.pod import HOSTNAME, LEFT_TO_KUEUE, ForeignPod, slim_pod
from rackfit.service.kube.ranks import nodes_by_role, ranks_in_place, ranks_to_give
from rackfit.service.kube.request import Site, job_of
from rackfit.service.kube.view import View
from rackfit.service.kube.work import Work
from rackfit.service.kube.writes import Release, release_patch

REQUIRED, SLICE_LEVEL, SLICE_SIZE, LAYERS, GROUP = (
    f"{KUEUE}podset-{key}"
    for key in (
        "required-topology",
        "slice-required-topology",
        "slice-size",
        "slice-required-topology-constraints",
        "group-name",
    )
)
LEVELS = {"block": BLOCK, "rack": RACK}


def stored(item, name=None):
    name = name or item["metadata"]["name"]
    return item | {
        "metadata": item["metadata"] | {"namespace": "team", "name": name, "uid": name, "resourceVersion": "1"}
    }


def pods(size, annotations=None, **more):
    return [slim_pod(stored(pod)) for pod in group_pods("g", size, annotations, **more)]


def job(members, levels=LEVELS, running=None):
    site = Site(
        levels=levels, widths=lambda excluded: {4: 1}, slice=16, tenant="team", gpus_of=lambda demand: demand.gpus
    )
    return job_of(plain_gang(members, {}), site, {}, running)


def placed(members):
    """On two blocks of two racks."""
    engine = Engine(generate(1))
    labels, resources = {"rackfit/gpus": "4", "rackfit/located": "true"}, {"cpu": 64}
    engine.update_nodes(
        [
            Nodes(names=f"r{rack}n[00-17]", path=[f"b{rack // 2}", f"r{rack}"], labels=labels, resources=resources)
            for rack in range(4)
        ]
    )
    state = engine.place(job(members))
    return nodes_by_role(state.slices, state.roles)


def layers(*sizes):
    return json.dumps([{"topology": label, "size": size} for label, size in sizes])


def required_terms(kind, *terms):
    return {"affinity": {kind: {"requiredDuringSchedulingIgnoredDuringExecution": list(terms)}}}


def against_own(key, kind="podAntiAffinity", **more):
    selector = {"matchLabels": {f"{KUEUE}pod-group-name": "g"}}
    return required_terms(kind, {"topologyKey": key, "labelSelector": selector, **more})


@pytest.mark.parametrize("prefix", [KUEUE, "rackfit/"])
@pytest.mark.parametrize(
    ("annotations", "fields"),
    [
        ({}, {"slice": None, "tenant": "team", "nodes": 8, "gpus_per_node": None, "resources": {"cpu": "1"}}),
        ({REQUIRED: BLOCK}, {"within": "block", "slice": 1}),
        ({f"{KUEUE}podset-preferred-topology": RACK}, {"within": None, "slice": 1, "compact": None}),
        ({f"{KUEUE}podset-unconstrained-topology": "true"}, {"slice": 1, "compact": False}),
        ({REQUIRED: BLOCK, SLICE_LEVEL: RACK, SLICE_SIZE: "4"}, {"within": "block", "slice": 4, "slice_level": "rack"}),
        ({LAYERS: layers((BLOCK, 4))}, {"slice": 4, "slice_level": "block"}),
        ({"rackfit/borrow": "True", "rackfit/restart-s": "90"}, {"borrow": True, "restart_s": 90}),
    ],
)
def test_annotations(prefix, annotations, fields):
    asked = job(pods(8, {key.replace(KUEUE, prefix): value for key, value in annotations.items()}))
    assert {name: getattr(asked, name) for name in fields} == fields


@pytest.mark.parametrize(
    ("annotations", "cause"),
    [
        ({SLICE_SIZE: "4"}, "go together"),
        ({SLICE_LEVEL: RACK, SLICE_SIZE: "3"}, "slice of 3 does not divide 8 pods"),
        ({SLICE_LEVEL: RACK, SLICE_SIZE: "four"}, "must be a whole number"),
        ({REQUIRED: RACK, f"{KUEUE}podset-preferred-topology": RACK}, "only one of"),
        ({REQUIRED: RACK, "rackfit/podset-required-topology": BLOCK}, "disagree"),
        ({REQUIRED: HOSTNAME}, "a node of its own"),
        ({GROUP: "g"}, "needs podset-required-topology"),
        ({LAYERS: "[]"}, "must be a JSON list"),
        ({LAYERS: "rack=4"}, "must be a JSON list"),
        ({LAYERS: layers((BLOCK, 4), (RACK, 3))}, "slice of 3 does not divide 4 pods"),
        ({LAYERS: layers((BLOCK, "4"))}, "size must be a whole number"),
        ({"rackfit/moveable": "true"}, 'Did you mean "rackfit/movable"'),
        ({"rackfit/movable": "yes"}, "true or false"),
    ],
)
def test_wrong_annotations(annotations, cause):
    with pytest.raises(InputError, match=cause):
        job(pods(8, annotations))


def test_layers_nest():
    nodes = placed(pods(48, {LAYERS: layers((BLOCK, 24), (RACK, 12))}))["main"]
    racks = [{node[1] for node in nodes[first : first + 12]} for first in range(0, 48, 12)]
    assert sorted(["".join(sorted(racks[0] | racks[1])), "".join(sorted(racks[2] | racks[3]))]) == ["01", "23"]
    assert all(len(rack) == 1 for rack in racks)


@pytest.mark.parametrize(
    ("more", "nodes"),
    [({}, 2), ({"cpu": 40}, 4), (against_own(HOSTNAME), 4), ({"annotations": {REQUIRED: HOSTNAME}, "gpus": 1}, 1)],
)
def test_pods_of_part_of_a_node_share_it_as_far_as_they_may(more, nodes):
    assert len(set(placed(pods(4, **{"gpus": 2} | more))["main"])) == nodes


def test_a_lone_pod_is_a_plain_job_which_goes_to_the_fullest_node():
    assert (job(pods(1, gpus=3)).gpus_per_node, job(pods(2, gpus=3)).gpus_per_node) == (3, None)


def test_a_running_gang_keeps_the_form_that_it_was_submitted_in():
    assert job(pods(4, gpus=2), running=Job(id="g", nodes=4, gpus_per_node=2)).gpus_per_node == 2
    assert job(pods(4), running=job(pods(4, gpus=2))).roles[0]["gpus"] == 4
    assert job(pods(4, gpus=2), running=Job(id="g", nodes=4)).selector is None
    assert "selector" not in job(pods(4), running=job(pods(4, gpus=2))).roles[0]


@pytest.mark.parametrize(("before", "after", "size"), [(0, 20, 10), (4, 8, 8), (16, 20, 4), (32, 24, 8), (24, 48, 12)])
def test_the_default_slices_of_a_running_role_are_ones_that_it_meets(before, after, size):
    (role,) = job(pods(after, gpus=2), running=job(pods(before, gpus=2)) if before else None).roles
    assert role["layers"] == [{"level": "rack", "size": size}]


def test_unlike_pods_of_a_group_are_roles_and_a_leader_group_shares_its_domain():
    together = {REQUIRED: RACK, GROUP: "pair"}
    held = placed([*pods(9, together, gpus=0)[:1], *pods(9, together)[1:]])
    assert sorted(map(len, held.values())) == [1, 8]
    assert len({node[:2] for nodes in held.values() for node in nodes}) == 1
    with pytest.raises(InputError, match="must require the same topology"):
        job([*pods(2, together, gpus=0)[:1], *pods(2, together | {REQUIRED: BLOCK})[1:]])


def test_pods_that_differ_only_in_cpu_are_one_role_with_room_for_either():
    asked = job([pods(2, {REQUIRED: RACK}, cpu=10)[0], pods(2, {REQUIRED: RACK}, cpu="9500m")[1]])
    assert (asked.nodes, asked.within, asked.resources) == (2, "rack", {"cpu": "10"})


@pytest.mark.parametrize(
    ("spec", "cause"),
    [
        (against_own(RACK), f'podAntiAffinity by "{RACK}" is not supported'),
        (against_own(HOSTNAME, "podAffinity"), "podAffinity by .* is not supported"),
        (against_own(HOSTNAME, namespaceSelector={"matchLabels": {"a": "b"}}), "namespaceSelector"),
    ],
)
def test_other_required_affinity_is_refused_by_name(spec, cause):
    with pytest.raises(InputError, match=cause):
        job(pods(2, **spec))


def lone(**metadata):
    return slim_pod(stored(group_pods("g", 1)[0] | {"metadata": {"name": "alone", **metadata}}))


def made_by(kind, group="apps"):
    return {
        "ownerReferences": [
            {"apiVersion": f"{group}/v1", "kind": kind, "name": "maker", "uid": "123456", "controller": True}
        ]
    }


@pytest.mark.parametrize(
    ("metadata", "gang"),
    [
        ({}, "pod/alone-alone"),
        (made_by("ReplicaSet"), "pod/alone-alone"),
        (made_by("Job"), "job/maker-12345"),
        (made_by("StatefulSet"), "statefulset/maker"),
        ({"annotations": {f"{KUEUE}pod-group-name": "g"}, **made_by("Job")}, "group/g"),
    ],
)
def test_which_gang_a_pod_is_of(metadata, gang):
    assert lone(**metadata).member.gang == f"kube/team/{gang}"


@pytest.mark.parametrize(
    "metadata",
    [
        made_by("TFJob", "kubeflow.org"),
        made_by("Job", "batch.volcano.sh"),
        {"annotations": {"scheduling.k8s.io/group-name": "g"}},
    ],
)
def test_a_pod_of_an_unknown_group_is_no_gang_of_one(metadata):
    with pytest.raises(InputError, match="implies a group"):
        job([lone(**metadata)])


def test_a_pod_that_kueue_has_pinned_is_left_to_it_and_counted():
    admitted = {"labels": {f"{KUEUE}podset": "main"}, "annotations": {f"{KUEUE}workload": "w"}}
    assert lone(**admitted).member.gang == "kube/team/pod/alone-alone"
    raw = stored(group_pods("g", 1, admitted["annotations"] | {REQUIRED: RACK}, labels=admitted["labels"])[0])
    assert slim_pod(raw).member.gang == LEFT_TO_KUEUE
    let_go = slim_pod(raw | {"spec": raw["spec"] | {"schedulingGates": [], "nodeSelector": {HOSTNAME: "n1"}}})
    assert isinstance(let_go, ForeignPod) and (let_go.node, let_go.demand.gpus) == ("n1", 4)


def running(pod, rank, node="n"):
    return pod._replace(gates=(), bound_to=node, rank=rank, is_pending=False, is_ready=True)


def ranks(members, names=None):
    (role,) = plain_gang(members, {}).roles
    in_place = {pod.uid: pod.rank for pod in members if pod.node}
    return {rank: pod.name for rank, pod in ranks_to_give(role, in_place, names or {}).items()}


def test_pods_without_an_index_are_ranked_by_name():
    assert ranks(pods(11)[::-1]) == {rank: f"g-{rank}" for rank in range(11)}


def test_a_replacement_gets_the_rank_of_its_name_though_a_lower_one_is_free():
    first, _, third, fourth = pods(4)
    assert ranks([running(first, 0), running(third, 2), fourth]) == {3: "g-3"}
    ant, cat = (slim_pod(stored(group_pods("g", 3)[0], name)) for name in ("ant", "cat"))
    assert ranks([running(ant, 0), cat], {1: "bee", 2: "cat"}) == {2: "cat"}


def test_only_interchangeable_pods_are_in_place_under_another_rank():
    pod = running(pods(1)[0], 2, "c")
    assert ranks_in_place([pod], {"main": ["a", "c"]}) == {}
    loose = pod._replace(member=pod.member._replace(is_interchangeable=True))
    assert ranks_in_place([loose], {"main": ["a", "c"]}) == {pod.uid: 1}


def test_replicas_that_share_nodes_close_up_whole():
    hosts = [running(pod, rank, node) for pod, rank, node in zip(pods(4), range(2, 6), "abac", strict=True)]
    hosts = [
        pod._replace(member=pod.member._replace(is_interchangeable=True, replica=str(pod.rank // 2))) for pod in hosts
    ]
    assert ranks_in_place(hosts, {"main": list("abac")}) == {pod.uid: pod.rank - 2 for pod in hosts}


def test_a_workload_that_the_first_release_placed_pod_by_pod_stays_so_until_none_of_those_is_left():
    def of_stateful_set(ordinal, **more):
        raw = group_pods("g", 1)[0] | {"metadata": {"name": f"maker-{ordinal}", **made_by("StatefulSet"), **more}}
        return stored(raw)

    old = of_stateful_set(0, annotations={"rackfit/node": "n", "rackfit/rank": "0"})
    view = View(Work())
    view.put_pod("maker-1", slim_pod(of_stateful_set(1)))
    view.put_pod("maker-0", slim_pod(old | {"spec": old["spec"] | {"schedulingGates": []}}))
    assert sorted(view.gangs()) == ["kube/team/pod/maker-0-maker", "kube/team/pod/maker-1-maker"]
    (new,) = view.pods_of("kube/team/pod/maker-1-maker")
    assert "rackfit/role" not in release_patch(Release(new, "main", 0, "n"))["metadata"]["annotations"]
    view.put_pod("maker-0", None)
    assert view.gangs() == ["kube/team/statefulset/maker"]


def budget(name="b", selector=None, generation=1, **status):
    metadata = {"namespace": "team", "name": name, "generation": generation}
    return slim_budget(
        {"metadata": metadata, "spec": {"selector": selector or {}}, "status": {"observedGeneration": 1, **status}}
    )


@pytest.mark.parametrize(
    ("budgets", "changes", "cause"),
    [
        ([budget(disruptionsAllowed=3)], {}, ""),
        ([budget(disruptionsAllowed=2)], {}, "the disruption budget b allows 2 of the 3 evictions"),
        ([budget(disruptionsAllowed=3, generation=2)], {}, "allows 0 of the 3"),
        ([budget(selector={"matchLabels": {"app": "other"}})], {}, ""),
        ([budget()], {"is_pending": True}, ""),
        ([budget(currentHealthy=1, desiredHealthy=1)], {"is_ready": False}, ""),
        ([budget(currentHealthy=0, desiredHealthy=1)], {"is_ready": False}, "allows 0 of the 3"),
        ([budget(disruptionsAllowed=9), budget("c", disruptionsAllowed=9)], {}, "two disruption budgets: b and c"),
    ],
)
def test_a_budget_is_reckoned_for_the_whole_gang(budgets, changes, cause):
    said = objection(budgets, [running(pod, 0)._replace(**changes) for pod in pods(3)])
    assert cause in said and bool(said) == bool(cause)


@pytest.mark.parametrize("terms", [[], [{"matchExpressions": [{"key": RACK, "operator": "Exists"}]}, {}]])
def test_pinning_a_pod_leaves_its_constraints(terms):
    required = {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}}
    raw = stored(group_pods("g", 1, affinity={"nodeAffinity": required})[0])
    patch = release_patch(Release(before := slim_pod(raw), "worker", 3, "n1"))
    raw["metadata"]["annotations"] |= patch["metadata"]["annotations"]
    after = slim_pod(raw | {"spec": raw["spec"] | patch["spec"] | {"schedulingGates": []}})
    assert (after.template, after.node, after.role, after.rank) == (before.template, "n1", "worker", 3)


@pytest.mark.parametrize(
    ("policies", "may_preempt"),
    [(["Never", "Never"], False), (["PreemptLowerPriority", "Never"], False), (["PreemptLowerPriority"] * 2, None)],
)
def test_a_gang_with_a_pod_that_never_preempts_does_not(policies, may_preempt):
    members = [pods(2, preemptionPolicy=policy)[i] for i, policy in enumerate(policies)]
    assert job(members).may_preempt is may_preempt


@pytest.mark.parametrize(
    ("label", "level"),
    [
        ("ib.coreweave.cloud/superpod", "superpod"),
        ("backend.coreweave.cloud/superpod", "superpod"),
        ("ds.coreweave.com/nvlink.domain", "rack"),
        (RACK, "rack"),
    ],
)
def test_a_level_may_be_named_by_another_label_that_says_the_same(label, level):
    levels = {"superpod": "ib.coreweave.cloud/superpod", "rack": "ds.coreweave.com/nvlink.domain"}
    assert job(pods(2, {REQUIRED: label}), levels).within == level
