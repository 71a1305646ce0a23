"""The commands and code in the docs run, and print what the docs show. In shown output, `...` stands for anything."""

import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
import yaml
from typer.main import get_command

from rackfit.cli.app import app
from rackfit.cluster import load
from rackfit.cluster.formats.slurm_live import SINFO, SQUEUE
from rackfit.service.access import Access

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted((ROOT / "docs").glob("*.md"))]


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
def test_files_are_read(block, write):
    """A comment on the first line says what a block is, unless it is a snapshot."""
    title, path = block.partition("\n")[0], write(block)
    if title.endswith("server.yaml"):
        serve = get_command(app).commands["serve"]
        assert serve.make_context("serve", ["--config", str(path)]).params["listen"] == "0.0.0.0:7272"
    elif title.endswith("access.yaml"):
        for name in re.findall(r"\w+\.token", block):
            write(name * 2, name)
        assert Access(path, has_certificates=False).user(f"Bearer {'vision.token' * 2}", None).tenant == "vision"
    elif title.startswith("#"):
        assert "spec" in yaml.safe_load(block)
    else:
        assert load(path).records


def shown_commands():
    shown = (block.values[0] for block in blocks("sh") + blocks("ini"))
    return sorted(
        {line.strip() for text in shown for line in re.findall(r"(?m)(?:^|bin/|\()rackfit ([^#>&)\n]*)", text)}
    )


@pytest.mark.parametrize("line", shown_commands())
def test_commands_that_need_a_cluster_or_never_end_at_least_parse(line):
    command, arguments = get_command(app), shlex.split(line.replace("/etc/rackfit/server.yaml", os.devnull))
    while hasattr(command, "commands"):
        command = command.commands[arguments.pop(0)]
    assert command.make_context(command.name, arguments).args == []


def test_the_readmes_commands_run(folder):
    lines = re.findall(r"(?m)^rackfit ((?!serve|view|demo).*?) *#", (ROOT / "README.md").read_text())
    assert lines
    for line in lines:
        result = subprocess.run(
            [sys.executable, "-m", "rackfit.cli", *shlex.split(line)], cwd=folder, capture_output=True
        )
        assert result.returncode in (0, 1) and result.stdout and b"Traceback" not in result.stderr, line


def test_the_slurm_guide_shows_the_commands_that_are_run():
    guide = (ROOT / "docs" / "slurm.md").read_text()
    assert [shlex.split(line) for line in re.findall(r"(?m)^s(?:info|queue) .*", guide)] == [SINFO, SQUEUE]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []
