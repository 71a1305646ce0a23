"""The planner, in a process of its own: gRPC does not survive a fork, and building a model holds the GIL.

The parent writes one pickled request, and reads pickled plans, each better than the last. So it can stop the child
at any moment and keep the best. The child ends when its standard input closes.
"""

import dataclasses
import os
import pickle
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from itertools import chain
from typing import Self

from rackfit.cluster import Cluster, InputError, Plan
from rackfit.cluster.topology import Topology
from rackfit.service.background import Pace, take_only_idle_cores
from rackfit.service.refusals import UnavailableError
from rackfit.solver.requests import Wish

_PIECE = 6  # racks or jobs


class PlannerError(UnavailableError):
    """The planner's process ended before its plan was final."""


class PlannerProcess:
    def __init__(self, *, background: bool = False) -> None:
        self._background = background
        command = [sys.executable, "-P", "-m", __name__, *["--background"] * background]
        # In its own group, so that Ctrl-C reaches only the parent. Not in its own session: Linux would then give it
        # a full share of the cores, whatever its priority.
        self._process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, process_group=0)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.kill()
        with suppress(OSError):
            self._process.__exit__(None, None, None)
        self._process.wait()

    def kill(self) -> None:
        self._process.kill()

    def plans(self, cluster: Cluster, wish: Wish) -> Iterator[Callable[[], Plan]]:
        """`wish` is as for `plan_for_wish`. Call an item to unpack its plan; the last is the final one."""
        assert self._process.stdin and self._process.stdout
        try:
            pickler = pickle.Pickler(self._process.stdin, pickle.HIGHEST_PROTOCOL)
            topology, records = cluster.topology, cluster.records
            bare = dataclasses.replace(cluster, topology=Topology(topology.levels), records=())
            pickler.dump((bare, None if topology.ids_are_places else topology.members, wish, time.time()))
            # Pickling holds the GIL, so it is done in small pieces.
            pace = Pace()
            for items in (topology.racks, records):
                for start in range(0, len(items), _PIECE):
                    pickler.dump(items[start : start + _PIECE])
                    if self._background:
                        pace()
                pickler.dump(None)
            self._process.stdin.flush()
            while (message := pickle.load(self._process.stdout)) is not None:
                if isinstance(message, InputError):
                    raise message
                yield partial(pickle.loads, message)
        except (OSError, EOFError, pickle.UnpicklingError):
            raise PlannerError("the planner's process died") from None


def _work() -> None:
    from rackfit.cluster.files import gc_paused
    from rackfit.solver.wishes import plan_for_wish

    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # whatever a library prints must not land among the plans
    if "--background" in sys.argv:
        take_only_idle_cores()

    def send(message: Plan | InputError | None) -> None:
        pickle.dump(pickle.dumps(message) if isinstance(message, Plan) else message, replies, pickle.HIGHEST_PROTOCOL)
        replies.flush()

    def end_with_parent() -> None:
        os.read(0, 1)
        os._exit(1)

    with gc_paused():
        read = pickle.Unpickler(sys.stdin.buffer).load
        bare, members, wish, asked_at = read()
        racks, records = (tuple(chain.from_iterable(iter(read, None))) for _ in range(2))
        cluster = dataclasses.replace(bare, topology=Topology(bare.topology.levels, racks, members), records=records)
        threading.Thread(target=end_with_parent, daemon=True).start()
        if isinstance(limit := wish.get("time_limit_s"), int | float) and limit > 0:
            wish["time_limit_s"] = max(limit - (time.time() - asked_at), 0)
        try:
            send(plan_for_wish(cluster, wish, send))
        except InputError as error:
            send(error)
        send(None)
    threading.Event().wait()  # for the parent to end it


if __name__ == "__main__":
    with suppress(EOFError, BrokenPipeError, pickle.UnpicklingError):
        _work()
    os._exit(0)
