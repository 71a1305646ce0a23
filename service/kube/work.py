"""A queue of keys to look at again. A key is in it once, and in the hands of one worker at most."""

import heapq
import threading
import time


class Work:
    def __init__(self) -> None:
        self._due: dict[str, float] = {}
        self._heap: list[tuple[float, str]] = []  # an entry may be out of date
        self._busy: set[str] = set()
        self._changed = threading.Condition()

    def add(self, key: str, after_s: float = 0.03) -> None:
        """The usual delay lets a burst of changes be seen together."""
        at = time.monotonic() + after_s
        with self._changed:
            if at < self._due.get(key, float("inf")):
                self._due[key] = at
                heapq.heappush(self._heap, (at, key))
                self._changed.notify()

    def take(self, patience_s: float) -> str | None:
        with self._changed:
            while self._heap and self._heap[0][0] <= time.monotonic():
                at, key = heapq.heappop(self._heap)
                if self._due.get(key) == at and key not in self._busy:
                    del self._due[key]
                    self._busy.add(key)
                    return key
            self._changed.wait(min(patience_s, self._heap[0][0] - time.monotonic()) if self._heap else patience_s)
            return None

    def done(self, key: str) -> None:
        with self._changed:
            self._busy.discard(key)
            if key in self._due:
                heapq.heappush(self._heap, (self._due[key], key))
                self._changed.notify()
