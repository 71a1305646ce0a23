from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from collections.abc import Iterable as _Iterable, Mapping as _Mapping
from typing import ClassVar as _ClassVar, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class Job(_message.Message):
    __slots__ = ("id", "nodes", "gpus", "slice", "slice_level", "within", "compact", "exclusive", "max_slices_per_rack", "gpu_type", "selector", "exclude", "gpus_per_node", "min_nodes", "priority", "preemptible", "grace_s", "borrow", "movable", "restart_s", "duration_s", "tenant", "may_preempt", "resources", "roles", "beside", "reservation", "saves_on_notice")
    class SelectorEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: str
        def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
    class ResourcesEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: str
        def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
    ID_FIELD_NUMBER: _ClassVar[int]
    NODES_FIELD_NUMBER: _ClassVar[int]
    GPUS_FIELD_NUMBER: _ClassVar[int]
    SLICE_FIELD_NUMBER: _ClassVar[int]
    SLICE_LEVEL_FIELD_NUMBER: _ClassVar[int]
    WITHIN_FIELD_NUMBER: _ClassVar[int]
    COMPACT_FIELD_NUMBER: _ClassVar[int]
    EXCLUSIVE_FIELD_NUMBER: _ClassVar[int]
    MAX_SLICES_PER_RACK_FIELD_NUMBER: _ClassVar[int]
    GPU_TYPE_FIELD_NUMBER: _ClassVar[int]
    SELECTOR_FIELD_NUMBER: _ClassVar[int]
    EXCLUDE_FIELD_NUMBER: _ClassVar[int]
    GPUS_PER_NODE_FIELD_NUMBER: _ClassVar[int]
    MIN_NODES_FIELD_NUMBER: _ClassVar[int]
    PRIORITY_FIELD_NUMBER: _ClassVar[int]
    PREEMPTIBLE_FIELD_NUMBER: _ClassVar[int]
    GRACE_S_FIELD_NUMBER: _ClassVar[int]
    BORROW_FIELD_NUMBER: _ClassVar[int]
    MOVABLE_FIELD_NUMBER: _ClassVar[int]
    RESTART_S_FIELD_NUMBER: _ClassVar[int]
    DURATION_S_FIELD_NUMBER: _ClassVar[int]
    TENANT_FIELD_NUMBER: _ClassVar[int]
    MAY_PREEMPT_FIELD_NUMBER: _ClassVar[int]
    RESOURCES_FIELD_NUMBER: _ClassVar[int]
    ROLES_FIELD_NUMBER: _ClassVar[int]
    BESIDE_FIELD_NUMBER: _ClassVar[int]
    RESERVATION_FIELD_NUMBER: _ClassVar[int]
    SAVES_ON_NOTICE_FIELD_NUMBER: _ClassVar[int]
    id: str
    nodes: int
    gpus: int
    slice: int
    slice_level: str
    within: str
    compact: bool
    exclusive: bool
    max_slices_per_rack: int
    gpu_type: str
    selector: _containers.ScalarMap[str, str]
    exclude: _containers.RepeatedScalarFieldContainer[str]
    gpus_per_node: int
    min_nodes: int
    priority: int
    preemptible: bool
    grace_s: float
    borrow: bool
    movable: bool
    restart_s: float
    duration_s: float
    tenant: str
    may_preempt: bool
    resources: _containers.ScalarMap[str, str]
    roles: _containers.RepeatedCompositeFieldContainer[Role]
    beside: Beside
    reservation: str
    saves_on_notice: bool
    def __init__(self, id: _Optional[str] = ..., nodes: _Optional[int] = ..., gpus: _Optional[int] = ..., slice: _Optional[int] = ..., slice_level: _Optional[str] = ..., within: _Optional[str] = ..., compact: _Optional[bool] = ..., exclusive: _Optional[bool] = ..., max_slices_per_rack: _Optional[int] = ..., gpu_type: _Optional[str] = ..., selector: _Optional[_Mapping[str, str]] = ..., exclude: _Optional[_Iterable[str]] = ..., gpus_per_node: _Optional[int] = ..., min_nodes: _Optional[int] = ..., priority: _Optional[int] = ..., preemptible: _Optional[bool] = ..., grace_s: _Optional[float] = ..., borrow: _Optional[bool] = ..., movable: _Optional[bool] = ..., restart_s: _Optional[float] = ..., duration_s: _Optional[float] = ..., tenant: _Optional[str] = ..., may_preempt: _Optional[bool] = ..., resources: _Optional[_Mapping[str, str]] = ..., roles: _Optional[_Iterable[_Union[Role, _Mapping]]] = ..., beside: _Optional[_Union[Beside, _Mapping]] = ..., reservation: _Optional[str] = ..., saves_on_notice: _Optional[bool] = ...) -> None: ...

class Role(_message.Message):
    __slots__ = ("name", "pods", "gpus", "resources", "layers", "within", "group", "balanced", "max_per_node", "min_pods", "compact", "gpu_type", "selector", "exclude")
    class ResourcesEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: str
        def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
    class SelectorEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: str
        def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
    NAME_FIELD_NUMBER: _ClassVar[int]
    PODS_FIELD_NUMBER: _ClassVar[int]
    GPUS_FIELD_NUMBER: _ClassVar[int]
    RESOURCES_FIELD_NUMBER: _ClassVar[int]
    LAYERS_FIELD_NUMBER: _ClassVar[int]
    WITHIN_FIELD_NUMBER: _ClassVar[int]
    GROUP_FIELD_NUMBER: _ClassVar[int]
    BALANCED_FIELD_NUMBER: _ClassVar[int]
    MAX_PER_NODE_FIELD_NUMBER: _ClassVar[int]
    MIN_PODS_FIELD_NUMBER: _ClassVar[int]
    COMPACT_FIELD_NUMBER: _ClassVar[int]
    GPU_TYPE_FIELD_NUMBER: _ClassVar[int]
    SELECTOR_FIELD_NUMBER: _ClassVar[int]
    EXCLUDE_FIELD_NUMBER: _ClassVar[int]
    name: str
    pods: int
    gpus: int
    resources: _containers.ScalarMap[str, str]
    layers: _containers.RepeatedCompositeFieldContainer[Layer]
    within: str
    group: str
    balanced: bool
    max_per_node: int
    min_pods: int
    compact: bool
    gpu_type: str
    selector: _containers.ScalarMap[str, str]
    exclude: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, name: _Optional[str] = ..., pods: _Optional[int] = ..., gpus: _Optional[int] = ..., resources: _Optional[_Mapping[str, str]] = ..., layers: _Optional[_Iterable[_Union[Layer, _Mapping]]] = ..., within: _Optional[str] = ..., group: _Optional[str] = ..., balanced: _Optional[bool] = ..., max_per_node: _Optional[int] = ..., min_pods: _Optional[int] = ..., compact: _Optional[bool] = ..., gpu_type: _Optional[str] = ..., selector: _Optional[_Mapping[str, str]] = ..., exclude: _Optional[_Iterable[str]] = ...) -> None: ...

class Layer(_message.Message):
    __slots__ = ("level", "size")
    LEVEL_FIELD_NUMBER: _ClassVar[int]
    SIZE_FIELD_NUMBER: _ClassVar[int]
    level: str
    size: int
    def __init__(self, level: _Optional[str] = ..., size: _Optional[int] = ...) -> None: ...

class Beside(_message.Message):
    __slots__ = ("job", "level")
    JOB_FIELD_NUMBER: _ClassVar[int]
    LEVEL_FIELD_NUMBER: _ClassVar[int]
    job: str
    level: str
    def __init__(self, job: _Optional[str] = ..., level: _Optional[str] = ...) -> None: ...

class Slice(_message.Message):
    __slots__ = ("nodes", "path", "gpus")
    NODES_FIELD_NUMBER: _ClassVar[int]
    PATH_FIELD_NUMBER: _ClassVar[int]
    GPUS_FIELD_NUMBER: _ClassVar[int]
    nodes: _containers.RepeatedScalarFieldContainer[str]
    path: _containers.RepeatedScalarFieldContainer[str]
    gpus: _containers.RepeatedCompositeFieldContainer[Gpus]
    def __init__(self, nodes: _Optional[_Iterable[str]] = ..., path: _Optional[_Iterable[str]] = ..., gpus: _Optional[_Iterable[_Union[Gpus, _Mapping]]] = ...) -> None: ...

class Gpus(_message.Message):
    __slots__ = ("indices",)
    INDICES_FIELD_NUMBER: _ClassVar[int]
    indices: _containers.RepeatedScalarFieldContainer[int]
    def __init__(self, indices: _Optional[_Iterable[int]] = ...) -> None: ...

class RoleNodes(_message.Message):
    __slots__ = ("nodes",)
    NODES_FIELD_NUMBER: _ClassVar[int]
    nodes: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, nodes: _Optional[_Iterable[str]] = ...) -> None: ...

class RoleGpus(_message.Message):
    __slots__ = ("gpus",)
    GPUS_FIELD_NUMBER: _ClassVar[int]
    gpus: _containers.RepeatedCompositeFieldContainer[Gpus]
    def __init__(self, gpus: _Optional[_Iterable[_Union[Gpus, _Mapping]]] = ...) -> None: ...

class Notice(_message.Message):
    __slots__ = ("cause", "nodes", "deadline", "stage", "by", "moves_to", "roles", "role_gpus", "moves_to_roles", "moves_to_role_gpus", "exchange")
    class RolesEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: RoleNodes
        def __init__(self, key: _Optional[str] = ..., value: _Optional[_Union[RoleNodes, _Mapping]] = ...) -> None: ...
    class RoleGpusEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: RoleGpus
        def __init__(self, key: _Optional[str] = ..., value: _Optional[_Union[RoleGpus, _Mapping]] = ...) -> None: ...
    class MovesToRolesEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: RoleNodes
        def __init__(self, key: _Optional[str] = ..., value: _Optional[_Union[RoleNodes, _Mapping]] = ...) -> None: ...
    class MovesToRoleGpusEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: RoleGpus
        def __init__(self, key: _Optional[str] = ..., value: _Optional[_Union[RoleGpus, _Mapping]] = ...) -> None: ...
    CAUSE_FIELD_NUMBER: _ClassVar[int]
    NODES_FIELD_NUMBER: _ClassVar[int]
    DEADLINE_FIELD_NUMBER: _ClassVar[int]
    STAGE_FIELD_NUMBER: _ClassVar[int]
    BY_FIELD_NUMBER: _ClassVar[int]
    MOVES_TO_FIELD_NUMBER: _ClassVar[int]
    ROLES_FIELD_NUMBER: _ClassVar[int]
    ROLE_GPUS_FIELD_NUMBER: _ClassVar[int]
    MOVES_TO_ROLES_FIELD_NUMBER: _ClassVar[int]
    MOVES_TO_ROLE_GPUS_FIELD_NUMBER: _ClassVar[int]
    EXCHANGE_FIELD_NUMBER: _ClassVar[int]
    cause: str
    nodes: _containers.RepeatedScalarFieldContainer[str]
    deadline: float
    stage: str
    by: str
    moves_to: _containers.RepeatedCompositeFieldContainer[Slice]
    roles: _containers.MessageMap[str, RoleNodes]
    role_gpus: _containers.MessageMap[str, RoleGpus]
    moves_to_roles: _containers.MessageMap[str, RoleNodes]
    moves_to_role_gpus: _containers.MessageMap[str, RoleGpus]
    exchange: int
    def __init__(self, cause: _Optional[str] = ..., nodes: _Optional[_Iterable[str]] = ..., deadline: _Optional[float] = ..., stage: _Optional[str] = ..., by: _Optional[str] = ..., moves_to: _Optional[_Iterable[_Union[Slice, _Mapping]]] = ..., roles: _Optional[_Mapping[str, RoleNodes]] = ..., role_gpus: _Optional[_Mapping[str, RoleGpus]] = ..., moves_to_roles: _Optional[_Mapping[str, RoleNodes]] = ..., moves_to_role_gpus: _Optional[_Mapping[str, RoleGpus]] = ..., exchange: _Optional[int] = ...) -> None: ...

class JobState(_message.Message):
    __slots__ = ("id", "status", "generation", "revision", "slices", "reason", "never_fits", "preempts", "shrinks", "notice", "nodes", "priority", "tenant", "abridged", "request", "submitted_at", "started_at", "checkpoint_at", "roles", "role_gpus", "refused")
    class RolesEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: RoleNodes
        def __init__(self, key: _Optional[str] = ..., value: _Optional[_Union[RoleNodes, _Mapping]] = ...) -> None: ...
    class RoleGpusEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: RoleGpus
        def __init__(self, key: _Optional[str] = ..., value: _Optional[_Union[RoleGpus, _Mapping]] = ...) -> None: ...
    ID_FIELD_NUMBER: _ClassVar[int]
    STATUS_FIELD_NUMBER: _ClassVar[int]
    GENERATION_FIELD_NUMBER: _ClassVar[int]
    REVISION_FIELD_NUMBER: _ClassVar[int]
    SLICES_FIELD_NUMBER: _ClassVar[int]
    REASON_FIELD_NUMBER: _ClassVar[int]
    NEVER_FITS_FIELD_NUMBER: _ClassVar[int]
    PREEMPTS_FIELD_NUMBER: _ClassVar[int]
    SHRINKS_FIELD_NUMBER: _ClassVar[int]
    NOTICE_FIELD_NUMBER: _ClassVar[int]
    NODES_FIELD_NUMBER: _ClassVar[int]
    PRIORITY_FIELD_NUMBER: _ClassVar[int]
    TENANT_FIELD_NUMBER: _ClassVar[int]
    ABRIDGED_FIELD_NUMBER: _ClassVar[int]
    REQUEST_FIELD_NUMBER: _ClassVar[int]
    SUBMITTED_AT_FIELD_NUMBER: _ClassVar[int]
    STARTED_AT_FIELD_NUMBER: _ClassVar[int]
    CHECKPOINT_AT_FIELD_NUMBER: _ClassVar[int]
    ROLES_FIELD_NUMBER: _ClassVar[int]
    ROLE_GPUS_FIELD_NUMBER: _ClassVar[int]
    REFUSED_FIELD_NUMBER: _ClassVar[int]
    id: str
    status: str
    generation: int
    revision: int
    slices: _containers.RepeatedCompositeFieldContainer[Slice]
    reason: str
    never_fits: bool
    preempts: _containers.RepeatedScalarFieldContainer[str]
    shrinks: _containers.RepeatedScalarFieldContainer[str]
    notice: Notice
    nodes: int
    priority: int
    tenant: str
    abridged: bool
    request: Job
    submitted_at: float
    started_at: float
    checkpoint_at: float
    roles: _containers.MessageMap[str, RoleNodes]
    role_gpus: _containers.MessageMap[str, RoleGpus]
    refused: bool
    def __init__(self, id: _Optional[str] = ..., status: _Optional[str] = ..., generation: _Optional[int] = ..., revision: _Optional[int] = ..., slices: _Optional[_Iterable[_Union[Slice, _Mapping]]] = ..., reason: _Optional[str] = ..., never_fits: _Optional[bool] = ..., preempts: _Optional[_Iterable[str]] = ..., shrinks: _Optional[_Iterable[str]] = ..., notice: _Optional[_Union[Notice, _Mapping]] = ..., nodes: _Optional[int] = ..., priority: _Optional[int] = ..., tenant: _Optional[str] = ..., abridged: _Optional[bool] = ..., request: _Optional[_Union[Job, _Mapping]] = ..., submitted_at: _Optional[float] = ..., started_at: _Optional[float] = ..., checkpoint_at: _Optional[float] = ..., roles: _Optional[_Mapping[str, RoleNodes]] = ..., role_gpus: _Optional[_Mapping[str, RoleGpus]] = ..., refused: _Optional[bool] = ...) -> None: ...

class PlaceRequest(_message.Message):
    __slots__ = ("job", "dry_run", "queue", "request_id")
    JOB_FIELD_NUMBER: _ClassVar[int]
    DRY_RUN_FIELD_NUMBER: _ClassVar[int]
    QUEUE_FIELD_NUMBER: _ClassVar[int]
    REQUEST_ID_FIELD_NUMBER: _ClassVar[int]
    job: Job
    dry_run: bool
    queue: bool
    request_id: str
    def __init__(self, job: _Optional[_Union[Job, _Mapping]] = ..., dry_run: _Optional[bool] = ..., queue: _Optional[bool] = ..., request_id: _Optional[str] = ...) -> None: ...

class PlaceBatchRequest(_message.Message):
    __slots__ = ("jobs", "queue", "request_id")
    JOBS_FIELD_NUMBER: _ClassVar[int]
    QUEUE_FIELD_NUMBER: _ClassVar[int]
    REQUEST_ID_FIELD_NUMBER: _ClassVar[int]
    jobs: _containers.RepeatedCompositeFieldContainer[Job]
    queue: bool
    request_id: str
    def __init__(self, jobs: _Optional[_Iterable[_Union[Job, _Mapping]]] = ..., queue: _Optional[bool] = ..., request_id: _Optional[str] = ...) -> None: ...

class PlaceBatchResponse(_message.Message):
    __slots__ = ("jobs",)
    JOBS_FIELD_NUMBER: _ClassVar[int]
    jobs: _containers.RepeatedCompositeFieldContainer[JobState]
    def __init__(self, jobs: _Optional[_Iterable[_Union[JobState, _Mapping]]] = ...) -> None: ...

class ReleaseRequest(_message.Message):
    __slots__ = ("id", "generation", "request_id")
    ID_FIELD_NUMBER: _ClassVar[int]
    GENERATION_FIELD_NUMBER: _ClassVar[int]
    REQUEST_ID_FIELD_NUMBER: _ClassVar[int]
    id: str
    generation: int
    request_id: str
    def __init__(self, id: _Optional[str] = ..., generation: _Optional[int] = ..., request_id: _Optional[str] = ...) -> None: ...

class ReleaseResponse(_message.Message):
    __slots__ = ("released", "revision")
    RELEASED_FIELD_NUMBER: _ClassVar[int]
    REVISION_FIELD_NUMBER: _ClassVar[int]
    released: bool
    revision: int
    def __init__(self, released: _Optional[bool] = ..., revision: _Optional[int] = ...) -> None: ...

class ReleaseBatchRequest(_message.Message):
    __slots__ = ("ids", "generations", "request_id")
    class GenerationsEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: int
        def __init__(self, key: _Optional[str] = ..., value: _Optional[int] = ...) -> None: ...
    IDS_FIELD_NUMBER: _ClassVar[int]
    GENERATIONS_FIELD_NUMBER: _ClassVar[int]
    REQUEST_ID_FIELD_NUMBER: _ClassVar[int]
    ids: _containers.RepeatedScalarFieldContainer[str]
    generations: _containers.ScalarMap[str, int]
    request_id: str
    def __init__(self, ids: _Optional[_Iterable[str]] = ..., generations: _Optional[_Mapping[str, int]] = ..., request_id: _Optional[str] = ...) -> None: ...

class ReleaseBatchResponse(_message.Message):
    __slots__ = ("released", "revision")
    RELEASED_FIELD_NUMBER: _ClassVar[int]
    REVISION_FIELD_NUMBER: _ClassVar[int]
    released: _containers.RepeatedScalarFieldContainer[bool]
    revision: int
    def __init__(self, released: _Optional[_Iterable[bool]] = ..., revision: _Optional[int] = ...) -> None: ...

class VacateRequest(_message.Message):
    __slots__ = ("id", "generation", "request_id")
    ID_FIELD_NUMBER: _ClassVar[int]
    GENERATION_FIELD_NUMBER: _ClassVar[int]
    REQUEST_ID_FIELD_NUMBER: _ClassVar[int]
    id: str
    generation: int
    request_id: str
    def __init__(self, id: _Optional[str] = ..., generation: _Optional[int] = ..., request_id: _Optional[str] = ...) -> None: ...

class ResizeRequest(_message.Message):
    __slots__ = ("id", "nodes", "request_id", "role")
    ID_FIELD_NUMBER: _ClassVar[int]
    NODES_FIELD_NUMBER: _ClassVar[int]
    REQUEST_ID_FIELD_NUMBER: _ClassVar[int]
    ROLE_FIELD_NUMBER: _ClassVar[int]
    id: str
    nodes: int
    request_id: str
    role: str
    def __init__(self, id: _Optional[str] = ..., nodes: _Optional[int] = ..., request_id: _Optional[str] = ..., role: _Optional[str] = ...) -> None: ...

class UpdateJobRequest(_message.Message):
    __slots__ = ("id", "priority", "checkpoint_at", "request_id", "exclude", "preemptible", "may_preempt", "movable", "grace_s", "restart_s", "duration_s", "abandon")
    class AbandonEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: Ranks
        def __init__(self, key: _Optional[str] = ..., value: _Optional[_Union[Ranks, _Mapping]] = ...) -> None: ...
    ID_FIELD_NUMBER: _ClassVar[int]
    PRIORITY_FIELD_NUMBER: _ClassVar[int]
    CHECKPOINT_AT_FIELD_NUMBER: _ClassVar[int]
    REQUEST_ID_FIELD_NUMBER: _ClassVar[int]
    EXCLUDE_FIELD_NUMBER: _ClassVar[int]
    PREEMPTIBLE_FIELD_NUMBER: _ClassVar[int]
    MAY_PREEMPT_FIELD_NUMBER: _ClassVar[int]
    MOVABLE_FIELD_NUMBER: _ClassVar[int]
    GRACE_S_FIELD_NUMBER: _ClassVar[int]
    RESTART_S_FIELD_NUMBER: _ClassVar[int]
    DURATION_S_FIELD_NUMBER: _ClassVar[int]
    ABANDON_FIELD_NUMBER: _ClassVar[int]
    id: str
    priority: int
    checkpoint_at: float
    request_id: str
    exclude: str
    preemptible: bool
    may_preempt: bool
    movable: bool
    grace_s: float
    restart_s: float
    duration_s: float
    abandon: _containers.MessageMap[str, Ranks]
    def __init__(self, id: _Optional[str] = ..., priority: _Optional[int] = ..., checkpoint_at: _Optional[float] = ..., request_id: _Optional[str] = ..., exclude: _Optional[str] = ..., preemptible: _Optional[bool] = ..., may_preempt: _Optional[bool] = ..., movable: _Optional[bool] = ..., grace_s: _Optional[float] = ..., restart_s: _Optional[float] = ..., duration_s: _Optional[float] = ..., abandon: _Optional[_Mapping[str, Ranks]] = ...) -> None: ...

class AmendJobRequest(_message.Message):
    __slots__ = ("job", "request_id", "drop")
    class DropEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: Ranks
        def __init__(self, key: _Optional[str] = ..., value: _Optional[_Union[Ranks, _Mapping]] = ...) -> None: ...
    JOB_FIELD_NUMBER: _ClassVar[int]
    REQUEST_ID_FIELD_NUMBER: _ClassVar[int]
    DROP_FIELD_NUMBER: _ClassVar[int]
    job: Job
    request_id: str
    drop: _containers.MessageMap[str, Ranks]
    def __init__(self, job: _Optional[_Union[Job, _Mapping]] = ..., request_id: _Optional[str] = ..., drop: _Optional[_Mapping[str, Ranks]] = ...) -> None: ...

class Ranks(_message.Message):
    __slots__ = ("ranks",)
    RANKS_FIELD_NUMBER: _ClassVar[int]
    ranks: _containers.RepeatedScalarFieldContainer[int]
    def __init__(self, ranks: _Optional[_Iterable[int]] = ...) -> None: ...

class ReportNodesRequest(_message.Message):
    __slots__ = ("down", "drained", "up", "request_id")
    DOWN_FIELD_NUMBER: _ClassVar[int]
    DRAINED_FIELD_NUMBER: _ClassVar[int]
    UP_FIELD_NUMBER: _ClassVar[int]
    REQUEST_ID_FIELD_NUMBER: _ClassVar[int]
    down: _containers.RepeatedScalarFieldContainer[str]
    drained: _containers.RepeatedScalarFieldContainer[str]
    up: _containers.RepeatedScalarFieldContainer[str]
    request_id: str
    def __init__(self, down: _Optional[_Iterable[str]] = ..., drained: _Optional[_Iterable[str]] = ..., up: _Optional[_Iterable[str]] = ..., request_id: _Optional[str] = ...) -> None: ...

class Nodes(_message.Message):
    __slots__ = ("names", "path", "gpus", "gpu_type", "labels", "resources", "used")
    class LabelsEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: str
        def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
    class ResourcesEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: str
        def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
    class UsedEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: str
        def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
    NAMES_FIELD_NUMBER: _ClassVar[int]
    PATH_FIELD_NUMBER: _ClassVar[int]
    GPUS_FIELD_NUMBER: _ClassVar[int]
    GPU_TYPE_FIELD_NUMBER: _ClassVar[int]
    LABELS_FIELD_NUMBER: _ClassVar[int]
    RESOURCES_FIELD_NUMBER: _ClassVar[int]
    USED_FIELD_NUMBER: _ClassVar[int]
    names: _containers.RepeatedScalarFieldContainer[str]
    path: _containers.RepeatedScalarFieldContainer[str]
    gpus: int
    gpu_type: str
    labels: _containers.ScalarMap[str, str]
    resources: _containers.ScalarMap[str, str]
    used: _containers.ScalarMap[str, str]
    def __init__(self, names: _Optional[_Iterable[str]] = ..., path: _Optional[_Iterable[str]] = ..., gpus: _Optional[int] = ..., gpu_type: _Optional[str] = ..., labels: _Optional[_Mapping[str, str]] = ..., resources: _Optional[_Mapping[str, str]] = ..., used: _Optional[_Mapping[str, str]] = ...) -> None: ...

class UpdateNodesRequest(_message.Message):
    __slots__ = ("nodes", "remove", "levels", "request_id")
    NODES_FIELD_NUMBER: _ClassVar[int]
    REMOVE_FIELD_NUMBER: _ClassVar[int]
    LEVELS_FIELD_NUMBER: _ClassVar[int]
    REQUEST_ID_FIELD_NUMBER: _ClassVar[int]
    nodes: _containers.RepeatedCompositeFieldContainer[Nodes]
    remove: _containers.RepeatedScalarFieldContainer[str]
    levels: _containers.RepeatedScalarFieldContainer[str]
    request_id: str
    def __init__(self, nodes: _Optional[_Iterable[_Union[Nodes, _Mapping]]] = ..., remove: _Optional[_Iterable[str]] = ..., levels: _Optional[_Iterable[str]] = ..., request_id: _Optional[str] = ...) -> None: ...

class Repair(_message.Message):
    __slots__ = ("job", "slice", "action", "nodes", "evicts", "shrinks", "gpus", "role", "ranks")
    JOB_FIELD_NUMBER: _ClassVar[int]
    SLICE_FIELD_NUMBER: _ClassVar[int]
    ACTION_FIELD_NUMBER: _ClassVar[int]
    NODES_FIELD_NUMBER: _ClassVar[int]
    EVICTS_FIELD_NUMBER: _ClassVar[int]
    SHRINKS_FIELD_NUMBER: _ClassVar[int]
    GPUS_FIELD_NUMBER: _ClassVar[int]
    ROLE_FIELD_NUMBER: _ClassVar[int]
    RANKS_FIELD_NUMBER: _ClassVar[int]
    job: str
    slice: int
    action: str
    nodes: _containers.RepeatedScalarFieldContainer[str]
    evicts: _containers.RepeatedScalarFieldContainer[str]
    shrinks: _containers.RepeatedScalarFieldContainer[str]
    gpus: _containers.RepeatedCompositeFieldContainer[Gpus]
    role: str
    ranks: _containers.RepeatedScalarFieldContainer[int]
    def __init__(self, job: _Optional[str] = ..., slice: _Optional[int] = ..., action: _Optional[str] = ..., nodes: _Optional[_Iterable[str]] = ..., evicts: _Optional[_Iterable[str]] = ..., shrinks: _Optional[_Iterable[str]] = ..., gpus: _Optional[_Iterable[_Union[Gpus, _Mapping]]] = ..., role: _Optional[str] = ..., ranks: _Optional[_Iterable[int]] = ...) -> None: ...

class RepairsResponse(_message.Message):
    __slots__ = ("repairs", "revision")
    REPAIRS_FIELD_NUMBER: _ClassVar[int]
    REVISION_FIELD_NUMBER: _ClassVar[int]
    repairs: _containers.RepeatedCompositeFieldContainer[Repair]
    revision: int
    def __init__(self, repairs: _Optional[_Iterable[_Union[Repair, _Mapping]]] = ..., revision: _Optional[int] = ...) -> None: ...

class GetJobRequest(_message.Message):
    __slots__ = ("id",)
    ID_FIELD_NUMBER: _ClassVar[int]
    id: str
    def __init__(self, id: _Optional[str] = ...) -> None: ...

class ListJobsRequest(_message.Message):
    __slots__ = ("page_size", "page_token", "tenant", "status", "nodes")
    PAGE_SIZE_FIELD_NUMBER: _ClassVar[int]
    PAGE_TOKEN_FIELD_NUMBER: _ClassVar[int]
    TENANT_FIELD_NUMBER: _ClassVar[int]
    STATUS_FIELD_NUMBER: _ClassVar[int]
    NODES_FIELD_NUMBER: _ClassVar[int]
    page_size: int
    page_token: str
    tenant: str
    status: _containers.RepeatedScalarFieldContainer[str]
    nodes: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, page_size: _Optional[int] = ..., page_token: _Optional[str] = ..., tenant: _Optional[str] = ..., status: _Optional[_Iterable[str]] = ..., nodes: _Optional[_Iterable[str]] = ...) -> None: ...

class ListJobsResponse(_message.Message):
    __slots__ = ("jobs", "next_page_token", "revision")
    JOBS_FIELD_NUMBER: _ClassVar[int]
    NEXT_PAGE_TOKEN_FIELD_NUMBER: _ClassVar[int]
    REVISION_FIELD_NUMBER: _ClassVar[int]
    jobs: _containers.RepeatedCompositeFieldContainer[JobState]
    next_page_token: str
    revision: int
    def __init__(self, jobs: _Optional[_Iterable[_Union[JobState, _Mapping]]] = ..., next_page_token: _Optional[str] = ..., revision: _Optional[int] = ...) -> None: ...

class ListNodesRequest(_message.Message):
    __slots__ = ("page_size", "page_token", "names", "unhealthy")
    PAGE_SIZE_FIELD_NUMBER: _ClassVar[int]
    PAGE_TOKEN_FIELD_NUMBER: _ClassVar[int]
    NAMES_FIELD_NUMBER: _ClassVar[int]
    UNHEALTHY_FIELD_NUMBER: _ClassVar[int]
    page_size: int
    page_token: str
    names: _containers.RepeatedScalarFieldContainer[str]
    unhealthy: bool
    def __init__(self, page_size: _Optional[int] = ..., page_token: _Optional[str] = ..., names: _Optional[_Iterable[str]] = ..., unhealthy: _Optional[bool] = ...) -> None: ...

class ListNodesResponse(_message.Message):
    __slots__ = ("nodes", "next_page_token", "revision")
    NODES_FIELD_NUMBER: _ClassVar[int]
    NEXT_PAGE_TOKEN_FIELD_NUMBER: _ClassVar[int]
    REVISION_FIELD_NUMBER: _ClassVar[int]
    nodes: _containers.RepeatedCompositeFieldContainer[NodeState]
    next_page_token: str
    revision: int
    def __init__(self, nodes: _Optional[_Iterable[_Union[NodeState, _Mapping]]] = ..., next_page_token: _Optional[str] = ..., revision: _Optional[int] = ...) -> None: ...

class NodeState(_message.Message):
    __slots__ = ("name", "path", "gpus", "gpu_type", "labels", "down", "drained", "idle_gpus", "jobs", "resources", "used", "idle")
    class LabelsEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: str
        def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
    class ResourcesEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: str
        def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
    class UsedEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: str
        def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
    class IdleEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: str
        def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
    NAME_FIELD_NUMBER: _ClassVar[int]
    PATH_FIELD_NUMBER: _ClassVar[int]
    GPUS_FIELD_NUMBER: _ClassVar[int]
    GPU_TYPE_FIELD_NUMBER: _ClassVar[int]
    LABELS_FIELD_NUMBER: _ClassVar[int]
    DOWN_FIELD_NUMBER: _ClassVar[int]
    DRAINED_FIELD_NUMBER: _ClassVar[int]
    IDLE_GPUS_FIELD_NUMBER: _ClassVar[int]
    JOBS_FIELD_NUMBER: _ClassVar[int]
    RESOURCES_FIELD_NUMBER: _ClassVar[int]
    USED_FIELD_NUMBER: _ClassVar[int]
    IDLE_FIELD_NUMBER: _ClassVar[int]
    name: str
    path: _containers.RepeatedScalarFieldContainer[str]
    gpus: int
    gpu_type: str
    labels: _containers.ScalarMap[str, str]
    down: bool
    drained: bool
    idle_gpus: int
    jobs: _containers.RepeatedCompositeFieldContainer[Occupant]
    resources: _containers.ScalarMap[str, str]
    used: _containers.ScalarMap[str, str]
    idle: _containers.ScalarMap[str, str]
    def __init__(self, name: _Optional[str] = ..., path: _Optional[_Iterable[str]] = ..., gpus: _Optional[int] = ..., gpu_type: _Optional[str] = ..., labels: _Optional[_Mapping[str, str]] = ..., down: _Optional[bool] = ..., drained: _Optional[bool] = ..., idle_gpus: _Optional[int] = ..., jobs: _Optional[_Iterable[_Union[Occupant, _Mapping]]] = ..., resources: _Optional[_Mapping[str, str]] = ..., used: _Optional[_Mapping[str, str]] = ..., idle: _Optional[_Mapping[str, str]] = ...) -> None: ...

class Occupant(_message.Message):
    __slots__ = ("job", "status", "gpus", "role")
    JOB_FIELD_NUMBER: _ClassVar[int]
    STATUS_FIELD_NUMBER: _ClassVar[int]
    GPUS_FIELD_NUMBER: _ClassVar[int]
    ROLE_FIELD_NUMBER: _ClassVar[int]
    job: str
    status: str
    gpus: _containers.RepeatedScalarFieldContainer[int]
    role: str
    def __init__(self, job: _Optional[str] = ..., status: _Optional[str] = ..., gpus: _Optional[_Iterable[int]] = ..., role: _Optional[str] = ...) -> None: ...

class Command(_message.Message):
    __slots__ = ("place", "place_batch", "release", "release_batch", "vacate", "resize", "update_job", "decline_step", "get_job", "report_nodes", "update_nodes", "amend_job")
    PLACE_FIELD_NUMBER: _ClassVar[int]
    PLACE_BATCH_FIELD_NUMBER: _ClassVar[int]
    RELEASE_FIELD_NUMBER: _ClassVar[int]
    RELEASE_BATCH_FIELD_NUMBER: _ClassVar[int]
    VACATE_FIELD_NUMBER: _ClassVar[int]
    RESIZE_FIELD_NUMBER: _ClassVar[int]
    UPDATE_JOB_FIELD_NUMBER: _ClassVar[int]
    DECLINE_STEP_FIELD_NUMBER: _ClassVar[int]
    GET_JOB_FIELD_NUMBER: _ClassVar[int]
    REPORT_NODES_FIELD_NUMBER: _ClassVar[int]
    UPDATE_NODES_FIELD_NUMBER: _ClassVar[int]
    AMEND_JOB_FIELD_NUMBER: _ClassVar[int]
    place: PlaceRequest
    place_batch: PlaceBatchRequest
    release: ReleaseRequest
    release_batch: ReleaseBatchRequest
    vacate: VacateRequest
    resize: ResizeRequest
    update_job: UpdateJobRequest
    decline_step: DeclineStepRequest
    get_job: GetJobRequest
    report_nodes: ReportNodesRequest
    update_nodes: UpdateNodesRequest
    amend_job: AmendJobRequest
    def __init__(self, place: _Optional[_Union[PlaceRequest, _Mapping]] = ..., place_batch: _Optional[_Union[PlaceBatchRequest, _Mapping]] = ..., release: _Optional[_Union[ReleaseRequest, _Mapping]] = ..., release_batch: _Optional[_Union[ReleaseBatchRequest, _Mapping]] = ..., vacate: _Optional[_Union[VacateRequest, _Mapping]] = ..., resize: _Optional[_Union[ResizeRequest, _Mapping]] = ..., update_job: _Optional[_Union[UpdateJobRequest, _Mapping]] = ..., decline_step: _Optional[_Union[DeclineStepRequest, _Mapping]] = ..., get_job: _Optional[_Union[GetJobRequest, _Mapping]] = ..., report_nodes: _Optional[_Union[ReportNodesRequest, _Mapping]] = ..., update_nodes: _Optional[_Union[UpdateNodesRequest, _Mapping]] = ..., amend_job: _Optional[_Union[AmendJobRequest, _Mapping]] = ...) -> None: ...

class Answer(_message.Message):
    __slots__ = ("failure", "job", "place_batch", "release", "release_batch", "repairs")
    FAILURE_FIELD_NUMBER: _ClassVar[int]
    JOB_FIELD_NUMBER: _ClassVar[int]
    PLACE_BATCH_FIELD_NUMBER: _ClassVar[int]
    RELEASE_FIELD_NUMBER: _ClassVar[int]
    RELEASE_BATCH_FIELD_NUMBER: _ClassVar[int]
    REPAIRS_FIELD_NUMBER: _ClassVar[int]
    failure: Failure
    job: JobState
    place_batch: PlaceBatchResponse
    release: ReleaseResponse
    release_batch: ReleaseBatchResponse
    repairs: RepairsResponse
    def __init__(self, failure: _Optional[_Union[Failure, _Mapping]] = ..., job: _Optional[_Union[JobState, _Mapping]] = ..., place_batch: _Optional[_Union[PlaceBatchResponse, _Mapping]] = ..., release: _Optional[_Union[ReleaseResponse, _Mapping]] = ..., release_batch: _Optional[_Union[ReleaseBatchResponse, _Mapping]] = ..., repairs: _Optional[_Union[RepairsResponse, _Mapping]] = ...) -> None: ...

class Failure(_message.Message):
    __slots__ = ("code", "message")
    CODE_FIELD_NUMBER: _ClassVar[int]
    MESSAGE_FIELD_NUMBER: _ClassVar[int]
    code: int
    message: str
    def __init__(self, code: _Optional[int] = ..., message: _Optional[str] = ...) -> None: ...

class GetSnapshotRequest(_message.Message):
    __slots__ = ("plan_scores",)
    PLAN_SCORES_FIELD_NUMBER: _ClassVar[int]
    plan_scores: bool
    def __init__(self, plan_scores: _Optional[bool] = ...) -> None: ...

class SnapshotChunk(_message.Message):
    __slots__ = ("data", "revision")
    DATA_FIELD_NUMBER: _ClassVar[int]
    REVISION_FIELD_NUMBER: _ClassVar[int]
    data: bytes
    revision: int
    def __init__(self, data: _Optional[bytes] = ..., revision: _Optional[int] = ...) -> None: ...

class WatchRequest(_message.Message):
    __slots__ = ("after_revision",)
    AFTER_REVISION_FIELD_NUMBER: _ClassVar[int]
    after_revision: int
    def __init__(self, after_revision: _Optional[int] = ...) -> None: ...

class Event(_message.Message):
    __slots__ = ("revision", "at", "kind", "job", "repair", "down", "drained", "up", "nodes", "detail", "abridged", "score")
    REVISION_FIELD_NUMBER: _ClassVar[int]
    AT_FIELD_NUMBER: _ClassVar[int]
    KIND_FIELD_NUMBER: _ClassVar[int]
    JOB_FIELD_NUMBER: _ClassVar[int]
    REPAIR_FIELD_NUMBER: _ClassVar[int]
    DOWN_FIELD_NUMBER: _ClassVar[int]
    DRAINED_FIELD_NUMBER: _ClassVar[int]
    UP_FIELD_NUMBER: _ClassVar[int]
    NODES_FIELD_NUMBER: _ClassVar[int]
    DETAIL_FIELD_NUMBER: _ClassVar[int]
    ABRIDGED_FIELD_NUMBER: _ClassVar[int]
    SCORE_FIELD_NUMBER: _ClassVar[int]
    revision: int
    at: float
    kind: str
    job: JobState
    repair: Repair
    down: _containers.RepeatedScalarFieldContainer[str]
    drained: _containers.RepeatedScalarFieldContainer[str]
    up: _containers.RepeatedScalarFieldContainer[str]
    nodes: _containers.RepeatedScalarFieldContainer[str]
    detail: str
    abridged: bool
    score: Score
    def __init__(self, revision: _Optional[int] = ..., at: _Optional[float] = ..., kind: _Optional[str] = ..., job: _Optional[_Union[JobState, _Mapping]] = ..., repair: _Optional[_Union[Repair, _Mapping]] = ..., down: _Optional[_Iterable[str]] = ..., drained: _Optional[_Iterable[str]] = ..., up: _Optional[_Iterable[str]] = ..., nodes: _Optional[_Iterable[str]] = ..., detail: _Optional[str] = ..., abridged: _Optional[bool] = ..., score: _Optional[_Union[Score, _Mapping]] = ...) -> None: ...

class Score(_message.Message):
    __slots__ = ("steps", "moved", "declined", "timed_out", "dropped", "slice", "slots_before", "slots_promised", "slots_after", "started_at", "ended_at", "ending", "racks_drained", "racks_emptied")
    STEPS_FIELD_NUMBER: _ClassVar[int]
    MOVED_FIELD_NUMBER: _ClassVar[int]
    DECLINED_FIELD_NUMBER: _ClassVar[int]
    TIMED_OUT_FIELD_NUMBER: _ClassVar[int]
    DROPPED_FIELD_NUMBER: _ClassVar[int]
    SLICE_FIELD_NUMBER: _ClassVar[int]
    SLOTS_BEFORE_FIELD_NUMBER: _ClassVar[int]
    SLOTS_PROMISED_FIELD_NUMBER: _ClassVar[int]
    SLOTS_AFTER_FIELD_NUMBER: _ClassVar[int]
    STARTED_AT_FIELD_NUMBER: _ClassVar[int]
    ENDED_AT_FIELD_NUMBER: _ClassVar[int]
    ENDING_FIELD_NUMBER: _ClassVar[int]
    RACKS_DRAINED_FIELD_NUMBER: _ClassVar[int]
    RACKS_EMPTIED_FIELD_NUMBER: _ClassVar[int]
    steps: int
    moved: int
    declined: int
    timed_out: int
    dropped: int
    slice: int
    slots_before: int
    slots_promised: int
    slots_after: int
    started_at: float
    ended_at: float
    ending: str
    racks_drained: int
    racks_emptied: int
    def __init__(self, steps: _Optional[int] = ..., moved: _Optional[int] = ..., declined: _Optional[int] = ..., timed_out: _Optional[int] = ..., dropped: _Optional[int] = ..., slice: _Optional[int] = ..., slots_before: _Optional[int] = ..., slots_promised: _Optional[int] = ..., slots_after: _Optional[int] = ..., started_at: _Optional[float] = ..., ended_at: _Optional[float] = ..., ending: _Optional[str] = ..., racks_drained: _Optional[int] = ..., racks_emptied: _Optional[int] = ...) -> None: ...

class PlanRequest(_message.Message):
    __slots__ = ("slice", "slots", "jobs", "empty_drained", "budget_gpu_s", "assume_movable", "time_limit_s", "advised", "spares", "target", "down_fraction", "exchanges", "keep", "by", "drain_racks")
    SLICE_FIELD_NUMBER: _ClassVar[int]
    SLOTS_FIELD_NUMBER: _ClassVar[int]
    JOBS_FIELD_NUMBER: _ClassVar[int]
    EMPTY_DRAINED_FIELD_NUMBER: _ClassVar[int]
    BUDGET_GPU_S_FIELD_NUMBER: _ClassVar[int]
    ASSUME_MOVABLE_FIELD_NUMBER: _ClassVar[int]
    TIME_LIMIT_S_FIELD_NUMBER: _ClassVar[int]
    ADVISED_FIELD_NUMBER: _ClassVar[int]
    SPARES_FIELD_NUMBER: _ClassVar[int]
    TARGET_FIELD_NUMBER: _ClassVar[int]
    DOWN_FRACTION_FIELD_NUMBER: _ClassVar[int]
    EXCHANGES_FIELD_NUMBER: _ClassVar[int]
    KEEP_FIELD_NUMBER: _ClassVar[int]
    BY_FIELD_NUMBER: _ClassVar[int]
    DRAIN_RACKS_FIELD_NUMBER: _ClassVar[int]
    slice: int
    slots: int
    jobs: _containers.RepeatedCompositeFieldContainer[Job]
    empty_drained: bool
    budget_gpu_s: float
    assume_movable: bool
    time_limit_s: float
    advised: bool
    spares: bool
    target: float
    down_fraction: float
    exchanges: bool
    keep: _containers.RepeatedScalarFieldContainer[str]
    by: float
    drain_racks: int
    def __init__(self, slice: _Optional[int] = ..., slots: _Optional[int] = ..., jobs: _Optional[_Iterable[_Union[Job, _Mapping]]] = ..., empty_drained: _Optional[bool] = ..., budget_gpu_s: _Optional[float] = ..., assume_movable: _Optional[bool] = ..., time_limit_s: _Optional[float] = ..., advised: _Optional[bool] = ..., spares: _Optional[bool] = ..., target: _Optional[float] = ..., down_fraction: _Optional[float] = ..., exchanges: _Optional[bool] = ..., keep: _Optional[_Iterable[str]] = ..., by: _Optional[float] = ..., drain_racks: _Optional[int] = ...) -> None: ...

class Path(_message.Message):
    __slots__ = ("names",)
    NAMES_FIELD_NUMBER: _ClassVar[int]
    names: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, names: _Optional[_Iterable[str]] = ...) -> None: ...

class Step(_message.Message):
    __slots__ = ("job", "cost", "before", "slices", "gpu_indices", "clears", "exchange")
    JOB_FIELD_NUMBER: _ClassVar[int]
    COST_FIELD_NUMBER: _ClassVar[int]
    BEFORE_FIELD_NUMBER: _ClassVar[int]
    SLICES_FIELD_NUMBER: _ClassVar[int]
    GPU_INDICES_FIELD_NUMBER: _ClassVar[int]
    CLEARS_FIELD_NUMBER: _ClassVar[int]
    EXCHANGE_FIELD_NUMBER: _ClassVar[int]
    job: str
    cost: float
    before: _containers.RepeatedScalarFieldContainer[str]
    slices: _containers.RepeatedScalarFieldContainer[str]
    gpu_indices: _containers.RepeatedCompositeFieldContainer[Gpus]
    clears: _containers.RepeatedCompositeFieldContainer[Path]
    exchange: int
    def __init__(self, job: _Optional[str] = ..., cost: _Optional[float] = ..., before: _Optional[_Iterable[str]] = ..., slices: _Optional[_Iterable[str]] = ..., gpu_indices: _Optional[_Iterable[_Union[Gpus, _Mapping]]] = ..., clears: _Optional[_Iterable[_Union[Path, _Mapping]]] = ..., exchange: _Optional[int] = ...) -> None: ...

class Reserve(_message.Message):
    __slots__ = ("path", "nodes", "gpu_type", "pool")
    PATH_FIELD_NUMBER: _ClassVar[int]
    NODES_FIELD_NUMBER: _ClassVar[int]
    GPU_TYPE_FIELD_NUMBER: _ClassVar[int]
    POOL_FIELD_NUMBER: _ClassVar[int]
    path: _containers.RepeatedScalarFieldContainer[str]
    nodes: int
    gpu_type: str
    pool: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, path: _Optional[_Iterable[str]] = ..., nodes: _Optional[int] = ..., gpu_type: _Optional[str] = ..., pool: _Optional[_Iterable[str]] = ...) -> None: ...

class Reserves(_message.Message):
    __slots__ = ("items",)
    ITEMS_FIELD_NUMBER: _ClassVar[int]
    items: _containers.RepeatedCompositeFieldContainer[Reserve]
    def __init__(self, items: _Optional[_Iterable[_Union[Reserve, _Mapping]]] = ...) -> None: ...

class DefragPlan(_message.Message):
    __slots__ = ("steps", "slice", "slots_before", "slots_after", "cost", "greedy_cost", "bound", "assumes", "reached", "reason", "waits_for", "slots_after_waiting", "for_jobs", "keeps", "reserves", "held_cost", "empties")
    STEPS_FIELD_NUMBER: _ClassVar[int]
    SLICE_FIELD_NUMBER: _ClassVar[int]
    SLOTS_BEFORE_FIELD_NUMBER: _ClassVar[int]
    SLOTS_AFTER_FIELD_NUMBER: _ClassVar[int]
    COST_FIELD_NUMBER: _ClassVar[int]
    GREEDY_COST_FIELD_NUMBER: _ClassVar[int]
    BOUND_FIELD_NUMBER: _ClassVar[int]
    ASSUMES_FIELD_NUMBER: _ClassVar[int]
    REACHED_FIELD_NUMBER: _ClassVar[int]
    REASON_FIELD_NUMBER: _ClassVar[int]
    WAITS_FOR_FIELD_NUMBER: _ClassVar[int]
    SLOTS_AFTER_WAITING_FIELD_NUMBER: _ClassVar[int]
    FOR_JOBS_FIELD_NUMBER: _ClassVar[int]
    KEEPS_FIELD_NUMBER: _ClassVar[int]
    RESERVES_FIELD_NUMBER: _ClassVar[int]
    HELD_COST_FIELD_NUMBER: _ClassVar[int]
    EMPTIES_FIELD_NUMBER: _ClassVar[int]
    steps: _containers.RepeatedCompositeFieldContainer[Step]
    slice: int
    slots_before: int
    slots_after: int
    cost: float
    greedy_cost: float
    bound: float
    assumes: str
    reached: bool
    reason: str
    waits_for: _containers.RepeatedScalarFieldContainer[str]
    slots_after_waiting: int
    for_jobs: _containers.RepeatedScalarFieldContainer[str]
    keeps: _containers.RepeatedCompositeFieldContainer[Path]
    reserves: Reserves
    held_cost: float
    empties: _containers.RepeatedCompositeFieldContainer[Path]
    def __init__(self, steps: _Optional[_Iterable[_Union[Step, _Mapping]]] = ..., slice: _Optional[int] = ..., slots_before: _Optional[int] = ..., slots_after: _Optional[int] = ..., cost: _Optional[float] = ..., greedy_cost: _Optional[float] = ..., bound: _Optional[float] = ..., assumes: _Optional[str] = ..., reached: _Optional[bool] = ..., reason: _Optional[str] = ..., waits_for: _Optional[_Iterable[str]] = ..., slots_after_waiting: _Optional[int] = ..., for_jobs: _Optional[_Iterable[str]] = ..., keeps: _Optional[_Iterable[_Union[Path, _Mapping]]] = ..., reserves: _Optional[_Union[Reserves, _Mapping]] = ..., held_cost: _Optional[float] = ..., empties: _Optional[_Iterable[_Union[Path, _Mapping]]] = ...) -> None: ...

class ApplyPlanRequest(_message.Message):
    __slots__ = ("plan", "request_id")
    PLAN_FIELD_NUMBER: _ClassVar[int]
    REQUEST_ID_FIELD_NUMBER: _ClassVar[int]
    plan: DefragPlan
    request_id: str
    def __init__(self, plan: _Optional[_Union[DefragPlan, _Mapping]] = ..., request_id: _Optional[str] = ...) -> None: ...

class DeclineStepRequest(_message.Message):
    __slots__ = ("id", "generation", "request_id")
    ID_FIELD_NUMBER: _ClassVar[int]
    GENERATION_FIELD_NUMBER: _ClassVar[int]
    REQUEST_ID_FIELD_NUMBER: _ClassVar[int]
    id: str
    generation: int
    request_id: str
    def __init__(self, id: _Optional[str] = ..., generation: _Optional[int] = ..., request_id: _Optional[str] = ...) -> None: ...

class CancelPlanRequest(_message.Message):
    __slots__ = ("request_id",)
    REQUEST_ID_FIELD_NUMBER: _ClassVar[int]
    request_id: str
    def __init__(self, request_id: _Optional[str] = ...) -> None: ...

class PlanResponse(_message.Message):
    __slots__ = ("changed", "revision")
    CHANGED_FIELD_NUMBER: _ClassVar[int]
    REVISION_FIELD_NUMBER: _ClassVar[int]
    changed: bool
    revision: int
    def __init__(self, changed: _Optional[bool] = ..., revision: _Optional[int] = ...) -> None: ...

class UpdateSettingsRequest(_message.Message):
    __slots__ = ("tenants", "remove_tenants", "fair_share", "spares", "timing", "planning", "request_id")
    class TenantsEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: Tenant
        def __init__(self, key: _Optional[str] = ..., value: _Optional[_Union[Tenant, _Mapping]] = ...) -> None: ...
    TENANTS_FIELD_NUMBER: _ClassVar[int]
    REMOVE_TENANTS_FIELD_NUMBER: _ClassVar[int]
    FAIR_SHARE_FIELD_NUMBER: _ClassVar[int]
    SPARES_FIELD_NUMBER: _ClassVar[int]
    TIMING_FIELD_NUMBER: _ClassVar[int]
    PLANNING_FIELD_NUMBER: _ClassVar[int]
    REQUEST_ID_FIELD_NUMBER: _ClassVar[int]
    tenants: _containers.MessageMap[str, Tenant]
    remove_tenants: _containers.RepeatedScalarFieldContainer[str]
    fair_share: FairShare
    spares: Spares
    timing: Timing
    planning: Planning
    request_id: str
    def __init__(self, tenants: _Optional[_Mapping[str, Tenant]] = ..., remove_tenants: _Optional[_Iterable[str]] = ..., fair_share: _Optional[_Union[FairShare, _Mapping]] = ..., spares: _Optional[_Union[Spares, _Mapping]] = ..., timing: _Optional[_Union[Timing, _Mapping]] = ..., planning: _Optional[_Union[Planning, _Mapping]] = ..., request_id: _Optional[str] = ...) -> None: ...

class UpdateSettingsResponse(_message.Message):
    __slots__ = ("revision",)
    REVISION_FIELD_NUMBER: _ClassVar[int]
    revision: int
    def __init__(self, revision: _Optional[int] = ...) -> None: ...

class Tenant(_message.Message):
    __slots__ = ("parent", "quota_gpus", "quota_gpus_by_type", "limit_gpus", "weight", "max_queued", "max_grace_s", "max_restart_s")
    class QuotaGpusByTypeEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: int
        def __init__(self, key: _Optional[str] = ..., value: _Optional[int] = ...) -> None: ...
    PARENT_FIELD_NUMBER: _ClassVar[int]
    QUOTA_GPUS_FIELD_NUMBER: _ClassVar[int]
    QUOTA_GPUS_BY_TYPE_FIELD_NUMBER: _ClassVar[int]
    LIMIT_GPUS_FIELD_NUMBER: _ClassVar[int]
    WEIGHT_FIELD_NUMBER: _ClassVar[int]
    MAX_QUEUED_FIELD_NUMBER: _ClassVar[int]
    MAX_GRACE_S_FIELD_NUMBER: _ClassVar[int]
    MAX_RESTART_S_FIELD_NUMBER: _ClassVar[int]
    parent: str
    quota_gpus: int
    quota_gpus_by_type: _containers.ScalarMap[str, int]
    limit_gpus: int
    weight: float
    max_queued: int
    max_grace_s: float
    max_restart_s: float
    def __init__(self, parent: _Optional[str] = ..., quota_gpus: _Optional[int] = ..., quota_gpus_by_type: _Optional[_Mapping[str, int]] = ..., limit_gpus: _Optional[int] = ..., weight: _Optional[float] = ..., max_queued: _Optional[int] = ..., max_grace_s: _Optional[float] = ..., max_restart_s: _Optional[float] = ...) -> None: ...

class FairShare(_message.Message):
    __slots__ = ("half_life_s",)
    HALF_LIFE_S_FIELD_NUMBER: _ClassVar[int]
    half_life_s: float
    def __init__(self, half_life_s: _Optional[float] = ...) -> None: ...

class Spares(_message.Message):
    __slots__ = ("policy", "per_rack", "standby", "target", "down_fraction", "level", "borrower_worth", "swap_s")
    POLICY_FIELD_NUMBER: _ClassVar[int]
    PER_RACK_FIELD_NUMBER: _ClassVar[int]
    STANDBY_FIELD_NUMBER: _ClassVar[int]
    TARGET_FIELD_NUMBER: _ClassVar[int]
    DOWN_FRACTION_FIELD_NUMBER: _ClassVar[int]
    LEVEL_FIELD_NUMBER: _ClassVar[int]
    BORROWER_WORTH_FIELD_NUMBER: _ClassVar[int]
    SWAP_S_FIELD_NUMBER: _ClassVar[int]
    policy: str
    per_rack: int
    standby: int
    target: float
    down_fraction: float
    level: str
    borrower_worth: float
    swap_s: float
    def __init__(self, policy: _Optional[str] = ..., per_rack: _Optional[int] = ..., standby: _Optional[int] = ..., target: _Optional[float] = ..., down_fraction: _Optional[float] = ..., level: _Optional[str] = ..., borrower_worth: _Optional[float] = ..., swap_s: _Optional[float] = ...) -> None: ...

class Timing(_message.Message):
    __slots__ = ("min_run_s", "borrower_grace_s", "kill_s", "degraded_s", "regrow_s", "flap_failures", "flap_window_s", "flap_hold_s")
    MIN_RUN_S_FIELD_NUMBER: _ClassVar[int]
    BORROWER_GRACE_S_FIELD_NUMBER: _ClassVar[int]
    KILL_S_FIELD_NUMBER: _ClassVar[int]
    DEGRADED_S_FIELD_NUMBER: _ClassVar[int]
    REGROW_S_FIELD_NUMBER: _ClassVar[int]
    FLAP_FAILURES_FIELD_NUMBER: _ClassVar[int]
    FLAP_WINDOW_S_FIELD_NUMBER: _ClassVar[int]
    FLAP_HOLD_S_FIELD_NUMBER: _ClassVar[int]
    min_run_s: float
    borrower_grace_s: float
    kill_s: float
    degraded_s: float
    regrow_s: float
    flap_failures: int
    flap_window_s: float
    flap_hold_s: float
    def __init__(self, min_run_s: _Optional[float] = ..., borrower_grace_s: _Optional[float] = ..., kill_s: _Optional[float] = ..., degraded_s: _Optional[float] = ..., regrow_s: _Optional[float] = ..., flap_failures: _Optional[int] = ..., flap_window_s: _Optional[float] = ..., flap_hold_s: _Optional[float] = ...) -> None: ...

class Planning(_message.Message):
    __slots__ = ("mode", "floor_slots", "time_limit_s", "pause_s", "moves_in_flight", "cost_per_hour_gpu_s", "move_interval_s", "step_timeout_s", "exchanges", "checkpoint_wait_s", "clear_ahead_s")
    MODE_FIELD_NUMBER: _ClassVar[int]
    FLOOR_SLOTS_FIELD_NUMBER: _ClassVar[int]
    TIME_LIMIT_S_FIELD_NUMBER: _ClassVar[int]
    PAUSE_S_FIELD_NUMBER: _ClassVar[int]
    MOVES_IN_FLIGHT_FIELD_NUMBER: _ClassVar[int]
    COST_PER_HOUR_GPU_S_FIELD_NUMBER: _ClassVar[int]
    MOVE_INTERVAL_S_FIELD_NUMBER: _ClassVar[int]
    STEP_TIMEOUT_S_FIELD_NUMBER: _ClassVar[int]
    EXCHANGES_FIELD_NUMBER: _ClassVar[int]
    CHECKPOINT_WAIT_S_FIELD_NUMBER: _ClassVar[int]
    CLEAR_AHEAD_S_FIELD_NUMBER: _ClassVar[int]
    mode: str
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
    def __init__(self, mode: _Optional[str] = ..., floor_slots: _Optional[int] = ..., time_limit_s: _Optional[float] = ..., pause_s: _Optional[float] = ..., moves_in_flight: _Optional[int] = ..., cost_per_hour_gpu_s: _Optional[float] = ..., move_interval_s: _Optional[float] = ..., step_timeout_s: _Optional[float] = ..., exchanges: _Optional[bool] = ..., checkpoint_wait_s: _Optional[float] = ..., clear_ahead_s: _Optional[float] = ...) -> None: ...

class ListTenantsRequest(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class ListTenantsResponse(_message.Message):
    __slots__ = ("tenants", "revision")
    TENANTS_FIELD_NUMBER: _ClassVar[int]
    REVISION_FIELD_NUMBER: _ClassVar[int]
    tenants: _containers.RepeatedCompositeFieldContainer[TenantState]
    revision: int
    def __init__(self, tenants: _Optional[_Iterable[_Union[TenantState, _Mapping]]] = ..., revision: _Optional[int] = ...) -> None: ...

class TenantState(_message.Message):
    __slots__ = ("name", "parent", "quota_gpus", "quota_gpus_by_type", "limit_gpus", "weight", "gpus", "running_jobs", "queued_jobs", "longest_wait_s", "share", "used_share", "lent_gpu_hours", "starts", "waited_s", "preemptions")
    class QuotaGpusByTypeEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: int
        def __init__(self, key: _Optional[str] = ..., value: _Optional[int] = ...) -> None: ...
    NAME_FIELD_NUMBER: _ClassVar[int]
    PARENT_FIELD_NUMBER: _ClassVar[int]
    QUOTA_GPUS_FIELD_NUMBER: _ClassVar[int]
    QUOTA_GPUS_BY_TYPE_FIELD_NUMBER: _ClassVar[int]
    LIMIT_GPUS_FIELD_NUMBER: _ClassVar[int]
    WEIGHT_FIELD_NUMBER: _ClassVar[int]
    GPUS_FIELD_NUMBER: _ClassVar[int]
    RUNNING_JOBS_FIELD_NUMBER: _ClassVar[int]
    QUEUED_JOBS_FIELD_NUMBER: _ClassVar[int]
    LONGEST_WAIT_S_FIELD_NUMBER: _ClassVar[int]
    SHARE_FIELD_NUMBER: _ClassVar[int]
    USED_SHARE_FIELD_NUMBER: _ClassVar[int]
    LENT_GPU_HOURS_FIELD_NUMBER: _ClassVar[int]
    STARTS_FIELD_NUMBER: _ClassVar[int]
    WAITED_S_FIELD_NUMBER: _ClassVar[int]
    PREEMPTIONS_FIELD_NUMBER: _ClassVar[int]
    name: str
    parent: str
    quota_gpus: int
    quota_gpus_by_type: _containers.ScalarMap[str, int]
    limit_gpus: int
    weight: float
    gpus: int
    running_jobs: int
    queued_jobs: int
    longest_wait_s: float
    share: float
    used_share: float
    lent_gpu_hours: float
    starts: int
    waited_s: float
    preemptions: int
    def __init__(self, name: _Optional[str] = ..., parent: _Optional[str] = ..., quota_gpus: _Optional[int] = ..., quota_gpus_by_type: _Optional[_Mapping[str, int]] = ..., limit_gpus: _Optional[int] = ..., weight: _Optional[float] = ..., gpus: _Optional[int] = ..., running_jobs: _Optional[int] = ..., queued_jobs: _Optional[int] = ..., longest_wait_s: _Optional[float] = ..., share: _Optional[float] = ..., used_share: _Optional[float] = ..., lent_gpu_hours: _Optional[float] = ..., starts: _Optional[int] = ..., waited_s: _Optional[float] = ..., preemptions: _Optional[int] = ...) -> None: ...

class Reservation(_message.Message):
    __slots__ = ("id", "start", "end", "tenant", "names", "shape")
    ID_FIELD_NUMBER: _ClassVar[int]
    START_FIELD_NUMBER: _ClassVar[int]
    END_FIELD_NUMBER: _ClassVar[int]
    TENANT_FIELD_NUMBER: _ClassVar[int]
    NAMES_FIELD_NUMBER: _ClassVar[int]
    SHAPE_FIELD_NUMBER: _ClassVar[int]
    id: str
    start: float
    end: float
    tenant: str
    names: _containers.RepeatedScalarFieldContainer[str]
    shape: Shape
    def __init__(self, id: _Optional[str] = ..., start: _Optional[float] = ..., end: _Optional[float] = ..., tenant: _Optional[str] = ..., names: _Optional[_Iterable[str]] = ..., shape: _Optional[_Union[Shape, _Mapping]] = ...) -> None: ...

class Shape(_message.Message):
    __slots__ = ("nodes", "slice", "within", "gpu_type", "selector")
    class SelectorEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: str
        def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
    NODES_FIELD_NUMBER: _ClassVar[int]
    SLICE_FIELD_NUMBER: _ClassVar[int]
    WITHIN_FIELD_NUMBER: _ClassVar[int]
    GPU_TYPE_FIELD_NUMBER: _ClassVar[int]
    SELECTOR_FIELD_NUMBER: _ClassVar[int]
    nodes: int
    slice: int
    within: str
    gpu_type: str
    selector: _containers.ScalarMap[str, str]
    def __init__(self, nodes: _Optional[int] = ..., slice: _Optional[int] = ..., within: _Optional[str] = ..., gpu_type: _Optional[str] = ..., selector: _Optional[_Mapping[str, str]] = ...) -> None: ...

class CreateReservationRequest(_message.Message):
    __slots__ = ("reservation", "request_id")
    RESERVATION_FIELD_NUMBER: _ClassVar[int]
    REQUEST_ID_FIELD_NUMBER: _ClassVar[int]
    reservation: Reservation
    request_id: str
    def __init__(self, reservation: _Optional[_Union[Reservation, _Mapping]] = ..., request_id: _Optional[str] = ...) -> None: ...

class CancelReservationRequest(_message.Message):
    __slots__ = ("id", "request_id")
    ID_FIELD_NUMBER: _ClassVar[int]
    REQUEST_ID_FIELD_NUMBER: _ClassVar[int]
    id: str
    request_id: str
    def __init__(self, id: _Optional[str] = ..., request_id: _Optional[str] = ...) -> None: ...

class CancelReservationResponse(_message.Message):
    __slots__ = ("cancelled", "revision")
    CANCELLED_FIELD_NUMBER: _ClassVar[int]
    REVISION_FIELD_NUMBER: _ClassVar[int]
    cancelled: bool
    revision: int
    def __init__(self, cancelled: _Optional[bool] = ..., revision: _Optional[int] = ...) -> None: ...

class ListReservationsRequest(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class ListReservationsResponse(_message.Message):
    __slots__ = ("reservations", "revision")
    RESERVATIONS_FIELD_NUMBER: _ClassVar[int]
    REVISION_FIELD_NUMBER: _ClassVar[int]
    reservations: _containers.RepeatedCompositeFieldContainer[Reservation]
    revision: int
    def __init__(self, reservations: _Optional[_Iterable[_Union[Reservation, _Mapping]]] = ..., revision: _Optional[int] = ...) -> None: ...

class GetExpectedStartRequest(_message.Message):
    __slots__ = ("id",)
    ID_FIELD_NUMBER: _ClassVar[int]
    id: str
    def __init__(self, id: _Optional[str] = ...) -> None: ...

class ExpectedStart(_message.Message):
    __slots__ = ("at", "wait_s", "reason")
    AT_FIELD_NUMBER: _ClassVar[int]
    WAIT_S_FIELD_NUMBER: _ClassVar[int]
    REASON_FIELD_NUMBER: _ClassVar[int]
    at: float
    wait_s: float
    reason: str
    def __init__(self, at: _Optional[float] = ..., wait_s: _Optional[float] = ..., reason: _Optional[str] = ...) -> None: ...

class GetJobHistoryRequest(_message.Message):
    __slots__ = ("id",)
    ID_FIELD_NUMBER: _ClassVar[int]
    id: str
    def __init__(self, id: _Optional[str] = ...) -> None: ...

class GetJobHistoryResponse(_message.Message):
    __slots__ = ("milestones",)
    MILESTONES_FIELD_NUMBER: _ClassVar[int]
    milestones: _containers.RepeatedCompositeFieldContainer[Milestone]
    def __init__(self, milestones: _Optional[_Iterable[_Union[Milestone, _Mapping]]] = ...) -> None: ...

class Milestone(_message.Message):
    __slots__ = ("at", "kind", "tenant", "nodes", "detail", "by", "by_tenant")
    AT_FIELD_NUMBER: _ClassVar[int]
    KIND_FIELD_NUMBER: _ClassVar[int]
    TENANT_FIELD_NUMBER: _ClassVar[int]
    NODES_FIELD_NUMBER: _ClassVar[int]
    DETAIL_FIELD_NUMBER: _ClassVar[int]
    BY_FIELD_NUMBER: _ClassVar[int]
    BY_TENANT_FIELD_NUMBER: _ClassVar[int]
    at: float
    kind: str
    tenant: str
    nodes: int
    detail: str
    by: str
    by_tenant: str
    def __init__(self, at: _Optional[float] = ..., kind: _Optional[str] = ..., tenant: _Optional[str] = ..., nodes: _Optional[int] = ..., detail: _Optional[str] = ..., by: _Optional[str] = ..., by_tenant: _Optional[str] = ...) -> None: ...
