import threading

import pytest
from structlog.testing import capture_logs

from slotwise.config.settings import PushSettings, RecordsSettings, Settings
from slotwise.controller.controller import Controller
from slotwise.model.resources import Resources
from slotwise.model.tasks import Cause, Status
from slotwise.model.units import GB
from slotwise.service.push import LONGEST_PAUSE, Pusher
from slotwise.service.upkeep import LAST_PUSH_SECONDS, finish
from slotwise.store.reopening import chosen_and_linked, reopen
from tests.records.story import task
from tests.standins.platform import platform
from tests.support import free_port


@pytest.fixture
def endpoint():
    with platform() as endpoint:
        yield endpoint


@pytest.fixture
def pusher(story):
    story.ledger.pushes = True
    story.run(5)
    return Pusher(story.store, story.clock)


def drain(pusher, **settings):
    while pusher.push(PushSettings(**settings)):
        pass


def ids(tasks):
    return [task["task_id"] for task in tasks]


def test_records_go_in_batches_with_the_token_and_leave_the_outbox(story, pusher, endpoint, tmp_path):
    (tmp_path / "token").write_text("\ufeffs3cret\r\n")
    drain(pusher, url=endpoint.url, batch_size=2, token_file=tmp_path / "token")
    assert [ids(body["tasks"]) for _, body in endpoint.requests] == [[1, 2], [3, 4], [5]]
    headers, body = endpoint.requests[0]
    assert (headers["Authorization"], body["source"]) == ("Bearer s3cret", "abc123")
    assert body["tasks"][0]["resourceAllocation"]["cpuShares"] == 1024
    assert story.column("SELECT task FROM outbox") == []


@pytest.mark.parametrize(
    ("settings", "small", "large"),
    [
        (
            {},
            {"memoryMiB": None, "acceleratorCount": None, "acceleratorType": None, "time": None},
            {"acceleratorType": "a100", "time": 5400},
        ),
        (
            {"allocation_format": "nextflow"},
            {},
            {"acceleratorType": "GPU", "acceleratorName": "a100", "time": "1h30m"},
        ),
    ],
)
def test_the_allocation_goes_in_the_chosen_format(story, endpoint, settings, small, large):
    story.ledger.pushes = True
    *ran, cancelled = story.submit(task(), task(), task())
    for entry, given in zip(ran, [Resources(500), Resources(2000, 4 * GB, 2, "a100", 5400)], strict=True):
        story.start(entry, given)
        story.end(entry)
    story.ledger.finished(cancelled, Status.CANCELLED, "", story.now)
    story.store.commit()
    drain(Pusher(story.store, story.clock), url=endpoint.url, **settings)
    assert [task["resourceAllocation"] for task in endpoint.tasks] == [
        {"cpuShares": 512} | small,
        {"cpuShares": 2048, "memoryMiB": 4096, "acceleratorCount": 2} | large,
        None,
    ]


@pytest.mark.parametrize("status", [302, 401, 500])
def test_a_failing_endpoint_is_tried_ever_more_rarely_and_loses_nothing(story, pusher, endpoint, status):
    tried = []
    endpoint.answer = lambda body: tried.append(story.clock.elapsed) or status
    for _ in range(200):
        drain(pusher, url=endpoint.url)
        story.clock.sleep(1)
    assert tried == [0, 1, 3, 7, 15, 31, 63, 123, 183]
    endpoint.answer = lambda body: 204
    story.clock.sleep(LONGEST_PAUSE)
    drain(pusher, url=endpoint.url)
    assert ids(endpoint.tasks) == [1, 2, 3, 4, 5]


def test_a_batch_that_is_too_large_is_halved(pusher, endpoint):
    endpoint.answer = lambda body: 413 if len(body["tasks"]) > 2 else 200
    drain(pusher, url=endpoint.url)
    assert ids(endpoint.tasks) == [1, 2, 3, 4, 5]


def test_the_lock_is_free_during_the_call(story, pusher, endpoint):
    def answer(body):
        if not story.store.lock.acquire(blocking=False):
            return 500
        story.store.lock.release()
        return 200

    endpoint.answer = answer
    drain(pusher, url=endpoint.url)
    assert len(endpoint.tasks) == 5


def test_records_whose_answer_never_came_stay_in_the_outbox(story, pusher, endpoint):
    given_up = threading.Event()
    endpoint.answer = lambda body: given_up.wait() and 200
    pusher.push(PushSettings(url=endpoint.url), timeout=0.05)
    given_up.set()
    assert story.column("SELECT task FROM outbox") == [1, 2, 3, 4, 5]


@pytest.mark.parametrize("token", ["s3cret", "s3cret\ntwo lines", "s3creté", None])
def test_a_failure_is_logged_once_and_without_secrets(story, pusher, tmp_path, token):
    if token:
        (tmp_path / "token").write_text(token)
    url = f"http://127.0.0.1:{free_port()}/?key=s3cret"
    with capture_logs() as logs:
        for _ in range(3):
            drain(pusher, url=url, token_file=tmp_path / "token")
            story.clock.sleep(LONGEST_PAUSE)
    assert len(logs) == 1 and "s3cret" not in str(logs)
    assert len(story.column("SELECT task FROM outbox")) == 5


def test_an_exiting_service_pushes_what_it_can_in_a_few_seconds(story, pusher, endpoint):
    controller = Controller(story.store, story.clock, story.folder)
    push = PushSettings(url=endpoint.url, batch_size=1)
    controller.configure(Settings(records=RecordsSettings(push=push)))
    endpoint.answer = lambda body: story.clock.sleep(LAST_PUSH_SECONDS / 2) or 200
    with capture_logs() as logs:
        finish(controller)
    assert (ids(endpoint.tasks), logs[-1]["count"]) == ([1, 2], 3)


def test_a_task_that_is_retried_while_its_record_is_on_the_way_is_pushed_again(story, endpoint, monkeypatch):
    story.ledger.pushes = True
    [entry] = story.submit(task())
    story.start(entry)
    story.end(entry, Cause.EXIT)
    pusher, post = Pusher(story.store, story.clock), Pusher._post

    def post_and_retry(*arguments):
        monkeypatch.undo()
        reopen(story.store, list(chosen_and_linked(story.store, entry.batch, [entry.id])), story.now)
        story.start(entry)
        story.end(entry)
        return post(*arguments)

    monkeypatch.setattr(Pusher, "_post", post_and_retry)
    for _ in range(3):
        drain(pusher, url=endpoint.url)
    assert [(task["revision"], task["status"]) for task in endpoint.tasks] == [
        (1, "failed"),
        (2, "succeeded"),
    ]
