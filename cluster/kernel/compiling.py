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
from typing import Any, ParamSpec, TypeVar, cast, get_args, get_origin, get_type_hints

import numpy as np

from rackfit.cluster.kernel.rows import Row, Table, new_table

P = ParamSpec("P")
T = TypeVar("T")

_CHECKED = os.environ.get("RACKFIT_CHECK_KERNEL") == "1"
_OPTIONS: dict[str, Any] = {"_nrt": False, "boundscheck": _CHECKED, "error_model": "numpy", "no_cfunc_wrapper": True}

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
    from rackfit.cluster.kernel import caching

    with _lock:
        if function not in _loaded:
            if (compilation := caching.fetch(function, _CHECKED)) is None:
                caching.say_once(
                    "compiling rackfit's kernel for this machine, which takes up to a minute and is done once"
                )
                (compilation,) = _compile(_linked(function)).overloads.values()
                caching.keep(function, _CHECKED, compilation)
            _loaded[function] = _checking(function, compilation) if _CHECKED else compilation.entry_point
        return _loaded[function]


def _checking(function: Function, compilation: Any) -> Function:
    """numba's check of the types takes about 8 µs, which is more than most of these functions do."""
    import numba

    dispatcher: Any = numba.njit(function)
    dispatcher.add_overload(compilation)
    dispatcher.disable_compile()
    return cast(Function, dispatcher)


def _compile(function: Function, **options: bool) -> Any:
    import numba

    jit: Any = numba
    hints = get_type_hints(function, include_extras=True)
    signature = tuple(jit.typeof(_example(hint)) for name, hint in hints.items() if name != "return")
    return jit.njit(signature, **_OPTIONS, **options)(function)


def _linked(function: Function) -> Function:
    """A copy of the function, to which the names of the inner functions that it calls mean their compiled forms."""
    names = dict(function.__globals__)
    for name in function.__code__.co_names:
        if isinstance(callee := names.get(name), FunctionType) and callee in _is_inlined:
            names[name] = _compiled_inner(callee)
    return wraps(function)(FunctionType(function.__code__, names))


@cache
def _compiled_inner(function: Function) -> Any:
    return _compile(_linked(function), forceinline=_is_inlined[function], no_cpython_wrapper=True)


def _example(hint: Any) -> object:
    """A value of the type: a number, an array as in arrays.py, a table or its row, or a tuple of those."""
    if isinstance(hint, TypeVar):
        return _example(hint.__constraints__[0])
    if get_origin(hint) is Table:
        return new_table(get_args(hint)[0], 1)
    if get_origin(hint) is tuple:
        return tuple(map(_example, get_args(hint)))
    if hasattr(hint, "__metadata__"):
        dtype, dimensions = hint.__metadata__
        return np.zeros((1,) * dimensions, dtype)
    if issubclass(hint, Row):
        return new_table(hint, 1)[0]
    return hint(*map(_example, get_type_hints(hint, include_extras=True).values()))
