"""Trains the examples to their ends, and checks that each learns what it should."""

import argparse
import math
import os
import sys
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import mean

from install import ensure_installed
from measure import pixel_return
from runs import Run, train


@dataclass(frozen=True)
class Check:
    example: str
    settings: tuple[str, ...] = ()
    # On each seed's score.
    at_least: float = -math.inf
    below: float = math.inf
    is_evaluated: bool = False
    # The least of each, in an evaluation with sampled actions.
    measures: tuple[tuple[str, float], ...] = ()
    # Those that only show a feature at work take one.
    seeds: int = 3
    # An example that is trained first, for its weights.
    ancestor: str | None = None


NO_MEMORY = ("network.memory=none",)
# It must reach the mean of sb3-contrib's returns.
PIXELS = Check("minigrid-pixels")
CHECKS = (
    Check("cartpole-memory", ("fleet.actors=1",), at_least=495, is_evaluated=True),
    Check("cartpole-memory", ("fleet.actors=3",), at_least=495, is_evaluated=True),
    Check("cartpole-memory", NO_MEMORY, below=100),
    Check("repeat-previous", at_least=0.98, is_evaluated=True),
    Check("repeat-previous", NO_MEMORY, below=-0.4),
    Check("pendulum-memory", at_least=-220, is_evaluated=True),
    Check("minigrid-memory", at_least=0.9),
    Check("halfcheetah", at_least=1500),
    PIXELS,
    Check("pointnav", measures=(("success", 0.9), ("spl", 0.75))),
    Check("pointnav-blind", measures=(("success", 0.8), ("spl", 0)), seeds=1),
    Check("pointnav-depth", measures=(("success", 0.5), ("spl", 0)), seeds=1),
    Check("cartpole", at_least=475),
    Check("acrobot", at_least=-100),
    Check("cartpole-vtrace", at_least=475),
    Check("cartpole-continued", at_least=475, seeds=1, ancestor="cartpole"),
    Check("taxi", at_least=7, seeds=1),
    Check("minigrid-pixels", ("network.cnn=impala",), at_least=0.8, seeds=1),
    Check("minigrid-resnet", at_least=0.8, seeds=1),
    Check("minigrid-resnet", ("network.cnn=resnet50",), at_least=0.8, seeds=1),
    Check("own/market", at_least=0.9, seeds=1),
    Check("own/safe", at_least=0.9, seeds=1),
    Check("own/old-gym", at_least=0.95, seeds=1),
    Check("own/encoder", at_least=0.9, seeds=1),
    Check("own/encoder", ("network.freeze_encoder=true",), at_least=0.9, seeds=1),
)


def match_peer(check: Check, runs: list[Run]) -> Check:
    """Prints the peer's row."""
    ensure_installed("sb3-contrib")
    steps = int(runs[0].lines[-1]["step"])
    scores, seconds = zip(*(pixel_return(steps, seed) for seed in range(len(runs))), strict=True)
    shown = ", ".join(f"{score:.4g}" for score in scores)
    print(f"| {check.example} | sb3-contrib | {shown} | {steps:,} | {mean(seconds):.0f} | | |")
    return replace(check, at_least=round(mean(scores), 3))


def habitat_settings(data: Path) -> list[str]:
    dataset = data / "datasets/pointnav/habitat-test-scenes/v1/{split}/{split}.json.gz"
    return [f"env.kwargs.dataset={dataset}", f"env.kwargs.scenes_dir={data / 'scene_datasets'}"]


def slowest_to_reach(mark: float, runs: list[Run]) -> str:
    # The first episodes to end are the short ones, which may be the best.
    settled = [[line for line in run.lines if line["episodes"] >= 100] for run in runs]
    firsts = [
        next((line for line in each if line["episode_return"] >= mark), None) for each in settled
    ]
    reached = [line for line in firsts if line]
    if math.isinf(mark) or len(reached) < len(runs):
        return "–"
    steps, seconds = (max(line[key] for line in reached) for key in ("step", "seconds"))
    return f"{mark:g} by step {steps:,}, {seconds:.1f} s"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("examples", nargs="*", help="default: all")
    parser.add_argument("--seeds", type=int, help="default: each check's own number")
    arguments = parser.parse_args()
    checks = [check for check in CHECKS if check.example in (arguments.examples or [check.example])]
    if not checks:
        parser.error(f"the examples are {', '.join(sorted({c.example for c in CHECKS}))}")

    print("| Example | Settings | Score, by seed | Steps | Seconds | Slowest seed | Passed |")
    print("|---|---|---|---:|---:|---|---|")
    has_failed = False
    for check in checks:
        settings = [*check.settings, f"eval.greedy={str(check.is_evaluated).lower()}"]
        if check.example == "pointnav-blind":
            if not (habitat := os.environ.get("HABITAT_DIR")):
                print(f"| {check.example} | | not run, as HABITAT_DIR is unset | | | | |")
                continue
            settings += habitat_settings(Path(habitat).resolve())
        is_evaluated = check.is_evaluated or bool(check.measures)
        runs = [
            train(check.example, settings, seed, is_evaluated, check.ancestor)
            for seed in range(arguments.seeds or check.seeds)
        ]
        scores = [run.score for run in runs]
        if check == PIXELS:
            check = match_peer(check, runs)
        passed = all(check.at_least <= score < check.below for score in scores)
        shown = ", ".join(f"{score:.4g}" for score in scores)
        for name, least in check.measures:
            passed &= all(run.measures[name] >= least for run in runs)
            shown += f"; {name} " + ", ".join(f"{run.measures[name]:.3f}" for run in runs)
        has_failed |= not passed
        cells = [
            check.example,
            " ".join(check.settings),
            shown,
            f"{runs[0].lines[-1]['step']:,}",
            f"{mean(run.lines[-1]['seconds'] for run in runs):.0f}",
            slowest_to_reach(check.at_least, runs),
            "yes" if passed else "NO",
        ]
        print(f"| {' | '.join(cells)} |", flush=True)
    sys.exit(has_failed)


if __name__ == "__main__":
    main()
