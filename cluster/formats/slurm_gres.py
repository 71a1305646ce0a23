"""The GPUs in Slurm's lists of resources, such as `gpu:h100:8(S:0-1),shard:64` and `cpu=4,gres/gpu=2`."""

import re
from collections import Counter
from dataclasses import dataclass, field

_REMARK = re.compile(r"\([^)]*\)?")  # sockets or indices, which have commas and colons of their own
_COUNT = re.compile(r"([0-9]{1,30})([KMGTP]?)", re.IGNORECASE)
# Slurm lists a MIG instance as a GPU, and only its type tells: 1g.10gb, nvidia_a100_3g.20gb, a100-mig.
_MIG_TYPE = re.compile(r"[0-9]g[._-]?[0-9]+gb|(?<![a-z])mig(?![a-z])", re.IGNORECASE)


@dataclass
class Gres:
    by_type: Counter[str] = field(default_factory=Counter)  # whole GPUs; the type is "" where none is named
    mig: int = 0  # instances, which are cut from GPUs that are not listed
    shards: int = 0  # and MPS shares. They are parts of the whole GPUs, and one in use blocks its GPU.

    @property
    def whole(self) -> int:
        return self.by_type.total()

    def __bool__(self) -> bool:
        return bool(self.whole or self.mig or self.shards)


def read_gres(text: str) -> Gres:
    """A list whose entries add up: what a node has or has in use, or what a job asks for."""
    gres = Gres()
    for entry in _REMARK.sub("", text).split(","):
        name, *parts = re.split("[:=]", re.sub("^gres[:/]", "", entry.strip()))
        count = 1
        if parts and (match := _COUNT.fullmatch(parts[-1])):  # only the last part counts: a type may be digits too
            count = int(match[1]) * 1024 ** ["", "K", "M", "G", "T", "P"].index(match[2].upper())
            parts.pop()
        gpu_type = ":".join(part for part in parts if part != "no_consume")
        if name in ("shard", "mps"):
            gres.shards += count
        elif name == "gpu" and _MIG_TYPE.search(gpu_type):
            gres.mig += count
        elif name == "gpu" and count:
            gres.by_type[gpu_type] += count
    return gres


def read_allocated(text: str) -> Gres:
    """A job's `tres-alloc`, in which the entry without a type is the total of all types, MIG included."""
    gres = read_gres(text)
    if "" in gres.by_type:
        total = gres.by_type.pop("")
        if (rest := total - gres.whole - gres.mig) > 0:
            gres.by_type[""] = rest
    return gres
