"""A pool whose workers die as they start, whatever its provider."""

import ssl
import tomllib

import httpx

from tests.e2e.round_trips import configure
from tests.project import SLOTWISE
from tests.support import wait_until

CAUSE = "libfoo.so is missing"


def failed_start_round_trip(project, provider, cause=CAUSE, **keys):
    """The worker's program prints its token as it fails, as one that runs under `set -x` would."""
    program = project.write(
        "worker.sh",
        f"""\
        [ -e {project.folder}/mended ] && exec {SLOTWISE} "$@"
        echo "$SLOTWISE_AGENT_TOKEN" > {project.folder}/printed
        echo "token $SLOTWISE_AGENT_TOKEN: {CAUSE}" >&2
        exit 3
        """,
    )
    configure(project, main={"provider": provider, "program": ["sh", str(program)], **keys})
    service = project.serve()
    project.slotwise("submit", "--", "echo", "secret-command")
    wait_until(lambda: cause in project.client().why(1), "the cause to be shown")
    assert "probing" in project.pool("main")["reason_codes"]

    token = project.wait_for("printed").strip()
    assert token == (project.state / "agent-token").read_text().strip()
    for page in read_only_pages(project, "/v1/status", "/", "/?task=1"):
        assert (cause in page, token in page, "secret-command" in page) == (True, False, False)
    assert token not in service.log() + project.slotwise("trace", "--workers").stdout

    project.write("mended", "")
    assert project.client().wait(timeout=100)["succeeded"] == 1
    wait_until(lambda: not project.pool("main")["start_failure"], "the failure to be forgotten")


def read_only_pages(project, *paths):
    url = tomllib.loads((project / "slotwise.toml").read_text())["controller"]["url"]
    trust = ssl.create_default_context(cafile=project.state / "authority.pem")
    credentials = "anyone", (project.state / "read-token").read_text().strip()
    with httpx.Client(base_url=url, verify=trust, auth=credentials, trust_env=False) as client:
        return [client.get(path).raise_for_status().text for path in paths]
