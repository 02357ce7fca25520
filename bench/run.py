"""Runs Troupe and its peers side by side, and prints Markdown tables of their medians.

docs/performance.md describes the workloads.
"""

import argparse
import itertools
import math
import signal
import subprocess
import sys
from collections.abc import Callable
from functools import partial

import install
import launches
import measure
import report
from measure import TROUPE, MeasurementError
from workloads import (
    CELLS,
    EVALUATIONS,
    FLEETS,
    FLOPS,
    HEADLINES,
    SHAPES,
    SIZES,
    SPRINT_SEEDS,
    THREADS,
    UPDATES,
    Training,
)

CONTENDERS = {
    "r": (TROUPE, "habitat-baselines"),
    "v": (TROUPE, "pufferlib", "sample-factory", "sb3-contrib"),
    "v-batched": (TROUPE, "pufferlib", "sample-factory"),
    "p": (TROUPE, "pufferlib", "sample-factory", "sb3-contrib"),
    "sizes": (TROUPE, "pufferlib", "sample-factory", "sb3-contrib"),
    "fleets": (TROUPE,),
    "e": (TROUPE, "sb3-contrib"),
    "u": (TROUPE, "pytorch"),
    "l": (TROUPE, "pufferlib", "sample-factory", "sb3-contrib"),
    "s": (TROUPE, "sample-factory", "sb3-contrib"),
}
TARGETS = ("r", "v", "v-batched", "p", "u", "l", "s")
BINARIES = {"r": measure.RECURRENT_BINARY, "u": measure.UPDATE_BINARY}
SPRINT = f"S, seconds, median of {SPRINT_SEEDS} seeds"
NAMES = (TROUPE, *measure.PEER_MODULES)

# Each row's label, then each contender, then what measures it once.
Plan = dict[str, dict[str, Callable[[], float]]]


def main() -> None:
    arguments = parse_arguments()
    # Contenders have their own process groups, so only our clean-up can end them.
    for request in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(request, signal.default_int_handler)
    chosen = {
        workload: names
        for workload in arguments.workloads
        if (names := [name for name in CONTENDERS[workload] if name in arguments.only])
    }
    prepare(chosen)

    print(f"{report.machine()}. Medians of {arguments.repeats} interleaved runs.")
    has_failed = False
    for heading, plan, higher_is_faster in (
        ("R, ms: cell (T, N, size, layers), threads", plan_recurrent(chosen), False),
        (f"Trained steps/s, {arguments.seconds} s", plan_training(chosen, arguments), True),
        ("E, played steps/s", plan_evaluation(chosen, arguments.python), True),
        ("U, ms: network, threads", plan_update(chosen), False),
        ("L, on V", plan_launch(chosen, arguments.python), False),
        (SPRINT, plan_sprint(chosen, arguments.python), False),
    ):
        if plan:
            results = execute(plan, SPRINT_SEEDS if heading == SPRINT else arguments.repeats)
            table = report.table(heading, results, higher_is_faster=higher_is_faster)
            print(f"\n{table}", flush=True)
            print_share_of_limit(results)
            has_failed |= any(report.has_failed(row) for row in results.values())
    sys.exit(has_failed)


def print_share_of_limit(results: report.Results) -> None:
    reached = {
        workload.title: report.median(runs) * flops
        for workload, flops in FLOPS.items()
        if (runs := results.get(workload.title, {}).get(TROUPE))
    }
    if reached:
        peak = measure.peak_flops()
        shares = "; ".join(f"{flops / peak:.0%} on {title}" for title, flops in reached.items())
        print(f"\nLarge matrix products run at {peak / 1e9:.0f} GFLOP/s. Troupe reaches {shares}.")


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "workloads",
        nargs="*",
        default=TARGETS,
        help=f"of {', '.join(CONTENDERS)} (default: {' '.join(TARGETS)})",
    )
    parser.add_argument("--repeats", type=int, default=3, help="runs of each (default: 3)")
    parser.add_argument(
        "--seconds", type=int, default=15, help="of each training run, not of R (default: 15)"
    )
    parser.add_argument(
        "--only",
        type=lambda names: names.split(","),
        default=NAMES,
        metavar="NAMES",
        help=f"comma-separated, of {', '.join(NAMES)} (default: all)",
    )
    parser.add_argument(
        "--python", default=sys.executable, help="for Troupe's envs (default: this one)"
    )
    arguments = parser.parse_args()
    for given, known in ((arguments.workloads, CONTENDERS), (arguments.only, NAMES)):
        for name in given:
            if name not in known:
                parser.error(f"unknown name {name!r}: choose from {', '.join(known)}")
    if not any(name in arguments.only for each in arguments.workloads for name in CONTENDERS[each]):
        parser.error("nothing in --only runs these workloads")
    if arguments.repeats < 1:
        parser.error("--repeats must be at least 1")
    if arguments.seconds <= measure.WARM_UP_SECONDS:
        parser.error(f"--seconds must exceed the warm-up of {measure.WARM_UP_SECONDS:g} s")
    return arguments


def prepare(chosen: dict[str, list[str]]) -> None:
    """Installs everything first, so that no install competes with a timed run."""
    for workload, names in chosen.items():
        binary = BINARIES.get(workload, measure.TROUPE_BINARY)
        if TROUPE in names and not binary.exists():
            sys.exit(f"{binary} is missing: run `make build`")
    for peer in sorted({name for names in chosen.values() for name in names} - {TROUPE}):
        try:
            install.ensure_installed(peer)
        except subprocess.CalledProcessError:
            sys.exit(f"could not install {peer}: see pip's message, or leave it out with --only")


def plan_recurrent(chosen: dict[str, list[str]]) -> Plan:
    if "r" not in chosen:
        return {}
    return {
        f"{cell.upper()} {tuple(shape)}, {threads}": {
            name: partial(measure.recurrent_ms, name, cell, shape, threads) for name in chosen["r"]
        }
        for shape, cell, threads in itertools.product(SHAPES, CELLS, THREADS)
    }


def plan_training(chosen: dict[str, list[str]], arguments: argparse.Namespace) -> Plan:
    seconds, python = arguments.seconds, arguments.python
    sets = {each.name: (each,) for each in HEADLINES} | {"sizes": SIZES, "fleets": FLEETS}
    return {
        workload.title: {
            name: partial(measure.steps_per_second, name, workload, seconds, python)
            for name in chosen[key]
            if can_run(name, workload)
        }
        for key, workloads in sets.items()
        for workload in workloads
        if key in chosen
    }


def can_run(contender: str, workload: Training) -> bool:
    """sb3-contrib takes no vector env, and Sample Factory gives each leaf a network of its own."""
    return not (
        (contender == "sb3-contrib" and workload.is_batched)
        or (contender == "sample-factory" and workload.env == "ManyLeaves")
    )


def plan_evaluation(chosen: dict[str, list[str]], python: str) -> Plan:
    return {
        f"{command}, {workload.name.upper()}, {episodes:,} episodes": {
            name: partial(measure.played_per_second, name, command, workload, episodes, python)
            for name in chosen["e"]
        }
        for command in ("eval", "collect")
        for workload, episodes in EVALUATIONS.items()
        if "e" in chosen
    }


def plan_update(chosen: dict[str, list[str]]) -> Plan:
    return {
        f"{network}, {threads}": {
            name: partial(measure.update_ms, name, network, threads) for name in chosen["u"]
        }
        for network, threads in itertools.product(UPDATES, THREADS)
        if "u" in chosen
    }


def plan_launch(chosen: dict[str, list[str]], python: str) -> Plan:
    rows = {
        "Launch to first update, s": launches.seconds_to_first_update,
        "Memory (PSS), MiB": launches.mebibytes,
    }
    return {
        label: {name: partial(measure_once, name, python) for name in chosen["l"]}
        for label, measure_once in rows.items()
        if "l" in chosen
    }


def plan_sprint(chosen: dict[str, list[str]], python: str) -> Plan:
    row: dict[str, Callable[[], float]] = {
        name: partial(launches.seconds_to_return, name, python, itertools.count())
        for name in chosen.get("s", [])
    }
    return {"Launch to a return of 400": row} if row else {}


def execute(plan: Plan, repeats: int) -> report.Results:
    """Takes turns, so that a slow spell of the machine falls on every contender alike."""
    results: dict[str, dict[str, list[float]]] = {
        label: {name: [] for name in row} for label, row in plan.items()
    }
    for repeat, (label, row) in itertools.product(range(repeats), plan.items()):
        for name, measure_once in row.items():
            print(f"[{repeat + 1}/{repeats}] {label}: {name} ", end="", file=sys.stderr, flush=True)
            try:
                value = measure_once()
            except MeasurementError as error:
                print(f"failed: {error}", file=sys.stderr)
                value = math.nan
            print(report.number(value), file=sys.stderr)
            results[label][name].append(value)
    return results


if __name__ == "__main__":
    try:
        main()
    except KeyboardInterrupt:
        sys.exit(130)
