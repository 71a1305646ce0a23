import pytest
from support.pictures import snapshot
from support.users import access_file, token

from rackfit.cluster import Job, UnknownJobError
from rackfit.service import Client, ServerError


def test_a_submitter_gets_its_own_jobs_start_and_no_other_tenants_ids(serve, rackfit, tmp_path):
    ops = serve(snapshot("...."), "--access", access_file(tmp_path), client={"token": token("ops")})
    first = ops.place(Job(id="secret", nodes=4, tenant="speech"))
    with Client(ops.address, token=token("vision")) as vision:
        vision.place(Job(id="mine", nodes=1), queue=True)
        start = vision.expected_start("mine")
        assert (start.at, start.reason) == (None, "it waits for 1 job of unknown length")
        assert '"secret"' in ops.expected_start("mine").reason
        ops.update_job("secret", duration_s=7200)
        assert vision.expected_start("mine").at == first.started_at + 7200
        with pytest.raises(ServerError, match="another tenant"):
            vision.expected_start("secret")
        with pytest.raises(UnknownJobError):
            vision.expected_start("nobody")
    shown = rackfit("explain", f"grpc://{ops.address}", "mine", RACKFIT_TOKEN=token("vision")).stdout
    assert "It should start in " in shown and "secret" not in shown
