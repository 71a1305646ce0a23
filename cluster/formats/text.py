"""Text files as people save them: any line ending, UTF-8 or UTF-16, with or without a byte-order mark."""

import codecs
import os
import re
import tempfile
from pathlib import Path

from rackfit.cluster.errors import InputError
from rackfit.cluster.limits import MAX_FILE_BYTES

_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}
_CONTROL = re.compile(r"[\x00-\x08\x0b\x0e-\x1f]")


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
    encoding = next((name for mark, name in _MARKS.items() if data.startswith(mark)), "utf-8-sig")
    if encoding == "utf-8-sig" and b"\0" in data[:2] and data[:2] != b"\0\0":
        encoding = "utf-16-be" if data[0] == 0 else "utf-16-le"
    if data.startswith(b"\x1f\x8b"):
        raise InputError("the file is compressed with gzip. Unpack it first.")
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError as error:
        text = _without_foreign_comments(data) if encoding == "utf-8-sig" else ""
        if not text:
            line = data.count(b"\n", 0, error.start) + 1
            raise InputError(f"line {line}: the text is not UTF-8. Save the file as UTF-8.") from None
    text = text.replace("\r\n", "\n").replace("\r", "\n").rstrip("\x1a").replace("\xa0", " ")
    if text.lstrip().startswith("```"):  # copied from a page, fence and all
        text = re.sub(r"(?m)^\s?```\w*[ \t]*$", lambda fence: "\n" * fence[0].count("\n"), text)
    if control := _CONTROL.search(text):
        line = text.count("\n", 0, control.start()) + 1
        raise InputError(f"line {line}: there is a control character, {control[0]!r}. Is this a text file?")
    return text


def _without_foreign_comments(data: bytes) -> str:
    """An old encoding does no harm in a comment line. Returns "" if it is used anywhere else."""
    try:
        return re.sub(rb"(?m)^[ \t]*#[^\r\n]*", b"", data).decode("utf-8-sig")
    except UnicodeDecodeError:
        return ""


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
