"""Taking the ids of other tenants' jobs out of what a submitter is sent.

This covers the fields that hold ids. A reason is worded for its reader in the first place: see `reasons_for`.
"""

from collections.abc import MutableSequence

from google.protobuf.message import Message

from rackfit.proto import scheduler_pb2 as pb
from rackfit.service.keeper import Term
from rackfit.service.milestones import Milestone


def own_milestones(milestones: list[Milestone], tenant: str | None) -> list[Milestone]:
    """Jobs of several tenants may have had one id. With no tenant, nothing is hidden."""
    own = (one for one in milestones if tenant in (None, one.tenant))
    return [one if tenant in (None, one.by_tenant) else one._replace(by="", by_tenant=None) for one in own]


class Privacy:
    """It needs no lock. An id whose owner is no longer known is hidden too."""

    def __init__(self, term: Term, tenant: str | None) -> None:
        """With no tenant, nothing is hidden."""
        self._state, self._history, self._tenant = term.engine.view.state, term.history, tenant

    def hide(self, kind: type[Message], encoded: bytes) -> bytes:
        """It works on bytes, as an event is encoded once for all watchers."""
        if self._tenant is None:
            return encoded
        message, changed = kind.FromString(encoded), []
        if isinstance(message, pb.JobState):
            changed = [self._hide_in_job(message)]
        elif isinstance(message, pb.PlaceBatchResponse):
            changed = list(map(self._hide_in_job, message.jobs))
        elif isinstance(message, pb.Event):
            repair = message.repair
            changed = [self._hide_in_job(message.job), self._keep_own(repair.evicts), self._keep_own(repair.shrinks)]
        return message.SerializeToString() if any(changed) else encoded

    def _owner(self, job_id: str) -> str:
        record = self._state.jobs.get(job_id)
        return record.spec.tenant if record else self._history.tenant_of(job_id)

    def _hide_in_job(self, job: pb.JobState) -> bool:
        """Like `_keep_own`, it returns whether it hid any."""
        changed = self._keep_own(job.preempts) | self._keep_own(job.shrinks)
        if job.notice.by and self._owner(job.notice.by) != self._tenant:
            job.notice.by, changed = "", True
        # Only an operator can put a job beside another tenant's. An id that nobody has yet is the submitter's own word.
        if job.request.beside.job and self._owner(job.request.beside.job) not in (self._tenant, ""):
            job.request.beside.job, changed = "", True
        return changed

    def _keep_own(self, ids: MutableSequence[str]) -> bool:
        own = [job_id for job_id in ids if self._owner(job_id) == self._tenant]
        if changed := len(own) < len(ids):
            ids[:] = own
        return changed
