import json
import os
import subprocess
import sys

import pytest

from tests.support import ROOT, shared

STANDARD = str(ROOT / "config" / "standard-case.toml")


def slotwise(*arguments, cwd, **environment):
    command = [sys.executable, "-m", "slotwise", *map(str, arguments)]
    return subprocess.run(command, cwd=cwd, env=os.environ | environment, capture_output=True, text=True)


@pytest.fixture
def log(tmp_path):
    rows = [(1, 0, 0, 100, 20), (2, 5, 0, 0, 1), (3, 900, 40, 50, 1)]
    (tmp_path / "jobs.swf").write_text("".join(" ".join(map(str, row)) + " -1" * 13 + "\n" for row in rows))
    return "jobs.swf"


def test_json_stands_alone_and_what_was_left_out_is_told(log, tmp_path):
    done = slotwise("simulate", log, "-c", STANDARD, "--json", cwd=tmp_path)
    figures = json.loads(done.stdout)
    assert (figures["tasks"], figures["left_out"], figures["floor"]) == (3, 1, 250)
    assert "1 left out: no positive run time" in done.stderr
    assert not (tmp_path / ".slotwise").exists()


def test_several_configurations_share_one_table(log, tmp_path):
    (tmp_path / "slow.toml").write_text('[pools.a]\ncpus = 16\nmax_workers = 9\nboot_time = "5m"\n')
    lines = slotwise("simulate", log, "-c", STANDARD, "-c", "slow.toml", cwd=tmp_path).stdout.splitlines()
    assert "slow.toml" in lines[0]
    assert next(line for line in lines if line.startswith("p95 wait")).split()[-2:] == ["1m", "5m"]


def test_pools_may_come_from_the_environment_alone(log, tmp_path):
    done = slotwise("simulate", log, cwd=tmp_path, SLOTWISE_POOLS__BIG__CPUS="20")
    assert done.stdout.split()[:3] == ["environment", "tasks", "2"]
    assert "like this machine" not in done.stderr


def test_a_replay_is_the_same_in_every_process(tmp_path):
    arguments = "simulate", shared("traces/swf/NASA-iPSC-1993-3.1-cln.swf.gz"), "-c", STANDARD, "--limit=300"
    one, other = (slotwise(*arguments, "--json", cwd=tmp_path, PYTHONHASHSEED=seed).stdout for seed in "12")
    assert json.loads(one) == json.loads(other)
