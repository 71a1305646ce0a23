import codecs

import pytest

from rackfit.cluster import InputError, load
from rackfit.cluster.formats.text import read_text

TEXT = "# Zürich\nnodes:\n  - {names: a, path: [süd]}\n"


@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize(
    ("mark", "encoding"),
    [
        (b"", "utf-8"),
        (codecs.BOM_UTF8, "utf-8"),
        (codecs.BOM_UTF16_LE, "utf-16-le"),
        (codecs.BOM_UTF16_BE, "utf-16-be"),
        (b"", "utf-16-le"),
        (b"", "utf-16-be"),
    ],
)
def test_utf_8_and_utf_16_open_with_any_line_ending(write, mark, encoding, ending):
    path = write(mark + TEXT.replace("\n", ending).encode(encoding))
    assert read_text(path) == TEXT
    assert load(path).topology.racks[0].path == ("süd",)


def test_the_text_is_not_tidied(write):
    assert read_text(write("```\na\xa0b\n```\n")) == "```\na\xa0b\n```\n"


@pytest.mark.parametrize(
    ("data", "line"), [(f"\n\n{TEXT}".encode("cp1252"), 3), (TEXT.encode("utf-16")[:-1], 3)], ids=["cp1252", "cut off"]
)
def test_other_bytes_are_refused_with_their_line(write, data, line):
    with pytest.raises(InputError, match=f"file: line {line}: the text is not UTF-8 or UTF-16"):
        load(write(data))
