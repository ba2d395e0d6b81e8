"""Stands in for an sbatch at its limits, which the test cluster lacks the accounting database for."""

import os
import shutil

FAILED = "sbatch: error: Batch job submission failed:"
POLICY = f"{FAILED} Job violates accounting/QOS policy (job submit limit, user's size and/or time limits)"

# Shell lines that replay what Slurm 22.05 does.
QOS_LIMIT = f'echo "sbatch: error: QOSMaxSubmitJobPerUserLimit\n{POLICY}" >&2; exit 1'
ASSOCIATION_LIMIT = f'echo "sbatch: error: AssocMaxSubmitJobLimit\n{POLICY}" >&2; exit 1'
QUEUE_FULL = 'echo "Slurm temporarily unable to accept job, sleeping and retrying" >&2; exec sleep 120'
BAD_ACCOUNT = f'echo "{FAILED} Invalid account or account/partition combination specified" >&2; exit 1'
# And the faults of a slow network.
ANSWER_LOST = '"$real" "$@"; exec sleep 120'
REQUEST_LOST = "exec sleep 120"


def replace_sbatch(monkeypatch, folder, fault, after=0):
    """The real sbatch serves `after` calls, the next runs `fault`, and the rest are real again."""
    script = folder / "bin" / "sbatch"
    script.parent.mkdir()
    script.write_text(
        f'#!/bin/sh\nreal={shutil.which("sbatch")}\necho >> "$0.calls"\n'
        f'[ "$(wc -l < "$0.calls")" -eq {after + 1} ] || exec "$real" "$@"\n{fault}\n'
    )
    script.chmod(0o755)
    monkeypatch.setenv("PATH", str(script.parent), prepend=os.pathsep)
