"""`python -m slotwise.agent.fork_server MODULE,... PATH...`: imports once, and forks for each call.

It runs none of a user's own code, so no call sees another's state.
Its standard input is a socket to the agent.
"""

import gc
import importlib
import json
import os
import socket
import sys
import tempfile
import threading
from contextlib import suppress

from slotwise.agent.call import main
from slotwise.model.calls import RESULT_DESCRIPTOR

_STREAMS = 1, 2, RESULT_DESCRIPTOR
_IDLE_SECONDS = 60  # Then its memory is worth more than the next call's start.
_IMPORTED_LATE = ("encodings.idna",)  # By every call, as it connects.
_SEEDED = ("numpy.random", "torch")
"""Their global generators would give every call the same numbers. `random` sees to itself."""


def _serve(agent: socket.socket) -> list[int]:
    """Returns only in a call's process, with its pipes: one with its settings, and then its three streams."""
    agent.send(b"ready")
    agent.settimeout(_IDLE_SECONDS)
    while True:
        try:
            _, pipes, _, _ = socket.recv_fds(agent, 1, 1 + len(_STREAMS))
        except TimeoutError:
            pipes = []
        if not pipes:
            os._exit(0)
        # Twice, so that the agent becomes the parent of the call, as it is of any task.
        if not (child := os.fork()):
            if not (grandchild := os.fork()):
                return pipes
            agent.send(b"%d" % grandchild)
            os._exit(0)
        for pipe in pipes:
            os.close(pipe)
        os.waitpid(child, 0)
        agent.send(b"adopted")


def _become_call(settings: int, *streams: int) -> None:
    with os.fdopen(settings, "rb") as pipe:
        text = pipe.read()
    if not text:  # The agent gave up on this server, and has started the call by itself.
        os._exit(1)
    variables = json.loads(text)
    for target, stream in zip(_STREAMS, streams, strict=True):
        os.dup2(stream, target)
        os.close(stream)
    os.dup2(nothing := os.open(os.devnull, os.O_RDONLY), 0)
    os.close(nothing)
    os.environ.update(variables)
    tempfile.tempdir = None  # An import may have had it remember the server's.
    os.chdir(variables["PWD"])
    for name in sys.modules.keys() & _SEEDED:
        sys.modules[name].seed()


if __name__ == "__main__":
    # Held until the fork, so that no module opens a file under the number that the result will take.
    os.dup2(1, RESULT_DESCRIPTOR)
    sys.path[:0] = sys.argv[2:]
    for module in (*_IMPORTED_LATE, *filter(None, sys.argv[1].split(","))):
        with suppress(ImportError):
            importlib.import_module(module)
    if threading.active_count() > 1:
        os._exit(1)  # A fork would leave those threads behind.
    del sys.argv[1:]
    gc.freeze()
    link = socket.socket(fileno=0)
    pipes = _serve(link)
    link.detach()
    _become_call(*pipes)
    main()
