import json
import struct
import zlib
from collections import Counter
from typing import get_args

import numpy as np
import pytest
from support.amend_story import AmendRoleStory
from support.sharing import SharingStory
from support.step_story import StepRoleStory, StepStory
from support.story import Story

from rackfit.cluster.kernel.census import NODE_STATES
from rackfit.cluster.summary import node_states, room_figures, summary
from rackfit.service.dashboard.answers import answer
from rackfit.service.dashboard.frames import SEVERAL_JOBS, Frames
from rackfit.service.dashboard.mirror import Mirror
from rackfit.service.dashboard.orders import Origin, Question, Subject
from rackfit.service.dashboard.recent import Recent


class Viewer:
    def see(self, frame):
        data = zlib.decompress(frame)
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


def every_row(mirror, about, **more):
    rows = []
    while (page := json.loads(answer(mirror, Question(about, len(rows), **more))))["total"] > len(rows):
        rows += page["rows"]
    return rows


@pytest.mark.parametrize(
    ("kind", "seed"),
    [(Story, 0), (Story, 1), (StepStory, 2), (StepRoleStory, 3), (SharingStory, 12), (AmendRoleStory, 1)],
)
def test_deltas_add_up_to_the_state_and_every_question_has_its_answer(kind, seed):
    story = kind(seed, plans=True, pooled=seed % 2 == 1).as_input()
    mirror, viewer, state = Mirror(story.engine.snapshot(), (), Recent(), Origin.FILE), Viewer(), story.state
    frames = Frames(mirror)
    story.engine.view.listen(mirror.hear)
    viewer.see(frames.snapshot())
    for _ in range(40):
        story.run(2)
        mirror.set_time(state.now)
        viewer.see(frames.delta(with_overview=True))
        assert (viewer.states % SEVERAL_JOBS).tolist() == node_states(state).tolist()
        for node, owner in enumerate(viewer.owners.tolist()):
            there = state.jobs_on(state.topology.nodes_at(np.array([node])), leavers_too=True)
            assert viewer.jobs[owner] in ([record.id for record in there] or [None])
            assert (viewer.states[node] >= SEVERAL_JOBS) == (len(there) > 1)
        overview, status = viewer.head["overview"], summary(state)
        assert Counter(overview["nodes"]) == Counter(NODE_STATES[one] for one in node_states(state))
        assert 0 <= overview["fragmentation"] == room_figures(state).fragmentation <= 1
        assert all(overview[name] == status[name] for name in ("jobs", "slots", "standbys", "drained_nodes"))
        assert [row["id"] for row in every_row(mirror, "queue")] == [one.id for one in story.engine.view.queue()]
        assert len(every_row(mirror, "queue")) == status["jobs"].get("queued", 0)
        unhealthy = story.engine.nodes(unhealthy=True)
        assert sorted(row["name"] for row in every_row(mirror, "unhealthy")) == sorted(one.name for one in unhealthy)
        for job in state.jobs.values():
            assert json.loads(answer(mirror, Question("job", name=job.id)))["status"] == job.status
        for name in (*state.topology.all_names()[::5], *state.reservations, "none such"):
            assert all(answer(mirror, Question(about, name=name)) for about in ("node", "reservation", "search"))
        assert all(answer(mirror, Question(about, 10**30)) for about in get_args(Subject))
