"""An HTTP endpoint on loopback that takes pushed records."""

import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class Platform:
    def __init__(self):
        self.url = ""
        self.requests = []
        """The headers and the body of each."""
        self.tasks = []
        """Those that were accepted."""
        self.answer = lambda body: 200


@contextmanager
def platform():
    state = Platform()

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            state.requests.append((self.headers, body))
            status = state.answer(body)
            state.tasks += body["tasks"] if status < 300 else []
            self.send_response(status)
            self.send_header("Content-Length", "0")
            self.end_headers()

        def log_message(self, *arguments):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        state.url = f"http://127.0.0.1:{server.server_port}/records"
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield state
        finally:
            server.shutdown()
