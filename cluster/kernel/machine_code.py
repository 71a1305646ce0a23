"""Driving numba's compiler. compiling.py says when; this says how.

Left to itself, numba optimizes each inner function and makes machine code of it, and then does both again in every
function that calls it. Here an inner function is only translated and tidied, which saves a quarter of the wait. That
takes parts of numba that are not public, so pyproject.toml holds it to one minor version.
"""

from collections.abc import Callable
from typing import Any, TypeVar, get_args, get_origin, get_type_hints

import numba
import numpy as np
from numba.core import compiler
from numba.core.codegen import JITCodeLibrary
from numba.core.registry import cpu_target

from rackfit.cluster.kernel.rows import Row, Table, new_table

Function = Callable[..., Any]


class _Library(JITCodeLibrary):
    """The code of one function, with that of all which it calls."""

    def _optimize_functions(self, module: Any) -> None:
        module.data_layout = self._codegen._data_layout
        for function in module.functions:
            if not function.is_declaration:
                passes, builder = self._codegen._function_pass_manager(opt=1)
                passes.run(function, builder)

    def _optimize_final_module(self) -> None:
        passes, builder = self._codegen._module_pass_manager()
        passes.run(self._final_module, builder)


class _InnerLibrary(_Library):
    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True


def compile_entry(function: Function, checked: bool) -> Any:
    """For a function that Python calls. The result's `entry_point` can be called, and checks no types."""
    return _compile(function, _Library, boundscheck=checked)


def compile_inner(function: Function, checked: bool, inlined: bool) -> Any:
    """What compiled code can call in place of the function."""
    flags = {"boundscheck": checked, "forceinline": inlined, "no_cpython_wrapper": True, "no_compile": True}
    compilation = _compile(function, _InnerLibrary, **flags)._replace(entry_point=function)
    cpu_target.target_context.insert_user_function(function, compilation.fndesc, [compilation.library])
    dispatcher: Any = numba.njit(function)
    dispatcher.overloads[compilation.signature.args] = compilation
    dispatcher._can_compile = False
    return dispatcher


def checking_types(function: Function, compilation: Any) -> Any:
    """numba's check of the types takes about 8 µs, which is more than most of these functions do."""
    dispatcher: Any = numba.njit(function)
    dispatcher.add_overload(compilation)
    dispatcher.disable_compile()
    return dispatcher


def _compile(function: Function, library_class: type[_Library], **options: bool) -> Any:
    hints = get_type_hints(function, include_extras=True)
    types = tuple(numba.typeof(_example(hint)) for name, hint in hints.items() if name != "return")
    flags = compiler.Flags()
    for name, value in {"nrt": False, "error_model": "numpy", "no_cfunc_wrapper": True, **options}.items():
        setattr(flags, name, value)
    library: Any = library_class(cpu_target.target_context.codegen(), function.__qualname__)
    library.enable_object_caching()
    return compiler.compile_extra(
        cpu_target.typing_context, cpu_target.target_context, function, types, None, flags, {}, library=library
    )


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
