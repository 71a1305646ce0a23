"""`rackfit kube`."""

from functools import partial
from pathlib import Path

from rackfit.cli.serve import until_signalled
from rackfit.cli.source import Source, connect
from rackfit.cluster import InputError


def run(server: str, kubeconfig: Path | None, levels: str | None, bind_timeout_s: float) -> None:
    try:
        from rackfit.service.kube.api import Api
        from rackfit.service.kube.controller import Controller
    except ImportError:
        raise InputError('Kubernetes needs an extra. In the checkout: pip install ".[kube]"') from None
    names = Source("", levels=levels).level_names
    controller = Controller(
        Api(kubeconfig), partial(connect, server, retry_s=0), names, bind_timeout_s, until_signalled()
    )
    controller.run()
