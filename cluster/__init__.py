"""Clusters and jobs: what they are, and how they are read and written."""

from rackfit.cluster.errors import InputError, JobExistsError, UnknownJobError
from rackfit.cluster.files import load, load_jobs, load_plan, save, save_plan
from rackfit.cluster.generate import generate
from rackfit.cluster.job import Job
from rackfit.cluster.plan import Plan, Reserve, Score, Step
from rackfit.cluster.racks import Nodes
from rackfit.cluster.reservations import Reservation
from rackfit.cluster.roles import Beside, Layer, Role
from rackfit.cluster.state import Cluster

__all__ = [
    "Beside",
    "Cluster",
    "InputError",
    "Job",
    "JobExistsError",
    "Layer",
    "Nodes",
    "Plan",
    "Reservation",
    "Reserve",
    "Role",
    "Score",
    "Step",
    "UnknownJobError",
    "generate",
    "load",
    "load_jobs",
    "load_plan",
    "save",
    "save_plan",
]
