"""Racks other than 18 nodes with one slice of 16."""

import pytest
from scipy.stats import binom

from rackfit.cluster import InputError, generate
from rackfit.sim import Scenario, simulate

RACKS = {
    "NVL36": (9, 8),
    "NVL144": (36, 32),
    "NVL144 in two": (36, 16),
    "NVL576": (144, 128),
    "NVL576 in eight": (144, 16),
}


@pytest.mark.parametrize(("width", "size"), RACKS.values(), ids=RACKS)
def test_a_gang_on_every_slot_outlasts_as_many_faults_as_a_rack_has_nodes_beside_it(write, width, size):
    cluster, per_rack = generate(2, nodes_per_rack=width, slice=size), min(width // size, 8)
    nodes, beside = 2 * per_rack * size, width - per_rack * size
    jobs = write(f"submit_s,duration_s,nodes\n0,36000,{nodes}", "jobs")

    def outcome(down):
        names = cluster.topology.racks[0].names[:down]
        faults = write("node,start_s,end_s\n" + "".join(f"{name},{i + 60},3600\n" for i, name in enumerate(names)))
        return simulate(cluster, Scenario(jobs=jobs, faults=faults, spares=f"per-rack:{beside}", swap_only=True))

    enough, too_many = outcome(beside), outcome(beside + 1)
    assert {action: times for action, times in enough.repairs.items() if times} == {"swap": beside}
    assert enough.gpu_hours["useful"] == too_many.gpu_hours["useful"] == pytest.approx(nodes * 4 * 10)
    assert enough.largest_degraded == 0 < too_many.largest_degraded


def test_a_generated_slice_must_fit_a_rack():
    with pytest.raises(InputError, match="slice must be .* 9, not 16"):
        generate(1, nodes_per_rack=9, slice=16)


def test_the_calculator_counts_several_slices_a_rack(rackfit):
    flags = ("spares", "--racks", 20, "--nodes-per-rack", 36, "--down-fraction", 0.03, "--slices-per-rack")
    risks, lost = rackfit(*flags, 2, "--json").json, binom.sf(4, 36, 0.03)
    assert risks["per_rack"]["whole_probability"] == pytest.approx((1 - lost) ** 20)
    assert risks["per_rack"]["held_back"] == pytest.approx(4 / 36)
    assert risks["pooled"]["standby"] == next(k for k in range(9) if binom.cdf(k, 20 + k // 2, lost) >= 0.9999)
    assert "slices_per_rack must be" in rackfit(*flags, 3, exits=2).stderr
