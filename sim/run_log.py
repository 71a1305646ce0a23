"""A sweep's runs.jsonl: each result as it comes, so that the sweep can resume."""

import json
from pathlib import Path
from typing import Any, NamedTuple

from rackfit.cluster import InputError
from rackfit.cluster.formats.text import write_text

VERSION = 2  # Version 1 has no warnings, and its runs had another model of faults and notices.


class Result(NamedTuple):
    outcome: dict[str, Any]  # an Outcome's figures
    warnings: list[str]


class RunLog:
    def __init__(self, path: Path) -> None:
        """A last line that was cut off by a crash is dropped."""
        self.path = path
        self.results: dict[str, Result] = {}  # by key
        self.outdated = 0  # runs of version 1
        try:
            text = path.read_text(encoding="utf-8", errors="replace") if path.exists() else ""
        except OSError as error:
            raise InputError(f"{path}: can't be read: {error.strerror}") from None
        whole = text[: text.rfind("\n") + 1]
        for number, line in enumerate(whole.splitlines(), 1):
            if line.strip():
                self._read(number, line)
        if whole != text:
            write_text(path, whole)

    def _read(self, number: int, line: str) -> None:
        try:
            entry = json.loads(line)
            if entry["version"] > VERSION:
                raise InputError(f"{self.path}: line {number} is of version {entry['version']}. Use a newer rackfit.")
            if entry["version"] == VERSION:
                self.results[entry["key"]] = Result(entry["outcome"], entry["warnings"])
            else:
                self.outdated += 1
        except (json.JSONDecodeError, KeyError, TypeError):
            raise InputError(f"{self.path}: line {number} is damaged. Delete that line to run it again.") from None

    def add(self, key: str, settings: dict[str, Any], result: Result) -> None:
        """The `settings` are only for people who read the file."""
        self.results[key] = result
        line = json.dumps({"version": VERSION, "key": key, "settings": settings, **result._asdict()})
        try:
            with self.path.open("a", encoding="utf-8") as file:
                file.write(line + "\n")
        except OSError as error:
            raise InputError(f"{self.path}: can't be written: {error.strerror}") from None
