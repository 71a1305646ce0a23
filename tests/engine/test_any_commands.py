from collections import Counter

from support.story import Story


def test_every_rule_holds_after_any_commands():
    seen = Counter()
    for seed in range(40):
        seen += Story(seed).run(120)
    remedies = {"swap", "reclaim", "move", "preempt", "shrink", "degraded"}
    handovers = {"preempting", "notice", "kill", "set_aside", "vacated"}
    assert seen.keys() >= remedies | handovers | {"grown", "recovered", "queued"}, "the stories reach every case"
