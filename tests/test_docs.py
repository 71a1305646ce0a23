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
# A page that starts a server in a `console` block is one story: its blocks run in order, in one folder.
STORIES = [page for page in PAGES if re.search(r"(?m)^\$ rackfit serve ", page.read_text())]
USUAL_ADDRESS = "127.0.0.1:7272"
COMMAND = re.compile(r"(?m)^\$ rackfit (.*)\n((?:[^$].*\n)*)")


def blocks(language, but=()):
    return [
        pytest.param(block, id=page.name)
        for page in PAGES
        if page not in but
        for block in re.findall(rf"(?ms)^```{language}\n(.*?)^```", page.read_text())
    ]


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    return tmp_path


def check_command(command, shown, folder):
    arguments = [sys.executable, "-m", "rackfit.cli", *shlex.split(command)]
    result = subprocess.run(arguments, cwd=folder, capture_output=True, text=True)
    pattern = "(?s)" + ".*".join(map(re.escape, re.split(r"(?<![.])\.\.\.$", shown, flags=re.M)))
    assert result.returncode in (0, 1) and re.fullmatch(pattern, result.stdout), result.stdout + result.stderr


def check_code(code, folder):
    assert subprocess.run([sys.executable, "-c", code], cwd=folder).returncode == 0


def with_a_server(block, serve):
    if USUAL_ADDRESS not in block:
        return block
    return block.replace(USUAL_ADDRESS, serve(ROOT / "examples" / "cluster.yaml").address)


@pytest.mark.parametrize("block", blocks("console", but=STORIES))
def test_commands_print_what_is_shown(block, folder, serve):
    for command, shown in COMMAND.findall(with_a_server(block, serve)):
        check_command(command, shown, folder)


@pytest.mark.parametrize("block", blocks("python", but=STORIES))
def test_code_runs(block, folder, serve):
    check_code(with_a_server(block, serve), folder)


@pytest.mark.parametrize("page", STORIES, ids=lambda page: page.name)
def test_a_story_runs_in_order(page, folder, serve):
    """Each `rackfit serve` stops the server before it. What that command prints is not compared."""
    server = None

    def addressed(text):
        assert server or USUAL_ADDRESS not in text
        return text.replace(USUAL_ADDRESS, server.address) if server else text

    for language, block in re.findall(r"(?ms)^```(console|python)\n(.*?)^```", page.read_text()):
        if language == "python":
            check_code(addressed(block), folder)
            continue
        for command, shown in COMMAND.findall(block):
            if not command.startswith("serve "):
                check_command(addressed(command), addressed(shown), folder)
                continue
            if server:
                server.process.terminate()
                server.process.wait()
            server = serve(None, *shlex.split(command)[1:], cwd=folder)


@pytest.mark.parametrize("block", blocks("yaml"))
def test_files_are_read(block, write):
    """A comment on the first line says what a block is, unless it is a snapshot or a Kubernetes object."""
    title, path = block.partition("\n")[0], write(block)
    if title.endswith("server.yaml"):
        serve = get_command(app).commands["serve"]
        assert serve.make_context("serve", ["--config", str(path)]).params["listen"] == "0.0.0.0:7272"
    elif title.endswith("access.yaml"):
        for name in re.findall(r"\w+\.token", block):
            write(name * 2, name)
        assert Access(path, has_certificates=False).user(f"Bearer {'vision.token' * 2}", None).tenant == "vision"
    elif title.startswith(("#", "apiVersion:")):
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


def anchors(page):
    """As GitHub makes them of the headings."""
    headings = re.findall(r"(?m)^#+ (.*)", re.sub(r"(?ms)^```.*?^```", "", page.read_text()))
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    links = re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text())
    assert [name for name, _ in links if not (page.parent / name).exists()] == []
    assert [(name, to) for name, to in links if to and to not in anchors(page.parent / (name or page.name))] == []
