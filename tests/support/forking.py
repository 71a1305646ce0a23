"""Starts `python -m rackfit...` by forking a template: a process that has loaded the libraries and the kernel already.

That saves seconds each time. The result is still a process of its own, and a child of the one that asked for it, so
tests use `subprocess` as ever: pipes, signals and exit statuses are real. The template has imported nothing of
`rackfit.cli`. A command gets a new interpreter if it asks for what a fork can't give, such as another locale.
"""

import atexit
import ctypes
import gc
import inspect
import os
import pickle
import runpy
import socket
import subprocess
import sys
import threading
from contextlib import contextmanager, suppress
from importlib import import_module
from pathlib import Path

_PRELOADED = (
    "rackfit.engine", "rackfit.service.server", "rackfit.solver.wishes", "rackfit.solver.search",
    "rackfit.solver.relaxation", "scipy.special", "typer", "rich.console", "psycopg", "kubernetes",
)  # fmt: skip
_SET_BY_THE_COMMAND = {"GRPC_VERBOSITY": "NONE", "OPENBLAS_NUM_THREADS": "1"}
_NEEDS_A_NEW_INTERPRETER = ("executable", "preexec_fn", "pass_fds", "shell", "uid", "gid", "gids", "start_new_session")
_PR_SET_CHILD_SUBREAPER = 36
_LONGEST_REQUEST = 1 << 17

_execute_child = subprocess.Popen._execute_child


def install(template=None):
    """From now on, `subprocess` forks what it can. `template` is a socket to one; by default one starts when needed."""
    usual, lock = _read_at_start(os.environ), threading.Lock()

    def execute_child(process, *arguments):
        nonlocal template
        asked = inspect.signature(_execute_child).bind(process, *arguments).arguments
        env = dict(os.environ if asked["env"] is None else asked["env"])
        command = _module_and_arguments(asked["args"])
        if not command or _read_at_start(env) != usual or any(asked[name] for name in _NEEDS_A_NEW_INTERPRETER):
            return _execute_child(process, *arguments)
        pipes = [asked[name] for name in ("p2cread", "p2cwrite", "c2pread", "c2pwrite", "errread", "errwrite")]
        streams = [own if pipe == -1 else pipe for own, pipe in enumerate((pipes[0], pipes[3], pipes[5]))]
        request = pickle.dumps((command, env, os.path.abspath(asked["cwd"] or "."), asked["process_group"]))
        with lock:
            template = template or _start_template(usual)
            with _adopting_orphans():
                socket.send_fds(template, [request], streams)
                process.pid, process._child_created = int(template.recv(32)), True
        process._close_pipe_fds(*pipes)

    subprocess.Popen._execute_child = execute_child


def _module_and_arguments(command):
    match command:
        case [sys.executable, "-m", module, *arguments] | [sys.executable, "-P", "-m", module, *arguments]:
            if module.startswith("rackfit."):
                return [module, *map(os.fsdecode, arguments)]


def _read_at_start(env):
    """The variables that Python, a library or the kernel may have read before the fork."""
    later = {name for name in env if name.startswith(("RACKFIT_", "PYTEST_"))}
    later -= {"RACKFIT_CACHE", "RACKFIT_CHECK_KERNEL"}
    return _SET_BY_THE_COMMAND | {name: env[name] for name in env.keys() - later}


@contextmanager
def _adopting_orphans():
    prctl = ctypes.CDLL(None).prctl
    prctl(_PR_SET_CHILD_SUBREAPER, 1)
    try:
        yield
    finally:
        prctl(_PR_SET_CHILD_SUBREAPER, 0)


def _start_template(env):
    """Returns a socket to it. It ends when that closes."""
    ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
    with theirs:
        process = subprocess.Popen([sys.executable, "-P", __file__], stdin=theirs, stdout=theirs, env=env)
    atexit.register(process.wait)
    atexit.register(ours.close)
    return ours


def _load():
    gc.disable()
    for name in _PRELOADED:
        with suppress(ModuleNotFoundError):  # of an extra
            import_module(name)
    import_module("rackfit.cluster.kernel.compiling").load_all()
    import_module("rackfit.cluster").load(Path(__file__).parents[2] / "examples" / "cluster.yaml")  # builds its schema
    gc.freeze()
    gc.enable()
    assert len(os.listdir("/proc/self/task")) == 1, "a library has started a thread, which a fork would lose"


def _fork_an_orphan(asker):
    """Returns true in the orphan. The asker is told its pid, and has adopted it by then."""
    reading, writing = os.pipe()
    if go_between := os.fork():
        os.waitpid(go_between, 0)
        asker.send(os.read(reading, 32))
    elif pid := os.fork():
        os.write(writing, b"%d" % pid)
        os._exit(0)
    os.close(reading)
    os.close(writing)
    return not go_between


def _be_a_template(asker):
    """Returns only in a new process, with what that is to run."""
    while True:
        request, streams, _, _ = socket.recv_fds(asker, _LONGEST_REQUEST, 3)
        if not request:
            os._exit(0)
        command, *rest = pickle.loads(request)
        if is_new := _fork_an_orphan(asker):
            asker.close()
        if is_new and command[0] == "rackfit.cli":  # it gets a template of its own, for its planner and the like
            ours, asker = socket.socketpair(type=socket.SOCK_SEQPACKET)
            if is_new := os.fork():
                asker.close()
                install(ours)
            else:
                ours.close()
        for number, stream in enumerate(streams):
            if is_new:
                os.dup2(stream, number)
            os.close(stream)
        if is_new:
            return command, *rest


def _run(command, env, folder, process_group):
    """Returns the exit status."""
    if process_group >= 0:
        os.setpgid(0, process_group)
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(env)
    sys.argv = command
    sys.modules.pop(command[0], None)
    try:
        runpy.run_module(command[0], run_name="__main__", alter_sys=True)
    except SystemExit as stop:
        if not isinstance(stop.code, int):
            raise
        return stop.code
    return 0


def _end_without_unloading():
    """Unloading the libraries takes longer than most commands do."""
    if status is not None:
        sys.stdout.flush()
        sys.stderr.flush()
        os._exit(status)


if __name__ == "__main__":
    status = None
    atexit.register(_end_without_unloading)  # first, so that it runs last
    _load()
    status = _run(*_be_a_template(socket.socket(fileno=os.dup(0))))
    sys.exit(status)
