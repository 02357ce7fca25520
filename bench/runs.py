"""Trains an example to its end, for the measurements of learning."""

import json
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from measure import BENCH, TROUPE_BINARY

HANG_SECONDS = 900
EVALUATION_EPISODES = 1000


@dataclass(frozen=True)
class Run:
    # Those of its metrics that have a return.
    lines: list[dict[str, float]]
    # The mean return of the evaluation, or without one, of the last 100 episodes.
    score: float
    # The evaluation's means of the env's own measures.
    measures: dict[str, float] = field(default_factory=dict)


def train(
    example: str,
    settings: Sequence[str],
    seed: int,
    is_evaluated: bool = False,
    ancestor: str | None = None,
) -> Run:
    with tempfile.TemporaryDirectory(prefix="troupe-learning-") as folder:
        run_dir = f"{folder}/run"
        overrides = [f"--set={setting}" for setting in (*settings, f"seed={seed}")]
        if ancestor:
            _troupe("train", ancestor, f"--run-dir={folder}/ancestor", *overrides)
            overrides.append(f"--set=network.start_from={folder}/ancestor")
        config = BENCH.parent / "examples" / f"{example}.toml"
        _troupe("train", str(config), f"--run-dir={run_dir}", *overrides)
        every = map(json.loads, Path(run_dir, "metrics.jsonl").read_text().splitlines())
        lines = [line for line in every if "episode_return" in line]
        if not is_evaluated:
            return Run(lines, lines[-1]["episode_return"])
        report = json.loads(_troupe("eval", run_dir, f"--episodes={EVALUATION_EPISODES}", "--json"))
        means = {name: value["mean"] for name, value in report.items() if isinstance(value, dict)}
        return Run(lines, means["episode_return"], means)


def _troupe(*words: str) -> str:
    command = [str(TROUPE_BINARY), *words, f"--python={sys.executable}"]
    result = subprocess.run(command, capture_output=True, text=True, timeout=HANG_SECONDS)
    if result.returncode != 0:
        sys.exit(result.stderr)
    return result.stdout
