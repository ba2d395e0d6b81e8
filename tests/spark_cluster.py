"""A real Spark master on loopback, from the pyspark package or from SPARK_HOME.

with RealSpark(tmp_path) as spark:
    job = spark.submit(tasks=4, conf={"spark.cores.max": 2})
    ...  # Start workers for `spark.url`, with `spark.environment`.
    wait_until(lambda: job.started)
    job.finish()
"""

import fcntl
import os
import signal
import subprocess
import sys
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory

import httpx
import pytest

from tests.support import free_port, program, wait_until

QUICK_JVM = "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC"

# Each task says that it has started, then waits for the test to let it end.
_JOB = """
import pathlib, sys, time
from pyspark import SparkContext

folder, tasks = pathlib.Path(sys.argv[1]), int(sys.argv[2])

def task(number):
    (folder / f"started-{number}").touch()
    while not (folder / "go").exists():
        time.sleep(0.05)
    return number

with SparkContext() as spark:
    assert spark.parallelize(range(tasks), tasks).map(task).sum() == sum(range(tasks))
"""


def _class_archive(home):
    """Returns the option for an archive of Spark's classes, made once. A JVM then starts in half the time."""
    archive = Path(sys.prefix) / f"{next(home.glob('jars/spark-core_*')).stem}.jsa"
    with archive.with_suffix(".lock").open("w") as lock, TemporaryDirectory() as folder:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not archive.exists():
            (job := Path(folder) / "job.py").write_text(_JOB)
            (job.parent / "go").touch()
            options = f"{QUICK_JVM} -XX:ArchiveClassesAtExit={archive} -Xlog:cds=off"
            command = [home / "bin/spark-submit", "--master=local", f"--driver-java-options={options}"]
            variables = {
                "SPARK_LOCAL_IP": "127.0.0.1",
                "PYSPARK_PYTHON": sys.executable,
                "SPARK_HOME": str(home),
            }
            subprocess.run(
                [*command, job, folder, "2"], env=os.environ | variables, capture_output=True, check=True
            )
    return f"-XX:SharedArchiveFile={archive}"


class SparkJob:
    def __init__(self, process, folder):
        self.process, self.folder = process, folder

    @property
    def started(self):
        """How many tasks have started."""
        return len(list(self.folder.glob("started-*")))

    def release(self):
        (self.folder / "go").touch()

    def finish(self, timeout=120):
        """Let the tasks end, and check that the job succeeds."""
        self.release()
        assert self.process.wait(timeout) == 0, (self.folder / "driver.log").read_text()[-4000:]


class RealSpark:
    def __init__(self, folder, host="127.0.0.1", options="", login=None):
        """`options` are more of the master's Java options, and `login` is what its web UI then asks for."""
        program("java")
        package = find_spec("pyspark") or pytest.skip("needs the pyspark package")
        self.home = Path(os.environ.get("SPARK_HOME") or Path(package.origin).parent)
        self.folder = Path(folder)
        self._jvm = QUICK_JVM if "SPARK_HOME" in os.environ else f"{QUICK_JVM} {_class_archive(self.home)}"
        self.host, self.ui = host, f"http://{host}:{free_port()}"
        self.url = None
        self.environment = {
            "SPARK_HOME": str(self.home),
            "SPARK_LOCAL_IP": host,
            "SPARK_DAEMON_MEMORY": "256m",
            "SPARK_DAEMON_JAVA_OPTS": self._jvm,
            "SPARK_LAUNCHER_OPTS": QUICK_JVM,
            "PYSPARK_PYTHON": sys.executable,
            "TMPDIR": str(self.folder),
        }
        """Also for a pool's `spark.env`: workers then start quickly and write only under `folder`."""
        self._processes, self._options = [], options
        self._headers = {"Authorization": login} if login else {}

    def __enter__(self):
        master = [self.home / "bin/spark-class", "org.apache.spark.deploy.master.Master"]
        ports = ["--host", self.host, "--port", "0", "--webui-port", self.ui.rpartition(":")[2]]
        options = f"-Dspark.master.rest.enabled=false -Dspark.port.maxRetries=0 {self._options}"
        log = self.folder / "master.log"
        process = self._start([*master, *ports], log, {"SPARK_MASTER_OPTS": options})

        def leads():
            assert process.poll() is None, log.read_text()[-4000:]
            with suppress(httpx.HTTPError, ValueError):
                return self.state()["status"] == "ALIVE"

        try:
            wait_until(leads, "the Spark master", timeout=120)
            self.url = self.state()["url"]
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        for process in self._processes[::-1]:
            self.end(process)

    def end(self, process):
        # The whole group, because a Python driver outlives its spark-submit.
        if process in self._processes:
            self._processes.remove(process)
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()

    def state(self):
        return httpx.get(f"{self.ui}/json/", headers=self._headers, timeout=30, trust_env=False).json()

    def workers(self, state="ALIVE"):
        return [row for row in self.state()["workers"] if row["state"] == state]

    def start_worker(self, launch, job):
        """Run a `Launch` as a provider would."""
        environment = {**launch.environment, **launch.secrets, "SLOTWISE_JOB_ID": job}
        return self._start(launch.command, self.folder / f"{job}.log", environment)

    def submit(self, name="job", tasks=4, conf=None):
        """Its tasks run until `release` or `finish`."""
        folder = self.folder / name
        folder.mkdir()
        (folder / "job.py").write_text(_JOB)
        return SparkJob(self.run(name, folder, [folder / "job.py", folder, str(tasks)], conf), folder)

    def run(self, name, folder, arguments, conf=None):
        """Start spark-submit, with its log in `folder`. A value of None in `conf` unsets a default."""
        settings = {
            "spark.executor.cores": 1,
            "spark.executor.memory": "512m",
            "spark.executor.extraJavaOptions": self._jvm,
            "spark.driver.memory": "512m",
            "spark.driver.extraJavaOptions": self._jvm,
            "spark.driver.host": self.host,
            "spark.local.dir": folder,
            "spark.ui.port": 0,
        } | (conf or {})
        command = [self.home / "bin/spark-submit", "--master", self.url, "--name", name]
        for key, value in settings.items():
            command += [] if value is None else ["--conf", f"{key}={value}"]
        return self._start([*command, *arguments], folder / "driver.log", {})

    def _start(self, command, log, environment):
        with log.open("wb") as output:
            process = subprocess.Popen(
                command,
                env=os.environ | self.environment | environment,
                cwd=self.folder,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=True,
            )
        self._processes.append(process)
        return process
