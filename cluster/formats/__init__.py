"""Readers and writers of files. Nothing here is public: use `rackfit.cluster.load` and `save`."""

__all__: list[str] = []
