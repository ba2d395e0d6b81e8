"""A host for each Spark worker, as a network namespace.

A host has one shuffle service, and Spark forgets shuffle output by the host. Workers that shared this
machine's address would be measured as one. All of it is inside a namespace of its own, which needs no root.
"""

import os
import subprocess
from pathlib import Path

OWN_NETWORK = ("unshare", "--user", "--map-root-user", "--net")
HUB = "198.18.0.1"
"""Where the master and the drivers are. The range is the one set aside for benchmarks."""

_SPARK_CLASS = """#!/bin/sh
address=198.18.$(($$ / 250 % 250 + 1)).$(($$ % 250 + 1))
export SPARK_HOME='{home}' SPARK_LOCAL_IP=$address SPARK_LOCAL_HOSTNAME=$address
sleep {delay}
exec unshare --net sh -ec '
  ip link add eth0 type veth peer name host$$ netns {hub}
  nsenter --net=/proc/{hub}/ns/net ip link set host$$ master hub up
  ip address add $SPARK_LOCAL_IP/15 dev eth0
  ip link set eth0 up
  ip link set lo up
  exec "$SPARK_HOME/bin/spark-class" "$@"' - "$@"
"""


def make_hub() -> None:
    """For a process that was started under OWN_NETWORK."""
    commands = [
        "link set lo up",
        # A bridge would otherwise take its address from a port, and change it as hosts come and go.
        "link add hub address 02:00:00:00:00:01 type bridge",
        f"address add {HUB}/15 dev hub",
        "link set hub up",
    ]
    subprocess.run(["ip", "-batch", "-"], input="\n".join(commands), text=True, check=True)


def home_with_hosts(home: Path, folder: Path, delay: float) -> Path:
    """A Spark home that starts each worker of `home` on a new host, after `delay` seconds."""
    script = folder / "hosts" / "bin" / "spark-class"
    script.parent.mkdir(parents=True)
    script.write_text(_SPARK_CLASS.format(home=home, hub=os.getpid(), delay=delay))
    script.chmod(0o755)
    return folder / "hosts"
