from random import Random

from support.story import Story

from rackfit.cluster import Job
from rackfit.cluster.room import NOBODY
from rackfit.heuristics.ask import ask_of, rooms_of
from rackfit.heuristics.place import _many_slices, place


def test_slices_that_fit_in_one_rack_go_where_the_search_by_levels_would_put_them():
    compared = 0
    for seed in range(20):
        story, random = Story(seed), Random(seed)
        story.run(6)
        spec = story.state.specs.of(Job(id="j", nodes=random.randint(2, 4), slice=1))
        for room in rooms_of(story.state, spec, NOBODY):
            if (slow := _many_slices(room, ask := ask_of(spec, spec.nodes))) is not None:
                assert place(room, ask).nodes.tolist() == slow.tolist()
                compared += 1
    assert compared > 10
