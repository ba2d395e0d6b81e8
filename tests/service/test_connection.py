"""The client's connection, against a server that misbehaves."""

import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from slotwise.client.connection import Connection
from slotwise.model.errors import UnreachableError


class DiesHalfway(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200)
        self.send_header("Content-Length", "200000")
        self.end_headers()
        self.wfile.write(bytes(100_000))


def test_half_an_answer_is_not_taken_for_the_whole():
    with HTTPServer(("127.0.0.1", 0), DiesHalfway) as server:
        threading.Thread(target=server.handle_request).start()
        connection = Connection(f"127.0.0.1:{server.server_port}", "token")
        with pytest.raises(UnreachableError, match="broke off its answer"):
            b"".join(connection.stream("/v1/report"))
