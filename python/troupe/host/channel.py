"""The host's end of the conversation with its actor.

Every request and every reply is one line. A request is a group's number, which means "step it", or
a JSON object that names a method of `Host` and its arguments. A reply is empty if there is nothing
to say, else `{"ok": result}` or `{"error": text}`. Arrays go through shared memory instead.
"""

from __future__ import annotations

import contextlib
import json
import os
from typing import Any, BinaryIO

from troupe.host.errors import describe


def serve(requests: BinaryIO, shared_memory: int) -> None:
    """Answers until the actor hangs up or something fails."""
    replies = requests.fileno()
    host = None
    try:
        # Imported here so that a missing NumPy is reported like any other failure.
        from troupe.host.host import Host

        host = Host(shared_memory)
        for line in requests:
            if line.startswith(b"{"):
                request = json.loads(line, object_hook=_restore_float)
                _reply(replies, {"ok": getattr(host, request.pop("method"))(**request)})
            else:
                host.step(int(line))
                os.write(replies, b"\n")
    except BaseException as error:
        with contextlib.suppress(ConnectionError):
            _reply(replies, {"error": describe(error)})
    finally:
        if host is not None:
            host.close()


def _reply(replies: int, message: dict[str, Any]) -> None:
    with open(replies, "wb", closefd=False) as stream:
        stream.write(json.dumps(message, ensure_ascii=False).encode(errors="replace") + b"\n")


def _restore_float(table: dict[str, Any]) -> Any:
    """JSON has no infinity or NaN, so the actor spells them out."""
    return float(table["$float"]) if "$float" in table else table
