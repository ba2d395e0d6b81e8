"""What the shipped examples of the `command` provider run against: a real sshd, Grid Engine, and moto."""

import os
import shutil
import socket
import subprocess
import sys
import tomllib
from contextlib import contextmanager
from pathlib import Path

import pytest

from tests.daemons import daemon
from tests.support import ROOT, free_port, program, wait_until


def example(name, folder):
    """Copies an example's files to the folder, and returns its pool's `provider`."""
    for path in (ROOT / "config").glob(f"{name}*"):
        shutil.copy(path, folder)
    [pool] = tomllib.loads((folder / f"{name}.toml").read_text())["pools"].values()
    return pool["provider"]


def _listens(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@contextmanager
def sshd(project, hosts):
    """Several names for one sshd on loopback, with keys and a home folder of the test's own."""
    server = shutil.which("sshd", path="/usr/sbin") or pytest.skip("needs the program sshd")
    folder, port = project / "ssh", free_port()
    folder.mkdir()
    if not os.geteuid():
        Path("/run/sshd").mkdir(exist_ok=True)
    for key in ("host", "user"):
        subprocess.run([program("ssh-keygen"), "-qt", "ed25519", "-N", "", "-f", folder / key], check=True)
    path = f"{Path(sys.executable).parent}:/usr/bin:/bin"
    (folder / "server").write_text(
        f"ListenAddress 127.0.0.1:{port}\nHostKey {folder}/host\nAuthorizedKeysFile {folder}/user.pub\n"
        "StrictModes no\nPidFile none\nMaxStartups 100\nPasswordAuthentication no\nPermitUserRC no\n"
        f"SetEnv HOME={folder} PATH={path} TEST_PROJECT={project.folder}\n"
    )
    (folder / "client").write_text(
        f"HostName 127.0.0.1\nPort {port}\nIdentityFile {folder}/user\nIdentitiesOnly yes\n"
        f"IdentityAgent none\nUserKnownHostsFile {folder}/known\nStrictHostKeyChecking no\n"
        "LogLevel error\nKexAlgorithms curve25519-sha256\n"
    )
    project.environment["SSH_OPTIONS"] = f"-F {folder}/client"
    provider = example("ssh", project.folder)
    project.write("ssh-hosts.txt", "".join(f"node{number}\n" for number in range(hosts)))
    with daemon([server, "-D", "-e", "-f", folder / "server"], folder):
        wait_until(lambda: _listens(port), "sshd")
        yield provider


@contextmanager
def moto(project):
    """A server with EC2's API and made-up credentials. It boots no machine. Yields a client of it."""
    boto3, port = pytest.importorskip("boto3"), free_port()
    url = f"http://127.0.0.1:{port}"
    project.environment = {k: v for k, v in project.environment.items() if not k.startswith("AWS_")} | {
        "AWS_ENDPOINT_URL": url,
        "AWS_ACCESS_KEY_ID": "made-up",
        "AWS_SECRET_ACCESS_KEY": "made-up",
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_CONFIG_FILE": os.devnull,
        "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
        "MOTO_EC2_LOAD_DEFAULT_AMIS": "false",
        "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}",
    }
    project.start("-m", "moto.server", "--host", "127.0.0.1", "--port", port, program=sys.executable)
    wait_until(lambda: _listens(port), "moto")
    keys = {"aws_access_key_id": "made-up", "aws_secret_access_key": "made-up"}
    yield boto3.client("ec2", "us-east-1", endpoint_url=url, **keys)


# Grid Engine listens on every address, so this runs on a host with a network of its own.
GRID_ENGINE = """
set -eu
mkdir -p "$SGE_ROOT/default/common" "$SGE_ROOT/spool" "$SGE_ROOT/master" "$SGE_ROOT/node"
cd "$SGE_ROOT"
ln -s /var/lib/gridengine/bin /var/lib/gridengine/util /var/lib/gridengine/utilbin .
sed -e "s|/var/spool/gridengine/spooldb|$PWD/spool|; s|/var/spool/gridengine/qmaster|$PWD/master|" \\
    -e "s|^admin_user.*|admin_user none|" /usr/share/gridengine/default-bootstrap >default/common/bootstrap
hostname >default/common/act_qmaster
/usr/share/gridengine/scripts/init_cluster "$PWD" default "$PWD/spool" root
/usr/sbin/sge_qmaster
until qconf -sh; do sleep 0.1; done
edit() { qconf "$1" $2 | sed -E "$4" >"$3"; qconf "$5" "$3"; }
edit -sconf "" global "1d; s|^(execd_spool_dir).*|\\1 $PWD/node|; s|^(min_.id).*|\\1 0|" -Mconf
edit -ssconf "" scheduler "s|^(schedule_interval).*|\\1 0:0:1|" -Msconf
qconf -as "$(hostname)"
printf '%s\\n' "pe_name smp" "slots 99" "user_lists NONE" "xuser_lists NONE" "start_proc_args NONE" \\
    "stop_proc_args NONE" 'allocation_rule $pe_slots' "control_slaves FALSE" "job_is_first_task TRUE" \\
    "urgency_slots min" "accounting_summary FALSE" "qsort_args NONE" >pe
qconf -Ap pe
/usr/sbin/sge_execd
edit -sq "" queue "s|^(qname).*|\\1 main|; s|^(hostlist).*|\\1 $(hostname)|; s|^(pe_list).*|\\1 smp|
    s|^(slots).*|\\1 8|; s|^(load_thresholds).*|\\1 NONE|; s|^(notify).*|\\1 0:0:2|" -Aq
"""
