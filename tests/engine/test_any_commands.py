from collections import Counter

from support.amend_story import AmendRoleStory, AmendSharingStory, AmendStory
from support.role_story import RoleStory
from support.story import Story
from support.thorough import either


def test_every_rule_holds_after_any_commands():
    seen = Counter()
    for seed in either([0, 1, 2], range(40)):
        seen += Story(seed).run(120)
    remedies = {"swap", "reclaim", "move", "preempt", "shrink", "degraded"}
    handovers = {"preempting", "notice", "kill", "set_aside", "vacated"}
    assert seen.keys() >= remedies | handovers | {"grown", "recovered", "queued"}, "the stories reach every case"


def test_every_rule_holds_while_plans_are_applied_amid_placements_and_faults():
    seen = Counter()
    for seed in either([177, 188], range(160, 190)):
        seen += Story(seed, plans=True).run(120)
    assert seen.keys() >= {"plan_started", "step_started", "done", "stale", "declined", "timed out", "plan_ended"}


def test_every_rule_holds_under_quotas():
    seen = Counter()
    for seed in either([300, 301], range(300, 325)):
        seen += Story(seed, plans=seed % 2 == 1, quotas=1).run(120)
    assert seen.keys() >= {"preempting", "preempt", "grown"}


def test_every_rule_holds_with_pooled_spares():
    seen = Counter()
    for seed in either([201, 202], range(200, 220)):
        seen += Story(seed, plans=True, pooled=True).run(120)
    assert seen.keys() >= {"move", "plan_ended"}


def test_every_rule_holds_with_roles_and_resources():
    seen = Counter()
    for seed in either([1, 3, 14, 17], range(20)):
        seen += RoleStory(seed, quotas=0).run(100)
    remedies = {f"{action} of pods" for action in ("swap", "reclaim", "move", "preempt", "shrink")} | {"degraded"}
    others = {"beside", "evicted for pods", "shrunk for pods", "grown by pods", "resized", "set_aside", "recovered"}
    assert seen.keys() >= remedies | others, "the stories reach every case"
    assert seen["missed"] <= 0.01 * seen["found"] and seen["found"] > 10


def test_every_rule_holds_with_roles_amid_plans_quotas_and_pools():
    seen = Counter()
    for seed in either([117, 119], range(116, 122)):
        seen += RoleStory(seed, plans=True, pooled=seed % 2 == 1, quotas=0.5).run(100)
    assert seen.keys() >= {"step_started", "evicted for pods", "move of pods"}


def test_every_rule_holds_as_jobs_are_amended_and_abandon_ranks():
    stories = [
        AmendStory(0, pooled=True),
        AmendStory(3, plans=True),
        AmendRoleStory(2),
        AmendRoleStory(8),
        AmendSharingStory(2),
    ]
    seen = sum((story.run(60) for story in stories), Counter())
    assert seen.keys() >= {"never", "later", "amended to more", "role added", "role removed", "dropped", "abandoned"}
