"""`rackfit history`."""

from rackfit.cli import output
from rackfit.cli.source import Source
from rackfit.cluster.errors import UnknownJobError, quote
from rackfit.cluster.reservations import worded
from rackfit.service import Milestone
from rackfit.service.milestones import beginning


def _milestones(source: Source, job_id: str) -> list[Milestone]:
    if source.is_server:
        with source.client() as client:
            return client.history(job_id)
    for record in source.read().records:
        if record.id == job_id:
            output.note("a snapshot says only when a job was submitted and last started. A server keeps the rest.")
            return beginning(record)
    raise UnknownJobError(f"there is no job {quote(job_id)}")


def _detail(one: Milestone) -> str:
    if not one.by:
        return one.detail
    return f"{one.detail}, for {one.by}" + (f" of tenant {one.by_tenant}" if one.by_tenant else "")


def run(source: Source, job_id: str, as_json: bool) -> None:
    milestones = _milestones(source, job_id)
    if as_json:
        output.print_json({"id": job_id, "history": [one._asdict() for one in milestones]})
        return
    several = len({one.tenant for one in milestones}) > 1
    rows = ((worded(one.at), one.kind, one.tenant if several else "", _detail(one)) for one in milestones)
    output.print_table(("when", "what", "tenant", ""), rows)
