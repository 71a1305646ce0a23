"""`rackfit view`."""

import threading
import time
from contextlib import closing

from rackfit.cli.serve import USUAL_HTTP, until_signalled
from rackfit.cli.source import Source
from rackfit.service import ServerError
from rackfit.service.dashboard.orders import Origin
from rackfit.service.dashboard.site import Dashboard
from rackfit.service.security import Security
from rackfit.service.web import Web

_LEAST_PAUSE_S = 1


def run(source: Source, listen: str | None, insecure: bool) -> None:
    web, dashboard = Web(listen or USUAL_HTTP, Security(insecure=insecure), or_any_port=not listen), Dashboard()
    dashboard.show(source.read(), Origin.SNAPSHOTS if source.is_server else Origin.FILE)
    if source.is_server:
        threading.Thread(target=_keep_up, args=[source, dashboard], daemon=True).start()
    dashboard.add_to(web)
    stop = until_signalled()
    web.start()
    print(f"rackfit: {source.name} is at {web.url} ; Ctrl-C stops", flush=True)
    stop.wait()
    dashboard.stop()
    web.stop()


def _keep_up(source: Source, dashboard: Dashboard) -> None:
    """By whole snapshots, which are dear: so they take at most a tenth of the time."""
    while True:
        try:
            with source.client() as client:
                while True:
                    start, cluster = time.monotonic(), client.snapshot()
                    dashboard.show(cluster, Origin.SNAPSHOTS)
                    time.sleep(max(_LEAST_PAUSE_S, 9 * (time.monotonic() - start)))
                    with closing(client.watch(cluster.revision)) as events:
                        next(events)
        except ServerError as error:
            if error.code != "OUT_OF_RANGE":
                dashboard.lose(str(error))
                time.sleep(_LEAST_PAUSE_S)
