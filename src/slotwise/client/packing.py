"""Pickles a call so that each large object in it is sent once, however many calls have it."""

import itertools
import os
import pickle
import sys
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache, partial
from types import FunctionType, ModuleType
from typing import Any, NamedTuple
from weakref import WeakValueDictionary

import cloudpickle
import xxhash

from slotwise.model import generators
from slotwise.model.calls import LARGEST_PICKLE, Packed
from slotwise.model.errors import InputError
from slotwise.model.units import KB, format_size

SENT_CLASSES: WeakValueDictionary[int, type] = WeakValueDictionary()
_LARGE = 64 * KB  # From this size on, pickle hands over a string's or an array's data in one piece.
_MOST_ITEMS, _DEEPEST = 32, 5
"""Of the containers that are searched for what calls may share. That reaches into joblib's batches."""
_SCALARS = (type(None), bool, int, float, complex, str, bytes)
_MOST_REMEMBERED = 10_000  # Generators. They allow no weak reference.

_uses: dict[int, tuple[object, int]] = {}
"""By a generator's id: the generator, and how many Executors have been given it."""


@dataclass(eq=False)
class Object:
    digest: str
    data: bytes


_objects: WeakValueDictionary[str, Object] = WeakValueDictionary()
"""Calls that wait to be sent share one copy."""


class Pickled(NamedTuple):
    packed: Packed
    objects: frozenset[Object]
    size: int
    new_bytes: int
    """The memory that it takes, beside the objects that it shares with earlier ones."""
    modules: frozenset[str]
    """These are the installed modules that unpickling the value will import."""
    has_generator: bool


@dataclass
class Streams:
    """Keeps an Executor's random numbers apart from those of earlier ones that had the same generator."""

    _own: dict[int, tuple[object, int]] = field(default_factory=dict)

    def uses_of(self, generator: object) -> int:
        if id(generator) not in self._own:
            if len(_uses) == _MOST_REMEMBERED:
                _uses.clear()
            self._own[id(generator)] = _, uses = _uses.get(id(generator), (generator, 0))
            _uses[id(generator)] = generator, uses + 1
        return self._own[id(generator)][1] + _fork


_fork = 0
"""It keeps the streams of a forked child apart from its parent's."""


def _note_fork() -> None:
    global _fork
    _fork = os.getpid() << 32


os.register_at_fork(after_in_child=_note_fork)


class _Mark(NamedTuple):
    step: int


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    """A pickler that is its own output file, and cuts what it writes into parts."""

    def __init__(self, streams: Streams, is_global: bool) -> None:
        super().__init__(self, buffer_callback=self._take_buffer)
        self.modules, self.objects = set[str](), set[Object]()
        self.parts, self.buffers = list[bytes | str](), list[str]()
        self.size = self.new_bytes = 0
        self.has_generator = False
        self._streams, self._depth = streams, int(is_global)
        self._pending = bytearray()

    def reducer_override(self, value: object) -> object:
        if isinstance(value, _Mark):
            self._depth += value.step
            return int, ()
        self.modules.add(module_of(value))
        if isinstance(value, type):
            SENT_CLASSES[id(value)] = value
        if generators.is_generator(value):
            for module, name in generators.GLOBAL_GENERATORS:
                if value is getattr(sys.modules.get(module), name, None):
                    return getattr, (sys.modules[module], name)
            if self._depth:
                self.has_generator = True
                return generators.own_stream, (cloudpickle.dumps(value), self._streams.uses_of(value))
        reduced = super().reducer_override(value)
        if isinstance(value, FunctionType | type) and isinstance(reduced, tuple) and len(reduced) == 6:
            # What is pickled between the marks is reached through its globals, its closure or its class.
            make, arguments, state, _, _, setter = reduced
            marked = _Mark(1), state, _Mark(-1)
            return make, arguments, marked, None, None, partial(generators.set_marked_state, setter)
        return reduced

    def write(self, data: bytes | pickle.PickleBuffer) -> None:
        view = data.raw() if isinstance(data, pickle.PickleBuffer) else memoryview(data)
        self._count(view.nbytes)
        # A frame of many small values ends a little past `_LARGE`, and belongs with the frames around it.
        if view.nbytes < 2 * _LARGE:
            self._pending += view
        else:
            self.end_part()
            self.parts.append(self._object(view))

    def end_part(self) -> None:
        if len(self._pending) >= _LARGE:
            self.parts.append(self._object(memoryview(self._pending)))
        elif self._pending:
            self.parts.append(bytes(self._pending))
            self.new_bytes += len(self._pending)
        self._pending = bytearray()

    def _take_buffer(self, buffer: pickle.PickleBuffer) -> bool:
        """Returns whether the buffer stays in the pickle. A large one becomes an object instead."""
        if is_large := (view := buffer.raw()).nbytes >= _LARGE:
            self._count(view.nbytes)
            self.buffers.append(self._object(view))
        return not is_large

    def _object(self, view: memoryview) -> str:
        if (found := _objects.get(digest := xxhash.xxh3_128_hexdigest(view))) is None:
            found = _objects[digest] = Object(digest, bytes(view))
            self.new_bytes += view.nbytes
        self.objects.add(found)
        return digest

    def _count(self, size: int) -> None:
        self.size += size
        check_size(self.size)


def pickled(value: object, streams: Streams, *, is_global: bool = False) -> Pickled:
    """Pickles a value. `is_global` says that it is a module's variable, which matters to a generator."""
    pickler = _Pickler(streams, is_global)
    # Each is pickled ahead of the whole, so that its bytes do not depend on the small values beside it.
    ahead = sorted(_shareable(value, _DEEPEST), key=_length, reverse=True)
    for each in (*ahead, value):
        pickler.dump(each)
        pickler.end_part()
    return Pickled(
        Packed(len(ahead) + 1, tuple(pickler.parts), tuple(pickler.buffers)),
        frozenset(pickler.objects),
        pickler.size,
        pickler.new_bytes,
        frozenset(itertools.chain.from_iterable(map(_installed_behind, pickler.modules))),
        pickler.has_generator,
    )


def check_size(size: int) -> None:
    if size > LARGEST_PICKLE:
        raise InputError(
            f"the function and its arguments are past the limit of {format_size(LARGEST_PICKLE)}. "
            "Write the data to a file, and pass the path."
        )


def _shareable(value: Any, depth: int) -> Iterator[object]:
    if type(value) in (tuple, list, dict) and len(value) <= _MOST_ITEMS and depth:
        for item in value.values() if isinstance(value, dict) else value:
            yield from _shareable(item, depth - 1)
    elif not isinstance(value, _SCALARS):
        yield value


def _length(value: Any) -> int:
    with suppress(Exception):
        return len(value)
    return 0


def module_of(value: object) -> str:
    if isinstance(value, ModuleType):
        return value.__name__
    return str((value if isinstance(value, type | FunctionType) else type(value)).__module__)


def is_installed(path: str) -> bool:
    return path.startswith(f"{sys.base_prefix}/lib") or not {"site-packages", "dist-packages"}.isdisjoint(
        path.split("/")
    )


@cache
def _installed_behind(name: str) -> frozenset[str]:
    """Returns the module if it is installed, or else the installed modules that it has imported."""
    found, visited, unvisited = set(), {"__main__"}, [name]
    while unvisited:
        module = sys.modules.get(name := unvisited.pop())
        if name in visited or not (file := vars(module).get("__file__") if module else None):
            continue
        visited.add(name)
        if not is_installed(str(file)):
            unvisited += map(module_of, list(vars(module).values()))
        elif name.partition(".")[0] not in {*sys.stdlib_module_names, "cloudpickle"}:
            found.add(name)
    return frozenset(found)
