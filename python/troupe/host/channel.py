"""The host's end of the conversation with its actor.

Every message is one line. The first holds the settings of `Host`. A request is then a group's
number, which means "step it", or a JSON object that names a method of `Host` and its arguments. A
reply is empty after a step with no measures, and else `{"ok": result}` or `{"error": failure}`; the
actor's `worker.rs` has their forms. Arrays go through shared memory instead.
"""

from __future__ import annotations

import contextlib
import json
import os
from typing import Any, BinaryIO

from troupe.host.errors import SetupError, describe


def serve(requests: BinaryIO, arrays_file: int, status_file: int) -> None:
    """Answers until the actor hangs up or something fails."""
    replies = requests.fileno()
    host = None
    try:
        # Imported here so that a missing NumPy is reported like any other failure.
        from troupe.host.host import Host

        settings = json.loads(requests.readline(), object_hook=_restore_float)
        host = Host(arrays_file, status_file, **settings)
        for line in requests:
            if line.startswith(b"{"):
                host.status[0] = 0
                request = json.loads(line)
                _reply(replies, {"ok": getattr(host, request.pop("method"))(**request)})
            elif measured := host.step(int(line)):
                _reply(replies, {"ok": {"measured": measured}})
            else:
                os.write(replies, b"\n")
    except BaseException as error:
        failure = {"cause": describe(error), "is_mistake": isinstance(error, SetupError)}
        with contextlib.suppress(ConnectionError):
            _reply(replies, {"error": failure})
    finally:
        if host is not None:
            host.close()


def _reply(replies: int, message: dict[str, Any]) -> None:
    with open(replies, "wb", closefd=False) as stream:
        stream.write(json.dumps(message, ensure_ascii=False).encode(errors="replace") + b"\n")


def _restore_float(table: dict[str, Any]) -> Any:
    """JSON has no infinity or NaN, so the actor spells them out."""
    return float(table["$float"]) if "$float" in table else table
