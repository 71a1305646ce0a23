"""The `rackfit` command: parse, call, print. Its flags are public; its Python is not."""

import io
import os
import sys

__all__: list[str] = []


def main() -> None:
    os.environ.setdefault("GRPC_VERBOSITY", "NONE")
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
        print(f"rackfit: {error}", file=sys.stderr)
        sys.exit(2)
