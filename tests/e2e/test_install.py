"""slotwise installed away from the checkout. Its dependencies are borrowed, so no index is needed."""

import shutil
import subprocess
import sys
import sysconfig
import venv

import pytest

from tests.support import ROOT, program

OFFLINE = ["--no-deps", "--no-index", "--no-build-isolation", "--no-cache-dir", "--quiet"]


def pip(*arguments):
    subprocess.run([sys.executable, "-m", "pip", *arguments, *OFFLINE], check=True)


def wheel(source):
    pip("wheel", source, "--wheel-dir", source.parent)
    return next(source.parent.glob("*.whl"))


def git_url(source):
    git = [program("git"), "-C", source, "-c", "user.name=test", "-c", "user.email=test@example.org"]
    for command in (["init", "-q"], ["add", "."], ["commit", "-q", "--no-gpg-sign", "-m", "All"]):
        subprocess.run([*git, *command], check=True)
    return f"git+{source.as_uri()}"


@pytest.mark.parametrize("package", [wheel, git_url])
def test_run_works_with_no_configuration(project, tmp_path_factory, package):
    pytest.importorskip("hatchling")
    folder = tmp_path_factory.mktemp("install")
    source, home = folder / "source", folder / "venv"
    shutil.copytree(ROOT / "src", source / "src", ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", "LICENSE", ".gitignore"):
        shutil.copy(ROOT / name, source)
    venv.create(home, symlinks=True)
    (packages,) = home.glob("lib/*/site-packages")
    (packages / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    pip("--python", home / "bin/python", "install", "--ignore-installed", package(source))
    shutil.rmtree(source)

    project.write("tasks.txt", f"{home}/bin/python -c 'import slotwise; print(slotwise.__file__)'\n")
    command = [home / "bin/slotwise", "run", "--print", "tasks.txt"]
    printed = subprocess.check_output(command, cwd=project.folder, env=project.environment, text=True)
    assert f"{packages}/slotwise/__init__.py" in printed
