"""Trains the examples to their ends, and checks that each learns what it should."""

import argparse
import json
import math
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

from measure import TROUPE_BINARY


@dataclass(frozen=True)
class Check:
    example: str
    settings: tuple[str, ...] = ()
    # On the mean return of the last 100 episodes, when the budget ends.
    at_least: float = -math.inf
    below: float = math.inf


HANG_SECONDS = 900
NO_MEMORY = ("network.memory=none",)
CHECKS = (
    Check("cartpole-memory", ("fleet.actors=1",), at_least=475),
    Check("cartpole-memory", ("fleet.actors=3",), at_least=475),
    Check("cartpole-memory", NO_MEMORY, below=100),
    Check("repeat-previous", at_least=0.9),
    Check("repeat-previous", NO_MEMORY, below=-0.4),
    Check("cartpole", at_least=475),
    Check("acrobot", at_least=-100),
)


def train(check: Check, seed: int) -> list[dict[str, float]]:
    """Gives the lines of the run's metrics that have a return."""
    with tempfile.TemporaryDirectory(prefix="troupe-learning-") as run_dir:
        command = [str(TROUPE_BINARY), "train", check.example, f"--run-dir={run_dir}"]
        command += [f"--python={sys.executable}"]
        command += [f"--set={setting}" for setting in (*check.settings, f"seed={seed}")]
        result = subprocess.run(command, capture_output=True, text=True, timeout=HANG_SECONDS)
        if result.returncode != 0:
            sys.exit(result.stderr)
        lines = map(json.loads, Path(run_dir, "metrics.jsonl").read_text().splitlines())
    return [line for line in lines if "episode_return" in line]


def slowest_to_reach(mark: float, runs: list[list[dict[str, float]]]) -> str:
    firsts = [next((line for line in run if line["episode_return"] >= mark), None) for run in runs]
    reached = [line for line in firsts if line]
    if math.isinf(mark) or len(reached) < len(runs):
        return "–"
    steps, seconds = (max(line[key] for line in reached) for key in ("step", "seconds"))
    return f"{mark:g} by step {steps:,}, {seconds:.1f} s"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("examples", nargs="*", help="default: all")
    parser.add_argument("--seeds", type=int, default=3, help="default: 3")
    arguments = parser.parse_args()
    checks = [check for check in CHECKS if check.example in (arguments.examples or [check.example])]
    if not checks:
        parser.error(f"the examples are {', '.join(sorted({c.example for c in CHECKS}))}")

    print("| Example | Settings | Final return, by seed | Slowest seed | Passed |")
    print("|---|---|---|---|---|")
    has_failed = False
    for check in checks:
        runs = [train(check, seed) for seed in range(arguments.seeds)]
        scores = [run[-1]["episode_return"] for run in runs]
        passed = all(check.at_least <= score < check.below for score in scores)
        has_failed |= not passed
        cells = [
            check.example,
            " ".join(check.settings),
            ", ".join(f"{score:.4g}" for score in scores),
            slowest_to_reach(check.at_least, runs),
            "yes" if passed else "NO",
        ]
        print(f"| {' | '.join(cells)} |", flush=True)
    sys.exit(has_failed)


if __name__ == "__main__":
    main()
