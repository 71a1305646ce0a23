"""The file behind `--config`: a mapping whose keys are the names of a command's flags."""

from pathlib import Path
from typing import Any

import typer

from rackfit.cluster.errors import InputError, inside, quote, suggest
from rackfit.cluster.formats import documents
from rackfit.cluster.formats.schema import check_version
from rackfit.cluster.formats.text import read_text

_PATHS = {"cluster", "state", "tls_cert", "tls_key", "tls_client_ca", "access"}


def read_config(path: Path, context: typer.Context) -> dict[str, Any]:
    """Paths in it start from its own folder."""
    flags = {str(flag.name): flag for flag in context.command.params if flag.name != "config"}
    settings: dict[str, Any] = {}
    with inside(str(path)):
        text = read_text(path)
        document, *more = documents.parse(text) or [{}]
        if more or not isinstance(document, dict):
            raise InputError("settings are one mapping, such as: listen: 127.0.0.1:7272")
        with documents.with_lines(text):
            check_version(document, "settings file", 1)
            for key, value in document.items():
                if (name := key.replace("-", "_")) == "version" or value is None:
                    continue
                if name not in flags:
                    raise InputError(f"unknown key {quote(key)}. {suggest(name, flags)}", key)
                if name in settings or not isinstance(value, str):
                    raise InputError(f"{key} must have one value", key)
                settings[name] = str(path.parent / value) if name in _PATHS and value and "://" not in value else value
                try:
                    flags[name].process_value(context, value)
                except typer.BadParameter as error:
                    raise InputError(f"{key}: {error.message}", key) from None
    return settings
