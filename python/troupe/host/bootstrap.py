"""What an actor passes to `python -c`. It receives the rest of the host's source and runs it.

Standard input is a socket to the actor. The only argument is the shared memory's descriptor.
"""

from __future__ import annotations

import sys

# `-c` puts the working folder first, where a stray file could shadow the standard library.
if sys.path[:1] == [""]:
    sys.path.append(sys.path.pop(0))

import importlib
import json
import os
from importlib.machinery import ModuleSpec
from types import ModuleType


class SentModules:
    """Finds and loads the modules that the actor sent, keyed by file name."""

    def __init__(self, sources: dict[str, str]) -> None:
        self._sources = sources

    def find_spec(self, name: str, *_: object, **__: object) -> ModuleSpec | None:
        stem = name.replace(".", "/")
        for file, is_package in ((f"{stem}.py", False), (f"{stem}/__init__.py", True)):
            if file in self._sources:
                return ModuleSpec(name, self, origin=file, is_package=is_package)  # type: ignore[arg-type]
        return None

    def create_module(self, _: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        file = str(getattr(module.__spec__, "origin", None))
        exec(compile(self._sources[file], f"<{file}>", "exec"), module.__dict__)


def main() -> None:
    # The channel moves to a private descriptor, out of reach of an env that reads its input.
    channel = os.dup(0)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    requests = os.fdopen(channel, "rb")
    sys.meta_path.insert(0, SentModules(json.loads(requests.readline())))
    importlib.import_module("troupe.host.channel").serve(requests, int(sys.argv.pop()))


main()
