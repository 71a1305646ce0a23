"""The shapes of snapshots and job files, and pydantic's complaints put into rackfit's words.

Only keys and types are checked here. Values are checked where calls and the Python API have theirs checked too.
"""

from contextlib import suppress
from functools import cache
from typing import Annotated, Any, Literal, Required, TypeVar, cast, get_args, get_origin, get_type_hints

from pydantic import (
    AfterValidator,
    BeforeValidator,
    ConfigDict,
    Field,
    PlainValidator,
    TypeAdapter,
    ValidationError,
    with_config,
)
from typing_extensions import TypedDict, is_typeddict

from rackfit.cluster.errors import InputError, Place, quote, suggest

T = TypeVar("T")
strict_keys = with_config(ConfigDict(extra="forbid", allow_inf_nan=False))

Names = Annotated[list[str], BeforeValidator(lambda value: [value] if isinstance(value, str) else value)]
Text = Annotated[str, BeforeValidator(lambda value: "" if value is None else value)]


def number_or_text(quantity: object) -> int | float | str:
    """Files don't keep 8 and "8" apart, so both are read and written as the number."""
    text = str(quantity)
    for number in (int, float):
        with suppress(ValueError):
            if text[-1:].isdigit() and str(number(text)) == text:
                return number(text)
    return text


Quantity = Annotated[
    str,
    BeforeValidator(lambda value: str(value) if type(value) in (int, float) else value),
    AfterValidator(number_or_text),
]


@strict_keys
class LayerEntry(TypedDict):
    level: str
    size: int


@strict_keys
class RoleEntry(TypedDict, total=False):
    name: Required[str]
    pods: Required[int]
    gpus: Required[int]
    resources: dict[str, Quantity]
    layers: list[LayerEntry]
    within: str
    group: str
    balanced: bool
    max_per_node: int
    min_pods: int
    compact: bool
    gpu_type: str
    selector: dict[str, Text]
    exclude: Annotated[Names, AfterValidator(",".join)]


@strict_keys
class BesideEntry(TypedDict):
    job: str
    level: str


@strict_keys
class JobFields(TypedDict, total=False):
    slice: int
    slice_level: str
    within: str
    compact: bool
    exclusive: bool
    max_slices_per_rack: int
    gpu_type: str
    selector: dict[str, Text]
    exclude: Names
    gpus_per_node: int
    priority: int
    preemptible: bool
    may_preempt: bool
    grace_s: float
    borrow: bool
    movable: bool
    restart_s: float
    saves_on_notice: bool
    duration_s: float
    tenant: str
    reservation: str
    resources: dict[str, Quantity]


@strict_keys
class JobEntry(JobFields, total=False):
    id: Required[str]
    nodes: int
    gpus: int
    min_nodes: int
    roles: list[RoleEntry]
    beside: BesideEntry


@strict_keys
class TracedJob(JobEntry, total=False):
    submit_s: float


@strict_keys
class RanksEntry(TypedDict, total=False):
    role: Required[str]
    nodes: Names
    per_node: int
    gpu_indices: list[list[int]]
    lost: int


@strict_keys
class RemovedRoleEntry(TypedDict, total=False):
    name: Required[str]
    gpus: Required[int]
    resources: dict[str, Quantity]


@strict_keys
class NoticeEntry(TypedDict, total=False):
    cause: Required[Literal["preempted", "reclaimed", "shrunk", "resized", "moved", "degraded", "plan", "reserved"]]
    deadline: Required[float]
    nodes: Names
    gpu_indices: list[list[int]]
    generation: int
    by: str
    stage: Literal["grace", "kill", "set_aside"]
    moves_to: list[Names]
    moves_to_ranks: list[RanksEntry]
    exchange: int
    answered: bool
    ranks: list[RanksEntry]
    removed_roles: list[RemovedRoleEntry]


@strict_keys
class KnownJob(JobEntry, total=False):
    slices: list[Names]
    gpu_indices: list[list[int]]
    lost_ranks: list[int]
    ranks: list[RanksEntry]
    awaiting: bool
    submitted_at: float
    started_at: float
    checkpoint_at: float
    degraded_until: float
    generation: int
    moved_at: float
    evicted_from: str
    most_shut_gpus: int
    guest: bool
    preempts: list[str]
    shrinks: list[str]
    submitted_as: tuple[int, int, int]
    notice: NoticeEntry


@strict_keys
class NodesEntry(TypedDict, total=False):
    names: Required[Names]
    path: Required[list[str]]
    gpus: int
    gpu_type: str
    labels: dict[str, Text]
    resources: dict[str, Quantity]
    used: dict[str, Quantity]


@strict_keys
class SparesEntry(TypedDict, total=False):
    policy: Required[Literal["none", "per-rack", "pooled", "auto"]]
    per_rack: int
    standby: int
    target: float
    down_fraction: float
    level: str
    borrower_worth: float
    swap_s: float


def _quota(value: object) -> object:
    """A union would report a mistake once for each of its members."""
    return _adapter(dict[str, int] if isinstance(value, dict) else int).validate_python(value)


@strict_keys
class TenantSettings(TypedDict, total=False):
    parent: str
    quota_gpus: Annotated[Any, PlainValidator(_quota)]
    limit_gpus: int
    weight: float
    max_queued: int
    max_grace_s: float
    max_restart_s: float


@strict_keys
class TenantEntry(TenantSettings, total=False):
    lent_gpu_s: float


@strict_keys
class FairShareEntry(TypedDict):
    half_life_s: float


@strict_keys
class UsageEntry(TypedDict, total=False):
    aged_at: float
    decayed_gpu_s: dict[str, float]
    recent_gpu_s: dict[str, float]


@strict_keys
class ShapeEntry(TypedDict, total=False):
    nodes: Required[int]
    slice: int
    within: str
    gpu_type: str
    selector: dict[str, Text]


@strict_keys
class ReservationEntry(TypedDict, total=False):
    id: Required[str]
    start: Required[Any]  # this and the next are seconds, or dates
    end: Required[Any]
    tenant: str
    names: Names
    absent: Names
    shape: ShapeEntry


@strict_keys
class TimingEntry(TypedDict, total=False):
    min_run_s: float
    borrower_grace_s: float
    kill_s: float
    degraded_s: float
    regrow_s: float
    flap_failures: int
    flap_window_s: float
    flap_hold_s: float


@strict_keys
class FlapsEntry(TypedDict, total=False):
    node: Required[str]
    failed_at: Required[list[float]]
    returns_at: float


@strict_keys
class GatheringEntry(TypedDict):
    job: str
    nodes: Names
    until: float


@strict_keys
class PlanningEntry(TypedDict, total=False):
    mode: Literal["off", "advise", "apply"]
    floor_slots: int
    time_limit_s: float
    pause_s: float
    moves_in_flight: int
    cost_per_hour_gpu_s: float
    move_interval_s: float
    step_timeout_s: float
    exchanges: bool
    checkpoint_wait_s: float
    clear_ahead_s: float


@strict_keys
class StepEntry(TypedDict, total=False):
    job: Required[str]
    cost: Required[float]
    before: Required[list[str]]
    slices: Required[list[str]]
    gpu_indices: list[list[int]]
    clears: list[tuple[str, ...]]
    exchange: int
    check: str


@strict_keys
class ReserveEntry(TypedDict):
    path: tuple[str, ...]
    nodes: int
    gpu_type: str
    pool: tuple[str, ...]


@strict_keys
class PoolEntry(TypedDict):
    path: tuple[str, ...]
    gpu_type: str
    nodes: int
    wanted: int
    held: list[str]


@strict_keys
class ScoreEntry(TypedDict, total=False):
    steps: Required[int]
    slice: Required[Annotated[int, Field(ge=1, lt=2**63)]]
    slots_before: Required[int]
    started_at: Required[float]
    slots_promised: int
    moved: int
    declined: int
    timed_out: int
    dropped: int
    slots_after: int
    ended_at: float
    ending: str
    racks_drained: int
    racks_emptied: int


@strict_keys
class ApplyingEntry(TypedDict, total=False):
    score: ScoreEntry
    opened: list[tuple[tuple[str, ...], int]]
    waiting: list[tuple[str, float]]
    empties: list[tuple[str, ...]]
    reserves: list[ReserveEntry]
    pending: list[StepEntry]
    moving: list[StepEntry]
    for_jobs: list[str]
    waits_for: list[str]
    keeps: list[tuple[str, ...]]


@strict_keys
class PlanFile(TypedDict, total=False):
    version: Required[int]
    step_count: Required[int]
    slice: int
    slots_before: int
    slots_after: int
    slots_after_waiting: int
    cost: float
    greedy_cost: float
    bound: float
    assumes: str
    reached: bool
    reason: str
    waits_for: list[str]
    for_jobs: list[str]
    keeps: list[tuple[str, ...]]
    empties: list[tuple[str, ...]]
    reserves: list[ReserveEntry]
    held_cost: float
    steps: list[StepEntry]
    check: str


@strict_keys
class Snapshot(TypedDict, total=False):
    version: int
    now: Any  # seconds, or a date
    revision: int
    levels: list[str]
    gpus_per_node: int
    slice: int
    spares: SparesEntry
    timing: TimingEntry
    planning: PlanningEntry
    defaults: JobFields
    tenants: dict[str, TenantEntry]
    fair_share: FairShareEntry
    usage: UsageEntry
    nodes: list[NodesEntry]
    reservations: list[ReservationEntry]
    down: Names
    drained: Names
    failures: list[FlapsEntry]
    gathering: GatheringEntry
    remedies: list[Literal["swap", "reclaim", "move", "preempt", "shrink"]]
    pools: list[PoolEntry]
    pools_planned: bool
    applying: ApplyingEntry
    last_plan: ScoreEntry
    spent: list[tuple[float, float]]
    jobs: list[KnownJob]


@strict_keys
class SettingsChange(TypedDict, total=False):
    tenants: dict[str, TenantSettings]
    remove_tenants: list[str]
    fair_share: FairShareEntry
    spares: SparesEntry
    timing: TimingEntry
    planning: PlanningEntry


@strict_keys
class JobsFile(TypedDict, total=False):
    version: int
    jobs: list[JobEntry]


@strict_keys
class JobsTrace(TypedDict, total=False):
    version: int
    jobs: list[TracedJob]


_EXPECTED = {
    "int": "a whole number",
    "float": "a number",
    "finite": "a finite number",
    "bool": "true or false",
    "string": "text",
    "list": "a list",
    "tuple": "a list",
    "dict": "a mapping of keys to values",
}


def check_version(document: Any, what: str, newest: int) -> None:
    """Before anything else, since a newer file may well have keys that this release does not know."""
    version = str(document.get("version") or 1) if isinstance(document, dict) else "1"
    if version.removesuffix(".0") not in map(str, range(1, newest + 1)):
        raise InputError(
            f"this is a {what} of version {quote(version)}, and this release reads up to version {newest}. "
            "Use a newer rackfit.",
            "version",
        )


@cache
def _adapter(shape: Any) -> TypeAdapter[Any]:
    return TypeAdapter(shape)


def validated(shape: type[T], document: Any) -> T:
    """The document with its text turned into the shape's types. A key with no value counts as left out."""
    try:
        result: T = _adapter(cast(Any, shape)).validate_python(document)
    except ValidationError as failure:
        errors = failure.errors(include_url=False)
        blanks = [e["loc"] for e in errors if e["input"] is None and e["loc"] and isinstance(e["loc"][-1], str)]
        if not blanks:
            # A misspelt key also shows as a missing one, and the misspelling is the better clue.
            raise _worded(shape, document, min(errors[:20], key=lambda e: e["type"] != "extra_forbidden")) from None
        for *parents, key in blanks:
            _at(document, tuple(parents)).pop(key, None)
        return validated(shape, document)
    return result


def _at(document: Any, place: Place) -> Any:
    for step in place:
        document = document[step]
    return document


def _worded(shape: Any, document: Any, error: Any) -> InputError:
    place: Place = error["loc"]
    kind, value, parents = error["type"], error["input"], place
    if kind == "extra_forbidden":
        parents = place[:-1]
        message = (
            f"unknown key {quote(place[-1])}. {suggest(str(place[-1]), get_type_hints(_shape_at(shape, parents)))}"
        )
    elif kind == "missing":
        parents, message = place[:-1], f"{place[-1]} is missing"
    else:
        expected = error["ctx"]["expected"] if kind == "literal_error" else _EXPECTED.get(kind.split("_")[0])
        found = {dict: "a mapping", list: "a list", type(None): "empty"}.get(type(value)) or quote(value)
        message = f"must be {expected}, not {found}" if expected else error["msg"]
    label = ".".join(f"[{step}]" if isinstance(step, int) else step for step in parents).replace(".[", "[")
    if (
        len(parents) >= 2
        and parents[0] == "jobs"
        and isinstance(job := _at(document, parents[:2]), dict)
        and "id" in job
    ):
        label = f"job {quote(job['id'])}" + label.partition("]")[2].replace(".", ": ", 1)
    if parents is place:
        return InputError(f"{label or 'the document'} {message}", *place)
    return InputError(f"{label}: {message}" if label else message, *place)


def _shape_at(shape: Any, place: Place) -> Any:
    for step in place:
        shape = get_type_hints(shape)[step] if is_typeddict(shape) and isinstance(step, str) else get_args(shape)[-1]
        shape = get_args(shape)[0] if get_origin(shape) is Required else shape
    return shape
