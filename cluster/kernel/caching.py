"""Keeping compiled code between runs.

numba's own cache won't do. It notices a change only in a function's own file, and not in those that the function calls.
It never reads a folder that it can't write, such as one that was filled when an image was built. And it starts the
whole compiler before it reads anything, which takes a second. So the code is pickled here, in the form that numba gives
it, in a folder whose name is a hash of all that it depends on.
"""

import hashlib
import inspect
import logging
import os
import pickle
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import numba
from llvmlite import binding as llvm
from numba.core import serialize
from numba.core.compiler import CompileResult
from numba.core.registry import cpu_target

log = logging.getLogger("rackfit")

_HERE = Path(__file__).parent


def fetch(function: Callable[..., Any], checked: bool) -> Any:
    """Its compilation, or None if none is kept."""
    for file in _files(function, checked):
        with suppress(OSError, EOFError, pickle.UnpicklingError):
            return CompileResult._rebuild(cpu_target.target_context, *pickle.loads(file.read_bytes()))
    return None


def keep(function: Callable[..., Any], checked: bool, compilation: Any) -> None:
    """In the first folder that can be written. The file appears whole or not at all."""
    data = serialize.dumps(_reduced(compilation))
    for file in _files(function, checked):
        with suppress(OSError):
            file.parent.mkdir(parents=True, exist_ok=True)
            with (draft := file.with_suffix(f".{os.getpid()}")).open("wb") as writing:
                writing.write(data)
                writing.flush()
                os.fsync(writing.fileno())
            draft.replace(file)
            return
    say_once("no folder can keep the compiled kernel, so each start compiles it. Name one in RACKFIT_CACHE.")


def _reduced(compilation: Any) -> tuple[Any, ...]:
    """Without its bitcode, which only a compiled caller would need, and which takes most of the time to load.

    numba learns from the bitcode which names the machine code defines. So a stub with the entry point stands in.
    """
    (name, kind, (machine_code, _)), *rest = compilation._reduce()
    stub = llvm.parse_assembly(f'define void @"{compilation.fndesc.llvm_cpython_wrapper_name}"() {{ ret void }}')
    return (name, kind, (machine_code, stub.as_bitcode())), *rest


@cache
def say_once(message: str) -> None:
    log.warning(message)


def _files(function: Callable[..., Any], checked: bool) -> list[Path]:
    source = Path(inspect.getfile(function))
    if named := os.environ.get("RACKFIT_CACHE"):
        roots = [Path(named)]
    else:
        roots = [
            _HERE / "__pycache__",
            Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "rackfit"),
        ]
    return [root / _folder_name(source.parent, checked) / f"{source.stem}-{function.__name__}.code" for root in roots]


@cache
def _folder_name(sources: Path, checked: bool) -> str:
    processor = cpu_target.target_context.codegen().magic_tuple()
    digest = hashlib.sha256(repr((numba.__version__, sys.version_info[:2], processor, checked)).encode())
    for file in [_HERE.parent / "arrays.py", *sorted(_HERE.glob("*.py")), *sorted(sources.glob("*.py"))]:
        digest.update(file.read_bytes())
    return f"kernel-{digest.hexdigest()[:16]}"
