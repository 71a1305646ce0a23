"""How many pods of one part each domain can take. This is exact: add up, and round down at each layer."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from rackfit.cluster.arrays import NO_NODES, Int64s, Ints, run_starts
from rackfit.cluster.kernel.capacity import Outlook
from rackfit.cluster.topology import Topology
from rackfit.heuristics.roles.parts import Part
from rackfit.heuristics.roles.sketch import RackCounts, Sketch


class Rooms(NamedTuple):
    """Of the domains of one level that have any room."""

    level: int
    racks: Int64s  # one of each
    first_child: Int64s  # as an index into the level below
    pods: Int64s  # in whole slices of every layer from this level down
    loose_pods: Int64s  # with no regard to layers


def domains_of(topology: Topology, level: int, racks: Ints) -> Int64s:
    return topology.domain_of[level][racks] if level >= 0 else np.zeros(len(racks), np.int64)


def first_racks(topology: Topology, level: int, racks: Int64s) -> Int64s:
    """Where in `racks` each domain of the level starts."""
    if level < 0:
        return np.zeros(min(len(racks), 1), np.int64)
    return (
        topology.first_rack[level][:-1]
        if len(racks) == len(topology.racks)
        else run_starts(topology.domain_of[level][racks])
    )


def rooms_upward(topology: Topology, layers: dict[int, int], counts: RackCounts) -> Iterator[Rooms]:
    """From the racks to the whole cluster. There are none if no rack takes a pod."""
    racks, pods, loose, first_child = counts.racks, counts.pods, counts.pods, NO_NODES
    for level in range(topology.rack_level, -2, -1) if len(racks) else ():
        if level < topology.rack_level:
            first_child = first_racks(topology, level, racks)
            were_alike, racks, pods = pods is loose, racks[first_child], np.add.reduceat(pods, first_child)
            loose = pods if were_alike else np.add.reduceat(loose, first_child)
        if (size := layers.get(level, 1)) > 1:
            pods = pods // size * size
        yield Rooms(level, racks, first_child, pods, loose)


def homes_for(sketch: Sketch, part: Part, outlook: Outlook, racks: Int64s, level: int) -> Int64s:
    """Those of the racks whose domain of `level` could take the whole part, on these racks alone."""
    topology = sketch.state.topology
    is_home = np.zeros(topology.domains(level) if level >= 0 else 1, np.bool_)
    for pod in part.kinds:
        for rooms in rooms_upward(topology, part.layers, sketch.count_racks(part, pod, outlook, racks)):
            if rooms.level == level:
                is_home[domains_of(topology, level, rooms.racks[rooms.pods >= part.pods])] = True
                break
    homes: Int64s = racks[is_home[domains_of(topology, level, racks)]]
    return homes
