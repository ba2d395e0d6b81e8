"""Ordinary applications on real Spark, under default settings. Most set no cap and no dynamic allocation."""

import base64
import hmac
import time
from contextlib import closing

import pytest
import tomlkit

from slotwise.config.spark import SparkSettings
from slotwise.model.resources import CPU, Resources
from slotwise.model.units import GB
from slotwise.workloads.spark.cluster import SparkCluster
from slotwise.workloads.spark.launch import spark_launch
from tests.spark_cluster import RealSpark
from tests.support import ROOT, free_port, wait_until

PROLOGUE = """
import pathlib, sys, time
from pyspark.sql import SparkSession

spark = SparkSession.builder.getOrCreate()
sc, folder = spark.sparkContext, pathlib.Path(sys.argv[1])

def wait_for(name):
    while not (folder / name).exists():
        time.sleep(0.05)

def reach(name):
    (folder / name).write_text("\\n")
    wait_for(f"go-{name}")
"""
SIZE = Resources(2 * CPU, 2 * GB)


@pytest.fixture(scope="module")
def spark(tmp_path_factory):
    with RealSpark(tmp_path_factory.mktemp("spark")) as spark:
        yield spark


@pytest.fixture
def start(project):
    """Starts an application, which ends with the test."""
    started = []

    def start(spark, script, conf=None):
        program = project.write("application.py", PROLOGUE + script)
        started.append((spark, spark.run("app", project.folder, [program, project.folder], conf)))

    yield start
    for spark, process in started:
        spark.end(process)


def serve(project, spark, **pool):
    settings = {"memory": "1GB", "max_workers": 6, "spark": {"master_ui": spark.ui, "env": spark.environment}}
    project.configure(tomlkit.dumps({"controller": {"period": 0.5}, "pools": {"spark": settings | pool}}))
    wait_until(lambda: not (spark.workers() or spark.state()["activeapps"]), "the last test's cluster to go")
    project.serve()


def topics(pool):
    return {note["code"] for note in pool["applications"]}


def await_ticks(project, seconds):
    tick = project.pool("spark")["last_good_tick"]
    wait_until(lambda: project.pool("spark")["last_good_tick"] > tick + seconds, "more ticks")


def test_a_barrier_job_gets_its_workers_and_no_more(project, spark, start):
    serve(project, spark)
    start(spark, "sc.parallelize(range(3), 3).barrier().mapPartitions(list).collect()\nreach('done')")
    wait_until(lambda: "barrier" in topics(project.pool("spark")), "it to be named", timeout=120)
    wait_until((project / "done").exists, "the job", timeout=240)
    assert len(project.trace("--workers")) == 3


def test_a_notebook_takes_one_spare_and_gets_no_worker_for_a_short_job(project, spark, start):
    script = """
reach("open")
sc._jsc.sc().range(0, 40, 1, 40).count()
reach("short")
sc.range(10**9).mapPartitions(lambda rows: [wait_for("never")]).collect()
"""
    serve(project, spark, boot_time=20, scaling={"spare_workers": 1})
    wait_until(spark.workers, "the spare", timeout=120)
    start(spark, script, {"spark.executor.instances": 5})
    wanted = {"takes_spares", "ignored_instances"}
    wait_until(lambda: wanted <= topics(project.pool("spark")), "it to be named", timeout=120)
    slots = project.pool("spark")["slots"]
    assert slots <= 2
    wait_until(lambda: set(project.pool("spark")["kept_codes"].values()) == {"held_idle"}, "its executors")
    assert project.json("plan")["pools"][0]["kept"] == project.pool("spark")["kept"]

    (project / "go-open").touch()
    project.wait_for("short")
    await_ticks(project, 2)
    (project / "go-short").touch()
    wait_until(lambda: "default_parallelism" in topics(project.pool("spark")), "its 2 partitions to be named")
    assert len(project.trace("--workers")) == slots


def test_an_application_with_no_web_ui_is_named_and_grows_to_half_the_pool(project, spark, start):
    serve(project, spark, max_workers=4)
    start(spark, "reach('open')", {"spark.ui.enabled": "false"})
    wait_until(lambda: "unreadable_driver" in topics(project.pool("spark")), "it to be named", timeout=120)
    assert "spark.ui.enabled" in project.slotwise("plan").stdout
    wait_until(lambda: project.pool("spark")["slots"] == 2, "a second worker")


def test_a_streams_old_output_holds_nothing_while_a_reused_shuffle_does(project, spark, start):
    script = """
shuffled = sc.parallelize(range(2), 2).map(lambda n: (n, n)).partitionBy(1)
first = shuffled.mapPartitions(lambda rows: [wait_for("go-reading")])
(folder / "go-reading").touch()
first.count()
(folder / "go-reading").unlink()
reach("written")
first.count()
reach("read")
rows = spark.readStream.format("rate").option("numPartitions", 1).load().groupBy("value").count()
rows.writeStream.outputMode("update").format("noop").option("checkpointLocation", f"{folder}/saved").start()
reach("streaming")
"""
    wait_until(lambda: not (spark.workers() or spark.state()["activeapps"]), "the last test's cluster to go")
    conf = {
        "spark.dynamicAllocation.enabled": "true",
        "spark.dynamicAllocation.shuffleTracking.enabled": "false",
        "spark.shuffle.service.enabled": "true",
        "spark.shuffle.service.port": free_port(),
        "spark.dynamicAllocation.maxExecutors": 1,
        "spark.dynamicAllocation.executorIdleTimeout": "3s",
        "spark.sql.shuffle.partitions": 1,
    }
    service = {key: str(value) for key, value in conf.items() if key.startswith("spark.shuffle")}
    launch = spark_launch(SparkSettings(master_ui=spark.ui, conf=service), SIZE, spark.url, local=True)
    worker = spark.start_worker(launch, "stream")
    start(spark, script, conf)
    with closing(SparkCluster(lambda: [spark.ui], time)) as cluster:

        def read():
            return cluster.read_before_stop(["stream"], SIZE, with_applications=True).applications[0]

        def writer():
            return next(executor for executor in read().executors if executor.id == "0")

        try:
            wait_until((project / "written").exists, "the shuffle", timeout=120)
            wait_until(lambda: not writer().alive, "its executor to be given back")
            (project / "go-written").touch()
            wait_until(lambda: read().needs_shuffle, "the second job")
            assert writer().shuffle_seconds and writer().unneeded_since is None
            (project / "go-reading").touch()
            (project / "go-read").touch()
            wait_until(lambda: writer().unneeded_since, "a batch that does not read it", timeout=120)
            wait_until(lambda: not writer().shuffle_seconds, "ten such batches", timeout=120)
        finally:
            spark.end(worker)


@pytest.mark.parametrize("version", ["3.3", "3.4"])
def test_an_older_sparks_executors_and_shuffle_output_are_read(project, start, monkeypatch, version):
    if not (home := ROOT / f".tools/spark-{version}/pyspark").exists():
        pytest.skip(f"needs the program Spark {version}, in .tools")
    monkeypatch.setenv("SPARK_HOME", str(home))
    with RealSpark(project.folder) as spark, closing(SparkCluster(lambda: [spark.ui], time)) as cluster:
        settings = SparkSettings(master_ui=spark.ui, home=str(home))
        spark.start_worker(spark_launch(settings, Resources(CPU, GB), spark.url, local=True), "old")
        # No Python runs on the executors, since Spark 3.3 cannot send it from Python 3.11.
        start(spark, "sc._jsc.sc().range(0, 4, 1, 2).toJavaRDD().repartition(2).count()\nreach('done')")
        wait_until((project / "done").exists, "the job", timeout=200)
        (executor,) = wait_until(
            lambda: [e for e in cluster.read(SIZE).applications[0].executors if e.shuffle_seconds]
        )
        assert (executor.alive, executor.size.cpus, cluster.read(SIZE).workers[0].job) == (True, 1, "old")


def test_a_master_behind_sparks_own_login_filter_is_read_with_the_authorization_file(project):
    key = b"a key of thirty-two bytes or more!"
    parts = [base64.urlsafe_b64encode(part).rstrip(b"=") for part in (b'{"alg":"HS256"}', b"{}")]
    signature = base64.urlsafe_b64encode(hmac.digest(key, b".".join(parts), "sha256")).rstrip(b"=")
    login = "Bearer " + b".".join([*parts, signature]).decode()
    name = "org.apache.spark.ui.JWSFilter"
    options = (
        f"-Dspark.ui.filters={name} -Dspark.{name}.param.secretKey={base64.urlsafe_b64encode(key).decode()}"
    )
    with RealSpark(project.folder, options=options, login=login) as spark:
        pool = f'[pools.spark]\nmax_workers = 1\n[pools.spark.spark]\nmaster_ui = "{spark.ui}"\n'
        project.configure(pool)
        assert "authorization_file" in project.slotwise("plan", status=3).stderr
        project.write("login", login)
        project.configure(pool + 'authorization_file = "login"')
        assert project.json("plan")["pools"][0]["stale"] == ""
