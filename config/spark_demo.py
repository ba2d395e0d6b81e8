"""Show a PySpark job taking a real Spark master from no workers to several and back: `make run-spark`."""

import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, suppress
from importlib.util import find_spec
from pathlib import Path

import httpx
import psutil

HERE = Path(__file__).resolve().parent
PATIENCE = 300
QUICK_JVM = "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC"
JOB_CONF = {
    "spark.cores.max": 3,
    "spark.executor.cores": 1,
    "spark.executor.memory": "512m",
    "spark.executor.extraJavaOptions": QUICK_JVM,
    "spark.driver.memory": "512m",
    "spark.driver.extraJavaOptions": QUICK_JVM,
    "spark.driver.host": "127.0.0.1",
    "spark.ui.port": 0,
}


class Demo:
    def __init__(self, home, folder):
        self.home, self.folder = home, folder
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self.port = probe.getsockname()[1]
        self.ui = f"http://127.0.0.1:{self.port}"
        self.environment = os.environ | {
            "SPARK_HOME": str(home),
            "SPARK_LOCAL_IP": "127.0.0.1",
            "SPARK_LOCAL_DIRS": str(folder),
            "SPARK_LAUNCHER_OPTS": QUICK_JVM,
            "SPARK_DAEMON_JAVA_OPTS": QUICK_JVM,
            "SPARK_MASTER_OPTS": "-Dspark.master.rest.enabled=false",
            "PYSPARK_PYTHON": sys.executable,
            "TMPDIR": str(folder),
            "SLOTWISE_POOLS__SPARK__SPARK__MASTER_UI": self.ui,
        }
        self.processes = {}
        self.began = time.monotonic()
        self.workers = self.busy = self.most = 0

    def run(self):
        self.say("Starting a Spark master")
        master = [self.home / "bin/spark-class", "org.apache.spark.deploy.master.Master"]
        self.start("master", *master, "--host", "127.0.0.1", "--port", "0", "--webui-port", self.port)
        url = self.wait("master", lambda state: state["status"] == "ALIVE")["url"]
        self.say(f"The master, at {self.ui}, has 0 workers")

        self.say("Starting `slotwise serve -c config/spark.toml`")
        serve = [sys.executable, "-m", "slotwise", "serve", "-c", HERE / "spark.toml"]
        self.start("slotwise", *serve, "--state", self.folder / "state")

        self.say(f"Submitting config/spark_job.py, which asks for {JOB_CONF['spark.cores.max']} cores")
        conf = [word for key, value in JOB_CONF.items() for word in ("--conf", f"{key}={value}")]
        job = self.start("job", self.home / "bin/spark-submit", "--master", url, *conf, HERE / "spark_job.py")
        self.wait("job", lambda _: job.poll() == 0)
        self.say(f"The job succeeded: {(self.folder / 'job.out').read_text().strip()}")

        self.wait("slotwise", lambda state: all(row["state"] == "DEAD" for row in state["workers"]))
        self.say(f"slotwise took the cluster from 0 workers to {self.most} and back to 0")

    def say(self, text):
        print(f"{time.monotonic() - self.began:5.1f}s  {text}", flush=True)

    def start(self, name, *command):
        with (self.folder / f"{name}.out").open("w") as out, (self.folder / f"{name}.log").open("w") as log:
            self.processes[name] = subprocess.Popen(
                [str(word) for word in command],
                env=self.environment,
                cwd=self.folder,
                stdin=subprocess.DEVNULL,
                stdout=out,
                stderr=log,
                start_new_session=True,
            )
        return self.processes[name]

    def wait(self, awaited, done):
        """Narrate the master's state until `done` holds of it."""
        deadline = time.monotonic() + PATIENCE
        while time.monotonic() < deadline:
            for name, process in self.processes.items():
                if process.poll():
                    self.fail(name, f"{name} exited with status {process.returncode}")
            with suppress(httpx.HTTPError, ValueError):
                state = httpx.get(f"{self.ui}/json/", trust_env=False).json()
                self.narrate([row for row in state["workers"] if row["state"] == "ALIVE"])
                if done(state):
                    return state
            time.sleep(0.25)
        return self.fail(awaited, f"Waited {PATIENCE}s for {awaited}")

    def narrate(self, rows):
        now = len(rows), sum(row["coresused"] > 0 for row in rows)
        if now != (self.workers, self.busy):
            self.workers, self.busy = now
            self.most = max(self.most, self.workers)
            self.say(f"  workers: {self.workers}, busy: {self.busy}")

    def fail(self, name, cause):
        sys.exit(f"{cause}. Its last lines:\n{(self.folder / f'{name}.log').read_text()[-3000:]}")

    def clean_up(self):
        for process in reversed(self.processes.values()):
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()
        # Workers outlive `serve`. If the run was cut short, ours are those that inherited its folder.
        for process in psutil.process_iter(["environ"]):
            if (process.info["environ"] or {}).get("TMPDIR") == str(self.folder):
                with suppress(psutil.NoSuchProcess):
                    process.kill()


def main():
    package = find_spec("pyspark")
    if package is None:
        sys.exit("This needs Spark. Run `pip install pyspark`.")
    if not (shutil.which("java") or os.environ.get("JAVA_HOME")):
        sys.exit("Spark needs Java, and there is none in PATH. Install Java 17, or set JAVA_HOME.")
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with ExitStack() as stack:
        folder = tempfile.TemporaryDirectory(prefix="slotwise-demo-", ignore_cleanup_errors=True)
        demo = Demo(Path(package.origin).parent, Path(stack.enter_context(folder)))
        stack.callback(demo.clean_up)
        try:
            demo.run()
        except KeyboardInterrupt:
            sys.exit(130)


if __name__ == "__main__":
    main()
