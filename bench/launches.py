"""Measurements that watch a trainer from outside, from the moment of its launch."""

import json
import os
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from measure import (
    GRACE_SECONDS,
    ROOT,
    TROUPE,
    TROUPE_BINARY,
    Launch,
    MeasurementError,
    end_group,
    peer_command,
    start,
)
from workloads import SPRINT_RETURN

# From the first update to the reading of memory.
SETTLING_SECONDS = 3


def seconds_to_first_update(contender: str, python: str) -> float:
    with _on_v(contender, python) as (_, seconds):
        return seconds


def mebibytes(contender: str, python: str) -> float:
    """The PSS of all its processes."""
    with _on_v(contender, python) as (session, _):
        time.sleep(SETTLING_SECONDS)
        kibibytes = 0
        for process in Path("/proc").glob("[0-9]*"):
            with suppress(ProcessLookupError, FileNotFoundError):
                if os.getsid(int(process.name)) == session:
                    words = (process / "smaps_rollup").read_text().split()
                    kibibytes += int(words[words.index("Pss:") + 1])
        return kibibytes / 1024


def seconds_to_return(contender: str, python: str, seeds: Iterator[int]) -> float:
    seed = next(seeds)
    ours = ["bench/s.toml", f"--set=seed={seed}", f"--python={python}"]
    theirs = ("sprint", [contender, str(seed)])
    with _until(contender, ours, theirs, _is_solved) as (_, seconds):
        return seconds


def _is_solved(line: dict[str, Any]) -> bool:
    return bool(line.get("episode_return", 0) >= SPRINT_RETURN)


@contextmanager
def _on_v(contender: str, python: str) -> Iterator[tuple[int, float]]:
    ours, theirs = ["bench/v.toml", f"--python={python}"], ("", ["v", "--seconds=15"])
    with _until(contender, ours, theirs, lambda line: line["step"] > 0) as reached:
        yield reached


@contextmanager
def _until(
    contender: str,
    ours: list[str],
    theirs: tuple[str, list[str]],
    holds: Callable[[dict[str, Any]], bool],
) -> Iterator[tuple[int, float]]:
    """Gives its session, and the seconds until a line of its metrics holds.

    `theirs` is a peer's module and its arguments.
    """
    with tempfile.TemporaryDirectory(prefix="troupe-bench-") as name:
        folder, metrics = Path(name), Path(name, "metrics.jsonl")
        launch: Launch
        if contender == TROUPE:
            launch = [str(TROUPE_BINARY), "train", f"--run-dir={folder}", *ours], ROOT, {}
        else:
            launch = peer_command(contender, theirs[1], folder, theirs[0])
        began = time.perf_counter()
        process = start(*launch, output=subprocess.DEVNULL)
        try:
            while not any(map(holds, _whole_lines(metrics))):
                has_ended = process.poll() is not None
                if has_ended or time.perf_counter() - began > GRACE_SECONDS:
                    raise MeasurementError(f"{contender} did not get there: {launch[0]}")
                time.sleep(0.01)
            yield process.pid, time.perf_counter() - began
        finally:
            end_group(process)


def _whole_lines(path: Path) -> Iterator[dict[str, Any]]:
    return map(json.loads, path.read_text().split("\n")[:-1] if path.exists() else [])
