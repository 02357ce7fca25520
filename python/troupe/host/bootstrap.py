"""What an actor passes to `python -c`. It receives the rest of the host's source and runs it.

Standard input is a socket to the actor. The arguments are the descriptors of two shared files: the
envs' arrays, and this host's status. In the foreground, a third is the user's own standard input.
"""

from __future__ import annotations

import sys

# `-c` adds the working folder, which must not decide which env a config means.
if sys.path[:1] == [""]:
    sys.path.pop(0)

import importlib
import json
import os
import signal
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any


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


def ignore_signals() -> None:
    """Schedulers signal every process of a job, but it is for the actor to end this one."""
    signals = (signal.SIGHUP, signal.SIGINT, signal.SIGTERM, signal.SIGUSR1, signal.SIGUSR2)

    def handle(handler: Any) -> None:
        for number in signals:
            signal.signal(number, handler)

    # SIG_IGN would pass to a simulator's own children, and then it could not end them.
    handle(lambda *_: None)
    for number in signals:
        signal.siginterrupt(number, False)
    os.register_at_fork(after_in_child=lambda: handle(signal.SIG_DFL))


def main() -> None:
    ignore_signals()
    # The channel moves to a private descriptor, out of reach of an env that reads its input.
    channel = os.dup(0)
    arrays, status, *terminal = map(int, sys.argv[1:])
    sys.argv[1:] = []
    os.dup2(terminal[0] if terminal else os.open(os.devnull, os.O_RDONLY), 0)
    requests = os.fdopen(channel, "rb")
    sys.meta_path.insert(0, SentModules(json.loads(requests.readline())))
    importlib.import_module("troupe.host.channel").serve(requests, arrays, status)


main()
