"""`python -m slotwise.agent.fork_server MODULE,... PATH...`: imports once, and forks for each call.

It runs none of a user's own code, so no call sees another's state.
Its standard input is a socket to the agent.
"""

import gc
import importlib
import json
import os
import random
import socket
import sys
import tempfile
import threading
from contextlib import suppress
from typing import Any

from slotwise.agent.call import main
from slotwise.model.calls import ARGV_VARIABLE, RESULT_DESCRIPTOR
from slotwise.model.generators import is_generator, reseed

_STREAMS = 1, 2, RESULT_DESCRIPTOR
_IDLE_SECONDS = 60  # Then its memory is worth more than the next call's start.
_IMPORTED_LATE = ("encodings.idna",)  # By every call, as it connects.
_FROM_THE_SYSTEM = 2**64  # NumPy takes 128 bits where it is given no seed, and people write fewer.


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


def _import(modules: list[str]) -> list[object]:
    """Returns the generators that the imports made with no seed, of which each call needs a fresh one."""
    unseeded, seed = list[object](), random.Random.seed

    def note_seed(generator: random.Random, a: Any = None, *rest: Any, **named: Any) -> None:
        unseeded.extend([generator] if a is None else ())
        seed(generator, a, *rest, **named)

    random.Random.seed = note_seed  # type: ignore[method-assign, assignment]
    for module in modules:
        with suppress(ImportError):
            importlib.import_module(module)
    random.Random.seed = seed  # type: ignore[method-assign]
    for each in filter(is_generator, gc.get_objects()):
        sequence = getattr(getattr(each, "_bit_generator", None), "seed_seq", None)
        entropy = getattr(sequence, "entropy", 0)
        unseeded.extend([each] if isinstance(entropy, int) and entropy > _FROM_THE_SYSTEM else ())
    return [*unseeded, *filter(None, [getattr(sys.modules.get("torch"), "default_generator", None)])]


if __name__ == "__main__":
    # Held until the fork, so that no module opens a file under the number that the result will take.
    os.dup2(1, RESULT_DESCRIPTOR)
    program, modules, *folders = sys.argv
    sys.path[:0], sys.argv[:] = folders, json.loads(os.environ[ARGV_VARIABLE])
    unseeded = _import([*_IMPORTED_LATE, *filter(None, modules.split(","))])
    if threading.active_count() > 1:
        os._exit(1)  # A fork would leave those threads behind.
    sys.path[:], sys.argv[:] = [each for each in sys.path if each not in folders], [program, *folders]
    gc.freeze()
    link = socket.socket(fileno=0)
    pipes = _serve(link)
    link.detach()
    _become_call(*pipes)
    for generator in unseeded:
        reseed(generator, int.from_bytes(os.urandom(16)))
    main()
