"""The `rackfit` command: parse, call, print. Its flags are public; its Python is not."""

import atexit
import gc
import io
import os
import sys

__all__: list[str] = []


def main() -> None:
    os.environ.setdefault("GRPC_VERBOSITY", "NONE")
    _start_and_end_quickly()
    if isinstance(sys.stdout, io.TextIOWrapper):  # a name that the locale can't show is spelt out
        sys.stdout.reconfigure(errors="backslashreplace")
    from rackfit.cli.app import app

    try:
        app(prog_name="rackfit")
    except Exception as error:
        from rackfit.cluster import InputError
        from rackfit.service import ServerError

        if not isinstance(error, InputError | ServerError):
            raise
        is_old = isinstance(error, ServerError) and error.code == "UNIMPLEMENTED"
        words = "the server does not know this call. If it is of an earlier release, upgrade it." if is_old else error
        print(f"rackfit: {words}", file=sys.stderr)
        sys.exit(2)


def _start_and_end_quickly() -> None:
    """Most of a short command's time goes on loading libraries and on unloading them."""
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # or numpy starts a thread for each core, for nothing
    gc.set_threshold(50_000)  # imports make many objects and little garbage
    atexit.register(gc.freeze)  # so that the interpreter does not take them all apart
