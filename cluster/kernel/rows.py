"""Tables: numpy arrays whose rows have named fields.

A row's class is its one declaration. The array's layout comes from it, and type checkers read it. In the kernel,
`table[3].field` reads and writes the array in place. Outside, `table["field"]` is a whole column. The kernel writes
`row.field + 0` to widen a small field to 64 bits, where numba needs the types of two values to agree.
"""

import struct
from collections.abc import Iterable
from functools import cache
from typing import Annotated, Any, Protocol, TypeVar, cast, get_type_hints, overload

import msgspec
import numpy as np
from msgspec.structs import astuple
from numpy.typing import NDArray

# All are signed, as numba makes floats of sums that mix signed and unsigned numbers.
Int8 = Annotated[int, np.int8]
Int16 = Annotated[int, np.int16]
Int32 = Annotated[int, np.int32]


class Row(msgspec.Struct, gc=False):
    """A field is an Int8, Int16 or Int32; an int or a float, of 64 bits; or a bool. A new table is all zeros."""


R = TypeVar("R", bound=Row)


class Table(Protocol[R]):
    @overload
    def __getitem__(self, index: int) -> R: ...
    @overload
    def __getitem__(self, index: str) -> NDArray[Any]: ...
    def __setitem__(self, index: int, row: R) -> None: ...
    def __len__(self) -> int: ...


@cache
def layout_of(row: type[Row]) -> np.dtype[np.void]:
    hints = get_type_hints(row, include_extras=True)
    return np.dtype([(name, getattr(hint, "__metadata__", [hint])[0]) for name, hint in hints.items()], align=True)


def new_table(row: type[R], size: int) -> Table[R]:
    return cast(Table[R], np.zeros(size, layout_of(row)))


def table_of(row: type[R], rows: Iterable[R]) -> Table[R]:
    pack = _packer(row).pack
    return cast(Table[R], np.frombuffer(bytearray().join([pack(*astuple(one)) for one in rows]), layout_of(row)))


def write_row(table: Table[R], index: int, row: R) -> None:
    packer = _packer(type(row))
    packer.pack_into(cast(NDArray[np.void], table).view(np.uint8).data, index * packer.size, *astuple(row))


@cache
def _packer(row: type[Row]) -> struct.Struct:
    """Several times faster than numpy at turning Python's values into a row."""
    layout = layout_of(row)
    fields = "".join(layout[name].char for name in row.__struct_fields__)
    return struct.Struct(fields + "x" * (layout.itemsize - struct.calcsize(fields)))


def with_room_for(table: Table[R], size: int) -> Table[R]:
    """The same table if it has `size` rows, or else a copy with rows to spare."""
    if size <= len(table):
        return table
    array = cast(NDArray[np.void], table)
    longer = np.zeros(size + size // 2, array.dtype)
    longer.view(np.uint8)[: array.nbytes] = array.view(np.uint8)  # many times faster than by fields
    return cast(Table[R], longer)


def reordered(table: Table[R], sources: NDArray[np.int64]) -> Table[R]:
    """Row i is a copy of row `sources[i]`, or zeros if that is negative."""
    array = cast(NDArray[np.void], table)
    rows = np.zeros((len(sources), array.itemsize), np.uint8)
    kept = sources >= 0
    rows[kept] = array.view(np.uint8).reshape(-1, array.itemsize).take(sources[kept], axis=0)
    return cast(Table[R], rows.reshape(-1).view(array.dtype))
