"""What a server and its painter say to each other. Each is pickled."""

from enum import StrEnum
from typing import Annotated, Literal, NamedTuple

import msgspec

from rackfit.service.dashboard.recent import Recent
from rackfit.service.journal.store import Image

Text = Annotated[str, msgspec.Meta(max_length=2000)]
Subject = Literal[
    "search", "job", "node", "reservation", "unhealthy", "repairs", "steps",
    "queue", "tenants", "reservations", "spares",
]  # fmt: skip


class Question(msgspec.Struct, frozen=True):
    """What a page may ask, beyond its frames. It is the query of `/ask`."""

    about: Subject
    first: Annotated[int, msgspec.Meta(ge=0)] = 0  # the index of the first row, in a list
    name: Text = ""  # of the job, node or reservation; or the text to search for
    tenant: Text | None = None  # this and the next narrow a search
    status: Text = ""


class Origin(StrEnum):
    EVENTS = "events"  # a server's own
    SNAPSHOTS = "snapshots"  # of another process's server. They hold no repairs or job history.
    FILE = "file"  # likewise, and time stands still


class Show(NamedTuple):
    """Start from this image. Viewers of an earlier one get a new snapshot."""

    image: Image
    recent: Recent
    origin: Origin


class Hear(NamedTuple):
    batches: str  # of events, as the journal writes them


class Tick(NamedTuple):
    """Each second, the viewers get the overview. So a page that hears nothing knows that it is stale."""

    now: float  # on the server's clock


class Join(NamedTuple):
    """The viewer gets a snapshot, and from then on what everybody does."""

    asker: int


class Ask(NamedTuple):
    asker: int
    question: Question


Order = Show | Hear | Tick | Join | Ask
EVERYBODY = 0


class Reply(NamedTuple):
    asker: int  # or EVERYBODY who has joined
    data: bytes
    joins: bool = False
