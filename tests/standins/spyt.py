"""A SPYT cluster of stand-ins: each job of a YTsaurus operation is a worker of a scripted Spark master."""

from contextlib import contextmanager

from tests.standins.spark_master import SparkMaster
from tests.standins.ytsaurus import Server

DISCOVERY_PATH = "//home/spark"


class Spyt:
    """Also the YTsaurus stand-in's runner of jobs."""

    def __init__(self, yt, master):
        self.yt, self.master = yt, master
        self.workers = {}
        """The live ones, by job, oldest first."""
        self.head = self.operation = None
        yt.cluster.runner = self

    def launch(self, slots, conf=None, **spec):
        cluster = self.yt.cluster
        self.head = cluster.start_operation({"tasks": {"master": {"command": "master", "job_count": 1}}})
        self.operation = cluster.start_workers(slots=slots, **spec)
        webui = self.master.ui.removeprefix("http://")
        cluster.publish(DISCOVERY_PATH, master=self.head, children=[self.operation], webui=webui, conf=conf)
        return list(self.workers.values())

    def occupy(self, *workers):
        app = self.master.add_application(max_cores=len(workers), executor_cores=1)
        for worker in workers:
            self.master.run_executor(app, worker).running_tasks = 1
        return app

    def configuration(self, mode="active", scaling="idle_timeout = 0", period="0.2s"):
        return f"""
            [pools.spark]
            mode = "{mode}"
            period = "{period}"
            memory = "1GB"
            max_workers = 8
            provider = {{ kind = "ytsaurus", proxy = "{self.yt.url}", retry_for = 0 }}
            spark = {{ discovery_path = "{DISCOVERY_PATH}" }}
            scaling = {{ {scaling} }}
        """

    def start(self, job):
        if job.task == "workers":
            self.workers[job.id] = self.master.add_worker(job.id)

    def poll(self, job):
        return None

    def stop(self, job):
        if worker := self.workers.pop(job.id, None):
            worker.state = "DEAD"


@contextmanager
def spyt_cluster(folder):
    with SparkMaster() as master, Server(folder, counter_lag=0) as yt:
        yield Spyt(yt, master)
