"""The client's connection, against a server that misbehaves."""

import json
import logging
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

import pytest

from slotwise import Client, Executor, InputError, UnreachableError
from slotwise.client.connection import Connection


def answer(body, status=200):
    data = body if isinstance(body, bytes) else json.dumps(body).encode()
    return b"HTTP/1.1 %d X\r\nContent-Length: %d\r\n\r\n%s" % (status, len(data), data)


HANG_UP = b""
HALF = answer(bytes(200_000))[:100_000]
NOTHING_ENDED = answer({"tasks": [], "cursor": 0, "more": False})


class Scripted(BaseHTTPRequestHandler):
    """Gives a route's answers in turn, and then repeats the last."""

    def do_GET(self):
        self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.server.heard.append(self.headers)
        answers = self.server.answers[urlsplit(self.path).path]
        self.wfile.write(answers.pop(0) if answers[1:] else answers[0])

    do_POST = do_GET


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setenv("SLOTWISE_TOKEN", "token")
    with ThreadingHTTPServer(("127.0.0.1", 0), Scripted) as server:
        server.url, server.heard = f"http://127.0.0.1:{server.server_port}", []
        server.answers = {
            "/v1/calls/check": [answer({"cpus": 1})],
            "/v1/calls": [answer({"batch": 1, "first_task": 1, "ended": 0})],
            "/v1/calls/cancel": [answer([])],
            "/v1/ended": [
                NOTHING_ENDED,
                answer({"tasks": [{"task_id": 1, "status": "succeeded"}], "cursor": 1, "more": False}),
            ],
        }
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


def test_half_an_answer_is_not_taken_for_the_whole(server):
    server.answers["/v1/report"] = [HALF]
    with pytest.raises(UnreachableError, match="broke off its answer"):
        b"".join(Connection(server.url, "token").stream("/v1/report"))


@pytest.mark.parametrize("route", ["/v1/calls", "/v1/ended", "/v1/calls/results"])
@pytest.mark.parametrize(
    "wrong",
    [
        answer({"detail": "Not Found"}, 404),
        answer(b"Internal Server Error", 500),
        answer(b"<html>"),
        answer({}),
        b"SSH-2.0-OpenSSH\r\n\r\n",
    ],
    ids=["404", "500", "html", "other json", "not http"],
)
def test_an_error_that_waiting_cannot_cure_ends_the_futures(server, route, wrong):
    pool = Executor(url=server.url)
    server.answers[route] = [wrong]
    try:
        error = pool.submit(abs, -1).exception(timeout=2)
    finally:
        pool._shared.transport.abandon()
    assert type(error) is UnreachableError
    assert server.url in str(error)


@pytest.mark.parametrize("status", [502, 503, 504])
def test_futures_wait_while_a_proxy_misses_the_service(server, status):
    cancelled = {"tasks": [{"task_id": 1, "status": "cancelled"}], "cursor": 1, "more": False}
    server.answers["/v1/ended"] = [NOTHING_ENDED, answer(b"<html>", status), answer(cancelled)]
    server.answers["/v1/calls/results"] = [answer(b"\x80")]
    with pytest.warns(match="waiting for slotwise"), Executor(url=server.url) as pool:
        future = pool.submit(abs, -1)
    assert future.cancelled()


@pytest.mark.parametrize("lost", [HANG_UP, HALF], ids=["no answer", "half an answer"])
def test_a_retry_whose_answer_is_lost_is_repeated_under_the_same_key(server, lost):
    server.answers["/v1/retry"] = [lost, answer({"tasks": 3, "warnings": []})]
    client = Client(server.url)
    assert client.retry("align") == client.retry("align") == 3
    first, repeated, second = (headers["Idempotency-Key"] for headers in server.heard)
    assert first == repeated != second


def test_the_token_goes_straight_to_the_service_and_nothing_is_logged(server, monkeypatch, caplog):
    for name in ("http_proxy", "all_proxy"):
        monkeypatch.setenv(name, server.url)
    monkeypatch.setenv("no_proxy", "")
    caplog.set_level(logging.INFO)
    monkeypatch.setattr(
        Scripted, "do_GET", lambda self: self.wfile.write(answer([self.path, self.headers["Authorization"]]))
    )
    url = server.url.replace("://", "://user:password@") + "/prefix/"
    # A proxy would be asked for the whole URL.
    assert Connection(url, "token").get("/v1/status", a=1) == ["/prefix/v1/status?a=1", "Bearer token"]
    assert not caplog.records


@pytest.mark.parametrize("url", ["http://", "ftp://host", "http://host:port", "http://[::1", "host:99999"])
def test_a_malformed_url_is_refused(url):
    with pytest.raises(InputError, match="URL"):
        Connection(url, "token")
