"""`rackfit kube`."""

from functools import partial
from pathlib import Path

from rackfit.cli.serve import until_signalled
from rackfit.cli.source import Source, connect
from rackfit.cluster import InputError


def run(
    server: str,
    kubeconfig: Path | None,
    levels: str | None,
    bind_timeout_s: float,
    lease_name: str | None,
    lease_duration_s: int,
) -> None:
    try:
        from rackfit.service.kube.api import Api
        from rackfit.service.kube.controller import Controller
        from rackfit.service.kube.lease import FencedApi, Lease, fenced
    except ImportError:
        raise InputError('Kubernetes needs an extra. In the checkout: pip install ".[kube]"') from None
    api, to_server = Api(kubeconfig), partial(connect, server, retry_s=0)
    names, stopped = Source("", levels=levels).level_names, until_signalled()
    if lease_name is None:
        Controller(api, to_server, names, bind_timeout_s, stopped).run()
        return
    lease = Lease(api, lease_name, lease_duration_s)
    to_server().close()  # a standby with a bad address or file must fail now, not on the day that it is needed
    controller = Controller(
        FencedApi(kubeconfig, lease), lambda: fenced(to_server(), lease), names, bind_timeout_s, stopped
    )
    lease.lead(controller.run, stopped)
