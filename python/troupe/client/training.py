"""`troupe train`, as a child of a script or a notebook."""

from __future__ import annotations

import atexit
import collections
import contextlib
import json
import os
import shutil
import subprocess
import sys
import sysconfig
import threading
from collections.abc import Mapping
from concurrent.futures import Future, wait
from pathlib import Path
from typing import Any

import numpy as np

from troupe.client.calls import TroupeError
from troupe.client.client import Client, PathLike, connect, read_address

_POLL_SECONDS = 0.02
_KEPT_LINES = 200


def train(
    config: PathLike | Mapping[str, Any],
    run_dir: PathLike,
    *,
    overrides: Mapping[str, Any] | None = None,
    wait: bool = True,
    cores: int | None = None,
    python: PathLike = sys.executable,
    data_root: PathLike | None = None,
    listen: str | None = None,
    token_file: PathLike | None = None,
) -> Run:
    """Starts or resumes a run on this machine. The arguments are those of `troupe train`.

    `config` is a TOML file, a built-in example's name, or a dict of the same form. `overrides` are
    by dotted key, as in `{"ppo.epochs": 2}`. This returns when the run ends or, without `wait`, as
    soon as it is training. A run is saved and ended if this process ends or is interrupted first.
    """
    settings = _flatten(overrides or {})
    if isinstance(config, Mapping):
        settings = _flatten(config) | settings
        settings["env.path"] = Path(settings.get("env.path", ".")).absolute()
        config = os.devnull
    flags = {"run-dir": run_dir, "cores": cores, "python": python, "data-root": data_root}
    flags |= {"listen": listen, "token-file": token_file, "launcher": os.getpid()}
    command = [_find_program(), "train"]
    command += [f"--{flag}={value}" for flag, value in flags.items() if value is not None]
    for key, value in settings.items():
        try:
            command.append(f"--set={key}={_to_toml(value)}")
        except TypeError as error:
            raise TroupeError(f"`{key}`: {error}") from None
    if str(settings.get("env.factory")).startswith("__main__:"):
        raise TroupeError("`env.factory`: envs run in other processes, so move it into a module")
    run = Run([*command, "--", os.fspath(config)], Path(run_dir), token_file)
    try:
        run.wait() if wait else run._wait_until_training()
    except BaseException:
        run._end()
        raise
    return run


class Run:
    """As a context manager, it stops the run on leaving."""

    def __init__(self, command: list[str], run_dir: Path, token_file: PathLike | None) -> None:
        self.dir = run_dir.absolute()
        self._token_file = token_file and Path(token_file).absolute()
        self._log: collections.deque[str] = collections.deque(maxlen=_KEPT_LINES)
        self._output: Future[str] = Future()
        self._is_ending = False
        started: Future[subprocess.Popen[str]] = Future()
        threading.Thread(target=self._follow, args=(command, started), daemon=True).start()
        self._process = started.result()
        atexit.register(self._end)

    def __enter__(self) -> Run:
        return self

    def __exit__(self, *_: object) -> None:
        self._end()

    @property
    def is_running(self) -> bool:
        return not self._output.done()

    def connect(self) -> Client:
        return connect(self.dir, token_file=self._token_file)

    def metrics(self) -> list[dict[str, Any]]:
        """Every line of `metrics.jsonl` so far."""
        lines = (self.dir / "metrics.jsonl").read_bytes().splitlines(keepends=True)
        return [json.loads(line) for line in lines if line.endswith(b"\n")]

    def wait(self, timeout: float | None = None) -> dict[str, Any]:
        """Gives the run's summary once it has ended."""
        lines = self._output.result(timeout).splitlines()
        # Above 128, a signal has stopped it in good order.
        if lines and not 0 < self._process.returncode < 128:
            return dict(json.loads(lines[0]))
        cause = ("\n" + "".join(self._log)).rpartition("\nerror: ")[2].strip()
        with contextlib.suppress(LookupError, TypeError, ValueError):
            cause = json.loads(self._log[-1])["message"]
        raise TroupeError(cause or f"`troupe train` ended with status {self._process.returncode}")

    def stop(self) -> dict[str, Any]:
        """Saves and ends the run, as Ctrl-C does, and gives its summary."""
        self._end()
        return self.wait()

    def _end(self) -> None:
        atexit.unregister(self._end)
        # A second signal would kill the learner in mid-save.
        if not self._is_ending:
            self._is_ending = True
            self._process.terminate()
        wait([self._output])

    def _wait_until_training(self) -> None:
        while not wait([self._output], _POLL_SECONDS).done:
            with contextlib.suppress(TroupeError, OSError):
                # The address may be a killed learner's, or that of one which has the run locked.
                learner = read_address(self.dir)
                if learner and os.getsid(learner["pid"]) == self._process.pid:
                    with connect(self.dir, token_file=self._token_file, timeout=1) as client:
                        if client.status().state != "waiting" and client.spaces():
                            return
        self.wait()

    def _follow(self, command: list[str], started: Future[subprocess.Popen[str]]) -> None:
        """The run ends with the thread that starts it, so that is this one, which outlives it."""
        try:
            process = subprocess.Popen(
                command,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                encoding="utf-8",
                errors="replace",
                # Ctrl-C then reaches it once, through `_end`.
                start_new_session=True,
            )
        except BaseException as error:
            started.set_exception(error)
            return
        started.set_result(process)
        assert process.stdout and process.stderr
        # A notebook shows only what goes through `sys.stderr`.
        relay = threading.Thread(target=self._relay, args=(process.stderr,), daemon=True)
        relay.start()
        with process.stdout:
            output = process.stdout.read()
        process.wait()
        # Something that an env started may hold the pipe for longer.
        relay.join(1)
        self._output.set_result(output)

    def _relay(self, log: Any) -> None:
        with log:
            for line in log:
                line = line.replace(f"{os.devnull}: ", "", 1)
                self._log.append(line)
                with contextlib.suppress(OSError, ValueError):
                    print(line, end="", file=sys.stderr, flush=True)


def _find_program() -> str:
    """Beside this interpreter, in the checkout that this package runs from, or on PATH."""
    checkout = Path(__file__).resolve().parents[3] / "target/release"
    folders = [sysconfig.get_path("scripts"), str(checkout), *os.get_exec_path()]
    program = shutil.which("troupe", path=os.pathsep.join(folders))
    if program is None:
        raise TroupeError("there is no `troupe` command: put the folder of its binaries on PATH")
    return program


def _flatten(config: Mapping[str, Any]) -> dict[str, Any]:
    """Only the top tables are opened, so that an env's own keywords may hold any character."""
    settings = {}
    for key, value in config.items():
        if isinstance(value, Mapping) and "." not in key:
            settings.update({f"{key}.{name}": entry for name, entry in value.items()})
        else:
            settings[key] = value
    return {key: value for key, value in settings.items() if value is not None}


def _to_toml(value: Any) -> str:
    if isinstance(value, (np.generic, np.ndarray)):
        return _to_toml(value.tolist())
    if isinstance(value, (str, os.PathLike)):
        # TOML, unlike JSON, wants DEL escaped.
        return json.dumps(os.fspath(value), ensure_ascii=False).replace("\x7f", "\\u007f")
    if isinstance(value, (bool, int, float)):
        return str(value).lower()
    if isinstance(value, Mapping):
        return "{" + ", ".join(f"{_to_toml(k)} = {_to_toml(v)}" for k, v in value.items()) + "}"
    if isinstance(value, (list, tuple)):
        return "[" + ", ".join(map(_to_toml, value)) + "]"
    raise TypeError(f"a config holds text, numbers, lists and dicts, and not {value!r}")
