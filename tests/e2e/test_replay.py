"""`simulate` and `tune` as users run them: on the sample, and on what real services recorded."""

import subprocess
import sys
import time

import pytest

from slotwise.config.load import load_settings
from slotwise.model.units import MB
from slotwise.replay.logs import read_log
from tests.project import eat
from tests.standins.spark_master import SparkMaster
from tests.support import ROOT, wait_until

SAMPLE = ROOT / "config" / "replay"
LOG = SAMPLE / "made-up.swf"


def test_the_sample_is_what_its_generator_prints():
    assert subprocess.check_output([sys.executable, SAMPLE / "make_log.py"]) == LOG.read_bytes()


def test_the_samples_configurations_are_compared_and_plotted(project):
    names = "spyt.toml", "fixed.toml", "auto.toml"
    results = project.json("simulate", LOG, *(f"--config={SAMPLE / name}" for name in names), "--plot=p.html")
    spyt, fixed, auto = (figures["loss"] for figures in results)
    assert spyt > fixed > auto
    page = (project / "p.html").read_text()
    assert page.count("<circle") == 3
    assert all(f"<title>{name}</title>" in page for name in names)


def test_a_plot_does_not_replace_a_configuration(project):
    path = project.configure("[pools.a]\n")
    assert "left as it is" in project.slotwise("simulate", LOG, "--plot", path, status=2).stderr
    assert path.read_text() == "[pools.a]\n"


def test_tune_writes_the_diff_that_it_prints(project):
    path = project.configure((SAMPLE / "fixed.toml").read_text())
    done = project.slotwise("tune", LOG, "--trials=2", "--write")
    assert "2/2 tried" in done.stderr
    added = [line[1:] for line in done.stdout.splitlines() if line.startswith("+idle_timeout")]
    assert added and added[0].endswith("# a common guess") and added[0] in path.read_text()
    assert load_settings(path).pools["main"].scaling.idle_timeout != 600


def test_a_real_run_is_a_log(project):
    project.configure('[pools.a]\ncpus = 2\nmemory = "1GB"\n')
    project.write("input", "x" * 1234)
    first = {"command": eat(60, 0.6), "cpus": 2, "memory": "200MB", "time": "1m", "inputs": ["input"]}
    tasks = project.tasks(
        {"name": "last", "command": "false", "after": ["first"]},
        {"name": "first", **first},
        {"name": "never", "command": "true", "after": ["last"]},
    )
    project.slotwise("run", tasks, status=1)
    before = {path: path.read_bytes() for path in project.state.iterdir() if path.is_file()}

    log = read_log(project.state)
    one, other = log.jobs
    assert (one.kind, one.cpus, one.memory, one.time, one.input_size) == ("first", 2, 200 * MB, 60, 1234)
    assert one.run_time >= 0.6 and 60 * MB < one.peak < 200 * MB
    assert (other.kind, other.parents, log.left_out) == ("last", (0,), {"skipped": 1})

    figures = project.json("simulate", ".slotwise")
    assert (figures["tasks"], figures["left_out"]) == (2, 1)
    assert {path: path.read_bytes() for path in project.state.iterdir() if path.is_file()} == before


def test_a_dry_run_beside_spark_is_a_log_even_while_it_runs(project):
    state = project / ".slotwise-dry-run"

    def seen(cpus):
        wait_until(lambda: project.pool("spark", state)["waiting_cpus"] == cpus, f"{cpus} waiting CPUs")
        return time.time()

    with SparkMaster() as master:
        project.configure(f"""
            [controller]
            period = "0.1s"
            [pools.spark]
            cpus = 4
            max_workers = 5
            spark = {{ master_ui = "{master.ui}" }}
        """)
        project.serve("--dry-run")
        app = master.add_application("etl", max_cores=8, executor_cores=2)
        began = seen(8)
        app.max_cores = 12
        seen(12)
        master.applications.remove(app)
        ended = seen(0)

        base, burst = read_log(state).jobs
        assert (base.kind, base.cpus, burst.cpus) == ("spark", 8, 4)
        assert burst.run_time < base.run_time == pytest.approx(ended - began, abs=2)
        assert project.json("simulate", state)["tasks"] == 3
