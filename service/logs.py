"""Log lines on stderr: JSON for machines, text for a terminal. Facts go in a record's `extra`."""

import json
import logging
import sys
from datetime import UTC, datetime

_USUAL = {*vars(logging.makeLogRecord({})), "message", "asctime", "taskName"}


class _Formatter(logging.Formatter):
    def __init__(self, as_json: bool) -> None:
        super().__init__()
        self._as_json = as_json

    def format(self, record: logging.LogRecord) -> str:
        facts = {name: value for name, value in vars(record).items() if name not in _USUAL}
        trace = self.formatException(record.exc_info) if record.exc_info else ""
        at, level = datetime.fromtimestamp(record.created, UTC), record.levelname.lower()
        if self._as_json:
            line = {"time": at.isoformat(timespec="milliseconds"), "level": level, "message": record.getMessage()}
            return json.dumps(line | facts | ({"trace": trace} if trace else {}), default=str)
        pairs = "".join(f" {name}={json.dumps(value, default=str)}" for name, value in facts.items())
        return f"{at.astimezone():%H:%M:%S} {level:7} {record.getMessage()}{pairs}\n{trace}".rstrip()


def start_logging(form: str | None, level: str) -> None:
    """Only rackfit's own logger goes below warnings: libraries log what they send, secrets included."""
    handler = logging.StreamHandler()
    handler.setFormatter(_Formatter(form == "json" if form else not sys.stderr.isatty()))
    logging.basicConfig(level=logging.WARNING, handlers=[handler])
    logging.getLogger("rackfit").setLevel(level.upper())
