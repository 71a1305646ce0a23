"""How many standbys each pool should have, and which nodes to hold back for one that lacks some."""

import math
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from rackfit.cluster.arrays import Bools
from rackfit.cluster.capacity import AS_IT_IS, plain_request
from rackfit.cluster.holds import FOR_PLAN, FOR_STANDBY
from rackfit.cluster.kernel.capacity import PREEMPTING, Outlook
from rackfit.cluster.kernel.census import Losses, count_losses
from rackfit.cluster.kernel.rows import new_table
from rackfit.cluster.kernel.tables import MIXED
from rackfit.cluster.standbys import Pool, Standby, least_standbys, lost_chance, odds_of_sum, slots_lost_odds
from rackfit.cluster.state import State
from rackfit.heuristics.kernel.standbys import pick_standby

_REFILL_S = 900  # about how long a standby that was used takes to be replaced
_MOST_HELD = 0.25  # of a pool's racks, however bad the faults
NO_PREFERENCE: Bools = np.empty(0, np.bool_)


class PoolSizes(NamedTuple):
    wanted: dict[Pool, int]
    until: float  # when a failure stops counting as recent, so that they may change with no event


def wanted_by_policy(state: State) -> PoolSizes:
    topology, policy, size = state.topology, state.settings.spares, state.settings.slice
    level = -1 if policy.level is None else topology.levels.index(policy.level)
    wanted, oldest_failure = {}, math.inf
    for gpu_type in topology.gpu_types if policy.pooled else ():
        losses, code = new_table(Losses, 1 if level < 0 else topology.domains(level)), topology.type_codes[gpu_type]
        oldest = count_losses(state.fleet, level, code, size, state.failed_at, state.now - _REFILL_S, losses)
        oldest_failure = min(oldest_failure, oldest)
        by_domain = zip(*(losses[field].tolist() for field in Losses.__struct_fields__), strict=True)
        racks = _racks_by_domain(state, level, code) if topology.widest >= 2 * size else losses["slots"].tolist()
        for domain, fields in enumerate(by_domain):
            if count := _wanted(state, Losses(*fields), racks[domain]):
                wanted[Pool(() if level < 0 else topology.domain_path(level, domain), gpu_type, size)] = count
    # Just after, as the sum may have been rounded down.
    until = math.nextafter(oldest_failure + _REFILL_S, math.inf)
    return PoolSizes(wanted, until if policy.standby is None else math.inf)


def _racks_by_domain(state: State, level: int, gpu_type: int) -> list[int]:
    """Those that may hold a slice of this type."""
    topology, types = state.topology, state.fleet.racks["gpu_type"]
    counts = ((types == gpu_type) | (types == MIXED)) & (topology.width >= state.settings.slice)
    racks: list[int] = np.add.reduceat(
        counts, [0] if level < 0 else topology.first_rack[level][:-1], dtype=int
    ).tolist()
    return racks


def _wanted(state: State, losses: Losses, racks: int) -> int:
    policy, slots = state.settings.spares, losses.slots
    if not slots or policy.standby is not None:
        return min(policy.standby or 0, slots)
    seen = max(policy.down_fraction, round(losses.down_nodes / losses.nodes, 3))
    size = state.settings.slice
    if (per_rack := round(slots / racks)) <= 1:
        enough = _for_target(slots, losses.nodes // slots, size, seen, policy.target)
    else:
        width = per_rack * size + (losses.nodes - slots * size) // racks
        enough = _for_target_on_wide_racks(racks, width, size, per_rack, seen, policy.target)
    # The target covers racks that are lost already: their slices have moved, and used their standbys.
    count = max(enough - losses.lost_slots, min(enough, 1)) + min(losses.recent_failures, enough)
    return min(count, int(slots * _MOST_HELD) + 1, slots - 1)


@lru_cache(4096)
def _for_target(slots: int, width: int, size: int, down_fraction: float, target: float) -> int:
    lost = lost_chance(np.array([down_fraction]), width, size)
    count = least_standbys(slots, lost, np.ones(1), target)
    return slots if count is None else count


@lru_cache(4096)
def _for_target_on_wide_racks(
    racks: int, width: int, size: int, slots: int, down_fraction: float, target: float
) -> int:
    """The slices of a rack share their stand-ins: once one has left, its healthy nodes mend all the others."""
    return int(odds_of_sum(slots_lost_odds(down_fraction, width, size, slots), racks).cumsum().searchsorted(target))


def next_standby(state: State, pool: Pool, preferred: Bools = NO_PREFERENCE) -> Standby | None:
    """Nodes that are free or only lent. `preferred` is indexed by rack."""
    topology = state.topology
    racks = topology.racks_under(pool.path)
    if pool.gpu_type not in topology.gpu_types or not racks:
        return None
    request, nodes = plain_request(state, pool.gpu_type, FOR_STANDBY | FOR_PLAN), np.empty(pool.nodes, np.int64)
    without_borrowers = Outlook(PREEMPTING, state.now, repairing=True)
    found = pick_standby(state.fleet, request, AS_IT_IS, without_borrowers, racks.start, racks.stop, preferred, nodes)
    return Standby(pool, nodes) if found else None
