"""A Spark master on loopback that tests script, with its workers' and drivers' pages.

    with SparkMaster() as master:
        worker = master.add_worker("job-1", cores=4)
        app = master.add_application("etl", max_cores=8, executor_cores=2)
        master.run_executor(app, worker)
        master.status = "STANDBY"

It schedules nothing by itself. Every attribute may be changed at any time. Memory is in MiB.
"""

import html
import json
import threading
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import count
from urllib.parse import unquote


@dataclass(eq=False)
class Worker:
    id: str
    job: str | None
    host: str
    cores: int = 1
    memory: int = 1024
    state: str = "ALIVE"
    cores_used: int = 0
    memory_used: int = 0
    resources: dict = field(default_factory=dict)
    """Addresses by name, besides `jobid`."""
    executors: list = field(default_factory=list)
    finished: list = field(default_factory=list)
    readable: bool = True


@dataclass(eq=False)
class Application:
    id: str
    name: str
    max_cores: int | None = None
    max_executors: int | None = None
    """The target of dynamic allocation."""
    executor_cores: int | None = None
    executor_memory: int = 512
    executor_gpus: int = 0
    task_cores: float = 1
    tasks: int = 0
    """Running or pending."""
    task_seconds: float | None = None
    """What one that has finished took."""
    stages_in_job: int = 0
    """Of its running job. With tasks, there is one of at least one stage."""
    runs_query: bool = False
    job: int = 0
    """The id of its running job."""
    reads: list | None = None
    """The executors whose shuffle output that job reads. None: the driver does not list its stages."""
    awaits_slots: bool = False
    profile: dict | None = None
    """The executor resources that its tasks ask for, if not the default ones."""
    conf: dict = field(default_factory=dict)
    user: str = "spark"
    state: str = "WAITING"
    started: int = 0
    seconds: float = 0
    readable: bool = True
    driver_readable: bool = True
    driver_link: str | None = None
    """Default: through the master, as a reverse proxy."""


@dataclass(eq=False)
class Executor:
    app: Application
    worker: Worker
    cores: int
    id: int
    profile: int = 0
    running_tasks: int = 0
    ended_tasks: int = 0
    task_seconds: float = 0
    shuffle_bytes: int = 0
    cached_blocks: int = 0
    remove_reason: str | None = None

    def finish_task(self, seconds, shuffle_bytes=0):
        self.ended_tasks += 1
        self.task_seconds += seconds
        self.shuffle_bytes += shuffle_bytes


@dataclass(eq=False)
class Driver:
    id: str
    cores: int
    memory: int
    worker: Worker | None


class MasterPages:
    """A cluster's state and the pages that show it, with no socket. `ui` is where they say they are."""

    def __init__(self, ui, url="spark://127.0.0.1:7077"):
        self.ui, self.url = ui, url
        self.status = "ALIVE"
        self.workers, self.applications, self.drivers = [], [], []
        self._numbers = count()

    def add_worker(self, job, host=None, **details):
        """By default, on a host of its own."""
        number = next(self._numbers)
        self.workers.append(worker := Worker(f"worker-{number:04}", job, host or f"host-{number}", **details))
        return worker

    def add_application(self, name="app", id=None, **details):
        """A 4.x master can be set to make the id from the name."""
        self.applications.append(app := Application(id or f"app-{next(self._numbers):04}", name, **details))
        return app

    def add_driver(self, worker=None, cores=1, memory=512):
        """With no worker, it waits."""
        self.drivers.append(driver := Driver(f"driver-{next(self._numbers):04}", cores, memory, None))
        if worker:
            self.run_driver(driver, worker)
        return driver

    def run_driver(self, driver, worker):
        driver.worker = worker
        worker.cores_used += driver.cores
        worker.memory_used += driver.memory

    def end_driver(self, driver):
        self.drivers.remove(driver)
        if driver.worker and driver.worker.state == "ALIVE":
            driver.worker.cores_used -= driver.cores
            driver.worker.memory_used -= driver.memory

    def run_executor(self, app, worker, cores=None):
        cores = cores or app.executor_cores or worker.cores - worker.cores_used
        executor = Executor(app, worker, cores, next(self._numbers))
        worker.executors.append(executor)
        worker.cores_used += executor.cores
        worker.memory_used += app.executor_memory
        app.state = "RUNNING"
        return executor

    def end_executor(self, executor):
        worker = executor.worker
        worker.executors.remove(executor)
        worker.finished.append(executor)
        if worker.state == "ALIVE":  # A real master's counts go stale in any other state.
            worker.cores_used -= executor.cores
            worker.memory_used -= executor.app.executor_memory

    def end_application(self, app):
        for executor in [each for worker in self.workers for each in worker.executors if each.app is app]:
            self.end_executor(executor)
        self.applications.remove(app)

    def reply(self, path):
        """JSON data, a page's text, or None for an error."""
        if path == "/json/":
            return self._state()
        for worker in self.workers:
            if path == f"/workers/{worker.id}/json/":
                return self._worker_page(worker) if worker.readable else None
        for app in self.applications:
            if path == f"/app/?appId={app.id}":
                return self._application_page(app) if app.readable else None
            if path.startswith(f"/proxy/{app.id}/api/v1/applications/{app.id}/"):
                return self._driver_page(app, path.split("/", 7)[7]) if app.driver_readable else None
        return "<html>Spark Master</html>"  # As the real one answers any unknown path.

    def _state(self):
        leads = self.status != "STANDBY"
        return {
            "url": self.url,
            "status": self.status,
            "workers": [self._worker_row(each) for each in self.workers if leads],
            "activeapps": [self._application_row(each) for each in self.applications if leads],
            "activedrivers": [self._driver_row(each) for each in self.drivers if leads],
        }

    def _granted(self, app):
        alive = [worker for worker in self.workers if worker.state == "ALIVE"]
        return [each.cores for worker in alive for each in worker.executors if each.app is app]

    def _worker_row(self, worker):
        resources = worker.resources | ({"jobid": [worker.job]} if worker.job else {})
        return {
            "id": worker.id,
            "host": worker.host,
            "webuiaddress": f"{self.ui}/workers/{worker.id}",
            "state": worker.state,
            "cores": worker.cores,
            "coresused": worker.cores_used,
            "memory": worker.memory,
            "memoryused": worker.memory_used,
            "resources": {name: {"name": name, "addresses": each} for name, each in resources.items()},
        }

    def _application_row(self, app):
        return {
            "id": app.id,
            "name": app.name,
            "user": app.user,
            "state": app.state,
            "cores": sum(self._granted(app)),
            "memoryperexecutor": app.executor_memory,
            "resourcesperexecutor": [{"name": "gpu", "amount": app.executor_gpus}] * bool(app.executor_gpus),
            "starttime": app.started,
            "duration": round(app.seconds * 1000),
        }

    def _driver_row(self, driver):
        return {
            "id": driver.id,
            "state": "RUNNING" if driver.worker else "SUBMITTED",
            "cores": driver.cores,
            "memory": driver.memory,
            "resources": {},  # Those that it holds. What a waiting one asks for is not shown.
            "worker": driver.worker.id if driver.worker else "None",
        }

    def _worker_page(self, worker):
        return {
            "id": worker.id,
            "executors": [{"appid": each.app.id} for each in worker.executors],
            "finishedexecutors": [{"appid": each.app.id} for each in worker.finished],
        }

    def _application_page(self, app):
        granted = self._granted(app)
        cores = f"Unlimited ({sum(granted)} granted)"
        if app.max_cores is not None:
            cores = f"{app.max_cores} ({sum(granted)} granted, {app.max_cores - sum(granted)} left)"
        limit = "Unlimited" if app.max_executors is None else app.max_executors
        link = html.escape(app.driver_link or f"/proxy/{app.id}")
        rows = "".join(
            f"<tr><td>{each.id}</td><td><a href=''>{each.worker.id}</a></td><td>{each.cores}</td>"
            f"<td>{app.executor_memory}</td><td>{each.profile}</td><td></td><td>{_state(each)}</td><td></td></tr>"
            for each in self._executors_of(app)
        )
        return f"""<ul>
            <li><strong>Name:</strong> {html.escape(app.name)}</li>
            <li><strong>Cores:</strong> {cores}</li>
            <li><strong>Executor Limit: </strong> {limit} ({len(granted)} granted)</li>
            <li><strong><a href="{link}">Application Detail UI</a></strong></li></ul><table>{rows}</table>"""

    def _executors_of(self, app):
        return [
            each for worker in self.workers for each in worker.executors + worker.finished if each.app is app
        ]

    def _driver_page(self, app, page):
        match page.partition("?")[0]:
            case "executors/driver/threads":
                frames = ["ThreadUtils$.awaitReady(x)", "DAGScheduler.runJob(x)"] * app.awaits_slots
                return [{"stackTrace": {"elems": frames}}]
            case "stages" if "?" not in page:
                written = {"status": "COMPLETE", "rddIds": [0], "shuffleWriteBytes": 1}
                return app.reads and [written | {"stageId": id} for id in range(app.job + 2)]
            case name if name.startswith("stages/"):
                return [{"executorSummary": {str(each.id): {"shuffleWrite": 1} for each in app.reads}}]
            case "stages":
                done = int(app.task_seconds is not None)
                stage = {
                    "numTasks": app.tasks + done,
                    "numCompletedIndices": done,
                    "numActiveTasks": min(app.tasks, sum(self._granted(app))),
                    "executorRunTime": 1000 * (app.task_seconds or 0),
                    "resourceProfileId": int(bool(app.profile)),
                }
                return [stage] * bool(app.tasks)
            case "jobs":
                return [{"jobId": app.job, "stageIds": list(range(app.stages_in_job or 1))}] * bool(
                    app.tasks or app.stages_in_job
                )
            case "sql":
                return [{"status": "COMPLETED"}] + [{"status": "RUNNING"}] * app.runs_query
            case "allexecutors":
                return list(map(_executor_summary, self._executors_of(app)))
        settings = {"spark.executor.cores": app.executor_cores, "spark.task.cpus": app.task_cores} | app.conf
        resources = {name: {"amount": amount} for name, amount in (app.profile or {}).items()}
        return {
            "sparkProperties": [[key, str(value)] for key, value in settings.items() if value],
            "resourceProfiles": [{"id": 1, "executorResources": resources}] * bool(resources),
        }


class SparkMaster(MasterPages):
    def __init__(self, url="spark://127.0.0.1:7077", poll_seconds=0.01):
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._server.master = self
        super().__init__(f"http://127.0.0.1:{self._server.server_port}", url)
        self.outage = False
        """If set, every connection is dropped unanswered."""
        self.login = None
        """The Authorization header that its own pages ask for."""
        self.authorized = []
        """The path of each request that had that header."""
        self.requests = []
        """The path of each request."""
        threading.Thread(target=self._server.serve_forever, args=(poll_seconds,), daemon=True).start()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()

    def close(self):
        self._server.shutdown()
        self._server.server_close()


def _state(executor):
    worker = executor.worker
    if executor in worker.finished:
        return "KILLED"
    return {"DEAD": "LOST", "DECOMMISSIONED": "DECOMMISSIONED"}.get(worker.state, "RUNNING")


def _executor_summary(executor):
    return {
        "id": str(executor.id),
        "isActive": _state(executor) in ("RUNNING", "DECOMMISSIONED"),
        "activeTasks": executor.running_tasks,
        "totalTasks": executor.running_tasks + executor.ended_tasks,
        "totalDuration": round(1000 * executor.task_seconds),
        "totalShuffleWrite": executor.shuffle_bytes,
        "rddBlocks": executor.cached_blocks,
    } | ({"removeReason": executor.remove_reason} if executor.remove_reason else {})


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        master = self.server.master
        master.requests.append(self.path)
        if master.outage:
            return None
        if given := self.headers["Authorization"]:
            master.authorized.append(self.path)
        if master.login not in (None, given):
            return self.send_error(401)
        reply = master.reply(unquote(self.path))
        body = (reply if isinstance(reply, str) else json.dumps(reply)).encode()
        self.send_response(500 if reply is None else 200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        return self.wfile.write(body)

    def log_message(self, *_):
        pass
