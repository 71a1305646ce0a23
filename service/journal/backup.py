"""A backup is a journal in one SQLite file: an image with the job history, and the receipts of recent calls."""

import dataclasses
from pathlib import Path

from rackfit.cluster import Cluster, InputError
from rackfit.cluster.errors import inside
from rackfit.service.journal import entries, images
from rackfit.service.journal.places import store_at
from rackfit.service.journal.replica import Replica
from rackfit.service.journal.sqlite import write_database
from rackfit.service.journal.store import Entry, Image, StoreError

# Revisions and generations after the backup was taken may have been handed out, and must not be used again.
REVISION_LEAP = 10**9


def _read(place: str, leap: int) -> tuple[Cluster, Image, list[Entry]]:
    with store_at(place, serving=False) as store:
        if store.is_empty():
            raise StoreError("there is no state here")
        replica = Replica(store, history=1)
    cluster, kept = replica.state.frozen(), replica.receipts
    cluster = dataclasses.replace(cluster, revision=cluster.revision + leap)
    calls = kept.all()
    answered = len(calls) - len(kept.replies)  # replies are dropped oldest first
    image = images.image_of(cluster, past=replica.job_history.frozen())
    return (
        cluster,
        image,
        [
            Entry(1, cluster.revision, None, entries.of_calls(1, calls[:answered])[0], None),
            Entry(2, cluster.revision, None, *entries.of_calls(2, calls[answered:])),
        ],
    )


def backup(place: str, file: Path) -> Cluster:
    """A server may be running meanwhile."""
    if Path(place).resolve() in (file.resolve(), file.resolve().parent):
        raise InputError(f"{file}: write the backup outside the state's own directory")
    cluster, image, stored = _read(place, 0)
    with inside(str(file)):
        try:
            write_database(file, image, stored)
        except StoreError as error:
            raise InputError(f"can't be written: {error}") from None
    return cluster


def restore(file: Path, place: str) -> Cluster:
    cluster, image, stored = _read(str(file), REVISION_LEAP)
    with store_at(place, serving=True) as store:
        if not store.create(image, stored):
            raise StoreError("there is state here already. Restore into a new directory or database.")
    return cluster
