import math
from itertools import product
from random import Random

import pytest
from support.pictures import picture, place, racks
from support.plan_checker import check_plan

from rackfit.cluster import load_plan, save_plan
from rackfit.cluster.formats.snapshot_writer import snapshot_of
from rackfit.engine.api import answer_all_notices
from rackfit.solver import plan_spares, spare_risks

NODE_DAY = 4 * 86_400


def lost(width, size, down):
    return sum(math.comb(width, k) * down**k * (1 - down) ** (width - k) for k in range(width - size + 1, width + 1))


@pytest.mark.parametrize(("count", "whole", "standby"), [(16, 0.98, 2), (256, 0.75, 4), (3125, 0.03, 12)])
def test_the_calculator_gives_the_known_figures(count, whole, standby):
    risks = spare_risks(count, 0.0116)
    assert risks["per_rack"].whole_probability == pytest.approx((1 - lost(18, 16, 0.0116)) ** count)
    assert (round(risks["per_rack"].whole_probability, 2), risks["pooled"].standby) == (whole, standby)
    assert risks["per_rack"].dollars_a_year == count * 2 * 4 * 8760 * 11


def test_bursts_and_whole_rack_faults_need_more_standbys():
    assert spare_risks(256, [(0.0, 0.75), (0.0464, 0.25)])["pooled"].standby > 20
    assert spare_risks(256, 0.0116, rack_down_fraction=0.01)["pooled"].standby > 8
    assert spare_risks(256, 0.0116, nodes_per_rack=16)["pooled"].standby > 80
    assert spare_risks(4, 1.0)["pooled"].standby is None


def least_cost(rows, fields, target, down):
    """Every number of spares in each rack of the gang, and every set of other racks as standbys."""
    gang, others = [row for row in rows if "a" in row], [row for row in rows if "a" not in row and "x" not in row]
    best = math.inf
    for spares in product(*(range(row.count(".") + 1) for row in gang)):
        risk = sum(
            -math.log(1 - lost(4 + row.count("m") + kept, 4, down)) for row, kept in zip(gang, spares, strict=True)
        )
        for used in product([0, 1], repeat=len(others)):
            covered = sum(math.exp(-risk) * risk**k / math.factorial(k) for k in range(sum(used) + 1))
            moves = sum(
                4 * fields[row[0]]["restart_s"] for row, on in zip(others, used, strict=True) if on and row[0] != "."
            )
            if covered >= target:
                best = min(best, (sum(spares) + 4 * sum(used)) * NODE_DAY + moves)
    return best


@pytest.mark.parametrize("seed", range(30))
def test_the_pooling_plan_equals_brute_force(seed):
    random = Random(seed)
    rows = ["aaaa" + random.choice(["..", "..", "u.", "uu", "m."]) for _ in range(4)]
    rows += [random.choice([letter + "...", "...."]) for letter in "bcd"] + ["xxx..."]
    fields = {letter: {"movable": True, "restart_s": random.randint(1, 900)} for letter in "bcdm"}
    target, down = random.choice([0.9, 0.99, 0.999]), random.choice([0.01, 0.03])
    cluster = racks(*rows, jobs=fields | {"u": {"slice": 1}}).snapshot()
    plan, best = (
        plan_spares(cluster, target=target, down_fraction=down, work_limit=5),
        least_cost(rows, fields, target, down),
    )
    assert plan.reached == (best < math.inf)
    if plan.reached:
        assert plan.cost + plan.held_cost == best == pytest.approx(plan.bound)
        assert best <= plan.greedy_cost
    check_plan(snapshot_of(cluster), plan, figures=False)


def test_a_plan_keeps_standbys_inside_each_domain_and_is_applied_from_a_file(tmp_path):
    jobs = {"a": {"within": "block"}, "b": {"movable": True}}
    engine = racks("aaaa", "aaaa", "b...", "|", "....", "xxx.", jobs=jobs)
    save_plan(plan_spares(engine.snapshot(), target=0.99, down_fraction=0.01), tmp_path / "plan")
    engine.apply_plan(load_plan(tmp_path / "plan"))
    answer_all_notices(engine)
    place(engine, "y", 8, slice=1, min_nodes=1)
    assert picture(engine) == ["aaaa", "aaaa", "....", "yyyy", "xxxb"]
