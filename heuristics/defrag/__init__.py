"""Defragmentation as packing pieces into bins, and a greedy way to do it. The solver works on the same problem."""

__all__: list[str] = []
