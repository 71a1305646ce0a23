"""Reading and writing text files. They are read as UTF-8 or UTF-16 with any line ending, and written as UTF-8."""

import io
import json
import os
import tempfile
from pathlib import Path

from rackfit.cluster.errors import InputError
from rackfit.cluster.limits import MAX_FILE_BYTES


def read_text(path: Path) -> str:
    try:
        with path.open("rb") as file:
            too_large = os.fstat(file.fileno()).st_size > MAX_FILE_BYTES
            data = b"" if too_large else file.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        raise InputError(f"can't be read: {error.strerror}") from None
    if too_large or len(data) > MAX_FILE_BYTES:
        raise InputError(f"the file is over the limit of {MAX_FILE_BYTES >> 30} GiB")
    return decode(data)


def decode(data: bytes) -> str:
    """The text, without a byte-order mark, and with every line ending as a line feed."""
    try:
        return io.TextIOWrapper(io.BytesIO(data), json.detect_encoding(data)).read()
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise InputError(
            f"line {line}: the text is not UTF-8 or UTF-16. Save the file as UTF-8, or unpack it."
        ) from None


def write_text(path: Path, text: str) -> None:
    """The file is replaced whole or not at all."""
    try:
        if path.exists() and not path.is_file():  # such as /dev/stdout
            path.write_text(text, encoding="utf-8")
            return
        path = path.resolve()
        with tempfile.TemporaryDirectory(dir=path.parent, prefix=".rackfit-") as folder:
            draft = Path(folder, path.name)
            with draft.open("w", encoding="utf-8", newline="\n") as file:
                file.write(text)
                file.flush()
                os.fsync(file.fileno())
            if path.exists():
                draft.chmod(path.stat().st_mode)
            draft.replace(path)
    except OSError as error:
        raise InputError(f"{path}: can't be written: {error.strerror}") from None
