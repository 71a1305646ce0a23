"""Jobs lined up for a number of GPUs. The longest run from the front that fits is *covered*."""

from bisect import bisect_left
from collections.abc import Mapping

# The sorts of entry, from the front. An elastic job has two: its least size, and its extra slices.
UNPREEMPTIBLE, ORDINARY, EXTRA_SLICES, BORROWER = range(4)

Key = tuple[int, int, int, str]  # the sort, minus the priority, the job's `order`, and its id


class Line:
    """A change costs in proportion to the entries that cross the end of the covered run."""

    def __init__(self) -> None:
        self._keys: list[Key] = []  # in order
        self._asked: dict[Key, int] = {}  # GPUs
        self._end = 0  # the entries before this one are covered
        self._whole_gpus = 0  # theirs
        self._partly: Key | None = None  # the entry at `_end`, if it is of extra slices: those get whatever is left
        self.covered_gpus = 0

    def uncovered(self, key: Key) -> int:
        """How many of its GPUs are. 0 if it is not in the line."""
        if self._end == len(self._keys) or key < self._keys[self._end]:
            return 0
        return self._asked.get(key, 0) - (self.covered_gpus - self._whole_gpus if key == self._partly else 0)

    def update(self, asked: Mapping[Key, int], gpus: int) -> list[Key]:
        """Set what some entries ask for, 0 to remove one, and the GPUs that there are.

        Returns every entry whose `uncovered` may have changed.
        """
        keys, changed = self._keys, [key for key, amount in asked.items() if self._set(key, amount)]
        while self._end and self._whole_gpus > gpus:
            self._end -= 1
            self._whole_gpus -= self._asked[keys[self._end]]
            changed.append(keys[self._end])
        while self._end < len(keys) and self._whole_gpus + self._asked[keys[self._end]] <= gpus:
            self._whole_gpus += self._asked[keys[self._end]]
            changed.append(keys[self._end])
            self._end += 1
        was_partly = self._partly
        self._partly = keys[self._end] if self._end < len(keys) and keys[self._end][0] == EXTRA_SLICES else None
        self.covered_gpus = max(gpus, 0) if self._partly else self._whole_gpus
        if was_partly or self._partly:
            changed += filter(None, (was_partly, self._partly))
        return changed

    def _set(self, key: Key, gpus: int) -> bool:
        """Whether that is a change."""
        before = self._asked.get(key, 0)
        if gpus == before:
            return False
        index = bisect_left(self._keys, key)
        if index < self._end:
            self._whole_gpus += gpus - before
            self._end += (not before) - (not gpus)
        if not before:
            self._keys.insert(index, key)
        if gpus:
            self._asked[key] = gpus
        else:
            del self._keys[index], self._asked[key]
        return True
