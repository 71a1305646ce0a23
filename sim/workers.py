"""Running a sweep's simulations, on local processes or a Dask cluster."""

import dataclasses
import importlib
import multiprocessing
import operator
import os
import pickle
import signal
import tempfile
from collections.abc import Callable, Generator
from concurrent.futures import CancelledError, ProcessPoolExecutor, as_completed
from concurrent.futures.process import BrokenProcessPool
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from rackfit.cluster import Cluster, InputError
from rackfit.sim.outcome import figures_of, outcome_of
from rackfit.sim.run_log import Result
from rackfit.sim.scenario import Scenario
from rackfit.sim.simulation import replayed

Results = Generator[tuple[str, Result], None, None]  # each with its task's key, as they are done


class Task(NamedTuple):
    key: str
    scenario: Scenario
    traces: dict[str, str]  # their text, by field, since a worker may be on another machine


def _run(cluster: Cluster, task: Task) -> tuple[str, Result]:
    scenario, notes = task.scenario, list[str]()
    with tempfile.TemporaryDirectory() as folder:
        copies: dict[str, Any] = {field: str(Path(folder, field)) for field in task.traces}
        for field, text in task.traces.items():
            Path(copies[field]).write_text(text, encoding="utf-8")

        def by_own_name(message: object) -> str:
            text = str(message)
            for field, copy in copies.items():
                text = text.replace(copy, os.fspath(getattr(scenario, field)))
            return text

        try:
            replay = replayed(cluster, dataclasses.replace(scenario, **copies), notes.append)
        except InputError as error:
            raise InputError(by_own_name(error)) from None
    return task.key, Result(figures_of(outcome_of(replay, scenario.borrower_worth)), list(map(by_own_name, notes)))


def locally(cluster: Cluster, tasks: list[Task], workers: int | None) -> Results:
    pool = ProcessPoolExecutor(
        min(workers or os.cpu_count() or 1, len(tasks)),
        multiprocessing.get_context("spawn"),
        initializer=signal.signal,  # so that Ctrl-C ends a worker, which would otherwise go on to its next run
        initargs=(signal.SIGINT, signal.SIG_DFL),
    )
    try:
        yield from (future.result() for future in as_completed([pool.submit(_run, cluster, task) for task in tasks]))
    except BrokenProcessPool:
        raise InputError(
            "a worker process died. If memory ran out, resume with fewer workers. "
            'A script must call sweep under `if __name__ == "__main__"`.'
        ) from None
    finally:
        pool.shutdown(cancel_futures=True)


def on_dask(cluster: Cluster, tasks: list[Task], address: str) -> Results:
    try:
        distributed: Any = importlib.import_module("distributed")
    except ImportError:
        raise InputError('a Dask sweep needs an extra: pip install ".[dask]" in the checkout') from None
    try:
        client = distributed.Client(address, timeout=10, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(f"no Dask scheduler answers at {address}: {error}") from None
    with client:
        futures = [_submit(client, task.key, partial(_run, cluster, task)) for task in tasks]
        try:
            yield from (future.result() for future in distributed.as_completed(futures, loop=client.loop))
        except ImportError as error:
            raise InputError(
                f"a Dask worker can't run rackfit: {error}. Install this release of it on every worker."
            ) from None
        except (distributed.KilledWorker, CancelledError) as error:
            raise InputError(f"Dask gave up a run: {error}. The same command resumes the sweep.") from None


def _submit(client: Any, key: str, run: Callable[[], object]) -> Any:
    """Dask's scheduler unpickles each task, so it gets the run as bytes that only a worker opens."""
    opened = client.submit(pickle.loads, pickle.dumps(run), key=f"rackfit-open-{key}")
    return client.submit(operator.call, opened, key=f"rackfit-{key}")
