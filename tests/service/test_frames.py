import json
import struct
import zlib
from collections import Counter

import numpy as np
import pytest
from support.story import Story

from rackfit.cluster.summary import node_states
from rackfit.service.dashboard.frames import Frames
from rackfit.service.dashboard.recent import Recent


class Viewer:
    def see(self, frame):
        data = zlib.decompress(frame[4:])
        (length,) = struct.unpack_from("<I", data)
        self.head, arrays = json.loads(data[4 : 4 + length]), data[4 + length :]
        whole = self.head["kind"] == "snapshot"
        count = len(arrays) // (5 if whole else 9)
        *nodes, owners = np.frombuffer(arrays[: len(arrays) - count], "<i4").reshape(1 if whole else 2, count)
        states = np.frombuffer(arrays[len(arrays) - count :], np.uint8)
        if whole:
            self.owners, self.states, self.jobs = owners.copy(), states.copy(), {0: None}
        else:
            self.owners[nodes[0]], self.states[nodes[0]] = owners, states
        self.jobs |= {number: job_id for number, job_id, _ in self.head["jobs"]}


@pytest.mark.parametrize("seed", range(8))
def test_deltas_add_up_to_the_state(seed):
    story = Story(seed, plans=True, pooled=seed % 2 == 1).as_input()
    frames, viewer, state = Frames(story.engine.snapshot(), Recent(), live=False), Viewer(), story.state
    story.engine.view.listen(frames.hear)
    viewer.see(frames.snapshot())
    for _ in range(40):
        story.run(2)
        viewer.see(frames.delta(with_panels=True))
        assert viewer.states.tolist() == node_states(state).tolist()
        for node, owner in enumerate(viewer.owners.tolist()):
            there = state.jobs_on(state.topology.nodes_at(np.array([node])), leavers_too=True)
            assert viewer.jobs[owner] in ([record.id for record in there] or [None])
        assert +Counter(viewer.head["panels"]["jobs"]) == Counter(record.status for record in state.jobs.values())
        for job in state.jobs.values():
            assert json.loads(frames.search(job.id))["job"]["status"] == job.status
