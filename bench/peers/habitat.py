"""Workload R on habitat-baselines' encoder, with the flags and output of `recurrent_bench`."""

import argparse
import gc
import importlib
import importlib.util
import json
import statistics
import sys
import time
from collections.abc import Callable
from types import ModuleType

import torch

from workloads import CELLS, RESET_RATE, Shape

WARM_UP_SECONDS = 0.2


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cell", choices=CELLS, required=True)
    for name in (*Shape._fields, "threads"):
        parser.add_argument(f"--{name}", type=int, required=True)
    parser.add_argument("--seconds", type=float, required=True)
    arguments = parser.parse_args()
    steps, envs, size = arguments.steps, arguments.envs, arguments.size

    torch.set_num_threads(arguments.threads)
    habitat = import_encoder()
    # Spares the collector torch's many objects, both while we time and on exit.
    gc.freeze()
    encoder = habitat.build_rnn_state_encoder(size, size, arguments.cell, arguments.layers)
    inputs = torch.randn(steps * envs, size, requires_grad=True)
    state = torch.randn(envs, encoder.num_recurrent_layers, size)

    def time_one_pass() -> float:
        resets = torch.rand(steps, envs) < RESET_RATE
        masks = ~resets.view(-1, 1)
        inputs.grad = None
        encoder.zero_grad()
        start = time.perf_counter()
        packing = habitat.build_pack_info_from_dones(resets.numpy())
        sequences = habitat.build_rnn_build_seq_info(inputs.device, packing)
        outputs, _ = encoder(inputs, state, masks, sequences)
        outputs.sum().backward()
        return time.perf_counter() - start

    repeat(time_one_pass, WARM_UP_SECONDS)
    times = repeat(time_one_pass, arguments.seconds)
    print(json.dumps({"median_ms": 1000 * statistics.median(times)}))


def repeat(timed: Callable[[], float], seconds: float) -> list[float]:
    times = [timed()]
    while sum(times) < seconds:
        times.append(timed())
    return times


def import_encoder() -> ModuleType:
    """Skips the parent packages' `__init__` files, which import the whole simulator."""
    for package in ("", ".common", ".rl", ".rl.models"):
        spec = importlib.util.find_spec(f"habitat_baselines{package}")
        if spec is None:
            raise ModuleNotFoundError(f"habitat_baselines{package} is not installed")
        sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    return importlib.import_module("habitat_baselines.rl.models.rnn_state_encoder")


if __name__ == "__main__":
    main()
