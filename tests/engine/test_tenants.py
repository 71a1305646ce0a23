import pytest
from support.pictures import obey, picture, place, racks
from support.sharing import settle

from rackfit.cluster import InputError, Job, Role
from rackfit.solver import defrag


def quotas(**gpus):
    return {name: {"quota_gpus": quota} for name, quota in gpus.items()}


def settled(engine):
    settle(engine, engine.view.state, most_notices=10)
    return picture(engine)


def test_three_jobs_do_not_evict_one_another_for_ever():
    engine = racks("...", tenants=quotas(red=8, blue=8))
    for job_id, nodes, priority, tenant in (("x", 2, 1, "red"), ("b", 2, 0, "blue"), ("y", 3, 2, "red")):
        place(engine, job_id, nodes, priority=priority, tenant=tenant, queue=True)
    assert settled(engine) == ["bb."]


def test_an_elastic_job_does_not_grow_and_shrink_for_ever():
    jobs = {"t": {"tenant": "red", "priority": 1}, "r": {"tenant": "red"}}
    engine = racks("trr", jobs=jobs, tenants=quotas(red=12, blue=4))
    place(engine, "e", 3, slice=1, min_nodes=1, tenant="blue", priority=1, queue=True)
    assert settled(engine) == ["tee"]
    assert engine.job("r").status == "queued"


def test_a_quota_is_taken_back_from_the_excess_and_not_from_a_cheaper_job():
    jobs = {"s": {"tenant": "safe"}, "e": {"tenant": "batch", "priority": 5}}
    engine = racks("seeee.", jobs=jobs, tenants=quotas(mine=12, batch=0, safe=8))
    assert place(engine, "x", 2, tenant="mine", priority=5).preempts == ("e",)
    assert engine.job("s").notice is None


def test_a_queued_job_wakes_when_another_tenant_goes_over():
    engine = racks("aabb", jobs={job: {"tenant": "red"} for job in "ab"}, tenants=quotas(red=16, blue=8))
    assert place(engine, "x", 2, tenant="blue", queue=True).status == "queued"
    engine.update_settings(tenants=quotas(red=8))
    assert settled(engine) == ["aaxx"]


@pytest.mark.parametrize("queue", [False, True])
def test_a_guarantee_goes_to_siblings_first_and_can_be_taken_back_from_them(queue):
    tenants = quotas(org=16, other=16) | {team: {"parent": "org", "quota_gpus": 8} for team in ("red", "blue")}
    engine = racks("aabb", jobs={job: {"tenant": "red"} for job in "ab"}, tenants=tenants)
    assert place(engine, "o", 2, tenant="other").status == "unplaced"
    assert place(engine, "x", 2, tenant="blue", queue=queue, dry_run=True).preempts == ("b",)
    assert place(engine, "o", 2, tenant="other").status == "unplaced"
    assert place(engine, "x", 2, tenant="blue", queue=queue).preempts == ("b",)


def test_a_head_that_is_over_quota_starts_in_the_end():
    engine = racks("abcd", jobs={job: {"tenant": "red"} for job in "abcd"}, tenants=quotas(red=0, blue=0))
    place(engine, "x", 4, tenant="blue", queue=True)
    for job_id in "abcd":
        place(engine, f"next-{job_id}", 1, tenant="red", queue=True)
        engine.release(job_id)
    assert settled(engine) == ["xxxx"]


def test_a_gang_gets_its_nodes_back_after_a_long_outage():
    engine = racks("ggg")
    place(engine, "s", 1, queue=True)
    engine.report_nodes(down="r0n1")
    engine.advance(1200)
    assert settled(engine) == ["s!."]
    engine.report_nodes(up="r0n1")
    assert settled(engine) == ["ggg"]


def test_a_job_that_cannot_be_preempted_starts_only_within_its_quota():
    engine = racks("....", tenants=quotas(red=8))
    assert place(engine, "a", 2, tenant="red", preemptible=False).status == "placed"
    assert "quota" in place(engine, "b", 1, tenant="red", preemptible=False, queue=True).reason
    assert place(engine, "c", 1, tenant="red").status == "placed"
    with pytest.raises(InputError, match="not within the quota"):
        engine.update_job("c", preemptible=False)
    engine.release_batch(["a"])
    assert engine.job("b").status == "placed"


def test_an_exclusive_job_is_charged_for_the_rack_that_it_shuts():
    engine = racks("....", "....", tenants={"red": {"limit_gpus": 16}})
    place(engine, "a", 1, tenant="red", exclusive=True)
    assert [tenant.gpus for tenant in engine.tenants()] == [16]
    assert "limit" in place(engine, "b", 1, tenant="red").reason


def test_a_limit_binds_all_the_tenants_under_it_and_an_elastic_job_stops_there():
    engine = racks("....", "....", tenants={"org": {"limit_gpus": 20}} | {t: {"parent": "org"} for t in ("r", "b")})
    place(engine, "a", 2, tenant="r")
    assert len(place(engine, "e", 6, slice=1, min_nodes=1, tenant="b").slices) == 3
    assert place(engine, "x", 1, tenant="r", queue=True).status == "queued"
    assert place(engine, "y", 3, slice=1, queue=True).status == "placed", "no room is kept for a job at its limit"
    engine.release("a")
    assert "".join(sorted("".join(picture(engine)))) == "eeeexyyy"


def test_a_plan_does_not_start_a_job_past_its_limit():
    engine = racks("a...", "b...", jobs={"a": {"movable": True}}, tenants={"red": {"limit_gpus": 16}})
    place(engine, "x", 4, slice=4, tenant="red", queue=True)
    engine.apply_plan(defrag(engine.snapshot(), jobs=[Job(id="x")], time_limit_s=0))
    engine.update_settings(tenants={"red": {"limit_gpus": 12}})
    assert "...." in settled(engine)
    assert engine.job("x").status == "queued"


def test_a_quota_by_type_guarantees_only_that_type():
    nodes = [{"names": f"{kind}[0-1]", "path": ["b", kind], "gpu_type": kind} for kind in ("gb", "h")]
    engine = racks(nodes=nodes, tenants=quotas(red={"gb": 8}, blue=0))
    for kind in ("gb", "h"):
        place(engine, f"on-{kind}", 2, tenant="blue", gpu_type=kind)
    assert place(engine, "x", 2, tenant="red", gpu_type="h").status == "unplaced"
    assert place(engine, "y", 2, tenant="red", gpu_type="gb").preempts == ("on-gb",)


def test_the_choice_of_victims_counts_the_wait_for_their_grace():
    jobs = {"a": {"grace_s": 3600, "restart_s": 10}, "b": {"grace_s": 5, "restart_s": 100}}
    assert place(racks("aaaa", "bbbb", jobs=jobs), "x", 4, priority=1).preempts == ("b",)


def test_the_tenant_that_has_used_less_goes_first():
    engine = racks("aaaa", jobs={"a": {"tenant": "red"}}, fair_share={"half_life_s": 3600})
    for job_id, tenant in (("r", "red"), ("b", "blue")):
        place(engine, job_id, 4, tenant=tenant, queue=True)
    engine.advance(600)
    engine.release("a")
    assert picture(engine) == ["bbbb"]


def test_extra_slices_yield_to_a_tenant_that_has_used_less():
    engine = racks("....", fair_share={"half_life_s": 3600})
    place(engine, "e", 4, slice=1, min_nodes=1, tenant="red")
    engine.advance(600)
    assert place(engine, "r", 2, tenant="red").status == "unplaced"
    assert place(engine, "b", 2, tenant="blue").shrinks == ("e",)
    obey(engine, "e")
    assert sorted(picture(engine)[0]) == list("bbee")


@pytest.mark.parametrize(
    ("tenants", "cause"),
    [
        ({"org": {"parent": "red"}}, "go round in a cycle"),
        ({"blue": {"parent": "org", "quota_gpus": 12}}, "guaranteed 20 GPUs, which is more than its own 16"),
        ({"red": {"parent": "org", "quota_gpus": 20}}, "guaranteed 20 GPUs, which is more than its own 16"),
        ({"org": {"quota_gpus": 4}}, "guaranteed 8 GPUs, which is more than its own 4"),
        ({"org": {"quota_gpus": {"x": 16}}}, "must be too"),
        ({"blue": {"parent": "orh"}}, "there is no tenant .orh..*.org."),
        ({"blue": {"quota_gpus": 8, "limit_gpus": 4}}, "under its quota"),
        ({"blue": {"weight": 0}}, "weight must be"),
    ],
)
def test_a_bad_change_of_tenants_names_its_cause_and_changes_nothing(tenants, cause):
    engine = racks("....", tenants=quotas(org=16) | {"red": {"parent": "org", "quota_gpus": 8}})
    before = engine.revision, engine.tenants()
    with pytest.raises(InputError, match=cause):
        engine.update_settings(tenants=tenants, timing={"min_run_s": 5})
    assert (engine.revision, engine.tenants()) == before


def test_a_tenant_that_is_added_takes_its_quota_out_of_its_parents():
    tenants = quotas(org=16) | {"red": {"parent": "org", "quota_gpus": 8}}
    engine = racks("aabb", jobs={"a": {"tenant": "red"}, "b": {"tenant": "org"}}, tenants=tenants)
    engine.update_settings(tenants={"blue": {"parent": "org", "quota_gpus": 8}, "idle": {"weight": 1}})
    assert place(engine, "x", 2, tenant="blue").preempts == ("b",)
    assert [tenant.name for tenant in engine.tenants()] == ["idle", "org", "blue", "red"]


def test_a_job_with_roles_is_repaired_by_priority_where_an_excess_elsewhere_is_of_no_use():
    engine = racks("..ss", "|", "e", jobs={"e": {"tenant": "batch"}}, tenants=quotas(batch=0))
    role = Role(name="worker", pods=2, gpus=4, within="rack")
    engine.place(Job(id="x", roles=[role], priority=1))
    assert [one.action for one in engine.report_nodes(down="r0n0")] == ["preempt"]
    assert engine.job("x").roles == {"worker": ["r0n2", "r0n1"]}


def test_a_job_that_cannot_grow_is_told_whether_room_or_its_tenant_binds():
    engine = racks("....", tenants={"t": {"limit_gpus": 8}})
    capped = engine.place(Job(id="a", nodes=3, min_nodes=1, slice=1, tenant="t"))
    assert capped.reason == "it runs on 2 of 3 nodes, and grows when its tenant may take more GPUs"
    engine.place(Job(id="b", nodes=2))
    engine.update_settings(tenants={"t": {"limit_gpus": 64}})
    assert engine.job("a").reason == "it runs on 2 of 3 nodes, and grows when there is room"
    grown = Job(id="a", nodes=3, slice=1, tenant="t")
    assert engine.amend(grown).reason == "not amended: there is no free room for 1 more node"
