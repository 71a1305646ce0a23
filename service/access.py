"""Who is calling, and what they may do."""

import hashlib
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, Required

from typing_extensions import TypedDict

from rackfit.cluster import checks
from rackfit.cluster.errors import InputError, inside, quote
from rackfit.cluster.formats import documents
from rackfit.cluster.formats.schema import check_version, strict_keys, validated
from rackfit.cluster.formats.text import read_text
from rackfit.cluster.limits import MAX_PRIORITY
from rackfit.cluster.reservations import Reservation
from rackfit.cluster.state import State
from rackfit.cluster.tenants import Tenants, lineage
from rackfit.proto import scheduler_pb2 as pb
from rackfit.service.input_messages import jobs_in
from rackfit.service.refusals import ForbiddenError, UnknownCallerError

Role = Literal["read-only", "submitter", "operator"]

_LEAST_TOKEN_CHARS = 16
_JOBS_NAMED: dict[str, Callable[[Any], Iterable[str]]] = {
    **dict.fromkeys(("Place", "AmendJob"), lambda request: [request.job.id]),
    "PlaceBatch": lambda request: [job.id for job in request.jobs],
    "ReleaseBatch": lambda request: request.ids,
    **dict.fromkeys(
        ("Release", "Vacate", "Resize", "UpdateJob", "DeclineStep", "GetJob"), lambda request: [request.id]
    ),
}
_READS_OF_ONES_OWN = (
    "GetJob",
    "GetJobHistory",
    "GetExpectedStart",
    "ListJobs",
    "ListTenants",
    "ListReservations",
    "Watch",
)
_CALLS = {
    "read-only": {*_READS_OF_ONES_OWN, "ListNodes", "GetSnapshot", "Plan (advised)", "HTTP"},
    "submitter": {*_READS_OF_ONES_OWN, *_JOBS_NAMED},
}


@dataclass(frozen=True)
class User:
    name: str
    role: Role
    tenant: str | None = None  # set for a submitter, who sees and changes only its jobs
    max_priority: int = 0

    def check_call(self, method: str) -> None:
        if self.role != "operator" and method not in _CALLS[self.role]:
            raise ForbiddenError(f"user {quote(self.name)} has the role {self.role}, which may not use {method}")

    def check_jobs(self, method: str, request: Any, state: State) -> None:
        """For a submitter. New jobs that name no tenant are given the submitter's."""
        for job_id in _JOBS_NAMED[method](request) if method in _JOBS_NAMED else ():
            if (record := state.jobs.get(job_id)) and record.spec.tenant != self.tenant:
                raise ForbiddenError(f"job {quote(job_id)} belongs to another tenant")
        if method == "UpdateJob" and request.abandon:  # a repair has rights that a submission lacks
            raise ForbiddenError(f"job {quote(request.id)}: only an operator may abandon ranks")
        if method == "UpdateJob" and request.HasField("priority"):
            self._check_priority(request.id, request.priority)
        for job in jobs_in(method, request):
            if job.tenant and job.tenant != self.tenant:
                raise ForbiddenError(f"job {quote(job.id)}: you may use only the tenant {quote(self.tenant)}")
            if job.id not in state.jobs or (method == "AmendJob" and job.beside.job):
                self._check_ties(job, state)
            job.tenant = self.tenant or ""
            usual = state.settings.defaults.get("priority", 0)
            self._check_priority(job.id, job.priority if job.HasField("priority") else usual)

    def _check_ties(self, job: pb.Job, state: State) -> None:
        """Ids are shared, so `beside` could also reach another tenant's job by naming its id before that is placed."""
        if (other := state.jobs.get(job.beside.job)) and other.spec.tenant != self.tenant:
            raise ForbiddenError(f"job {quote(job.id)}: beside: job {quote(other.id)} belongs to another tenant")
        if any(state.jobs[waiter].spec.tenant != self.tenant for waiter in state.beside.get(job.id, ())):
            raise ForbiddenError(f"job {quote(job.id)}: another tenant has a claim on this id. Use another.")

    def may_use(self, reservation: Reservation, tenants: Tenants) -> bool:
        return self.tenant is None or any(name == reservation.tenant for name, _ in lineage(tenants, self.tenant))

    def tenant_to_list(self, asked: str | None) -> str | None:
        if self.tenant is not None and asked not in (None, self.tenant):
            raise ForbiddenError(f"you may list only the tenant {quote(self.tenant)}")
        return asked if self.tenant is None else self.tenant

    def _check_priority(self, job_id: str, priority: int) -> None:
        if priority > self.max_priority:
            raise ForbiddenError(f"job {quote(job_id)}: priority {priority} is over your limit, {self.max_priority}")


ANYBODY = User("anybody", "operator")


@strict_keys
class UserEntry(TypedDict, total=False):
    name: Required[str]
    role: Required[Role]
    token_file: str
    certificate: str
    tenant: str
    max_priority: int


@strict_keys
class AccessFile(TypedDict, total=False):
    version: float
    users: Required[list[UserEntry]]


def checked_token(token: str) -> str:
    """No message repeats it."""
    if not re.fullmatch(r"[!-~]{1,4096}", token := token.strip()):
        raise InputError("a token is one word of at most 4,096 ASCII characters")
    return token


def read_token(path: Path) -> str:
    with inside(str(path)):
        return checked_token(read_text(path))


def _digest(token: str) -> bytes:
    """Tokens are looked up by digest, so the time that it takes says nothing about them."""
    return hashlib.sha256(token.encode(errors="replace")).digest()


class Access:
    def __init__(self, path: Path, *, has_certificates: bool) -> None:
        self._by_token: dict[bytes, User] = {}
        self._by_certificate: dict[str, User] = {}
        with inside(str(path)):
            text = read_text(path)
            parsed = documents.parse(text)
            if len(parsed) != 1 or not isinstance(parsed[0], dict):
                raise InputError("an access file is one mapping, with a list under the key users")
            with documents.with_lines(text):
                check_version(parsed[0], "access file", 1)
                if not (entries := validated(AccessFile, parsed[0])["users"]):
                    raise InputError("users is empty, so nobody could call", "users")
                for i, entry in enumerate(entries):
                    with inside(f"user {quote(entry['name'])}", "users", i):
                        self._add(entry, path.parent, has_certificates)

    def _add(self, entry: UserEntry, folder: Path, has_certificates: bool) -> None:
        submits = entry["role"] == "submitter"
        if submits != ("tenant" in entry) or ("max_priority" in entry and not submits):
            raise InputError("a submitter needs a tenant and may have a max_priority; other roles have neither")
        user = User(
            checks.name("name", entry["name"]),
            entry["role"],
            checks.name("tenant", entry["tenant"]) if submits else None,
            checks.whole("max_priority", entry.get("max_priority", 0), -MAX_PRIORITY - 1, MAX_PRIORITY),
        )
        if not entry.keys() & {"token_file", "certificate"}:
            raise InputError("give a token_file, or the common name of a client certificate as certificate")
        if "token_file" in entry:
            with inside("token_file", "token_file"):  # its value may be a token, given by mistake
                token = checked_token(read_text(folder / entry["token_file"]))
                if len(token) < _LEAST_TOKEN_CHARS:
                    raise InputError(f"the token has under {_LEAST_TOKEN_CHARS} characters. Try: openssl rand -hex 32")
                if self._by_token.setdefault(_digest(token), user) is not user:
                    raise InputError("another user has the same token")
        if "certificate" in entry:
            if not has_certificates:
                raise InputError("a certificate counts only with --tls-client-ca", "certificate")
            if self._by_certificate.setdefault(entry["certificate"], user) is not user:
                raise InputError("another user has the same certificate", "certificate")

    def user(self, authorization: str | None, common_name: str | None) -> User:
        """A token, if one is sent, decides."""
        if authorization is not None:
            scheme, _, token = authorization.partition(" ")
            if scheme.lower() == "bearer" and (user := self._by_token.get(_digest(token.strip()))):
                return user
            raise UnknownCallerError("the token is not known to this server")
        if common_name is None:
            raise UnknownCallerError("this server needs a token, as the header: authorization: Bearer TOKEN")
        if common_name not in self._by_certificate:
            raise UnknownCallerError(f"no user has a certificate named {quote(common_name)}, and no token was sent")
        return self._by_certificate[common_name]
