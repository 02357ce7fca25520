"""Trains the examples to their ends, and checks that each learns what it should."""

import argparse
import json
import subprocess
import sys
import tempfile
from dataclasses import dataclass

from measure import TROUPE_BINARY


@dataclass(frozen=True)
class Check:
    example: str
    settings: tuple[str, ...] = ()
    # On the mean return of the last 100 episodes, when the budget ends.
    at_least: float = float("-inf")
    below: float = float("inf")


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


def train(check: Check, seed: int) -> dict[str, float]:
    with tempfile.TemporaryDirectory(prefix="troupe-learning-") as run_dir:
        command = [str(TROUPE_BINARY), "train", check.example, f"--run-dir={run_dir}"]
        command += [f"--set={setting}" for setting in (*check.settings, f"seed={seed}")]
        result = subprocess.run(command, capture_output=True, text=True)
    if result.returncode != 0:
        sys.exit(result.stderr)
    summary: dict[str, float] = json.loads(result.stdout)
    return summary


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("examples", nargs="*", help="default: all")
    parser.add_argument("--seeds", type=int, default=3, help="default: 3")
    arguments = parser.parse_args()
    checks = [check for check in CHECKS if check.example in (arguments.examples or [check.example])]
    if not checks:
        parser.error(f"the examples are {', '.join(sorted({c.example for c in CHECKS}))}")

    print("| Example | Settings | Final return, by seed | Steps | Longest, s | Passed |")
    print("|---|---|---|---:|---:|---|")
    has_failed = False
    for check in checks:
        runs = [train(check, seed) for seed in range(arguments.seeds)]
        scores = [run["episode_return"] for run in runs]
        passed = all(check.at_least <= score < check.below for score in scores)
        has_failed |= not passed
        cells = [
            check.example,
            " ".join(check.settings),
            ", ".join(f"{score:.4g}" for score in scores),
            f"{max(run['step'] for run in runs):,}",
            f"{max(run['seconds'] for run in runs):.0f}",
            "yes" if passed else "NO",
        ]
        print(f"| {' | '.join(cells)} |", flush=True)
    sys.exit(has_failed)


if __name__ == "__main__":
    main()
