"""A million tasks, beside version 0.1 in the same run. Needs the repository's history."""

import json
import os
import subprocess
import sys
import time
from functools import partial
from pathlib import Path
from unittest.mock import patch

from benchmarks.growth import CONFIGURATION, LARGE
from benchmarks.measure import SLOTWISE, call, report, scratch, seconds, service
from benchmarks.rig import SHAPES, shapes
from tests.support import ROOT

RELEASE = "c74540895cd2435a7ea5fdf5b94462d1a9fcdb6d"

# Each version's own rig fills a store, so that each reads its own format.
_FILL = f"""
from pathlib import Path
from benchmarks.rig import Rig, shapes
rig = Rig(Path("finished"), 100)
for _ in range({LARGE} // 10_000):
    rig.submit(shapes(10_000))
    rig.finish_all(one_by_one=False)
rig.store.close()
"""


def times(checkout: Path) -> dict[str, float]:
    subprocess.run([sys.executable, "-m", "compileall", "-q", checkout / "src"], check=True)
    figures, each = {}, {"n": list(range(LARGE // SHAPES))}
    with scratch() as folder, patch.dict(os.environ, PYTHONPATH=f"{checkout}/src:{checkout}"):
        (folder / "slotwise.toml").write_text(CONFIGURATION)
        (folder / "tasks.jsonl").write_text("\n".join(map(json.dumps, shapes(10 * SHAPES, each=each))))
        with service(folder):
            figures["submit"] = seconds(partial(call, folder, SLOTWISE, "submit", "tasks.jsonl"))
        began = time.perf_counter()
        with service(folder):
            figures["restart"] = time.perf_counter() - began
        call(folder, sys.executable, "-c", _FILL)
        figures["trace"] = seconds(partial(call, folder, SLOTWISE, "trace", "--state", "finished"))
    return figures


def main() -> None:
    with scratch() as released:
        archive = subprocess.check_output(["git", "archive", RELEASE, "src", "benchmarks"], cwd=ROOT)
        subprocess.run(["tar", "-x"], input=archive, cwd=released, check=True)
        before, now = times(released), times(ROOT)
    for name in now:
        figure = f"{now[name]:.1f} s / {before[name]:.1f} s = {now[name] / before[name]:.2f}x"
        report(f"{name}, against version 0.1", figure, "at most 0.5x")
