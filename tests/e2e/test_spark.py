import re
import subprocess
import sys

import pytest

from tests.support import ROOT, program


def test_the_demonstration_takes_a_real_master_from_no_workers_to_several_and_back(project):
    program("java")
    pytest.importorskip("pyspark")
    demo = [sys.executable, ROOT / "config/spark_demo.py"]
    done = subprocess.run(demo, env=project.environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "add up to 650" in done.stdout
    assert re.search("from 0 workers to [23] and back to 0", done.stdout)
    assert project.processes() == []
