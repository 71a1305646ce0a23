"""A real slurmctld on loopback. It needs no node daemons to allocate nodes."""

import getpass
import os
import re
import shutil
import socket
import subprocess
import tempfile
from pathlib import Path

from rackfit.cluster.hostlist import compress
from support.programs import eventually, free_port

INSTALL = "On Debian: apt-get install slurmctld slurm-client"
_PATH = f"{os.environ['PATH']}:/usr/sbin"


def is_installed():
    return all(shutil.which(program, path=_PATH) for program in ("slurmctld", "salloc"))


class Slurm:
    def __init__(self, topology, nodes, *settings, node_settings="", partitions=None):
        """`nodes` are names, and `partitions` has a hostlist for each of its own."""
        self._topology, self._nodes, self._settings, self._node_settings = topology, nodes, settings, node_settings
        self._partitions = partitions or {"all": "ALL"}

    def __enter__(self):
        self.folder = folder = Path(tempfile.mkdtemp())
        # In place of the node daemons, a port that never answers: nodes then count as up for MessageTimeout.
        self._silence = socket.create_server(("127.0.0.1", 0), backlog=4096)
        lines = [
            "ClusterName=test",
            "SlurmctldHost=localhost(127.0.0.1)",
            f"SlurmctldPort={free_port()}",
            f"SlurmdPort={self._silence.getsockname()[1]}",
            f"SlurmUser={getpass.getuser()}",
            f"StateSaveLocation={folder}",
            f"SlurmctldPidFile={folder}/pid",
            f"SlurmctldLogFile={folder}/log",
            "AuthType=auth/none",
            "CredType=cred/none",
            "CommunicationParameters=NoCtldInAddrAny,NoInAddrAny",
            "SlurmdTimeout=0",
            "MessageTimeout=100",
            "MpiDefault=none",
            "TopologyPlugin=topology/tree",
            "SelectType=select/cons_tres",
            *self._settings,
            *(
                f"NodeName={compress(some)} NodeAddr={','.join(['127.0.0.1'] * len(some))} CPUs=4 State=IDLE "
                + self._node_settings
                for some in (self._nodes[start : start + 500] for start in range(0, len(self._nodes), 500))
            ),
            *(
                f"PartitionName={name} Nodes={nodes} Default={'NO' if i else 'YES'}"
                for i, (name, nodes) in enumerate(self._partitions.items())
            ),
        ]
        (folder / "slurm.conf").write_text("\n".join(lines) + "\n")
        (folder / "topology.conf").write_text(self._topology)
        self.env = {"SLURM_CONF": str(folder / "slurm.conf"), "PATH": _PATH}
        quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        self.process = subprocess.Popen(["slurmctld", "-D", "-i"], env=self.env, cwd=folder, **quiet)
        try:
            eventually(self._is_up, 600)
        except BaseException:
            self.__exit__()
            raise
        return self

    def _is_up(self):
        log = (self.folder / "log").read_text() if (self.folder / "log").exists() else ""
        if self.process.poll() is not None:
            raise RuntimeError(f"slurmctld has ended: {log[-2000:]}")
        return "Running as primary" in log and "UP" in self.run("scontrol", "ping", check=False)

    def __exit__(self, *error):
        self.process.kill()
        self.process.wait()
        self._silence.close()
        shutil.rmtree(self.folder)

    def run(self, *command, check=True):
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "stdin": subprocess.DEVNULL}
        result = subprocess.run(command, env=self.env, cwd=self.folder, text=True, timeout=300, **pipes)
        assert not check or not result.returncode, result.stdout
        return result.stdout

    def allocate(self, *arguments):
        """Returns the job's id."""
        return re.search(r"Granted job allocation (\d+)", self.run("salloc", "--no-shell", "--immediate", *arguments))[
            1
        ]

    def seconds_to_allocate(self):
        """By job id, as the log has them."""
        found = re.findall(r"_slurm_rpc_allocate_resources JobId=(\d+) .*usec=(\d+)", (self.folder / "log").read_text())
        return {job: int(microseconds) / 1e6 for job, microseconds in found}
