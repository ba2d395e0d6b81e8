"""In a call's process: imports the caller's own modules as the caller had them, whatever was saved since."""

import importlib.util
import linecache
import os
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any

from slotwise.agent.call_input import RefusedError
from slotwise.model.calls import Module, Packed


class CallersModules:
    """A finder for `sys.meta_path`."""

    def __init__(
        self,
        modules: Mapping[str, Module],
        load: Callable[[Packed], Any],
        folders: Sequence[str],
        submitted: float,
    ) -> None:
        self._modules, self._load, self._folders = modules, load, folders
        self._saved_since = submitted, time.time()
        self._importing = 0
        self._unrestored: list[tuple[ModuleType, Module]] = []

    def find_spec(self, name: str, path: Sequence[str] | None, target: object = None) -> ModuleSpec | None:
        if module := self._modules.get(name):
            if module.stamp is None:
                raise RefusedError(
                    f"{module.file} has changed since the caller imported it. Reload it, or start again."
                )
            return importlib.util.spec_from_file_location(
                name, module.file, loader=_Loader(name, module, self)
            )
        # One that only a function's body imports is read from its file, which no call may see changed.
        is_own = path is None or name.partition(".")[0] in self._modules
        spec = PathFinder.find_spec(name, path or self._folders) if is_own else None
        if (
            spec
            and spec.origin
            and self._saved_since[0] < Path(spec.origin).stat().st_mtime < self._saved_since[1]
        ):
            raise RefusedError(f"{spec.origin} has changed since the call was submitted.")
        return None

    def run(self, execute: Callable[[], None], imported: ModuleType, module: Module) -> None:
        """Imports a module. Variables are restored after the outermost import, so none is seen early."""
        self._importing += 1
        try:
            execute()
            self._unrestored.append((imported, module))
            while self._importing == 1 and self._unrestored:
                self._restore(*self._unrestored.pop())
        finally:
            self._importing -= 1

    def _restore(self, imported: ModuleType, module: Module) -> None:
        for name, (packed, replaces) in module.state.items():
            if (own := vars(imported).get(name)) is not None and not replaces:
                continue
            value = self._load(packed)
            with suppress(Exception):  # Arrays have no truth.
                if type(own) is type(value) and (own == value) is True:
                    continue
            # Other modules may have imported the same list or table.
            if isinstance(own, list) and type(own) is type(value):
                own[:] = value
            elif isinstance(own, dict | set) and type(own) is type(value) and own is not value:
                own.clear()
                own.update(value)
            else:
                setattr(imported, name, value)


class _Loader(SourceFileLoader):
    def __init__(self, name: str, module: Module, finder: CallersModules) -> None:
        super().__init__(name, module.file)
        self._module, self._finder = module, finder

    def get_code(self, fullname: str) -> CodeType | None:
        with suppress(OSError):
            if ((status := os.stat(self.path)).st_size, status.st_mtime_ns) == self._module.stamp:  # noqa: PTH116
                return super().get_code(fullname)
        lines = importlib.util.decode_source(self._module.source).splitlines(keepends=True)
        linecache.cache[self.path] = len(self._module.source), None, lines, self.path
        return self.source_to_code(self._module.source, self.path)

    def exec_module(self, module: ModuleType) -> None:
        self._finder.run(lambda: SourceFileLoader.exec_module(self, module), module, self._module)
