import re

import pytest

FOLDERS = ["cluster", "heuristics", "solver", "engine", "proto", "sim", "service", "cli"]


@pytest.mark.parametrize("folder", FOLDERS)
def test_a_folder_imports_only_from_those_above_it(root, folder):
    sources = "\n".join(path.read_text() for path in (root / folder).rglob("*.py"))
    imported = set(re.findall(r"(?m)^\s*(?:from|import) rackfit\.(\w+)", sources))
    assert folder in imported
    assert imported <= set(FOLDERS[: FOLDERS.index(folder) + 1])


def test_editors_find_each_folder_under_the_name_rackfit(root):
    links = {link.name: str(link.readlink()) for link in (root / ".editor" / "rackfit").iterdir()}
    assert links == {folder: f"../../{folder}" for folder in FOLDERS}
    assert links.keys() == {marker.parent.name for marker in root.glob("*/py.typed")}
