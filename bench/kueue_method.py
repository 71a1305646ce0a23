"""Kueue's documented method of topology-aware placement, for one slice, in plain Python.

It counts the pods that fit on every node, adds the counts up the tree, and takes the domain of the required level
that fits best. It is written to be quick: flat lists, one resource, no labels, taints or sorting.
"""

from rackfit.cluster import Cluster


class KueueMethod:
    def __init__(self, cluster: Cluster) -> None:
        topology = cluster.topology
        self.capacity = topology.gpus.tolist()
        self.used = [0] * topology.size
        for record in cluster.records:
            for node in record.held.nodes.tolist():
                self.used[node] = self.capacity[node]
        self.racks = [range(*topology.first_place[rack : rack + 2]) for rack in range(len(topology.racks))]
        first = topology.first_rack[0].tolist()
        self.blocks = [range(*first[block : block + 2]) for block in range(len(first) - 1)]

    def place(self, pods: int, gpus: int) -> list[int]:
        by_node = [(capacity - used) // gpus for capacity, used in zip(self.capacity, self.used, strict=True)]
        by_rack = [sum(by_node[rack.start : rack.stop]) for rack in self.racks]
        by_block = [sum(by_rack[block.start : block.stop]) for block in self.blocks]
        racks = (r for b, count in enumerate(by_block) if count >= pods for r in self.blocks[b] if by_rack[r] >= pods)
        nodes = [node for node in self.racks[min(racks, key=by_rack.__getitem__)] if by_node[node]][:pods]
        for node in nodes:
            self.used[node] += gpus
        return nodes

    def release(self, nodes: list[int]) -> None:
        for node in nodes:
            self.used[node] = 0
