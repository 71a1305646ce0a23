"""How much each tenant has used, in GPU-seconds: what it has borrowed, and what its fair share is judged by."""

from collections.abc import Mapping
from typing import NamedTuple


class Usage(NamedTuple):
    """Fair shares go by `decayed_gpu_s` alone, so they change only when the recent use is folded into it."""

    aged_at: float = 0.0  # when that last happened
    decayed_gpu_s: Mapping[str, float] = {}  # by tenant, as of then
    recent_gpu_s: Mapping[str, float] = {}  # since then


class Meter:
    """Adds up the GPUs that tenants hold, over time."""

    def __init__(self, gpu_s: Mapping[str, float], now: float) -> None:
        # By tenant: its GPU-seconds until some time, the GPUs that it has had since, and that time.
        self._readings = {tenant: (amount, 0, now) for tenant, amount in gpu_s.items()}

    def change(self, tenant: str, gpus: int, now: float) -> None:
        if gpus:
            gpu_s, before, since = self._readings.get(tenant, (0.0, 0, now))
            self._readings[tenant] = (gpu_s + before * (now - since), before + gpus, now)

    def read(self, now: float) -> dict[str, float]:
        return {tenant: gpu_s + gpus * (now - since) for tenant, (gpu_s, gpus, since) in self._readings.items()}

    def gpus(self) -> dict[str, int]:
        return {tenant: gpus for tenant, (_, gpus, _) in self._readings.items() if gpus}

    def reset(self, now: float) -> None:
        self._readings = {tenant: (0.0, gpus, now) for tenant, (_, gpus, _) in self._readings.items() if gpus}
