import json
import re
import subprocess
from contextlib import closing

import pytest

from slotwise.model.status import PoolStatus, ServiceStatus
from slotwise.records.metrics import exposition
from slotwise.store.database import Store
from tests.support import ROOT, program

DEPLOY = ROOT / "deploy"


def promtool(*arguments):
    done = subprocess.run([program("promtool"), *arguments], capture_output=True, text=True, timeout=60)
    assert done.returncode == 0, done.stdout + done.stderr


def names_in(text):
    return set(re.findall(r"\bslotwise_\w+", text))


@pytest.fixture
def exposed(tmp_path):
    status = ServiceStatus(True, False, (PoolStatus("small", "local", "tasks", 1),), {})
    with closing(Store.open(tmp_path)) as store:
        return names_in(exposition(status, store, 0).decode())


def test_each_alert_fires_when_it_should_and_not_before():
    promtool("test", "rules", DEPLOY / "alerts.test.yml")
    alerts = re.findall(r"alert: (\w+)", (DEPLOY / "alerts.yml").read_text())
    for file in DEPLOY / "alerts.test.yml", ROOT / "docs/monitoring.md":
        assert set(re.findall(r"Slotwise\w+", file.read_text())) == set(alerts)


@pytest.mark.parametrize("file", ["alerts.yml", "grafana.json"])
def test_only_metrics_that_exist_are_used(exposed, file):
    assert set() < names_in((DEPLOY / file).read_text()) <= exposed


def test_the_manual_lists_every_metric(exposed):
    assert names_in((ROOT / "docs/monitoring.md").read_text()) == exposed


def test_the_dashboards_queries_parse(tmp_path):
    panels = json.loads((DEPLOY / "grafana.json").read_text())["panels"]
    queries = [re.sub(r"\$__\w+", "5m", target["expr"]) for panel in panels for target in panel["targets"]]
    rules = [{"record": f"query{number}", "expr": query} for number, query in enumerate(queries)]
    (tmp_path / "rules.yml").write_text(json.dumps({"groups": [{"name": "dashboard", "rules": rules}]}))
    promtool("check", "rules", tmp_path / "rules.yml")
