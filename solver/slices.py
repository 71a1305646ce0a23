"""The slices of a running job that must each stay whole on one rack, and where each may go if it can't."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from rackfit.cluster.record import Record
from rackfit.cluster.topology import Topology


class Slice(NamedTuple):
    node: int  # any one of its nodes; LOST if all have left the cluster
    nodes: int
    home: int  # the level of the domain that it must stay in if it moves; -1 if it may go anywhere


def slices_of(topology: Topology, record: Record) -> Iterator[Slice]:
    return (_of_roles if record.spec.roles else _of_plain_job)(topology, record)


def _of_plain_job(topology: Topology, record: Record) -> Iterator[Slice]:
    held = record.held
    assert held
    lasts = topology.nodes_at(np.maximum.reduceat(topology.places(held.nodes), held.starts())).tolist()
    for last, size in zip(lasts, held.sizes, strict=True):
        yield Slice(last, size, record.spec.within if len(held.sizes) > 1 else -1)


def _of_roles(topology: Topology, record: Record) -> Iterator[Slice]:
    """Each run of a role's pods that has GPUs and must sit in one rack."""
    held, spec = record.held, record.spec
    assert held
    for index, role in enumerate(spec.roles):
        nodes = held.nodes[held.ranks_of_role(index)]
        layers = [(spec.within, len(held.nodes)), (role.within, len(nodes)), *role.layers]
        sizes = [size for level, size in layers if level == topology.rack_level]
        if role.gpus and sizes:
            size = min(max(sizes), len(nodes))
            homes = [level for level, outer in layers if outer > size and level < topology.rack_level]
            for run in nodes.reshape(-1, size):
                yield Slice(int(run.max()), len(np.unique(run)), max(homes, default=-1))
