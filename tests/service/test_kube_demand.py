"""What a pod takes, by kube-scheduler's rules."""

import pytest

from rackfit.cluster import InputError
from rackfit.service.kube.fleet import demand_of

GPU = "nvidia.com/gpu"


def container(requests=None, limits=None, **more):
    return {"name": "c", "resources": {"requests": requests, "limits": limits}, **more}


def test_sidecars_count_beside_the_init_containers_after_them_and_beside_the_others():
    init = [container({"cpu": 9}), container({"cpu": 2, "memory": "1Gi", GPU: 1}, restartPolicy="Always")]
    init.append(container(limits={GPU: "3", "cpu": 1}))
    demand = demand_of({"initContainers": init, "containers": [container({GPU: 1, "memory": "2Gi"})] * 2})
    assert (demand.gpus, dict(demand.resources)) == (4, {"cpu": "9", "memory": "5Gi"})


@pytest.mark.parametrize(
    ("more", "resources"),
    [
        ({}, {"cpu": "500m", "memory": "1Gi"}),
        ({"overhead": {"cpu": "250m"}}, {"cpu": "750m", "memory": "1Gi"}),
        ({"resources": {"requests": {"cpu": 4}}, "overhead": {"cpu": 1}}, {"cpu": "5", "memory": "1Gi"}),
        (
            {"resources": {"limits": {"cpu": 4, "hugepages-2Mi": "8Mi"}}},
            {"cpu": "500m", "memory": "1Gi", "hugepages-2Mi": "8Mi"},
        ),
    ],
)
def test_limits_overhead_and_the_pods_own_resources(more, resources):
    main = container({"cpu": 0.5, "ephemeral-storage": "0"}, {"cpu": 2, "memory": "1Gi", "ephemeral-storage": "1Gi"})
    assert dict(demand_of({"containers": [main, {"name": "bare"}], **more}).resources) == resources


def test_a_template_asks_the_same_as_its_pods():
    claims = {"resourceClaims": [{"name": "gpus", "resourceClaimTemplateName": "two"}]}
    written, stored = {"cpu": 1.5, "memory": "1024Mi"}, {"cpu": "1500m", "memory": "1Gi"}
    demand = demand_of({"containers": [container(limits=written)], **claims})
    assert demand == demand_of({"containers": [container(stored, stored)], **claims})
    assert demand.claims == (("two", True),)


@pytest.mark.parametrize("quantity", ["lots", "-1", "NaN", ""])
def test_a_wrong_quantity_is_named(quantity):
    with pytest.raises(InputError, match="is not a quantity"):
        demand_of({"containers": [container({"cpu": quantity})]})
