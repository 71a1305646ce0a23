"""A sweep's answer in words, from runs whose results are made up."""

import pytest

from rackfit.sim import Scenario
from rackfit.sim.answers import answer_for, dollars_text
from rackfit.sim.comparisons import grouped, seeds_wanted
from rackfit.sim.plots import marks_for

# 10,000 GPUs, so that at $10 a point is $8.76M a year.
RESULTS = {
    "gpu_hours_useful": 240_000, "days_simulated": 1, "faults_a_day": 50, "implied_mtbf_s": 1e6, "largest_ettr": 0.9,
    "faults_replayed_node": 50, "faults_replayed_rack": 0, "faults_replayed_switch": 0,
}  # fmt: skip
CLEAR = {"none": [0.53, 0.94, 0.75], "pooled": [0.52, 0.93, 0.74], "per-rack:2": [0.50, 0.90, 0.70]}


def runs(values, **changes):
    return [
        vars(Scenario(spares=spares, seed=seed)) | RESULTS | {"value": value} | changes
        for spares, by_seed in values.items()
        for seed, value in enumerate(by_seed)
    ]


def answer(rows, against=None):
    (policies,) = grouped(rows).values()
    return answer_for(policies, against, 10)


def test_a_lead_that_holds_on_each_seed_is_conclusive_though_the_seeds_differ_far_more():
    found = answer(runs(CLEAR))
    assert (found.best, found.conclusive) == ("none", True)
    assert found.sentences[:3] == [
        '"none" gives the most value: 74.00% of all GPU-hours.',
        'It leads "pooled" by 1.00 ± 0.00 points: $8.76M a year (from $8.76M to $8.76M).',
        'It leads "per-rack:2" by 4.00 ± 2.48 points: $35M a year (from $13.3M to $56.8M).',  # t = 4.303
    ]


@pytest.mark.parametrize(
    ("rows", "why"),
    [
        (runs(CLEAR | {"pooled": [0.55, 0.91, 0.74]}), '3 seeds can\'t tell it from "pooled".'),
        (runs({"none": [0.9], "pooled": [0.5]}), "with 1 shared seed"),
        (runs({"none": [0.9, 0.9], "pooled": [0.5, 0.5]}), "every seed gave the same"),
        (runs({"none": [0.9, 0.5], "pooled": [0.9, 0.5]}), "all gave the same value in every run"),
        (runs(CLEAR, faults_replayed_node=9), "all seeds together had 27 node faults"),
        (runs(CLEAR, faults_replayed_node=18, faults="own.csv"), "all seeds together had 18 node faults"),
        (runs(CLEAR, rack_mtbf_s=1e9), "all seeds together had 0 rack faults"),
        (runs(CLEAR, faults_a_day=0, implied_mtbf_s=None), "no faults were replayed"),
    ],
)
def test_it_says_why_it_is_inconclusive(rows, why):
    found = answer(rows)
    assert not found.conclusive and found.sentences[0].startswith("Inconclusive: ") and why in found.sentences[0]


def test_it_names_a_policy_that_is_better_for_the_largest_jobs():
    rows = [row | {"largest_ettr": 0.95} if row["spares"] == "pooled" else row for row in runs(CLEAR)]
    assert answer(rows).sentences[-1].endswith('is 90.00%. They do best under "pooled", by 5.00 ± 0.00 points.')


def test_with_one_policy_the_settings_are_compared():
    rows = runs({"none": CLEAR["none"]}, repair_s=3600.0) + runs({"none": CLEAR["per-rack:2"]}, repair_s=86400.0)
    assert answer(rows).sentences[1].startswith('It leads "repair_s: 86,400" by 4.00')


def test_each_setting_that_is_compared_needs_enough_faults():
    rows = runs({"none": CLEAR["none"]}, mtbf_s=1e6) + runs(
        {"none": CLEAR["pooled"]}, mtbf_s=1e9, faults_replayed_node=1
    )
    assert answer(rows).sentences[0].startswith("Inconclusive: all seeds together had 3 node faults")


def test_the_highest_value_is_not_given_to_one_of_several_that_tie():
    assert '"pooled" gave the same in every run.' in answer(runs({"none": [0.9], "pooled": [0.9]})).sentences


def test_seeds_grow_as_the_square_of_the_interval_and_at_most_double():
    assert [seeds_wanted(*case, 0.5) for case in [(2, 0.1), (10, 0.5), (10, 0.6), (10, 5)]] == [5, 10, 15, 20]


def test_dollars_have_three_figures():
    assert list(map(dollars_text, [0, -12.34, 999_600, -1_070_752_320])) == ["$0", "−$12", "$1M", "−$1.07B"]


def test_each_policy_has_its_own_mark():
    assert len({tuple(mark.values()) for mark in marks_for(map(str, range(77))).values()}) == 77
