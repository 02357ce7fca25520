"""Measures the built-in simulator: its depth, its share of the demo, and many scenes."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from statistics import median

from measure import ROOT, TROUPE_BINARY

DATASET = "data/datasets/pointnav/houses/v1/{split}/{split}.json.gz"
OWNED_SCENES = 16
ROUNDS = 5
DEMO_SECONDS = 30


def troupe(*words: object) -> str:
    command = [str(TROUPE_BINARY), *map(str, words)]
    result = subprocess.run(command, capture_output=True, text=True)
    if result.returncode != 0:
        sys.exit(result.stderr)
    return result.stdout


def depth(folder: Path) -> None:
    print("| Triangles | Frame | Troupe, frames/s | obvhs, frames/s | Ratio | Pixels within 1 mm |")
    print("|---:|---|---:|---:|---:|---:|", flush=True)
    for ornaments in (0, 45):
        root = folder / str(ornaments)
        sizes = ["--train=1", "--val=1", "--val-episodes=100", f"--ornaments={ornaments}"]
        troupe("dataset", "generate", root, "--seed=1", *sizes)
        paths = [root / DATASET.format(split="val"), root / "data/scene_datasets"]
        subprocess.run([ROOT / "target/release/examples/depth_bench", *paths], check=True)


@contextmanager
def training(run_dir: Path, *flags: str) -> Iterator[list[Path]]:
    """Gives the learner's and the actors' folders in /proc, once there has been an update."""
    command = [str(TROUPE_BINARY), "train", "pointnav", f"--run-dir={run_dir}", *flags]
    with subprocess.Popen([*command, "--log-level=warn"], stdout=subprocess.DEVNULL) as launcher:
        try:
            metrics = run_dir / "metrics.jsonl"
            while not (metrics.exists() and metrics.stat().st_size):
                if launcher.poll() is not None:
                    sys.exit("the run has failed")
                time.sleep(0.002)
            every = (path.parent for path in Path("/proc").glob("[0-9]*/stat"))
            yield [process for process in every if stat(process)[1:2] == [str(launcher.pid)]]
        finally:
            launcher.terminate()


def stat(process: Path) -> list[str]:
    """The fields that follow its name, or none if it has gone."""
    try:
        return (process / "stat").read_text().rpartition(")")[2].split()
    except OSError:
        return []


def name_of(process: Path) -> str:
    return (process / "comm").read_text().strip()


def share(folder: Path) -> None:
    """The envs are given their own threads, so that the kernel counts their time apart."""
    ticks: Counter[bool] = Counter()
    with training(folder / "run", "--set=fleet.workers=1") as processes:
        time.sleep(DEMO_SECONDS)
        for thread in (thread for process in processes for thread in process.glob("task/*")):
            ticks[name_of(thread) == "troupe-envs"] += sum(map(int, stat(thread)[11:13]))
    print(f"Simulation takes {ticks[True] / ticks.total():.1%} of the demo's CPU time.")


def scale(folder: Path) -> None:
    owned = json.dumps([f"train-{number:04}" for number in range(OWNED_SCENES)])
    settings = [f"env.kwargs.dataset={DATASET}", f"env.scenes={owned}", "fleet.actors=1"]
    samples: dict[int, list[tuple[float, float]]] = {100: [], 1000: []}
    for scenes in samples:
        troupe("dataset", "generate", folder / str(scenes), f"--train={scenes}", "--val=1")
    for number in range(ROUNDS):
        for scenes, taken in samples.items():
            flags = [f"--data-root={folder / str(scenes)}", *(f"--set={s}" for s in settings)]
            began = time.perf_counter()
            with training(folder / f"run-{scenes}-{number}", *flags) as processes:
                seconds = time.perf_counter() - began
                time.sleep(2)
                [actor] = (process for process in processes if name_of(process) == "troupe-actor")
                resident, shared = map(int, (actor / "statm").read_text().split()[1:3])
                taken.append((seconds, (resident - shared) * os.sysconf("SC_PAGESIZE") / 1e6))
    print("| Scenes in the split | Launch to first update | The actor's private memory |")
    print("|---:|---:|---:|")
    for scenes, taken in samples.items():
        seconds, megabytes = map(median, zip(*taken, strict=True))
        print(f"| {scenes:,} | {seconds:.2f} s | {megabytes:.1f} MB |")


def main() -> None:
    parts = {part.__name__: part for part in (depth, share, scale)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", nargs="?", choices=parts, help="default: all")
    chosen = parser.parse_args().part
    for name in [chosen] if chosen else parts:
        with tempfile.TemporaryDirectory(prefix="troupe-bench-") as folder:
            parts[name](Path(folder))
        print(flush=True)


if __name__ == "__main__":
    main()
