"""The dashboard and the report of a real service, in a real browser."""

import re
import time
from contextlib import closing, contextmanager
from urllib.parse import urlsplit

import httpx
import pytest
from playwright.sync_api import expect, sync_playwright

from slotwise.store.controllers import endings, last_alive
from slotwise.store.database import Store
from tests.project import Project, eat, until
from tests.support import program, wait_until

RAN = "<img src=//127.0.0.1:1/x onerror=alert(1)>"
WAITS = "</title></svg><script>alert('\"&amp;')</script>"
SECRETS = ("secret-command", "secret-value", "secret-output", "secret-lane", "secret-evidence")
POOL = '[pools.small]\ncpus = 1\nmemory = "4GB"\nmax_workers = 1\nprovider = { kind = "local" }\n'

expect.set_options(timeout=60_000)


@pytest.fixture(scope="module")
def browser():
    chromium = program("chromium")
    with (
        sync_playwright() as playwright,
        closing(playwright.chromium.launch(executable_path=chromium)) as found,
    ):
        yield found


@pytest.fixture(scope="module")
def busy(tmp_path_factory):
    """A service in which one task has run, one has failed, one runs and one waits."""
    with closing(Project(tmp_path_factory.mktemp("busy"))) as project:
        project.configure(POOL)
        project.serve()
        command = f"echo secret-$X # secret-command\n{eat(50, 1.2)}"
        ran = {"name": RAN, "command": command, "memory": "2GB", "env": {"X": "output", "Y": "secret-value"}}
        project.slotwise("submit", "--wait", project.tasks(ran))
        fails = {
            "name": "align",
            "command": "echo secret-$X; echo MemoryError: secret-evidence >&2; exit 3 # secret-command",
            "each": {"sample": ["S042"], "lane": ["secret-lane"]},
            "memory": ["256MB", "512MB"],
            "env": ran["env"],
        }
        project.slotwise("submit", "--wait", project.tasks(fails), status=1)
        project.slotwise("submit", project.tasks(*[{"name": WAITS, "command": until("never")}] * 2))
        wait_until(lambda: project.client().status()["tasks"]["running"], "a task to run")
        yield project


def address(project):
    return re.search(r"url=(\S+)", (project / "process-0.log").read_text())[1].rstrip("/")


def read_token(project, state=".slotwise"):
    return (project / state / "read-token").read_text().strip()


@contextmanager
def opened(browser, url, token="", **options):
    """On leaving: the page has asked no other origin, run no stray script and broken no policy."""
    credentials = {"username": "anyone", "password": token} if token else None
    with closing(browser.new_context(http_credentials=credentials, **options)) as context:
        page, requests, faults = context.new_page(), [], []
        page.on("request", lambda request: requests.append(request.url))
        page.on("dialog", lambda dialog: (faults.append(dialog.message), dialog.dismiss()))
        page.on("pageerror", faults.append)
        page.on("console", lambda line: "Security Policy" in line.text and faults.append(line.text))
        page.goto(url)
        yield page
        origins = {(part.scheme, part.hostname, part.port) for part in map(urlsplit, [url, *requests])}
        assert len(origins) == 1
        assert not faults
        assert page.locator("main img, main script").count() == 0


def refreshed(page):
    expect(page.locator("#now")).not_to_have_text(page.locator("#now").inner_text())


def test_the_dashboard_shows_names_as_text_and_nothing_that_tasks_run_or_print(browser, busy):
    with opened(browser, address(busy), read_token(busy)) as page:
        refreshed(page)
        expect(page.locator("#memory tbody tr")).to_contain_text([RAN])
        expect(page.locator("#waiting tr", has_text=WAITS)).to_contain_text("waits for room")
        expect(page.locator("#decisions")).to_contain_text("starting 1 worker for waiting work")
        assert page.locator("#pool-small path.busy").bounding_box()["width"] > 0
        assert not any(secret in page.content() for secret in SECRETS)
        page.get_by_role("link", name="Hour").click()
        expect(page.locator("header [aria-current]")).to_have_text("Hour")


def test_a_task_opens_to_its_attempts_and_only_the_full_token_sees_what_it_ran(browser, busy):
    with opened(browser, address(busy), read_token(busy)) as page:
        expect(page.locator("#task-2")).to_contain_text(re.compile("align:S042.*3.*256 MB → 512 MB", re.S))
        page.get_by_role("link", name="align:S042").click()
        expect(page.locator("#task tbody tr")).to_contain_text(["256 MB", "512 MB"])
        assert not any(secret in page.content() for secret in SECRETS)
        page.go_back()
        page.get_by_role("link", name="Waiting 1").click()
        page.locator("#listing").get_by_role("link", name=WAITS).click()
        expect(page.locator("#why")).to_have_text(busy.json("why", 4)["tasks"][0]["reason"].replace("`", ""))
    with opened(browser, f"{address(busy)}/?task=2", (busy.state / "token").read_text().strip()) as page:
        expect(page.locator("#why")).to_have_text(busy.json("why", 2)["tasks"][0]["reason"].replace("`", ""))
        assert [secret for secret in SECRETS if secret not in page.content()] == ["secret-value"]


def test_the_dashboard_needs_a_token_and_the_report_the_full_one(busy):
    with httpx.Client(base_url=address(busy), trust_env=False) as anyone:
        reader = ("", read_token(busy))
        assert anyone.get("/").status_code == 401
        assert "default-src 'none'" in anyone.get("/", auth=reader).headers["Content-Security-Policy"]
        for query, status, words in (
            ("last=century", 422, "hour, day, week"),
            ("task=99", 404, "no task 99"),
        ):
            answer = anyone.get(f"/?{query}", auth=reader)
            assert (answer.status_code, answer.headers["Content-Type"][:9]) == (status, "text/html")
            assert words in answer.text
        assert anyone.get("/v1/report", auth=reader).status_code == 403


def test_a_refresh_keeps_the_readers_place(browser, busy):
    with_password = address(busy).replace("://", f"://anyone:{read_token(busy)}@")
    with opened(browser, with_password, viewport={"width": 400, "height": 300}) as page:
        page.get_by_text("Why 1 worker is kept").click()
        page.locator("#memory .name", has_text=RAN).select_text()
        page.locator("#memory").evaluate("section => section.scrollIntoView()")
        place = page.locator("#memory").bounding_box()["y"]
        busy.slotwise("submit", busy.tasks({"name": "later", "command": "true", "priority": 0}))
        expect(page.locator("#waiting")).to_contain_text("held")
        assert page.evaluate("scrollY") > 0
        assert page.locator("#memory").bounding_box()["y"] == pytest.approx(place, abs=1)
        assert page.evaluate("getSelection().toString()") == RAN
        expect(page.locator("details td").last).to_be_visible()


def test_a_dry_run_is_marked_and_the_page_says_when_the_service_is_gone_and_back(browser, project):
    project.configure(POOL + "min_workers = 1\n")
    serve = "--dry-run", "--state", "dry"
    service = project.serve(*serve)
    with opened(browser, address(project), read_token(project, "dry")) as page:
        expect(page.locator("#decisions .badge")).to_have_text("only planned")
        expect(page.locator("#pool-small")).to_contain_text(
            re.compile(r"Plan:\s+only planned\s+would start 1 worker")
        )
        expect(page.get_by_role("alert")).to_be_hidden()
        service.terminate()
        service.wait()
        expect(page.get_by_role("alert")).to_contain_text("The service does not answer")
        expect(page.locator("#live")).to_have_text("out of date")
        expect(page.locator("#decisions")).to_contain_text("0 → 1")
        project.serve(*serve)
        expect(page.get_by_role("alert")).to_be_hidden()
        expect(page.locator("#live")).to_have_text("live")


def test_a_quiet_service_that_is_killed_is_known_to_have_run_until_then(project):
    service = project.serve()
    with closing(Store.read_only(project.state)) as store:
        (last_event,) = wait_until(
            lambda: store.row("SELECT time FROM events ORDER BY number DESC"), "its start"
        )
        wait_until(lambda: last_alive(store) > last_event + 1, "a sign of life that is no event")
        service.kill()
        service.wait()
        killed = time.time()
        project.serve()
        (crash,) = endings(store)
    assert last_event + 1 < crash.last_alive < killed < crash.recorded


def test_the_report_of_a_running_service_stands_alone_in_light_and_dark_and_narrow(browser, busy):
    assert "report.html" in busy.slotwise("report").stderr
    backgrounds = set()
    for scheme, width in (("light", 1200), ("dark", 360)):
        size = {"width": width, "height": 800}
        with opened(browser, (busy / "report.html").as_uri(), color_scheme=scheme, viewport=size) as page:
            expect(page.locator("#advice")).to_contain_text(f"{RAN} asks for 2 GB and never used more than")
            expect(page.locator("#timeline rect.running")).to_contain_text(WAITS)
            expect(page.locator("#failures")).to_contain_text("align:S042")
            expect(page.locator("#cost")).to_contain_text("small")
            assert page.evaluate("document.documentElement.scrollWidth") <= width
            assert not any(secret in page.content() for secret in SECRETS)
            backgrounds.add(page.evaluate("getComputedStyle(document.body).backgroundColor"))
    assert len(backgrounds) == 2


def test_the_report_of_a_finished_run_goes_where_it_is_told_and_replaces_only_pages(project):
    assert "holds no slotwise state" in project.slotwise("report", status=2).stderr
    tasks = project.tasks({"name": "greet", "command": "true"})
    project.slotwise("run", tasks)
    page = project.slotwise("report", "-").stdout
    assert "task 1 (greet), attempt 1: succeeded" in page
    project.write("named", "<!DOCTYPE html>an earlier report")
    project.slotwise("report", "-o", "named")
    assert (project / "named").read_text() == page
    assert "is not a page" in project.slotwise("report", tasks, status=2).stderr
    assert "greet" in (project / tasks).read_text()
    assert "cannot write" in project.slotwise("report", "absent/report.html", status=2).stderr
