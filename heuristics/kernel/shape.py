"""How a job is cut into slices, and how many of them a domain can take."""

from typing import NamedTuple

from rackfit.cluster.arrays import Int32s
from rackfit.cluster.kernel.compiling import inlined


class Shape(NamedTuple):
    slices: int  # whole ones; at least 1
    size: int  # nodes in each
    remainder: int  # nodes in a smaller last slice, or 0
    level: int  # of the domain that each slice sits in
    within: int  # the level of the one domain that holds them all, called the job's home; -1 for the whole cluster
    compact: bool
    per_rack: int  # the most slices in one rack, the smaller one included; 0 for any number
    slices_there: Int32s  # by rack: those of the job that count against `per_rack` already. It may be empty.
    first_rack: int  # the slices go in this range of racks, which is made of whole domains of `level`
    end_rack: int

    @property
    def nodes(self) -> int:
        return self.slices * self.size + self.remainder

    @property
    def racks(self) -> range:
        return range(self.first_rack, self.end_rack)


@inlined
def slices_in(shape: Shape, domain: int, nodes: int) -> tuple[int, bool]:
    """For a domain with room for `nodes`: the whole slices that it takes, and whether the smaller one fits as well."""
    slices = 0 if nodes < shape.size else 1 if nodes < 2 * shape.size else nodes // shape.size  # dividing is slow
    if shape.per_rack:
        limit = max(shape.per_rack - (shape.slices_there[domain] if len(shape.slices_there) else 0), 0)
        if slices >= limit:
            return limit, False
    return slices, 0 < shape.remainder <= nodes - slices * shape.size


@inlined
def covers(slices: int, fits_remainder: bool, wanted_slices: int, wants_remainder: bool) -> bool:
    """A slot to spare always has room for the smaller slice."""
    return slices > wanted_slices or (slices == wanted_slices and (fits_remainder or not wants_remainder))
