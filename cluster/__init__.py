"""Clusters and jobs: what they are, and how they are read and written."""

from rackfit.cluster.errors import InputError, JobExistsError, UnknownJobError
from rackfit.cluster.files import load, load_jobs, save
from rackfit.cluster.generate import generate
from rackfit.cluster.job import Job
from rackfit.cluster.state import Cluster
from rackfit.cluster.topology import Nodes

__all__ = [
    "Cluster",
    "InputError",
    "Job",
    "JobExistsError",
    "Nodes",
    "UnknownJobError",
    "generate",
    "load",
    "load_jobs",
    "save",
]
