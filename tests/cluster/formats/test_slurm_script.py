"""What a script is made of. tests/e2e runs scripts against Slurm."""

import pytest

from rackfit.cluster import InputError, Plan, Step, generate
from rackfit.cluster.formats.slurm_script import plan_script


def script(job, *slices, **more):
    return plan_script(Plan(steps=[Step(job=job, cost=1, before=["a2"], slices=slices, **more)]), None, pytest.fail)


@pytest.mark.parametrize(
    ("job", "node"), [("1; reboot", "a1"), ("--all", "a1"), ("1", "$(reboot)"), ("1", "/etc/hosts"), ("7+1", "a1")]
)
def test_a_script_takes_only_names_that_slurm_can_requeue(job, node):
    with pytest.raises(InputError, match=r"step 0: .*Slurm"):
        script(job, node)


def test_only_a_job_with_whole_nodes_waits_to_have_them_to_itself():
    assert script("7_3", "a[3-4]").endswith("\nmove 7_3 'a[3-4]' whole\n")
    assert script("7_3", "a3", gpu_indices=[[0]]).endswith("\nmove 7_3 a3 shared\n")


def test_without_the_cluster_a_step_across_racks_makes_the_script_look_for_blocks():
    assert "Slurm has blocks" in script("7", "a1", "b1")
    assert "Slurm has blocks" not in script("7", "a[3-4]")


@pytest.mark.parametrize(
    ("slices", "more", "advice"),
    [
        (["a3"], {"exchange": 1}, "Plan without --exchanges"),
        ([], {}, "it evicts job 7.*--keep 7"),
        (["a3,a3"], {"gpu_indices": [[0], [1]]}, "has roles.*--keep 7"),
    ],
)
def test_a_step_that_slurm_cannot_take_is_refused_with_what_to_do(slices, more, advice):
    with pytest.raises(InputError, match=f"step 0: .*{advice}"):
        script("7", *slices, **more)


def test_racks_are_drained_as_soon_as_no_step_enters_them():
    places = [("7", "r1n00", "r0n01"), ("8", "r0n00", "r1n00")]
    steps = [Step(job=job, cost=1, before=[before], slices=[after]) for job, before, after in places]
    plan = Plan(steps=steps, empties=[("b0", "r0")])
    assert plan_script(plan, generate(2).topology, pytest.fail).splitlines()[-7::3] == [
        "move 7 r0n01 whole",
        "scontrol update 'NodeName=r0n[00-17]' State=DRAIN 'Reason=emptied by rackfit'",
        "move 8 r1n00 whole",
    ]
    with pytest.raises(InputError, match="Give --cluster"):
        plan_script(plan, None, pytest.fail)
