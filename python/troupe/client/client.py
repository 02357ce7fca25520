"""Questions and commands for a learner, or for `troupe serve`."""

from __future__ import annotations

import itertools
import json
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Union

import grpc
import numpy as np
from numpy.typing import ArrayLike

from troupe.client.agent import Agent
from troupe.client.calls import Calls, TroupeError
from troupe.client.records import Actor, Metrics, Saved, Scene, Status, Step, Version, Weights, read
from troupe.client.spaces import Spaces, decode_array, encode_array

PathLike = Union[str, "os.PathLike[str]"]
_FLOAT32 = np.dtype("float32")
# Seconds. gRPC takes a deadline past its range for one that has gone by.
_LONGEST_TIMEOUT = 1e7


def read_address(run_dir: Path) -> dict[str, Any] | None:
    """`learner.json`, unless that is missing or has been copied from another directory."""
    try:
        learner = dict(json.loads((run_dir / "learner.json").read_bytes()))
    except OSError:
        return None
    return learner if learner["inode"] == run_dir.stat().st_ino else None


def connect(
    address: PathLike = "127.0.0.1:7460",
    *,
    token: str | None = None,
    token_file: PathLike | None = None,
    tls_ca: PathLike | None = None,
    timeout: float = 10,
) -> Client:
    """Connects to HOST:PORT, or to the learner of a run directory on this host.

    The token defaults to that of TROUPE_TOKEN_FILE, TROUPE_TOKEN or TROUPE_READ_TOKEN. `tls_ca` is
    a PEM file, with which the connection is TLS. `timeout` is in seconds, for connecting and for
    each question; scenes and weights get ten times that.
    """
    if token_file := token_file or (not token and os.getenv("TROUPE_TOKEN_FILE")) or None:
        token = Path(token_file).read_text(encoding="utf-8-sig")
    token = (token or os.getenv("TROUPE_TOKEN") or os.getenv("TROUPE_READ_TOKEN") or "").strip()
    ca = None if tls_ca is None else Path(tls_ca).read_bytes()
    timeout = min(timeout, _LONGEST_TIMEOUT)
    if isinstance(address, str) and not Path(address).exists():
        if not re.fullmatch(r"[^/]+:\d+", address):
            raise TroupeError(f"{address!r} is neither HOST:PORT nor a run directory")
        return Client(Calls(address, token, ca, timeout), timeout)

    learner = read_address(Path(address))
    if learner is None:
        raise TroupeError(
            f"the run in {os.fspath(address)!r} is not training; `troupe serve` answers for one "
            "that has ended"
        )
    client = Client(Calls(learner["address"], token, ca, timeout), timeout)
    if client.status().run != learner["run"]:
        client.close()
        raise TroupeError(f"the learner of {os.fspath(address)!r} has gone")
    return client


class Client:
    """Threads may share one. A call that fails raises `TroupeError`."""

    def __init__(self, calls: Calls, timeout: float) -> None:
        self._calls = calls
        self._timeout = timeout
        self._spaces: Spaces | None = None

    def __enter__(self) -> Client:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._calls.close()

    def status(self) -> Status:
        return read(Status, self._calls.call("Query.GetStatus", self._timeout))

    def config(self) -> dict[str, Any]:
        """Nested as in TOML, with None for what is unset or not finite."""
        return dict(json.loads(self._calls.call("Query.GetConfig", self._timeout).json))

    def spaces(self) -> Spaces:
        if self._spaces is None:
            self._spaces = Spaces(self._calls.call("Query.GetSpaces", self._timeout))
        return self._spaces

    def actors(self) -> list[Actor]:
        return [read(Actor, each) for each in self._calls.stream("Query.ListActors", self._timeout)]

    def scenes(self) -> list[Scene]:
        return [
            read(Scene, each) for each in self._calls.stream("Query.ListScenes", 10 * self._timeout)
        ]

    def metrics(self) -> Iterator[Metrics]:
        """The latest line, and then each new one until the learner exits."""
        return (read(Metrics, line) for line in self._calls.stream("Query.WatchMetrics", None))

    def weights(self) -> Weights:
        arrays = {}
        chunks = self._calls.stream("Query.GetWeights", 10 * self._timeout)
        for name, pieces in itertools.groupby(chunks, lambda chunk: str(chunk.name)):
            data = bytearray()
            for piece in pieces:
                data += piece.data
            arrays[name] = np.frombuffer(data, np.float32).reshape(tuple(piece.shape))
        return Weights(Version(piece.version.start, piece.version.update), arrays)

    def act(
        self,
        observations: Any,
        state: ArrayLike | None = None,
        *,
        sample: bool = False,
        seed: int | None = None,
        is_batch: bool = True,
        **inputs: Any,
    ) -> Step:
        """One step of N agents, whose `observations` are nested as a vector env gives them.

        `state` is the last step's. A row of zeros opens an episode, and None opens one in each row.
        Actions are the likeliest, unless `sample` is set. Without `is_batch`, `observations` is one
        env's, and counts as a batch of one.

        `inputs` are whichever of `action_mask`, `previous_action`, `previous_reward` and `is_first`
        the run has. The last three are not needed where `state` is None.
        """
        is_opening = state is None and inputs.keys() <= {"action_mask"}
        spaces, inputs = self.spaces(), {**inputs, "observation": observations}
        reply = self._calls.call(
            "Query.Act",
            self._timeout,
            observations=spaces.encode(inputs, is_batch, is_opening),
            state=None if state is None else encode_array("state", state, _FLOAT32),
            sample=sample,
            seed=seed,
        )
        return Step(
            actions=spaces.decode_actions(reply.actions),
            values=np.array(reply.values[:], np.float32),
            log_probs=np.array(reply.log_probs[:], np.float32),
            state=decode_array(reply.state),
            version=Version(reply.version.start, reply.version.update),
        )

    def agent(self, *, sample: bool = False, seed: int | None = None) -> Agent:
        return Agent(self, sample, seed)

    def save(self, *, keep: bool = False) -> Saved:
        """With `keep`, the checkpoint is never pruned."""
        return read(Saved, self._command("SaveCheckpoint", keep=keep))

    def pause(self) -> Saved:
        return read(Saved, self._command("Pause"))

    def resume(self) -> None:
        self._command("Resume")

    def stop(self) -> Saved:
        """The learner and its actors then exit. The command that started the run resumes it."""
        return read(Saved, self._command("Stop"))

    def _command(self, name: str, **fields: Any) -> Any:
        """It has no time limit, as it waits for whole updates."""
        try:
            return self._calls.call(f"Control.{name}", None, **fields)
        except TroupeError as error:
            if error.code != grpc.StatusCode.UNIMPLEMENTED:
                raise
            raise TroupeError("that is a stored run, with no learner", error.code) from None
