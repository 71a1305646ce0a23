"""What a script is made of. tests/e2e runs scripts against Slurm."""

import pytest

from rackfit.cluster import InputError, Plan, Step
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
