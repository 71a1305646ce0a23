"""What it costs to make a job leave, or to take one of its slices."""

import math

import numpy as np

from rackfit.cluster.kernel.capacity import Outlook, role_row
from rackfit.cluster.kernel.compiling import inlined
from rackfit.cluster.kernel.tables import NO_ROLE, ClaimRow, Fleet, JobRow

# What a search makes least.
LOST_WORK = 0
WAITING_TIME = 1  # until the victims have ended by themselves

# Losses are whole numbers of this, so their sums are exact, and equal choices tie in whatever order they are added.
_GRAIN_GPU_S = 2.0**-20
_SHRINK_DISCOUNT = 1e-6
UNKNOWN_WAIT_S = 7 * 86_400.0


@inlined
def loss_by_eviction(job: JobRow, now: float) -> float:
    """In GPU-seconds: its restart, and its work since the last checkpoint.

    A thousandth of a second is added, a little more for a higher priority. So among equal losses the fewest jobs are
    the victims, and then the least important.
    """
    lost_gpu_s = float(np.rint(job.gpus * (job.restart_s + max(now - job.checkpoint_at, 0.0))))
    return lost_gpu_s + _GRAIN_GPU_S * (1024 + float(np.rint(512 * job.priority / (abs(job.priority) + 64))))


@inlined
def loss_by_shrinking(job: JobRow, now: float) -> float:
    """For one slice. No work is lost, so it is far under any eviction, yet in proportion to what is dropped."""
    loss = loss_by_eviction(job, now) * _SHRINK_DISCOUNT * job.slice_nodes / job.nodes
    return _GRAIN_GPU_S * (float(np.floor(loss / _GRAIN_GPU_S)) + 1)


@inlined
def price_of_wait(wait_s: float) -> float:
    """The last job to end sets the wait for a rack, so long waits weigh more than their share."""
    return (wait_s / 3600) ** 2 + 1e-9


@inlined
def wait_for(job: JobRow, now: float) -> float:
    """The seconds until it is expected to have left."""
    if job.yields_to_head:
        return 0.0
    return job.ends_at - now if now < job.ends_at < math.inf else UNKNOWN_WAIT_S


@inlined
def ranks_to_spare(fleet: Fleet, claim: ClaimRow) -> int:
    """How many the claim's role, or else its job, can lose by shrinking, besides any that a search has dropped."""
    if claim.role == NO_ROLE:
        return fleet.jobs[claim.job].droppable_nodes - fleet.chains[claim.job].dropped_nodes
    role = fleet.roles[role_row(fleet, claim)]
    return role.droppable_pods - role.dropped_pods


@inlined
def price_for(objective: int, rights: Outlook, job: JobRow, only_a_slice: bool) -> float:
    if objective == WAITING_TIME:
        return price_of_wait(wait_for(job, rights.now))
    return loss_by_shrinking(job, rights.now) if only_a_slice else loss_by_eviction(job, rights.now)
