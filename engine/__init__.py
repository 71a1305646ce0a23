"""The scheduler as a deterministic state machine, with no clock, thread, socket or file of its own."""

from rackfit.engine.answers import Event, ExpectedStart, JobState, NodeState, Notice, Occupant, Repair, Slice
from rackfit.engine.api import Engine
from rackfit.engine.sharing.listing import TenantState

__all__ = [
    "Engine",
    "Event",
    "ExpectedStart",
    "JobState",
    "NodeState",
    "Notice",
    "Occupant",
    "Repair",
    "Slice",
    "TenantState",
]
