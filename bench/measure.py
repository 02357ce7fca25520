"""Runs one contender once, and turns what it reports into one number."""

import json
import os
import shlex
import signal
import subprocess
import tempfile
import time
import timeit
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from statistics import median

import numpy as np

from install import python_of
from workloads import EVALUATION_ENVS, UPDATES, Shape, Training

BENCH = Path(__file__).resolve().parent
ROOT = BENCH.parent
TROUPE = "troupe"
TROUPE_BINARY = ROOT / "target/release/troupe"
RECURRENT_BINARY = ROOT / "target/release/examples/recurrent_bench"
UPDATE_BINARY = ROOT / "target/release/examples/update_bench"
# As Troupe's commands set them: see cli/src/engine.rs.
ENGINE_VARIABLES = {"GOMP_SPINCOUNT": "3000"}
# Troupe has glibc keep freed memory (policy/src/runtime.rs), so peers get the same when timed.
ALLOCATOR_VARIABLES = {
    "MALLOC_MMAP_THRESHOLD_": str(32 << 20),
    "MALLOC_MMAP_MAX_": "0",
    "MALLOC_TRIM_THRESHOLD_": str(1 << 30),
    "MALLOC_TOP_PAD_": str(64 << 20),
}
# Under `peers`. None has its peer's own name, which it would shadow if run as a script.
PEER_MODULES = {
    "pufferlib": "puffer",
    "sample-factory": "samplefactory",
    "sb3-contrib": "sb3",
    "habitat-baselines": "habitat",
    "pytorch": "update",
}

# Counted from the first update that a trainer reports, so that start-up is left out too.
WARM_UP_SECONDS = 2.0
# Short, because R has twelve cases and each launch of Python takes longer than this.
RECURRENT_SECONDS = 0.4
# How much longer than asked a program may take before it counts as hung.
GRACE_SECONDS = 120

# A command, its working folder, and its extra variables.
Launch = tuple[list[str], Path, dict[str, str]]


class MeasurementError(Exception):
    """A contender failed, hung, or reported too little to measure."""


def steps_per_second(contender: str, workload: Training, seconds: int, python: str) -> float:
    with tempfile.TemporaryDirectory(prefix="troupe-bench-") as temporary:
        folder = Path(temporary)
        if contender == TROUPE:
            metrics = folder / "run/metrics.jsonl"
            arguments = ["train", *workload.troupe_arguments(), f"--run-dir={metrics.parent}"]
            budget = seconds + workload.start_seconds
            arguments += [f"--set=seconds={budget}", f"--python={python}"]
            run([str(TROUPE_BINARY), *arguments], budget, ROOT, {})
        else:
            metrics = folder / "metrics.jsonl"
            run_peer(contender, [workload.name, "--seconds", str(seconds)], seconds, folder)
        return steady_rate(metrics.read_text().splitlines() if metrics.exists() else [])


def played_per_second(
    contender: str, command: str, workload: Training, episodes: int, python: str
) -> float:
    """`command` is `eval` or `collect`, and Troupe's time is the whole of it. The peer's leaves out
    its start, and it stores nothing.
    """
    with tempfile.TemporaryDirectory(prefix="troupe-bench-") as folder:
        if contender != TROUPE:
            arguments = [workload.name, str(episodes)]
            return float(run_peer(contender, arguments, 0, Path(folder), "sb3_evaluation"))
        train = ["train", *workload.troupe_arguments(), f"--run-dir={folder}", "--set=steps=1"]
        run(
            [str(TROUPE_BINARY), *train, "--set=ppo.learning_rate=0", f"--python={python}"],
            0,
            ROOT,
            {},
        )
        flags = [f"--episodes={episodes}", f"--envs={EVALUATION_ENVS}", f"--python={python}"]
        flags.append("--json" if command == "eval" else f"--out={folder}/collected")
        started = time.perf_counter()
        output = run([str(TROUPE_BINARY), command, folder, *flags], 0, ROOT, {})
        seconds = time.perf_counter() - started
        if command == "collect":
            return len(np.load(f"{folder}/collected/reward.npy")) / seconds
        return float(json.loads(output)["episode_length"]["mean"]) * episodes / seconds


def peak_flops() -> float:
    """Of large float32 matrix products, on all cores."""
    side = 2048
    matrix = np.ones((side, side), np.float32)
    return 2 * side**3 / median(timeit.repeat(lambda: matrix @ matrix, number=1, repeat=15))


def recurrent_ms(contender: str, cell: str, shape: Shape, threads: int) -> float:
    flags = {"cell": cell, **shape._asdict(), "threads": threads, "seconds": RECURRENT_SECONDS}
    arguments = [word for name, value in flags.items() for word in (f"--{name}", str(value))]
    if contender == TROUPE:
        output = run([str(RECURRENT_BINARY), *arguments], RECURRENT_SECONDS, ROOT, ENGINE_VARIABLES)
    else:
        with tempfile.TemporaryDirectory(prefix="troupe-bench-") as folder:
            output = run_peer(contender, arguments, RECURRENT_SECONDS, Path(folder))
    return float(json.loads(output)["median_ms"])


def steady_rate(metrics: Iterable[str]) -> float:
    """Trained steps per second, from the first update after the warm-up to the last update."""
    reached_at: dict[int, float] = {}
    for record in map(json.loads, metrics):
        # A line that repeats a count, as one written on exit may, marks no update.
        if record["step"] > 0:
            reached_at.setdefault(record["step"], record["seconds"])
    warm_at = min(reached_at.values(), default=0.0) + WARM_UP_SECONDS
    steps = [step for step, seconds in reached_at.items() if seconds >= warm_at]
    if len(steps) < 2:
        raise MeasurementError("fewer than two updates followed the warm-up: raise --seconds")
    return (steps[-1] - steps[0]) / (reached_at[steps[-1]] - reached_at[steps[0]])


def pixel_return(steps: int, seed: int) -> tuple[float, float]:
    """sb3-contrib's on the pixel task, and its seconds."""
    with tempfile.TemporaryDirectory(prefix="troupe-bench-") as folder:
        output = run_peer("sb3-contrib", [str(steps), str(seed)], 900, Path(folder), "sb3_pixels")
    score, seconds = map(float, output.split()[-2:])
    return score, seconds


def update_ms(contender: str, network: str, threads: int) -> float:
    arguments = [network, "cpu", str(threads)]
    if contender == TROUPE:
        output = run([str(UPDATE_BINARY), *arguments], 0, ROOT, ENGINE_VARIABLES)
    else:
        with tempfile.TemporaryDirectory(prefix="troupe-bench-") as folder:
            output = run_peer(contender, arguments, 0, Path(folder))
    result = json.loads(output)
    if result["parameters"] != UPDATES[network]:
        raise MeasurementError(f"{contender}'s {network} has {result['parameters']} parameters")
    return float(result["median_ms"])


def peer_command(peer: str, arguments: list[str], folder: Path, module: str = "") -> Launch:
    command = [str(python_of(peer)), "-m", f"peers.{module or PEER_MODULES[peer]}", *arguments]
    return command, folder, {"PYTHONPATH": str(BENCH), "TMPDIR": str(folder)}


def run_peer(
    peer: str, arguments: list[str], seconds: float, folder: Path, module: str = ""
) -> str:
    command, folder, variables = peer_command(peer, arguments, folder, module)
    return run(command, seconds, folder, variables | ALLOCATOR_VARIABLES)


def start(
    command: list[str], folder: Path, variables: dict[str, str], output: int = subprocess.PIPE
) -> subprocess.Popen[str]:
    return subprocess.Popen(
        command,
        cwd=folder,
        env=os.environ | {"CUDA_VISIBLE_DEVICES": ""} | variables,
        stdin=subprocess.DEVNULL,
        stdout=output,
        stderr=output,
        errors="replace",
        start_new_session=True,
    )


def run(command: list[str], seconds: float, folder: Path, variables: dict[str, str]) -> str:
    """Returns the standard output, once the program and all that it started have ended."""
    limit = seconds + GRACE_SECONDS
    process = start(command, folder, variables)
    try:
        # Descendants inherit the pipes, so this also waits for those that leave the process
        # group, as torch's shared-memory manager does.
        output, log = process.communicate(timeout=limit)
    except subprocess.TimeoutExpired as timeout:
        log = (timeout.stderr or b"").decode(errors="replace")
        problem = f"was still running after {limit:.0f} s"
    else:
        if process.returncode == 0:
            return output
        problem = f"ended with status {process.returncode}"
    finally:
        end_group(process)
    raise MeasurementError(
        "\n".join([f"`{shlex.join(command)}` {problem}", *log.splitlines()[-30:]])
    )


def end_group(process: subprocess.Popen[str]) -> None:
    for request in (signal.SIGTERM, signal.SIGKILL):
        with suppress(ProcessLookupError):
            os.killpg(process.pid, request)
        with suppress(subprocess.TimeoutExpired):
            process.wait(timeout=5)
