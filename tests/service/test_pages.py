"""The pages of ListJobs and ListNodes."""

import grpc
import pytest
from support.pictures import snapshot

from rackfit.cluster import InputError, Job, Nodes
from rackfit.proto import scheduler_pb2 as pb
from rackfit.proto.scheduler_pb2_grpc import SchedulerStub


@pytest.fixture
def served(serve):
    client = serve(snapshot("abcd", "ef..", "....", jobs={job: {"tenant": "t"} for job in "acdf"}))
    with grpc.insecure_channel(client.address) as channel:
        yield client, SchedulerStub(channel)


def test_an_empty_hostlist_filters_nothing(served):
    assert (len(served[0].jobs(nodes="")), len(served[0].nodes(""))) == (6, 12)


def test_the_client_names_a_field_of_the_wrong_type(served):
    with pytest.raises(InputError, match='UpdateJob: movable can\'t be "no"'):
        served[0].update_job("a", movable="no")


def test_filtered_jobs_come_in_pages(served):
    first = served[1].ListJobs(pb.ListJobsRequest(page_size=3, tenant="t"))
    last = served[1].ListJobs(pb.ListJobsRequest(page_size=3, tenant="t", page_token=first.next_page_token))
    assert ([job.id for job in first.jobs], [job.id for job in last.jobs]) == (["a", "c", "d"], ["f"])
    assert not last.next_page_token


@pytest.mark.parametrize(
    ("removed", "following"), [((), "r1n2"), ("r1n1", "r1n2"), ("r0n[0-3]", "r1n2"), ("r1n[0-3]", "r2n0")]
)
def test_the_next_page_of_nodes_follows_on_whatever_has_changed(served, removed, following):
    client, stub = served
    first = stub.ListNodes(pb.ListNodesRequest(page_size=6))
    assert first.nodes[-1].name == "r1n1"
    client.update_nodes([Nodes(names="early", path=["a0", "early"])], remove=removed)
    last = stub.ListNodes(pb.ListNodesRequest(page_token=first.next_page_token))
    assert (last.nodes[0].name, last.nodes[-1].name, last.next_page_token) == (following, "r2n3", "")


@pytest.mark.parametrize(
    "token", ["5", "[[],5]", '[["b0",""],"x"]', f'[["{"9" * 5000}"],"x"]'], ids=lambda token: token[:20]
)
def test_a_token_from_elsewhere_is_refused(served, token):
    with pytest.raises(grpc.RpcError, match="did not come from ListNodes"):
        served[1].ListNodes(pb.ListNodesRequest(page_token=token))


def test_pages_of_nodes_with_many_labels_suit_a_client_with_default_limits(served):
    client, stub = served
    labels = {f"label{number}": "x" * 200 for number in range(250)}
    client.update_nodes([Nodes(names="m[0-199]", path=["b0", "m"], labels=labels)])
    assert 0 < len(stub.ListNodes(pb.ListNodesRequest()).nodes) < 200
    assert [node.name for node in client.nodes()][:201] == [*(f"m{number}" for number in range(200)), "r0n0"]


def test_a_request_that_is_very_long_is_left_out(serve):
    client = serve({"nodes": [{"names": f"{'n' * 200}{rack}x[0-1]", "path": ["b", f"r{rack}"]} for rack in range(400)]})
    exclude = [f"{'n' * 200}{rack}x0" for rack in range(400)]
    assert client.place(Job(id="short", nodes=1, exclude=exclude[:100])).request.exclude
    assert client.place(Job(id="long", nodes=1, exclude=exclude)).request is None
