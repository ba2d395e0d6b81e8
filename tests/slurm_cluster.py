"""A real one-node Slurm on free loopback ports: 8 CPUs, 16,000 MB, 2 GPUs, and an hour at most for a job."""

import getpass
import os
import shutil
import socket
import subprocess
import tempfile
from contextlib import ExitStack, contextmanager
from pathlib import Path
from unittest import mock

import pytest

from tests.daemons import daemon
from tests.support import free_port, wait_until

CONFIGURATION = """\
ClusterName=test
SlurmctldHost={host}(127.0.0.1)
SlurmctldPort={controller_port}
SlurmdPort={node_port}
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
SlurmUser={user}
SlurmdUser={user}
AuthType=auth/munge
AuthInfo=socket={folder}/munge.sock
StateSaveLocation={folder}
SlurmdSpoolDir={folder}/spool
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
MailProg=/bin/true
SelectType=select/cons_tres
SelectTypeParameters=CR_Core_Memory
DefMemPerCPU=100
SlurmdParameters=config_overrides
SchedulerParameters=batch_sched_delay=0,sched_interval=1
ReturnToService=2
KillWait=2
GresTypes=gpu,scratch
NodeName=n1 NodeHostname={host} NodeAddr=127.0.0.1 CPUs=8 RealMemory=16000 Gres=gpu:a100:2,scratch:10
PartitionName=main Nodes=n1 Default=YES MaxTime=60 State=UP
"""


def slurm(*command):
    """The output of one of Slurm's commands, run against the test cluster."""
    assert "slotwise-slurm" in os.environ["SLURM_CONF"]
    return subprocess.run(command, capture_output=True, text=True, timeout=30, check=True).stdout.strip()


def cancel_all():
    slurm("scancel", "--partition=main")
    wait_until(lambda: not slurm("squeue", "--noheader"), "an empty queue")


@contextmanager
def slurm_cluster():
    """While it runs, SLURM_CONF points this process and its children at it."""
    host = socket.gethostname().partition(".")[0]
    if not socket.gethostbyname(host).startswith("127."):
        pytest.skip("Slurm listens on the host name's address, which here is not loopback")
    munged, mungekey, slurmctld, slurmd = map(_daemon_path, ("munged", "mungekey", "slurmctld", "slurmd"))
    with ExitStack() as stack:
        # Not pytest's tmp_path: a socket's path must be short, and munged wants it open to all.
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="slotwise-slurm-", dir="/tmp")))
        folder.chmod(0o755)
        _configure(folder, host)
        stack.enter_context(mock.patch.dict(os.environ, SLURM_CONF=str(folder / "slurm.conf")))
        subprocess.run([mungekey, "--create", f"--keyfile={folder}/munge.key"], check=True)
        files = [f"--{name}-file={folder}/munge.{name}" for name in ("key", "pid", "seed")]
        munge = [munged, "-F", "--origin=127.0.0.1", f"--socket={folder}/munge.sock", *files]
        stack.enter_context(daemon(munge, folder))
        wait_until((folder / "munge.sock").exists, "munged")
        stack.enter_context(daemon([slurmctld, "-D", "-c"], folder))
        stack.enter_context(daemon([slurmd, "-D", "-N", "n1"], folder))
        wait_until(lambda: slurm("sinfo", "--noheader", "--format=%T") == "idle", "the Slurm node")
        stack.callback(cancel_all)
        yield


def _daemon_path(name):
    found = shutil.which(name) or shutil.which(name, path="/usr/sbin")
    return found or pytest.skip(f"needs the program {name}, from the packages slurm-wlm and munge")


def _configure(folder, host):
    ports = {"controller_port": free_port(), "node_port": free_port()}
    settings = CONFIGURATION.format(host=host, user=getpass.getuser(), folder=folder, **ports)
    (folder / "slurm.conf").write_text(settings)
    (folder / "cgroup.conf").write_text("CgroupPlugin=cgroup/v1\n")
    (folder / "gres.conf").write_text(f"Name=gpu Type=a100 File={folder}/gpu[0-1]\nName=scratch Count=10\n")
    # Slurm names a GPU to a job only if its file is a device.
    (folder / "gpu0").symlink_to("/dev/null")
    (folder / "gpu1").symlink_to("/dev/zero")
    (folder / "spool").mkdir()
