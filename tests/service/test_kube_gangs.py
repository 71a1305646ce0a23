"""From pods to jobs, and from nodes to who may use them. tests/e2e has the controller at work."""

import pytest
from support.kubernetes import BLOCK, KUEUE, RACK, group_pods

from rackfit.cluster import InputError
from rackfit.service.kube import gangs
from rackfit.service.kube.objects import slim_pod
from rackfit.service.kube.pods import release_patch

REQUIRED, SLICE_LEVEL, SLICE_SIZE = (
    f"{KUEUE}podset-{key}" for key in ("required-topology", "slice-required-topology", "slice-size")
)


def stored(item):
    return item | {
        "metadata": item["metadata"] | {"namespace": "team", "uid": item["metadata"]["name"], "resourceVersion": "1"}
    }


def pods(size, annotations=None, **more):
    return [slim_pod(stored(pod)) for pod in group_pods("g", size, annotations, **more)]


def job(members):
    return gangs.job_of(members, len(members), {"block": BLOCK, "rack": RACK}, {4})


def requiring(*terms):
    return {
        "affinity": {
            "nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": list(terms)}}
        }
    }


@pytest.mark.parametrize(
    ("annotations", "fields"),
    [
        ({}, {"slice": None, "tenant": "team", "nodes": 8, "gpus_per_node": None}),
        ({REQUIRED: BLOCK}, {"within": "block", "slice": 1}),
        ({f"{KUEUE}podset-preferred-topology": RACK}, {"within": None, "slice": 1, "compact": None}),
        ({f"{KUEUE}podset-unconstrained-topology": "true"}, {"slice": 1, "compact": False}),
        ({REQUIRED: BLOCK, SLICE_LEVEL: RACK, SLICE_SIZE: "4"}, {"within": "block", "slice": 4, "slice_level": "rack"}),
        ({"rackfit/borrow": "True", "rackfit/restart-s": "90"}, {"borrow": True, "restart_s": 90}),
    ],
)
def test_annotations(annotations, fields):
    assert {name: getattr(job(pods(8, annotations)), name) for name in fields} == fields


@pytest.mark.parametrize(
    ("annotations", "cause"),
    [
        ({SLICE_SIZE: "4"}, "go together"),
        ({SLICE_LEVEL: RACK, SLICE_SIZE: "3"}, "3 does not divide the gang's 8 pods"),
        ({SLICE_LEVEL: RACK, SLICE_SIZE: "four"}, "must be a whole number"),
        ({REQUIRED: RACK, f"{KUEUE}podset-preferred-topology": RACK}, "only one of"),
        ({REQUIRED: "kubernetes.io/hostname"}, "a node of its own"),
        ({"rackfit/moveable": "true"}, 'Did you mean "rackfit/movable"'),
        ({"rackfit/movable": "yes"}, "true or false"),
    ],
)
def test_wrong_annotations(annotations, cause):
    with pytest.raises(InputError, match=cause):
        job(pods(8, annotations))


def test_pods_must_ask_alike():
    with pytest.raises(InputError, match="g-0 and g-1 differ"):
        job([pods(2)[0], pods(2, gpus=2)[1]])


def test_a_replacement_without_an_index_takes_the_free_rank():
    members = pods(11)
    assert [pod.name for pod in gangs.ranked(members[::-1], (), 11).values()] == [f"g-{i}" for i in range(11)]
    assert gangs.ranked(members[:2], {0, 1, 3}, 4) == {2: members[0]}


@pytest.mark.parametrize("spec", [{}, requiring({"matchExpressions": [{"key": RACK, "operator": "Exists"}]}, {})])
def test_pinning_a_pod_leaves_what_it_needs(spec):
    raw = stored(group_pods("g", 1, **spec)[0])
    patch = release_patch(before := slim_pod(raw), 0, "n1")
    raw["metadata"]["annotations"] |= patch["metadata"]["annotations"]
    after = slim_pod(raw | {"spec": raw["spec"] | patch["spec"] | {"schedulingGates": []}})
    assert (after.needs, after.node) == (before.needs, "n1")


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
    assert gangs.job_of(pods(2, {REQUIRED: label}), 2, levels, {4}).within == level
