"""Turning plain Python loops into machine code, with numba.

Python calls a function marked `@compiled`. Such a function may call those marked `@inner` or `@inlined`. Nothing is
compiled, and numba is not even imported, until the first call.

Two rules keep the loops fast. They allocate nothing, so the caller brings any array that they fill. And each is
compiled once, for the types in its annotations, which are then not checked again at each call. With
RACKFIT_CHECK_KERNEL=1, as in the tests, types and array bounds are checked.
"""

import os
import threading
from collections.abc import Callable
from functools import cache, wraps
from types import FunctionType
from typing import Any, ParamSpec, TypeVar, cast

P = ParamSpec("P")
T = TypeVar("T")

_CHECKED = os.environ.get("RACKFIT_CHECK_KERNEL") == "1"

Function = Callable[..., Any]

_lock = threading.Lock()
_is_inlined: dict[Function, bool] = {}  # of each inner function
_entries: list[Function] = []
_loaded: dict[Function, Function] = {}


def inner(function: Callable[P, T]) -> Callable[P, T]:
    _is_inlined[function] = False
    return function


def inlined(function: Callable[P, T]) -> Callable[P, T]:
    """For a few lines that run for every node or rack, where a call would cost more than the work."""
    _is_inlined[function] = True
    return function


def compiled(function: Callable[P, T]) -> Callable[P, T]:
    _entries.append(function)

    @wraps(function)
    def call(*arguments: Any) -> Any:
        return (_loaded.get(function) or _load(function))(*arguments)

    return cast(Callable[P, T], call)


def load_all() -> None:
    """Those that have been imported so far, so that no later call has to wait."""
    for function in _entries:
        _load(function)


def _load(function: Function) -> Function:
    from rackfit.cluster.kernel import caching, machine_code

    with _lock:
        if function not in _loaded:
            if (compilation := caching.fetch(function, _CHECKED)) is None:
                caching.say_once("compiling rackfit's kernel for this machine. It takes about a minute, once.")
                compilation = machine_code.compile_entry(_linked(function), _CHECKED)
                caching.keep(function, _CHECKED, compilation)
            _loaded[function] = (
                machine_code.checking_types(function, compilation) if _CHECKED else compilation.entry_point
            )
        return _loaded[function]


def _linked(function: Function) -> Function:
    """A copy of the function, to which the names of the inner functions that it calls mean their compiled forms."""
    names = dict(function.__globals__)
    for name in function.__code__.co_names:
        if isinstance(callee := names.get(name), FunctionType) and callee in _is_inlined:
            names[name] = _compiled_inner(callee)
    return wraps(function)(FunctionType(function.__code__, names))


@cache
def _compiled_inner(function: Function) -> Any:
    from rackfit.cluster.kernel import machine_code

    return machine_code.compile_inner(_linked(function), _CHECKED, _is_inlined[function])
