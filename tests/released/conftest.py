import subprocess

import pytest

from tests.support import RELEASE, ROOT, program


@pytest.fixture(scope="session")
def release(tmp_path_factory):
    """The variables under which `slotwise` is the last release."""
    archive = subprocess.run([program("git"), "archive", RELEASE, "src"], cwd=ROOT, capture_output=True)
    if archive.returncode:
        pytest.skip("needs the released commit")
    folder = tmp_path_factory.mktemp("release")
    subprocess.run(["tar", "-x"], input=archive.stdout, cwd=folder, check=True)
    return {"PYTHONPATH": str(folder / "src")}
