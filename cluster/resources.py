"""Amounts of CPU, memory and any other named resource: reading them, and writing them for people and files."""

import re
from collections.abc import Mapping
from decimal import ROUND_CEILING, Decimal
from functools import lru_cache
from numbers import Integral, Real

from rackfit.cluster import checks
from rackfit.cluster.errors import InputError, quote, shortened
from rackfit.cluster.limits import MAX_QUANTITY, MAX_RESOURCES

Quantity = int | float | str  # a number, or a Kubernetes quantity such as 1500m or 900Gi
Quantities = Mapping[str, Quantity]
Amounts = tuple[tuple[str, int], ...]  # in thousandths, sorted by name

ONE = 1000
GPUS = "gpus"  # may be named in a node's `used`, and nowhere else
PODS = "pods"  # each pod takes one of these without asking, on a node that states them

_BINARY = {f"{letter}i": 1024**power for power, letter in enumerate("KMGTPE", 1)}
_DECIMAL = {letter: Decimal(1000) ** power for power, letter in enumerate(["n", "u", "m", "", *"kMGTPE"], -3)}
_SCALES = _BINARY | _DECIMAL
_QUANTITY = re.compile(
    rf"\+?((?:\d{{1,40}}\.?\d{{0,40}}|\.\d{{1,40}})(?:[eE][-+]?\d{{1,3}})?)({'|'.join(_SCALES)})", re.ASCII
)


def amounts_of(field: str, quantities: object) -> Amounts:
    if not isinstance(quantities, Mapping):
        raise InputError(f"{field} must map names to amounts, as in {{cpu: 8}}, not {quote(quantities)}", field)
    if len(quantities) > MAX_RESOURCES:
        raise InputError(f"{field} names {len(quantities):,} resources; the limit is {MAX_RESOURCES}", field)
    amounts = []
    for name, quantity in quantities.items():
        if checks.name(field, name) == "<<":
            raise InputError(f'{field}: "<<" is not allowed as a name, since YAML takes it to merge mappings', field)
        is_written = isinstance(quantity, str | Real) and not isinstance(quantity, bool)
        is_huge = isinstance(quantity, Integral) and int(quantity) > MAX_QUANTITY
        amount = _thousandths(str(quantity)[:100]) if is_written and not is_huge else None
        if is_huge or (amount or 0) > MAX_QUANTITY * ONE:
            raise InputError(f"{field}: {quote(name)} must be at most {quantity_of(MAX_QUANTITY * ONE)}", field, name)
        if amount is None:
            raise InputError(
                f"{field}: {quote(name)} must be a number from 0 up, or a quantity such as 1500m or 900Gi, "
                f"not {quote(quantity)}",
                field,
                name,
            )
        amounts.append((name, amount))
    return tuple(sorted(amounts))


@lru_cache(4096)
def _thousandths(text: str) -> int | None:
    """Rounded up, as Kubernetes does. None if the text is not a quantity."""
    if not (match := _QUANTITY.fullmatch(text)):
        return None
    return int((Decimal(match[1]) * _SCALES[match[2]] * ONE).to_integral_value(ROUND_CEILING))


def quantity_of(amount: int) -> int | str:
    """A short way to write it that reads back exactly."""
    units, thousandths = divmod(amount, ONE)
    if thousandths:
        return f"{amount}m"
    for suffix, scale in reversed(_BINARY.items()):
        if units >= _BINARY["Mi"] and units % scale == 0:
            return f"{units // scale}{suffix}"
    return units


def quantities_of(amounts: Amounts) -> dict[str, int | str]:
    return {name: quantity_of(amount) for name, amount in amounts}


def listed(amounts: Amounts) -> str:
    """For a sentence."""
    return ", ".join(f"{shortened(name)} {quantity_of(amount)}" for name, amount in amounts)


def asked_of_a_node(quantities: object) -> Amounts:
    """The `resources` of a job or a role. Asking for none of something is not asking for it."""
    amounts = amounts_of("resources", quantities)
    refuse_gpus(amounts)
    return tuple(pair for pair in amounts if pair[1])


def refuse_gpus(amounts: Amounts) -> None:
    if any(name == GPUS for name, _ in amounts):
        raise InputError("resources: GPUs have their own field. Write gpus beside resources.", "resources", GPUS)
