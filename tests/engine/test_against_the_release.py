import json
from pathlib import Path

from support import released


def test_free_room_is_used_as_in_the_first_release_and_victims_lose_no_more():
    recorded = json.loads(Path(__file__).with_name("answers-of-0.1.0.json").read_text())
    told = [released.summary(seed) for seed in released.SEEDS]
    for seed, (now, then) in enumerate(zip(told, recorded, strict=True)):
        assert (now["answers"], now["preemptions"]) == (then["answers"], then["preemptions"]), f"seed {seed}"
    assert sum(story["preemptions"] for story in told) > 300
    assert sum(story["loss"] for story in told) <= sum(story["loss"] for story in recorded)
