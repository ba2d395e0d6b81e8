"""Gives each call its own stream of random numbers, which the caller's seeds decide.

A copy of a generator would draw the same numbers in every call. Pickles name the functions here.
"""

import hashlib
import importlib
import pickle
import random
import sys
from collections.abc import Callable
from typing import Any

call_number = 0
"""In a call's process: its place among its Executor's calls."""

GLOBAL_GENERATORS = (("random", "_inst"), ("numpy.random.mtrand", "_rand"))
"""The modules' own generators, such as the one whose method `random.random` is."""


def is_generator(value: object) -> bool:
    if isinstance(value, random.Random):
        return not isinstance(value, random.SystemRandom)
    numpy, torch = sys.modules.get("numpy.random"), sys.modules.get("torch")
    return bool(
        (numpy and isinstance(value, (getattr(numpy, "Generator", ()), getattr(numpy, "RandomState", ()))))
        or (torch and isinstance(value, getattr(torch, "Generator", ())))
    )


def reseed(generator: Any, seed: int) -> None:
    if isinstance(generator, random.Random):
        generator.seed(seed)
    elif hasattr(generator, "manual_seed"):
        generator.manual_seed(seed % 2**63)
    elif hasattr(generator, "bit_generator"):
        # Setting its state would leave its seed sequence, from which `spawn` makes others.
        generator.__init__(type(generator.bit_generator)(seed))
    else:
        generator.__init__(type(generator._bit_generator)(seed))


def own_stream(pickled: bytes, uses: int) -> Any:
    """Unpickles a generator. `uses` counts the earlier Executors that were given it."""
    generator = pickle.loads(pickled)
    reseed(generator, _seed(repr(_state(generator)), uses))
    return generator


def state_of_global_generators() -> str:
    """Returns a digest for each that this process has, for `seed_global_generators`."""
    found = {
        name: _state(getattr(sys.modules[name], key))
        for name, key in GLOBAL_GENERATORS
        if name in sys.modules
    }
    if torch := getattr(sys.modules.get("torch"), "default_generator", None):
        found["torch"] = _state(torch)
    return ",".join(
        f"{name}={hashlib.sha256(repr(state).encode()).hexdigest()[:32]}" for name, state in found.items()
    )


def seed_global_generators(seed: str) -> None:
    uses, _, states = seed.partition(":")
    for name, _, state in (each.partition("=") for each in states.split(",")):
        # NumPy imports its generators at their first use, which has yet to come.
        if name.partition(".")[0] in sys.modules:
            key = dict(GLOBAL_GENERATORS).get(name, "default_generator")
            reseed(getattr(importlib.import_module(name), key), _seed(state, int(uses)))


def set_marked_state(setter: Callable[[Any, Any], object], target: object, marked: tuple[Any, ...]) -> None:
    """The Executor's pickler puts a mark on either side of a function's globals, and this drops them."""
    setter(target, marked[1])


def _state(generator: Any) -> bytes:
    if isinstance(generator, random.Random):
        return repr(generator.getstate()).encode()
    if hasattr(generator, "manual_seed"):
        return bytes(generator.get_state().tolist())
    return pickle.dumps(
        generator.bit_generator.state if hasattr(generator, "bit_generator") else generator.get_state(False)
    )


def _seed(state: str, uses: int) -> int:
    return int.from_bytes(hashlib.sha256(f"{state} {uses} {call_number}".encode()).digest()[:16])
