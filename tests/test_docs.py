"""The commands and code in the docs run, and print what the docs show. In shown output, `...` stands for anything."""

import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from rackfit.cluster import load

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(language):
    return [
        pytest.param(block, id=page.name)
        for page in PAGES
        for block in re.findall(rf"(?ms)^```{language}\n(.*?)^```", page.read_text())
    ]


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    return tmp_path


@pytest.mark.parametrize("block", blocks("console"))
def test_commands_print_what_is_shown(block, folder):
    for command, shown in re.findall(r"(?m)^\$ rackfit (.*)\n((?:[^$].*\n)*)", block):
        arguments = [sys.executable, "-m", "rackfit.cli", *shlex.split(command)]
        printed = subprocess.run(arguments, cwd=folder, capture_output=True, text=True).stdout
        assert re.fullmatch(
            "(?s)" + ".*".join(map(re.escape, re.split(r"(?<![.])\.\.\.$", shown, flags=re.M))), printed
        ), printed


@pytest.mark.parametrize("block", blocks("python"))
def test_code_runs(block, folder, serve):
    if "Client(" in block:
        block = block.replace("127.0.0.1:7272", serve(ROOT / "examples" / "cluster.yaml").address)
    assert subprocess.run([sys.executable, "-c", block], cwd=folder).returncode == 0


@pytest.mark.parametrize("block", blocks("yaml"))
def test_snapshots_load(block, write):
    assert load(write(block)).records


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []
