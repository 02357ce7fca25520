"""Troupe's Python side: `connect` asks a run questions, and `train` starts one.

Actors carry this file and `troupe.host` to interpreters that have only NumPy. So the client, which
needs grpcio, is imported on first use.
"""

from __future__ import annotations

import importlib
import os
import sys
from typing import TYPE_CHECKING, Any

__all__ = ["Agent", "Client", "Run", "TroupeError", "connect", "train"]

if TYPE_CHECKING:
    from troupe.client import Agent, Client, Run, TroupeError, connect, train
else:

    def __getattr__(name: str) -> Any:
        if name not in __all__:
            raise AttributeError(f"module 'troupe' has no attribute {name!r}")
        return getattr(importlib.import_module("troupe.client"), name)

    def __dir__() -> list[str]:
        return __all__


def _print_interpreter() -> None:
    """The whole of the `troupe-python` command."""
    sys.stdout.buffer.write(os.fsencode(sys.executable))
