"""From what a user gives as --state to a store."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from rackfit.cluster.errors import InputError
from rackfit.service.journal.sqlite import SqliteStore
from rackfit.service.journal.store import Store, StoreError


@contextmanager
def store_at(place: str, *, serving: bool) -> Iterator[Store]:
    """A StoreError inside the block becomes an InputError that names the place."""
    name = "the state" if "://" in place else place
    try:
        with closing(_open(place, serving)) as store:
            name = store.name
            yield store
    except StoreError as error:
        raise InputError(f"{name}: {error}") from None


def _open(place: str, serving: bool) -> Store:
    if not place:
        raise InputError("the state's directory or URL is empty")
    if "://" not in place:
        return SqliteStore(Path(place), serving=serving)
    if not place.startswith(("postgresql://", "postgres://")):
        raise StoreError("give a directory, or a URL that starts with postgresql://")
    try:
        from rackfit.service.journal.postgres import PostgresStore
    except ImportError:
        raise StoreError('PostgreSQL needs an extra. In the checkout: pip install ".[postgres]"') from None
    return PostgresStore(place)
