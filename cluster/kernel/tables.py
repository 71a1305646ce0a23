"""The tables that the kernel works on. They follow from the topology, the settings, the records and the holds."""

import math
from typing import NamedTuple

from rackfit.cluster.arrays import Bools, FloatGrids, Int32Grid, Int32s, Int64Grid, Int64Grids, Int64s
from rackfit.cluster.kernel.rows import Int8, Int16, Int32, Row, Table

NO_CLAIM = 0
NO_JOB = 0
NO_OWNER = 0  # of a job that no quota bears on
WHOLE_JOB = -1  # in place of the index of a slice
NO_ROLE = 0
NO_ROWS = -1  # the `roles_after` of a job that takes no resources
NO_NODE = -1
NO_RACK = -1
ALL_GPUS = -1  # every bit is set
MIXED = -1
UNUSUAL = -1

DOWN, DRAINED = 1, 2  # bits of a node's health; 0 is healthy
FOR_QUEUE_HEAD, FOR_STANDBY, FOR_PLAN = 1, 2, 4  # bits for the holds on a node

STATED, OUTSIDE, IDLE = range(3)  # see Fleet.amounts
POD_SLOTS = 0  # the first resource: every pod takes one

BOUNDED_NODES = 18  # see Fleet.least_priority


class NodeRow(Row):
    rack: Int32
    first_claim: Int32
    gpu_type: Int32
    gpus: Int8
    health: Int8
    holds: Int8
    outside_gpus: Int8  # in use outside rackfit
    # The rest is counted from its claims, leaving ones included.
    idle_gpus: Int8  # 0 unless it is healthy
    exclusive_claims: Int8  # this and the next stop at 127
    leaving_claims: Int8
    needs_recount: bool
    claims: Int16
    # Those on GPUs that are not a borrower's. One more if the node can be no spare: it has no GPUs, or outside use.
    guaranteed_claims: Int16


class RackRow(Row):
    """A summary that holds for every request."""

    first: Int32  # its nodes are Fleet.members[first : first + width]
    gpu_type: Int32  # MIXED if its nodes differ in their type or number of GPUs, or any can be no spare
    idle_gpus: Int32
    width: Int16
    healthy_nodes: Int16
    free_nodes: Int16  # healthy, with all their GPUs idle
    shared_nodes: Int16  # healthy, with only some idle
    cpu_nodes: Int16  # healthy, with no GPUs
    claimed_nodes: Int16
    guaranteed_nodes: Int16
    exclusive_nodes: Int16
    leaving_nodes: Int16
    held_nodes: Int16
    held_free_nodes: Int16
    held_guaranteed_nodes: Int16
    node_gpus: Int8
    holds: Int8  # those of all its nodes together


class Glance(Row):
    """The little of a rack's summary that a scan of all racks needs. Keeping it apart makes scans five times faster."""

    gpu_type: Int32
    idle_nodes: Int16  # free or shared
    free_nodes: Int16
    usual_room: Int16  # for an ordinary job on whole nodes of its type; UNUSUAL if holds or mixed nodes bear on that
    node_gpus: Int8


class RackTimes(Row):
    """Readings of `Totals.clock`."""

    changed_at: int
    improved_at: int  # when something last happened here that could let a waiting job in


class RackPrices(Row):
    """Worked out along with a rack's other bounds."""

    priced_at: float
    soonest_end: float  # of any job there; -inf if one may be told to leave at once
    smallest_share: float  # the least part of any job there that is in this rack
    opening_nodes: Int32  # those on which a GPU will be idle once all who have notice have left; 0 if nobody has


class ClaimRow(Row):
    """One rank of one job on one node.

    A job stays on a claim, or has notice to leave it. A GPU has at most one claim of each sort, and if it has both it
    is promised: it changes hands when the leaver answers.
    """

    gpus: int  # a bit for each GPU, or ALL_GPUS; 0 for a pod that has none
    job: Int32
    node: Int32  # NO_NODE for a rank whose node has left the cluster
    next_on_node: Int32  # in order of `gpus`
    next_of_job: Int32  # in order of rank, with the leaving claims last
    slice: Int32  # its index in the job. This and the next hold only if the job can shrink.
    first_of_slice: Int32
    item: Int32  # scratch, for the search for victims
    role: Int16  # from 1, within its job; NO_ROLE if the job takes no resources
    leaving: bool
    gone: bool  # only during a search for victims: it is supposed to have left


class RoleRow(Row):
    """Of a job with roles or resources. For its claims, this stands in for the like fields of JobRow and ChainRow."""

    slice_pods: Int32
    droppable_pods: Int32
    dropped_pods: Int32
    first_extra_slice: Int32  # as an index in the job. From there on, its slices are beyond its least size.


class JobRow(Row):
    """What the kernel needs of a job's record. For a job with roles, its nodes are its pods."""

    number: Int32
    shared_gpus: Int32  # on each node, or for roles the most of any pod; 0 for whole nodes
    slice_nodes: Int32
    roles_after: Int32  # add a claim's `role` to get its row of Fleet.roles and Fleet.asks
    order: int
    priority: float
    restart_s: float
    grace_s: float
    borrower: bool
    exclusive: bool
    # The defaults of the rest are for a job that has no claims.
    steady: bool = False  # it runs, and is neither waiting for promised nodes nor being moved by a plan
    moving: bool = False  # by a plan: it has claims both where it is and where it goes
    yields_to_head: bool = False  # it was backfilled on the room of the queue's head, and may not stay any longer
    unresponsive: bool = False  # it never answered its notice
    staying_claims: Int32 = 0
    leaving_claims: Int32 = 0
    nodes: Int32 = 0
    gpus: Int32 = 0
    droppable_nodes: Int32 = 0  # how many it can lose by shrinking
    started_at: float = 0.0
    yields_above: float = math.inf  # its priority if it may be preempted now, else inf
    checkpoint_at: float = math.inf  # inf if it has none
    ends_at: float = math.inf  # inf if that is not known


class ChainRow(Row):
    """Where a job's claims start, and scratch that is kept by job."""

    first_claim: Int32
    first_tentative: Int32  # claims of a transaction, which last until the job is next written
    dropped_nodes: Int32  # during a search for victims
    healthy_here: Int32  # while a rack's bounds are worked out: its nodes there that it has to itself
    nodes_here: Int32
    listed: bool


class Standing(Row):
    """How a job stands with its tenant. Only an engine writes these: see engine/sharing/quotas.py."""

    number: Int32
    owner: Int32 = NO_OWNER  # a number for the tenant whose quota it comes under
    share_rank: Int32 = 0  # of its tenant, if it has extra slices. The higher has had more than the lower.
    excess_from_slice: Int32 = 0  # if it `has_excess`: that is its extra slices from this one on, or the WHOLE_JOB
    has_excess: bool = False
    unguaranteed: bool = False
    took_its_nodes: bool = False  # only during a search for a gang that takes its nodes back


class Totals(Row):
    clock: int  # rises with each write to the tables
    widest_rack: int
    claims: int  # rows in use
    highest_claim: int
    first_unused_claim: int  # a chain through `next_of_job`
    leaving_claims: int
    exclusive_jobs: int  # that have claims
    changed_racks: int
    improved_racks: int
    improved_since: int  # the list of improved racks starts after this time
    helpful_at: int  # when a rack last improved, or rights last changed
    rights_gained_at: int  # when a quota or a limit may last have come to allow some job more
    jobs_in_excess: int


class Fleet(NamedTuple):
    nodes: Table[NodeRow]  # by node id
    racks: Table[RackRow]  # by rack number: racks are numbered in the order of their paths
    glances: Table[Glance]  # by rack number
    times: Table[RackTimes]  # by rack number
    racks_by_idle_nodes: Int32s  # how many racks have each number of them; the last is for BOUNDED_NODES or more
    claims: Table[ClaimRow]
    jobs: Table[JobRow]  # by job number
    chains: Table[ChainRow]  # by job number
    roles: Table[RoleRow]
    asks: Int64Grid  # by row of `roles`, then resource: what each pod takes
    # By [STATED, OUTSIDE or IDLE, resource, node]. IDLE is what the other two and all claims leave. It is negative
    # while a leaver's resources are promised to another job, or if the node has shrunk under its jobs.
    amounts: Int64Grids
    standings: Table[Standing]  # by job number
    totals: Table[Totals]  # one row
    members: Int32s  # node ids, rack after rack
    domain_of: Int32Grid  # by 1 + level, then rack. Row 0 is for the whole cluster, as one domain.
    first_rack: Int32Grid  # by 1 + level, then domain. After the last domain comes the number of racks.
    changed: Int32s  # the racks that the write under way has touched
    improved: Int32s  # the racks that have improved since the waiting jobs last had their turn
    found: Int32s  # where a look-up lists the jobs that it finds
    spares: int  # the nodes in each rack that ordinary jobs must leave
    # Lower bounds on what it takes to get k nodes in a rack, by [sort of bound, k, rack]. k ends at BOUNDED_NODES.
    # heuristics/kernel/bounds.py works them out when they are needed, and any change to a rack voids them.
    has_bounds: Bools
    least_priority: FloatGrids
    least_loss: FloatGrids
    owners: Int64s  # by rack number: the `owner_bit` of each job there
    prices: Table[RackPrices]  # by rack number
    drafts: FloatGrids  # scratch, for working out one rack's bounds
