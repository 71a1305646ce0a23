"""When the kernel is compiled, and when it is loaded. Each test has a tiny kernel of its own, in a new process."""

import os
import re
import shutil
import subprocess
import sys

import pytest
from support.pictures import snapshot
from support.programs import missing

COMPILING = "compiling rackfit's kernel for this machine"
NOT_KEPT = "no folder can keep the compiled kernel"

OUTER = """
from rackfit.cluster.kernel.compiling import compiled
from steps import step

@compiled
def after(number: int) -> int:
    return step(number)
"""
INNER = """
from rackfit.cluster.kernel.compiling import inner

@inner
def step(number: int) -> int:
    return number + {}
"""
# numba reports each compilation, so this does not have to take rackfit's word for it.
CALL = """
from numba.core.event import install_recorder
from tiny import after

with install_recorder("numba:run_pass") as compilations:
    print(after(40), "compiled" if compilations.buffer else "loaded")
"""


def python(code, *arguments, wrapper=(), **env):
    command = [*wrapper, sys.executable, "-P", "-B", "-c", code, *map(str, arguments)]
    result = subprocess.run(command, capture_output=True, text=True, env=os.environ | env, timeout=120)
    assert result.returncode == 0, result.stderr
    return result


def call(folder, wrapper=(), **env):
    """Returns the answer with how the code was come by, and what was said."""
    result = python(CALL, wrapper=wrapper, PYTHONPATH=str(folder), RACKFIT_CACHE=str(folder / "cache"), **env)
    return result.stdout.strip(), result.stderr


@pytest.fixture(scope="module")
def first_run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tiny")
    (folder / "tiny.py").write_text(OUTER)
    (folder / "steps.py").write_text(INNER.format(1))
    return folder, *call(folder)


@pytest.fixture
def compiled(first_run, tmp_path):
    """The tiny kernel and its cache, in another place than where it was compiled."""
    return shutil.copytree(first_run[0], tmp_path / "copy")


@pytest.fixture
def read_only(compiled):
    """Takes away the right to write to the cache, and gives a wrapper under which that holds for root too."""
    wrapper = []
    if os.geteuid() == 0:
        if not shutil.which("setpriv"):
            missing("setpriv is not installed. On Debian: apt-get install util-linux")
        wrapper = ["setpriv", "--bounding-set=-dac_override", "--inh-caps=-dac_override"]
    paths = [compiled / "cache", *(compiled / "cache").rglob("*")]
    for path in paths:
        path.chmod(0o555)
    attempt = subprocess.run([*wrapper, "mkdir", compiled / "cache" / "new"], capture_output=True, text=True)
    assert attempt.stderr.startswith("mkdir:")
    yield wrapper
    for path in paths:
        path.chmod(0o755)


def test_the_first_run_compiles_and_says_so_once(first_run):
    _, outcome, said = first_run
    assert (outcome, said.count(COMPILING), len(said.splitlines())) == ("41 compiled", 1, 1)


def test_a_second_run_compiles_nothing_and_says_nothing(compiled):
    assert call(compiled) == ("41 loaded", "")


def test_a_change_to_a_function_that_is_called_from_another_file_is_compiled(compiled):
    (compiled / "steps.py").write_text(INNER.format(2))
    outcome, said = call(compiled)
    assert (outcome, COMPILING in said) == ("42 compiled", True)


def test_code_for_one_processor_is_not_run_on_another(compiled):
    """The Dockerfile names the generic one, so that its image may be built on any machine."""
    outcomes = [call(compiled, NUMBA_CPU_NAME="generic")[0] for _ in range(2)]
    assert outcomes == ["41 compiled", "41 loaded"]


def test_a_cache_that_cannot_be_written_is_still_read(compiled, read_only):
    assert call(compiled, read_only) == ("41 loaded", "")


def test_code_that_cannot_be_kept_still_runs_and_says_what_to_do(compiled, read_only):
    (compiled / "steps.py").write_text(INNER.format(2))
    outcome, said = call(compiled, read_only)
    assert (outcome, NOT_KEPT in said, "RACKFIT_CACHE" in said) == ("42 compiled", True, True)


def test_the_kernel_imports_only_from_files_whose_changes_the_cache_notices(root):
    for folder in root.glob("*/kernel"):
        sources = "\n".join(path.read_text() for path in folder.glob("*.py"))
        imported = set(re.findall(r"(?m)^\s*(?:from|import) rackfit\.(\w+(?:\.\w+)?)", sources))
        assert imported and imported <= {"cluster.arrays", "cluster.kernel", f"{folder.parent.name}.kernel"}


def test_importing_the_engine_names_the_whole_kernel(root):
    """So that making an Engine, as the Dockerfile does, leaves nothing to be compiled later."""
    files = [path for path in root.glob("*/kernel/*.py") if "\n@compiled" in path.read_text()]
    modules = {".".join(["rackfit", *path.relative_to(root).with_suffix("").parts]) for path in files}
    imported = python("import sys, rackfit.engine; print(*sys.modules)").stdout.split()
    assert modules and modules <= set(imported)


def compilers_imported_by(code, *arguments):
    at_exit = "import atexit, sys; atexit.register(lambda: print(*sys.modules, file=sys.stderr))\n"
    imported = set(python(at_exit + code, *arguments).stderr.split())
    assert "rackfit" in imported
    return imported & {"numba", "llvmlite"}


@pytest.mark.parametrize("arguments", [["--help"], ["serve", "--help"]], ids=" ".join)
def test_help_imports_no_compiler(arguments):
    assert not compilers_imported_by("from rackfit.cli import main; main()", *arguments)


CLIENT = """
import rackfit.cli.kube, rackfit.service.kube.controller
from rackfit.cluster import Job, Nodes
from rackfit.service import Client

with Client(sys.argv[1]) as client:
    client.update_nodes([Nodes(names="new", path=["b0", "r0"])])
    client.place(Job(id="b", nodes=2))
    client.report_nodes(down="r0n0")
    assert len(client.jobs()) == len(client.snapshot().records) == 2
    assert next(client.watch(0)).kind == "nodes"
"""


def test_a_client_and_the_kubernetes_controller_import_no_compiler(serve):
    assert not compilers_imported_by(CLIENT, serve(snapshot("a...", "....")).address)
