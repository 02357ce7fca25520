"""Workload N on habitat-baselines' ResNet-18, with the arguments and output of `resnet_bench`."""

import json
import statistics
import sys
import time

import torch
from torch import nn

from peers.habitat import import_alone

WARM_UP = 2
REPETITIONS = 5


def build() -> nn.Module:
    """Four logits and a value come from one head."""
    return nn.Sequential(
        nn.AvgPool2d(2),
        import_alone("rl.ddppo.policy.resnet").resnet18(1, 32, 16),
        nn.Conv2d(256, 512, 3, padding=1, bias=False),
        nn.GroupNorm(1, 512),
        nn.ReLU(True),
        nn.Flatten(),
        nn.Linear(2048, 512),
        nn.ReLU(True),
        nn.Linear(512, 5),
    )


def median_ms(frames: int, layout: torch.memory_format) -> float:
    network = build().to(memory_format=layout)
    adam = torch.optim.Adam(network.parameters(), 1e-5, fused=layout == torch.contiguous_format)
    depth = torch.rand(frames, 1, 128, 128).to(memory_format=layout)
    times = []
    for _ in range(WARM_UP + REPETITIONS):
        started = time.perf_counter()
        adam.zero_grad()
        (network(depth) - 1).square().mean().backward()
        nn.utils.clip_grad_norm_(network.parameters(), 0.5)
        adam.step()
        times.append(time.perf_counter() - started)
    return 1000 * statistics.median(times[WARM_UP:])


def main(threads: int, frames: int) -> None:
    torch.set_num_threads(threads)
    best = min(median_ms(frames, each) for each in (torch.contiguous_format, torch.channels_last))
    parameters = sum(parameter.numel() for parameter in build().parameters())
    print(json.dumps({"median_ms": best, "parameters": parameters}))


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
