import re
import subprocess
import sys

import pytest

from slotwise.model.jobs import Launch
from tests.spark_cluster import RealSpark
from tests.support import ROOT, program, wait_until


def test_the_demonstration_takes_a_real_master_from_no_workers_to_several_and_back(project):
    program("java")
    pytest.importorskip("pyspark")
    demo = [sys.executable, ROOT / "config/spark_demo.py"]
    done = subprocess.run(demo, env=project.environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "add up to 650" in done.stdout
    assert re.search("from 0 workers to [23] and back to 0", done.stdout)
    assert project.processes() == []


def test_a_dry_run_prices_a_cluster_that_slotwise_did_not_start_and_so_do_its_event_logs(project, tmp_path):
    (tmp_path / "events").mkdir()
    with RealSpark(tmp_path) as spark:
        worker = [spark.home / "bin/spark-class", "org.apache.spark.deploy.worker.Worker", "--cores", "2"]
        spark.start_worker(Launch((*worker, "--webui-port", "0", "-d", tmp_path, spark.url), None), "by hand")
        pool = "[pools.spark]\ncpus = 2\nmax_workers = 2\nperiod = 0.5\nprice = 3600\n"
        project.configure(f'{pool}spark.master_ui = "{spark.ui}"\n')
        service, state = project.serve("--dry-run"), project / ".slotwise-dry-run"
        logged = {"spark.eventLog.enabled": "true", "spark.eventLog.dir": tmp_path / "events"}
        job = spark.submit(tasks=1, conf={"spark.cores.max": 1, **logged})
        wait_until(lambda: job.started and project.pool("spark", state)["busy"], "the task", timeout=200)
        job.finish()
        service.terminate()
        service.wait()
    page = project.slotwise("report", "-").stdout
    assert re.search(r"Workers seen</dt><dd[^>]*>1<", page)
    assert float(re.search(r"Cost</dt><dd[^>]*>([\d.]+)<", page)[1]) > 1
    assert 'id="saving"' in page
    figures = project.json("simulate", "events")
    assert (figures["applications"], figures["tasks"], figures["left_out"]) == (1, 1, 0)
