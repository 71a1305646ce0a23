"""Loading and saving. A file's format is told by its content, never by its name."""

import gc
import os
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from rackfit.cluster.errors import InputError, Place, inside
from rackfit.cluster.formats import documents, kubernetes, plan_file, slurm_conf, slurm_yaml
from rackfit.cluster.formats.schema import JobsFile, JobsTrace, check_version, validated
from rackfit.cluster.formats.snapshot_reader import read_snapshot
from rackfit.cluster.formats.snapshot_writer import snapshot_of
from rackfit.cluster.formats.switches import Racks
from rackfit.cluster.formats.text import read_text, write_text
from rackfit.cluster.job import Job
from rackfit.cluster.plan import Plan
from rackfit.cluster.settings import Spares
from rackfit.cluster.state import Cluster

_FORMATS = "a snapshot, Slurm's topology.conf or topology.yaml, or the output of kubectl get nodes -o json"


@contextmanager
def gc_paused() -> Iterator[None]:
    """While millions of small objects are made and none dies, the collector only wastes time."""
    enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if enabled:
            gc.enable()


def load(
    path: str | os.PathLike[str],
    *,
    levels: Sequence[str] | None = None,
    topology: str | None = None,
    spares: str | None = None,
    now: float | None = None,
    warn: Callable[[str], object] = warnings.warn,
) -> Cluster:
    """Read a snapshot, a Slurm topology or a list of Kubernetes nodes.

    `levels` names the levels of a Slurm file, or the node labels that are levels. `topology` picks an entry of
    topology.yaml. `spares`, such as "per-rack:2", overrides the file's policy. `now` is the time if the file has none.
    """
    policy = None if spares is None else Spares.parse(spares)

    def warn_about_file(message: str) -> None:
        warn(f"{path}: {message}")

    with inside(str(path)), gc_paused():
        text = read_text(Path(path))
        if slurm_conf.is_topology_conf(text):
            racks = slurm_conf.read_topology_conf(text, Path(path), warn_about_file)
            return read_snapshot(_of_racks(racks, levels), policy, now)
        parsed = documents.parse(text)
        if parsed and kubernetes.is_kubernetes(parsed[0]):
            return read_snapshot(kubernetes.read_nodes(parsed, levels, warn_about_file), policy, now)
        document = _only(parsed)
        if slurm_yaml.is_topology_yaml(document):
            with documents.with_lines(text):
                racks = slurm_yaml.read_topology_yaml(document, topology, warn_about_file)
            return read_snapshot(_of_racks(racks, levels), policy, now)
        if not isinstance(document, dict) or document.keys() <= {"jobs", "version"}:
            raise InputError(f"this does not describe a cluster. Give {_FORMATS}.")
        if levels:
            raise InputError("a snapshot names its own levels. Leave --levels out.")
        with documents.with_lines(text):
            return read_snapshot(document, policy, now)


def _only(parsed: list[Any]) -> Any:
    if not parsed:
        raise InputError("there is nothing in it but comments or blank lines")
    if len(parsed) > 1:
        raise InputError(f"it must hold one document, not {len(parsed)}")
    return parsed[0]


def _of_racks(racks: Racks, levels: Sequence[str] | None) -> dict[str, Any]:
    if levels and len(levels) != len(racks[0]["path"]):
        raise InputError(f"--levels has {len(levels)} names, but the topology has {len(racks[0]['path'])} levels")
    return {"nodes": racks} | ({"levels": list(levels)} if levels else {})


@contextmanager
def jobs_in(path: str | os.PathLike[str]) -> Iterator[list[Job]]:
    """The jobs of a file. An error about one of them, raised inside the block, gains the file's name and its line."""
    with inside(str(path)):
        text = read_text(Path(path))
        entries, place = job_entries(text, JobsFile)
    try:
        yield [Job(**entry) for entry in entries]
    except InputError as error:
        if not error.at or not isinstance(error.at[0], int):
            raise
        with inside(str(path)), documents.with_lines(text, *place):
            raise


def job_entries(text: str, shape: type[JobsFile | JobsTrace]) -> tuple[list[Any], Place]:
    """Those of `{jobs: [...]}` or a bare list, and the list's place in the document."""
    document = _only(documents.parse(text))
    bare = isinstance(document, list)
    with documents.with_lines(text), _without_first_step(bare):
        check_version(document, "jobs file", 1)
        entries = validated(shape, {"jobs": document} if bare else document).get("jobs", [])
    return entries, () if bare else ("jobs",)


@contextmanager
def _without_first_step(drop: bool) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        error.at = error.at[drop:]
        raise


def load_jobs(path: str | os.PathLike[str]) -> list[Job]:
    """Read `{jobs: [...]}` or a bare list. Values are checked against a cluster when the jobs are placed."""
    with jobs_in(path) as jobs:
        return jobs


def is_json_name(path: str | os.PathLike[str]) -> bool:
    return Path(path).suffix.lower() == ".json"


def save(cluster: Cluster, path: str | os.PathLike[str]) -> None:
    """Write a snapshot: JSON if the name ends in .json, else YAML."""
    with gc_paused():
        write_text(Path(path), documents.dump(snapshot_of(cluster), as_json=is_json_name(path)))


def load_plan(path: str | os.PathLike[str]) -> Plan:
    """Read a plan, refusing one that was edited or cut off. Whether it still fits a cluster is checked on applying."""
    with inside(str(path)):
        text = read_text(Path(path))
        try:
            document = _only(documents.parse(text))
        except InputError as error:
            raise plan_file.unreadable(text, error) from None
        with documents.with_lines(text):
            return plan_file.plan_of(document)


def save_plan(plan: Plan, path: str | os.PathLike[str]) -> None:
    """Write a plan: JSON if the name ends in .json, else YAML."""
    write_text(Path(path), documents.dump(plan_file.document_of(plan), as_json=is_json_name(path)))
