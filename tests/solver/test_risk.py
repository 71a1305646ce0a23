"""The calculator: faults of switches, and what it makes of a small trace."""

import itertools
import math

import numpy as np
import pytest
from scipy.stats import binom

from rackfit.cluster import InputError
from rackfit.sim.bursts import DownLevels, sample_of
from rackfit.sim.fault_model import Distribution, Rates, drawn
from rackfit.sim.fault_traces import DAY_S, FaultTrace, Outage
from rackfit.solver import spare_risks

SPAN_S = 349 * DAY_S
RATES = Rates(mtbf_s=85.2 * DAY_S, repair_s=DAY_S)  # 1.16% down


def trace(servers, seed, burst=(), lives="exponential", repairs="exponential", span_s=SPAN_S):
    events = drawn(servers, RATES, Distribution.parse("", lives), Distribution.parse("", repairs), span_s, [seed])
    outages = [Outage(max(start, 0), min(end, span_s), f"s{i}") for start, end, i in [*events, *burst]]
    return sample_of(FaultTrace(sorted(outages), servers, None, False))


def pool(levels):
    return spare_risks(1389, levels)["pooled"].standby


def pool_and_interval(sample):
    levels = DownLevels(sample, 1)
    others = sorted(map(pool, levels.resampled(40)))
    return pool(levels.as_seen()), others[0], others[-1]


def test_independent_faults_give_the_same_pool_from_400_servers_as_from_25_000():
    large = pool(DownLevels(trace(25_000, 0, span_s=60 * DAY_S), 1).as_seen())
    assert large == pool(RATES.down_fraction) == 8
    for seed in range(5):
        _, least, most = pool_and_interval(trace(400, seed))
        assert least <= large <= most <= least + 2


@pytest.mark.parametrize(("lives", "repairs"), [("exponential", "lognormal:2"), ("weibull:0.3", "exponential")])
def test_long_repairs_and_servers_that_fail_again_and_again_are_no_bursts(lives, repairs):
    assert not any(trace(400, seed, lives=lives, repairs=repairs).in_burst.any() for seed in range(10))


@pytest.mark.parametrize("spread_s", [0, 3600, DAY_S])
def test_a_planted_burst_is_found_and_its_pool_is_within_the_interval(spread_s):
    start_s = 100 * DAY_S
    sample = trace(400, 1, [(start_s + spread_s * i / 24, start_s + 3 * DAY_S, i) for i in range(24)])
    assert sample.in_burst.sum() == pytest.approx(24, abs=5)
    truth = pool([(0.0116, 346), (0.0116 + 24 / 400, 3)])
    found, least, most = pool_and_interval(sample)
    assert 50 < least < truth < most and found == pytest.approx(truth, rel=0.4)


def test_a_burst_too_brief_to_stand_out_in_the_number_down_is_found():
    assert trace(400, 2, [(1e7 + i, 1e7 + 600, i) for i in range(6)]).in_burst.sum() == 6


def test_switch_faults_agree_with_a_count_of_every_case():
    node_down, switch_down = 0.05, 0.02
    options = {"nodes_per_rack": 1, "slice": 1, "switch_down_fraction": switch_down}
    risk = spare_risks(3, node_down, racks_per_switch=2, target=0.99, **options)["pooled"]

    def whole(racks):
        odds, switches = 0.0, math.ceil(racks / 2)
        for down in itertools.product((0, 1), repeat=racks + switches):
            if sum(not down[rack] and not down[racks + rack // 2] for rack in range(racks)) >= 3:
                chances = [node_down] * racks + [switch_down] * switches
                odds += math.prod(p if is_down else 1 - p for p, is_down in zip(chances, down, strict=True))
        return odds

    assert whole(2 + risk.standby) < 0.99 <= risk.whole_probability == pytest.approx(whole(3 + risk.standby))
    with pytest.raises(InputError, match="need racks_per_switch"):
        spare_risks(3, node_down, **options)


@pytest.mark.parametrize(("rack_down", "switch_down"), [(0, 0), (0.03, 0.02)])
def test_racks_of_several_slices_agree_with_a_sum_over_each_rack(rack_down, switch_down):
    """5 racks of 7 nodes with 3 slices of 2, and 2 racks to a switch."""
    levels = [(0.1, 0.9), (0.3, 0.1)]

    def lost_of(slots, level):
        """By the number lost, its chance."""
        total = [1.0]
        for in_switch in (min(slots - first, 6) for first in range(0, slots, 6)):
            under = [1.0]
            for here in (min(in_switch - first, 3) for first in range(0, in_switch, 3)):
                lost = [max(here - (7 - down) // 2, 0) for down in range(8)]
                rack = (1 - rack_down) * np.bincount(lost, binom.pmf(range(8), 7, level))
                under = np.convolve(under, rack + rack_down * np.eye(here + 1)[-1])
            total = np.convolve(total, (1 - switch_down) * under + switch_down * np.eye(in_switch + 1)[-1])
        return total

    def whole(standbys):
        return sum(weight * lost_of(15 + standbys, level)[: standbys + 1].sum() for level, weight in levels)

    risks = spare_risks(
        5, levels, nodes_per_rack=7, slice=2, slices_per_rack=3, rack_down_fraction=rack_down,
        switch_down_fraction=switch_down, racks_per_switch=2,
    )  # fmt: skip
    standby = next(k for k in range(99) if whole(k) >= 0.9999)
    assert (risks["pooled"].standby, risks["pooled"].whole_probability) == (standby, pytest.approx(whole(standby)))
    assert risks["per_rack"].whole_probability == pytest.approx(whole(0))
    assert spare_risks(5, 1.0, nodes_per_rack=7, slice=2, slices_per_rack=3)["pooled"].standby is None
