"""Markdown tables of medians, with Troupe's ratio to the fastest peer."""

import math
import os
import platform
import statistics
from collections.abc import Mapping, Sequence
from pathlib import Path

from measure import TROUPE

# Each row's label, then each contender, then what its runs measured.
Results = Mapping[str, Mapping[str, Sequence[float]]]


def table(heading: str, results: Results, *, higher_is_faster: bool) -> str:
    """A ratio above 1 means that Troupe is faster, whichever way the unit points."""
    contenders = list(dict.fromkeys(name for runs in results.values() for name in runs))
    rows = [[heading, *contenders, "Troupe's speed ÷ fastest peer's"]]
    rows.append(["---", *["---:"] * (len(contenders) + 1)])
    for label, runs in results.items():
        medians = {name: median(values) for name, values in runs.items()}
        cells = [number(medians[name]) if name in medians else "not run" for name in contenders]
        speeds = {name: m if higher_is_faster else 1 / m for name, m in medians.items()}
        ours = speeds.pop(TROUPE, None)
        # A ratio would flatter Troupe if the fastest peer had dropped out.
        ratio = (
            f"{ours / max(speeds.values()):.2f}×"
            if ours and speeds and not has_failed(runs)
            else "–"
        )
        rows.append([label, *cells, ratio])
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def median(values: Sequence[float]) -> float:
    """NaN stands for a run that failed."""
    return math.nan if any(map(math.isnan, values)) else statistics.median(values)


def has_failed(runs: Mapping[str, Sequence[float]]) -> bool:
    return any(math.isnan(median(values)) for values in runs.values())


def number(value: float) -> str:
    if math.isnan(value):
        return "failed"
    return f"{value:,.0f}" if value >= 100 else f"{value:#.3g}"


def machine() -> str:
    lines = Path("/proc/cpuinfo").read_text().splitlines()
    models = (line.partition(":")[2].strip() for line in lines if line.startswith("model name"))
    return f"{next(models, platform.machine())}, {len(os.sched_getaffinity(0))} cores"
