"""Rules for the whole suite."""

import os
import re
import signal
from contextlib import closing

import pytest
from hypothesis import HealthCheck, settings

from tests.project import Project
from tests.records.story import Story

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=[HealthCheck.too_slow]
)
settings.load_profile("seeded")

# No test may find a real user's cluster, token or settings.
for name in list(os.environ):
    if name.startswith(("YT_", "SLOTWISE_", "KUBE")):
        del os.environ[name]
os.environ.update(YT_TOKEN_PATH=os.devnull, YT_CONFIG_PATH=os.devnull, KUBECONFIG=os.devnull)

# A script's background job starts with Ctrl-C ignored, which the programs that tests interrupt would inherit.
signal.signal(signal.SIGINT, signal.default_int_handler)


SLOW = re.compile(
    r"tests/(e2e/|deploy/|released/|faults/test_simulation|agent/test_(main|runner|headroom)|replay/test_s"
    r"|providers/test_(slurm|kubernetes|local|command)|.*/test_(real_spark|launch|over_http|search|quoting)\.py"
    r"|taskfiles/test_limits)"
)


def pytest_collection_modifyitems(items):
    for item in items:
        if SLOW.match(item.nodeid) or "project" in item.fixturenames:
            item.add_marker(pytest.mark.slow)


def pytest_sessionfinish(session):
    reporter = session.config.pluginmanager.get_plugin("terminalreporter")
    skipped = reporter.stats.get("skipped", ()) if reporter else ()
    # A lone clone has no public data, and a shallow one no earlier release.
    excused = re.compile("needs (../shared|the released commit)").search
    if os.environ.get("CI") and not all(excused(str(report.longrepr)) for report in skipped):
        reporter.write_line("\nA test was skipped for want of a program, which CI must install.", red=True)
        session.exitstatus = pytest.ExitCode.TESTS_FAILED


@pytest.fixture
def project(tmp_path):
    """An empty folder in which to run slotwise. All that is started in it ends with the test."""
    with closing(Project(tmp_path)) as project:
        yield project


@pytest.fixture(scope="module")
def served(request, tmp_path_factory):
    """One running service for all the tests of a module, with that module's CONFIGURATION."""
    with closing(Project(tmp_path_factory.mktemp("served"))) as project:
        project.configure(request.module.CONFIGURATION)
        project.serve()
        yield project


@pytest.fixture
def story(tmp_path):
    story = Story(tmp_path)
    yield story
    story.store.close()
