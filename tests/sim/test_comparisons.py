import pytest
from scipy.stats import ttest_rel

from rackfit.cluster import InputError
from rackfit.sim import Scenario, compare

VALUES = {"none": [0.50, 0.90, 0.70], "pooled": [0.52, 0.91, 0.73], "per-rack:2": [0.40, 0.81]}


def rows(values=VALUES, **settings):
    return [
        vars(Scenario(spares=spares, seed=seed, **settings)) | {"value": value}
        for spares, by_seed in values.items()
        for seed, value in enumerate(by_seed)
    ]


def test_differences_are_paired_by_seed_within_each_case():
    none, per_rack, *other_case = compare(rows() + rows({"none": [1], "pooled": [0]}, load=2))
    low, high = ttest_rel(VALUES["none"], VALUES["pooled"]).confidence_interval()
    assert (none.policy, none.against, none.case) == ("none", "pooled", {"jobs": "mixed", "load": 1.2})
    assert (none.mean - none.half_width, none.mean + none.half_width) == pytest.approx((low, high))
    assert (per_rack.seeds, per_rack.mean) == (2, pytest.approx(-0.11))
    assert [(one.against, one.mean) for one in other_case] == [("none", -1)]


def test_the_policy_to_compare_against_can_be_named():
    assert compare(rows(), against="none")[0].mean == pytest.approx(0.02)
    with pytest.raises(InputError, match='no run has the policy "auto". They are none; pooled; per-rack:2'):
        compare(rows(), against="auto")


def test_notes_may_be_left_out_of_its_name_unless_that_leaves_a_choice():
    plain, own, unlent = rows(defrag=False), rows(defrag=False, policy="slurm-like"), rows(lending=False)
    assert compare(own + plain, against="none")[0].against == "none, no defrag"
    with pytest.raises(InputError, match='"none" could be "none, no defrag" or "none, no lending"'):
        compare(plain + unlent, against="none")
