"""What Slurm's block plugin lets a job have, and the `--segment` that gets it a given set of nodes.

The plugin cuts a job into segments of equal size; without `--segment`, the job is one segment. Each must lie within
one block of the smallest size that can hold it, and there in as few blocks of the next smaller size as could hold it.
A rack is a base block, and each level above it is one of the larger sizes.
"""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from rackfit.cluster.errors import InputError, quote
from rackfit.cluster.racks import Path
from rackfit.cluster.topology import Topology

# On the nodes of a block topology, so that it is still known for one in a snapshot or on a server.
BLOCK_SIZES_LABEL = "slurm/block-sizes"

Part = list[int]  # a job's nodes in one block of the next smaller size: the count in each rack that has some


@dataclass(frozen=True)
class Blocks:
    topology: Topology
    sizes: tuple[int, ...]  # in nodes: of a rack, then of each level above it

    @classmethod
    def of(cls, topology: Topology) -> "Blocks | None":
        """None if the topology is not one of blocks."""
        found = sorted(
            {
                value
                for kind in {kind for rack in topology.racks for kind in rack.kinds}
                for key, value in kind.labels
                if key == BLOCK_SIZES_LABEL
            }
        )
        if not found:
            return None
        if len(found) > 1:
            raise InputError(f"{BLOCK_SIZES_LABEL} is {quote(found[0])} on some nodes and {quote(found[1])} on others")
        is_list = re.fullmatch(r"[1-9][0-9]{0,17}(,[1-9][0-9]{0,17})*", found[0])
        sizes = [int(size) for size in found[0].split(",")] if is_list else []
        if not 1 <= len(sizes) <= len(topology.levels) or sizes != sorted(set(sizes)):
            raise InputError(
                f"{BLOCK_SIZES_LABEL} must be rising sizes such as 18,72, at most one for each level, "
                f"not {quote(found[0])}"
            )
        return cls(topology, tuple(sizes))

    def segment_for(self, slices: Sequence[Sequence[str]]) -> int:
        """The largest segment with which Slurm grants exactly these nodes, and that lies in one rack.

        Where the slices are equal it is no larger than one, as they may later be moved apart.
        """
        if len({len(nodes) for nodes in slices}) > 1:
            slices = [[node for nodes in slices for node in nodes]]
        common = math.gcd(*(count for nodes in slices for count in self._by_rack(nodes).values()))
        return next(size for size in range(min(common, self.sizes[0]), 0, -1) if common % size == 0)

    def segments_that_fit(self, nodes: Sequence[str]) -> list[int]:
        """Each segment with which a job that may use only these nodes is sure to start on all of them.

        Their number stands for having no segment.
        """
        by_rack = self._by_rack(nodes)
        return [size for size in range(len(nodes), 0, -1) if len(nodes) % size == 0 and self._fits(by_rack, size)]

    def level_without_segment(self, nodes: Sequence[str]) -> str | None:
        """The level within which a job on these nodes must stay if it has no segment.

        None if no level is large enough, or if the nodes show that it has a segment.
        """
        height = self._height(len(nodes))
        if height == len(self.sizes) or len({self._block_above(rack, height) for rack in self._by_rack(nodes)}) > 1:
            return None
        return self.topology.levels[-1 - height]

    def _by_rack(self, nodes: Sequence[str]) -> Counter[Path]:
        return Counter(self.topology.path_of(node) for node in self.topology.nodes_named(list(nodes)).tolist())

    def _height(self, segment: int) -> int:
        """The index of the smallest size that holds it. One past the last stands for the whole cluster."""
        return sum(size < segment for size in self.sizes)

    def _block_above(self, rack: Path, height: int) -> Path:
        return rack[: len(rack) - height] if height < len(self.sizes) else ()

    def _fits(self, by_rack: Counter[Path], segment: int) -> bool:
        height = self._height(segment)
        if height == 0:
            return all(count % segment == 0 for count in by_rack.values())
        if height == len(self.sizes) and self._uses_short_block(by_rack):
            return False
        blocks: dict[Path, dict[Path, Part]] = defaultdict(lambda: defaultdict(list))
        for rack, count in by_rack.items():
            blocks[self._block_above(rack, height)][self._block_above(rack, height - 1)].append(count)
        return all(self._fills_segments(list(parts.values()), segment) for parts in blocks.values())

    def _uses_short_block(self, by_rack: Counter[Path]) -> bool:
        """For a segment beyond the largest size, Slurm overlooks a last block of that size that lacks some racks."""
        top = len(self.sizes) - 1
        racks_in = Counter(self._block_above(rack.path, top) for rack in self.topology.racks)
        return any(racks_in[self._block_above(rack, top)] < self.sizes[top] // self.sizes[0] for rack in by_rack)

    def _fills_segments(self, parts: list[Part], segment: int) -> bool:
        """Whether Slurm is sure to make whole segments of a job's nodes in one block, which lie in these parts."""
        height = self._height(segment)
        part_size = self.sizes[height - 1]
        most_parts = math.ceil(segment / part_size)
        parts = sorted(parts, key=sum)
        counts = [sum(part) for part in parts]
        if sum(counts) == segment:
            fits = len(parts) <= most_parts
            is_last_known = len(parts) == 1 or counts[0] < counts[1]
            passed_through = parts[1:] if is_last_known else parts
        else:  # Slurm takes one segment after another and never goes back, so only equal parts surely come out even
            is_even = len(set(counts)) == 1 and segment % counts[0] == 0 and sum(counts) % segment == 0
            fits = is_even and segment // counts[0] <= most_parts
            passed_through = parts
        if height < len(self.sizes) and most_parts * part_size == self.sizes[height]:  # it may use every part
            return fits
        # Otherwise it goes part by part from the fullest, and gives up at a rack with no node for the job.
        return fits and all(len(part) == part_size // self.sizes[0] for part in passed_through)
