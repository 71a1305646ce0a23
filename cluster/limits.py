"""Limits on input, each well above real use. docs/formats.md lists them."""

MAX_NODES = 4_194_304
MAX_RACK_NODES = 32_767
MAX_LEVELS = 16
MAX_GPUS_PER_NODE = 64
MAX_NAME_CHARS = 253
MAX_RANGE_NAMES = 65_536
MAX_JOBS = 2_000_000
MAX_TENANTS = 100_000
MAX_TENANT_DEPTH = 16
MAX_RESERVATIONS = 100_000
MAX_ROLES = 64
MAX_LAYERS = 4
MAX_PODS = 2_097_152  # of one job
MAX_PODS_PER_NODE = 1024  # of jobs with roles or resources
MAX_RESOURCES = 64  # names, in the whole cluster
MAX_QUANTITY = 1024**5
MAX_PRIORITY = 2**31 - 1
MAX_SECONDS = 1e11
MAX_DEADLINE = 2 * MAX_SECONDS  # the latest time plus the longest wait
MAX_FILE_BYTES = 1 << 30
MAX_DEPTH = 64
MAX_ALIASED_VALUES = 2_000_000
MAX_SHARED_EXCLUDE = 1024  # names. Jobs that ask alike share one copy of an `exclude` up to this long.

# Only on new input: see new_input.py.
MAX_LABEL_NAME_BYTES = 317  # as in Kubernetes
MAX_SELECTOR_LABELS = 256
MAX_SELECTOR_BYTES = 16_384
MAX_NODE_LABELS = 1024
MAX_NODE_LABEL_BYTES = 131_072
