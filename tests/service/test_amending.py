from dataclasses import replace

import grpc
import pytest
from support.pictures import snapshot
from support.users import access_file, token

from rackfit.cluster import Job, UnknownJobError
from rackfit.proto import scheduler_pb2 as pb
from rackfit.proto.scheduler_pb2_grpc import SchedulerStub
from rackfit.service import Client, ServerError

HEAD, WORKERS = {"name": "head", "pods": 1, "gpus": 1}, {"name": "workers", "pods": 3, "gpus": 4}
JOB = Job(id="ray", roles=[WORKERS, HEAD], grace_s=500)


def test_a_submitter_amends_its_job_and_a_restart_loses_nothing(serve, tmp_path):
    flags, as_ops = ("--access", access_file(tmp_path), "--state", tmp_path / "state"), {"token": token("ops")}
    ops = serve(snapshot("......"), *flags, client=as_ops)
    ops.place(Job(id="theirs", nodes=1, tenant="speech"))
    with Client(ops.address, token=token("vision")) as vision:
        had = vision.place(JOB).roles["workers"]
        beside = {"job": "theirs", "level": "rack"}
        others = [replace(JOB, **field) for field in ({"priority": 99}, {"tenant": "speech"}, {"beside": beside})]
        for forbidden in (Job(id="theirs", nodes=1), *others):
            with pytest.raises(ServerError) as caught:
                vision.amend(forbidden)
            assert caught.value.code == "PERMISSION_DENIED"
        with pytest.raises(UnknownJobError):
            vision.amend(Job(id="nobody", nodes=1))

        told = vision.amend(replace(JOB, roles=[WORKERS | {"gpus": 2}, HEAD]))
        assert (told.refused, told.never_fits, told.request.roles) == (True, True, JOB.roles)
        told = vision.amend(replace(JOB, roles=[WORKERS | {"pods": 2}, HEAD], grace_s=1e6), drop={"workers": [0]})
        assert (told.refused, told.roles["workers"], told.request.grace_s) == (False, had[1:], 600)
        (head,) = told.roles["head"]
        with pytest.raises(ServerError, match="only an operator"):
            vision.update_job("ray", abandon={"head": [0]})
        assert ops.update_job("ray", abandon={"head": [0]}, exclude=head).roles["head"] not in ([head], [""])

    command = pb.Command(amend_job={"job": {"id": "ray", "roles": [HEAD]}, "request_id": "once"})
    with grpc.insecure_channel(ops.address) as channel:
        metadata = [("authorization", f"Bearer {token('vision')}")]
        first, again = SchedulerStub(channel).Commands(iter([command, command]), metadata=metadata)
    assert first == again
    told, history = ops.job("ray"), ops.history("ray")
    assert (list(told.roles), told.notice.roles["workers"]) == (["head"], had)
    assert [one.detail for one in history if one.kind == "resized"] == ["from 4 to 3 pods", "from 3 to 1 pod"]

    ops.process.terminate()
    ops.process.wait()
    ops = serve(None, *flags, client=as_ops)
    assert (ops.job("ray").notice, ops.job("ray").roles, ops.history("ray")) == (told.notice, told.roles, history)
