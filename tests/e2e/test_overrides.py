"""An operator steps in, through the commands and the client of a real service."""

import httpx
import pytest

from slotwise import InputError
from slotwise.model.ownership import READ_TOKEN_FILE, Owner
from tests.support import wait_until

POOL = "controller.period = 0.2\npools.main = { max_workers = 1, scaling = { idle_timeout = 0 } }"


def read_only(project, method, route, **body):
    headers = {"Authorization": f"Bearer {(project.state / READ_TOKEN_FILE).read_text().strip()}"}
    url = Owner.read(project.state).local_url + route
    return httpx.request(method, url, headers=headers, json=body or None, trust_env=False, timeout=60)


def test_overrides_are_shown_with_their_end_and_outlast_the_service(project):
    project.configure(POOL)
    service = project.serve()
    standby = project.start("serve", "--standby")
    scaled = project.slotwise("scale", "main", 2, "--for", "2h").stderr.strip().removeprefix("main: ")
    assert scaled.startswith("it is scaled to 2 until ")
    wait_until(lambda: project.pool("main")["workers"] == 2, "two workers")
    project.client().protect("main-1", duration="1h")
    project.client().pause("main")
    project.slotwise("scale", "main", "--undo")
    wait_until(lambda: "standing by" in standby.log())
    service.kill()
    wait_until(lambda: "url=" in standby.log(), "the standby to take over")

    wait_until(lambda: project.pool("main")["target"] == 1, "a plan to release one")
    pool = project.pool("main")
    assert (pool["slots"], [each["action"] for each in pool["overrides"]]) == (2, ["protect", "pause"])
    page = read_only(project, "GET", "/").text
    for shown in (project.slotwise("status").stdout, project.slotwise("plan").stdout, page):
        assert all(each["text"] in shown for each in pool["overrides"])
    assert scaled in page
    for route in ("scale", "pause", "protect", "drain"):
        assert read_only(project, "POST", f"/v1/{route}", undo=True).status_code == 403

    project.slotwise("pause", "--undo")
    wait_until(lambda: list(project.pool("main")["workers_by_job"].values()) == ["main-1"], "the other to go")
    for bad in (
        {"workers": 1},
        {"duration": "1h"},
        {"min": 3, "max": 2, "duration": 60},
        {"max": 1, "duration": "soon"},
    ):
        with pytest.raises(InputError):
            project.client().scale("main", **bad)
    assert project.json("audit")["violations"] == []


def test_in_a_dry_run_they_read_as_plans(project):
    project.configure(POOL)
    project.serve("--dry-run", "--state", project.state)
    assert "would be drained" in project.slotwise("drain").stderr
    assert "would be scaled" in project.slotwise("scale", "main", "--min", 1, "--for", "1h").stderr
    assert ">would be drained<" in read_only(project, "GET", "/").text
