"""The gRPC service. Its client is public; the server is run with `rackfit serve`."""

from rackfit.service.client import Client
from rackfit.service.connection import ServerError
from rackfit.service.milestones import Milestone

__all__ = ["Client", "Milestone", "ServerError"]
