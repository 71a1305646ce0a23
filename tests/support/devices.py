"""The objects of NVIDIA's DRA driver, and claims for its devices."""

from support.kubernetes import node

DRA = "/apis/resource.k8s.io/v1"
DRIVER = "gpu.nvidia.com"
CHANNELS = "compute-domain.nvidia.com"


def bare_node(name, rack="", block="", *, labels=None, **more):
    """With no nvidia.com/gpu."""
    item = node(name, rack, block)
    room = {key: value for key, value in item["status"]["allocatable"].items() if key != "nvidia.com/gpu"} | more
    item["status"] |= {"capacity": room, "allocatable": room}
    item["metadata"]["labels"] |= labels or {}
    return item


def attribute(name, driver=DRIVER):
    return f"device.attributes['{driver}'].{name}"


def selectors(*expressions):
    return [{"cel": {"expression": one}} for one in expressions]


def device_class(name, expression, **spec):
    return {"metadata": {"name": name}, "spec": {"selectors": selectors(expression), **spec}}


def classes():
    channel = f"{attribute('type', CHANNELS)} == 'channel' && {attribute('id', CHANNELS)} == 0"
    return [
        device_class(DRIVER, f"device.driver == '{DRIVER}' && {attribute('type')} == 'gpu'"),
        device_class("mig.nvidia.com", f"device.driver == '{DRIVER}' && {attribute('type')} == 'mig'"),
        device_class("channel", f"device.driver == '{CHANNELS}' && {channel}"),
    ]


def device(name, kind="gpu", product="NVIDIA GB200", **more):
    return {"name": name, "attributes": {"type": {"string": kind}, "productName": {"string": product}}, **more}


def gpus(count=4, **more):
    return [device(f"gpu-{n}", **more) for n in range(count)]


def resource_slice(host, devices, *, name=None, generation=1, of=1, driver=DRIVER):
    pool = {"name": host, "generation": generation, "resourceSliceCount": of}
    spec = {"driver": driver, "nodeName": host, "pool": pool, "devices": devices}
    return {"metadata": {"name": name or host}, "spec": spec}


def request(count=1, *expressions, of=DRIVER, **more):
    how_many = {"count": count} if count else {"allocationMode": "All"}
    return {"deviceClassName": of, "selectors": selectors(*expressions), **how_many, **more}


def claim_template(name, *requests, **devices):
    """A list among the requests is of alternatives."""
    named = [
        {"name": f"r{n}", "firstAvailable" if isinstance(one, list) else "exactly": one}
        for n, one in enumerate(requests)
    ]
    return {"metadata": {"name": name}, "spec": {"spec": {"devices": {"requests": named, **devices}}}}


def claiming(template):
    """For a pod's spec."""
    return {"resourceClaims": [{"name": "devices", "resourceClaimTemplateName": template}]}
