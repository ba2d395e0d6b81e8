"""The systemd unit. The Kubernetes manifests are tested with their provider, which has the API server."""

import json
import shlex
import subprocess
import sys
import tomllib

import yaml

from slotwise.config.settings import Settings
from tests.support import ROOT, program

DEPLOY = ROOT / "deploy"
UNIT = (DEPLOY / "slotwise.service").read_text()


def analyze(folder, *arguments):
    unit = folder / "slotwise.service"
    unit.write_text(UNIT.replace("/opt/slotwise/bin/slotwise", sys.executable))  # it must exist
    return subprocess.run([program("systemd-analyze"), *arguments, unit], capture_output=True, text=True)


def test_systemd_finds_nothing_wrong_with_the_unit(tmp_path):
    done = analyze(tmp_path, "verify")
    assert done.returncode == 0, done.stderr
    assert "slotwise.service" not in done.stderr


def test_systemd_rates_the_units_exposure_at_most_2_of_10(tmp_path):
    done = analyze(tmp_path, "security", "--offline=true", "--threshold=20")
    assert done.returncode == 0, done.stdout + done.stderr


def test_stopping_the_service_takes_nothing_from_local_workers():
    settings = dict(line.split("=", 1) for line in UNIT.splitlines() if "=" in line and line[0] != "#")
    assert settings["KillMode"] == "process"
    assert not {"PrivateTmp", "DynamicUser", "RuntimeDirectory"} & settings.keys()


def test_the_manifests_agree_with_the_settings_that_they_hold():
    manifests = {
        m["kind"]: m for m in yaml.safe_load_all((DEPLOY / "kubernetes/controller.yaml").read_text())
    }
    controller = Settings(**tomllib.loads(manifests["ConfigMap"]["data"]["slotwise.toml"])).controller
    [container] = manifests["Deployment"]["spec"]["template"]["spec"]["containers"]
    [port] = manifests["Service"]["spec"]["ports"]
    assert controller.address[1] == container["ports"][0]["containerPort"] == port["port"]
    assert controller.url == "https://{name}.{namespace}.svc:{}".format(
        port["port"], **manifests["Service"]["metadata"]
    )


def test_the_image_is_built_from_files_that_exist_and_runs_what_the_deployment_does():
    lines = (DEPLOY / "Dockerfile").read_text().splitlines()
    copied = [
        word
        for line in lines
        if line.startswith("COPY") and "--from" not in line
        for word in shlex.split(line)[1:-1]
    ]
    allowed = (DEPLOY / "Dockerfile.dockerignore").read_text().split()
    assert copied and all((ROOT / path).exists() and f"!{path}" in allowed for path in copied)
    *_, deployment = yaml.safe_load_all((DEPLOY / "kubernetes/controller.yaml").read_text())
    [container] = deployment["spec"]["template"]["spec"]["containers"]
    assert json.loads(lines[-1].removeprefix("CMD")) == container["args"]
