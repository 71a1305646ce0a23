from contextlib import ExitStack

import pytest
from support.kubernetes import INSTALL, Kubernetes, is_installed
from support.programs import missing
from support.scene import Scene


@pytest.fixture(scope="session")
def plane():
    if not is_installed():
        missing(f"Kubernetes' servers are not on the PATH: {INSTALL}")
    with Kubernetes() as plane, plane.kubelets():
        polite = {"metadata": {"name": "polite"}, "value": 10, "preemptionPolicy": "Never"}
        plane.create(
            "/apis/scheduling.k8s.io/v1/priorityclasses", [{"metadata": {"name": "urgent"}, "value": 10}, polite]
        )
        yield plane


@pytest.fixture
def scene(plane, write):
    with ExitStack() as stack:
        stack.callback(plane.clear)
        yield (scene := Scene(plane, stack, write))
        assert not hasattr(scene, "controller") or scene.controller.poll() is None
