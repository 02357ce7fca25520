"""Workload U in plain PyTorch, with the arguments and output of `update_bench`.

Sequences are cut at their resets and packed, which is how cuDNN takes them. It imports nothing of
the benchmarks', as `make gpu-check` packs it.
"""

import json
import math
import statistics
import sys
import time
from collections.abc import Callable

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn.utils.rnn import PackedSequence

STEPS = 32
RESET_RATE = 1 / 25
WARM_UP = 2
MIN_REPETITIONS = 3
MIN_SECONDS = 1


def normed(inputs: int, outputs: int, kernel: int, stride: int = 1, groups: int = 16) -> nn.Module:
    convolution = nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, bias=False)
    return nn.Sequential(convolution, nn.GroupNorm(groups, outputs))


class Block(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        stride = outputs // inputs
        self.body = nn.Sequential(
            normed(inputs, outputs, 3, stride), nn.ReLU(True), normed(outputs, outputs, 3)
        )
        self.shortcut = normed(inputs, outputs, 1, stride) if stride > 1 else nn.Identity()

    def forward(self, maps: Tensor) -> Tensor:
        return (self.body(maps) + self.shortcut(maps)).relu_()


def small_cnn() -> list[nn.Module]:
    shapes = ((1, 32, 8, 4), (32, 64, 4, 2), (64, 64, 3, 1))
    layers = [layer for shape in shapes for layer in (nn.Conv2d(*shape), nn.ReLU(True))]
    return [*layers, nn.Flatten()]


def resnet18() -> list[nn.Module]:
    widths = (32, 32, 32, 64, 64, 128, 128, 256, 256)
    stem = [nn.AvgPool2d(2), normed(1, 32, 7, 2), nn.ReLU(True), nn.MaxPool2d(3, 2, 1)]
    compression = [normed(256, 512, 3, groups=1), nn.ReLU(True), nn.Flatten()]
    return [*stem, *map(Block, widths, widths[1:]), *compression]


class Agent(nn.Module):
    def __init__(self, layers: list[nn.Module], features: int, width: int, options: int) -> None:
        super().__init__()
        self.encoder = nn.Sequential(*layers, nn.Linear(features, width), nn.ReLU(True))
        self.lstm = nn.LSTM(width, width)
        self.heads = nn.Linear(width, options + 1)

    def forward(self, observations: Tensor, state: Tensor, opens: NDArray[np.bool_]) -> Tensor:
        """`opens` is `[T, N]`, true where an episode opens; `state` is `[2, N, H]`."""
        steps, envs = opens.shape
        env, start = np.nonzero(np.vstack([np.ones(envs, bool), opens[1:]]).T)
        lengths = np.diff(env * steps + start, append=opens.size)
        longest_first = np.argsort(-lengths)
        env, start, lengths = env[longest_first], start[longest_first], lengths[longest_first]
        step, piece = np.nonzero(np.arange(lengths[0])[:, None] < lengths)
        rows = (start[piece] + step) * envs + env[piece]

        def on_device(array: NDArray[np.generic]) -> Tensor:
            return torch.from_numpy(array).to(state.device, non_blocking=True)

        first = state[:, on_device(env)] * on_device(~opens[start, env])[:, None]
        features = self.encoder(observations).index_select(0, on_device(rows))
        packed = PackedSequence(features, torch.from_numpy(np.bincount(step)))
        outputs = self.lstm(packed, (first[:1], first[1:]))[0].data
        return self.heads(outputs.index_select(0, on_device(np.argsort(rows))))


def make_update(
    name: str, device: str, layout: torch.memory_format
) -> tuple[Callable[[], None], int]:
    """Also gives the number of parameters."""
    layers, features, width, options, envs, shape = {
        "v": ([], 2, 128, 2, 64, (2,)),
        "p": (small_cnn(), 1024, 512, 4, 32, (1, 64, 64)),
        "resnet18": (resnet18(), 2048, 512, 4, 8, (1, 128, 128)),
    }[name]
    agent = Agent(layers, features, width, options).to(device, memory_format=layout)
    adam = torch.optim.Adam(agent.parameters(), 1e-5, fused=True)
    seen = torch.rand(STEPS, envs, *shape)
    seen = (seen * 256).byte() if name == "p" else seen
    opens = np.random.default_rng(0).random((STEPS, envs)) < RESET_RATE
    # Advantages and returns are given, which spares it the work of GAE.
    batch = (seen, torch.rand(2, envs, width), torch.randint(options, (STEPS, envs)))
    targets = torch.randn(2, STEPS, envs)

    def update() -> None:
        observations, state, actions = (column.to(device) for column in batch)
        advantages, returns = targets.to(device)
        for chosen in torch.randperm(envs).chunk(2):
            some = chosen.to(device, non_blocking=True)
            inputs = observations[:, some].flatten(0, 1)
            inputs = inputs / 255 if name == "p" else inputs
            outputs = agent(inputs, state[:, some], opens[:, chosen.numpy()])
            log_probs = outputs[:, 1:].log_softmax(1)
            taken = log_probs.gather(1, actions[:, some].reshape(-1, 1))[:, 0]
            ratio, advantage = (taken + math.log(options)).exp(), advantages[:, some].flatten()
            gain = torch.minimum(ratio * advantage, ratio.clamp(0.8, 1.2) * advantage)
            error = (outputs[:, 0] - returns[:, some].flatten()).square()
            entropy = -(log_probs.exp() * log_probs).sum(1)
            adam.zero_grad()
            (0.25 * error - gain - 0.01 * entropy).mean().backward()
            nn.utils.clip_grad_norm_(agent.parameters(), 0.5)
            adam.step()
        torch.cat([each.detach().flatten() for each in agent.parameters()]).cpu()

    return update, sum(parameter.numel() for parameter in agent.parameters())


def median_ms(update: Callable[[], None]) -> float:
    times: list[float] = []
    while len(times) < WARM_UP + MIN_REPETITIONS or sum(times[WARM_UP:]) < MIN_SECONDS:
        started = time.perf_counter()
        update()
        times.append(time.perf_counter() - started)
    return 1000 * statistics.median(times[WARM_UP:])


def main(name: str, device: str, threads: str) -> None:
    torch.set_num_threads(int(threads))
    layouts = (torch.contiguous_format, torch.channels_last)
    updates, counts = zip(*(make_update(name, device, layout) for layout in layouts), strict=True)
    print(json.dumps({"median_ms": min(map(median_ms, updates)), "parameters": counts[0]}))


if __name__ == "__main__":
    main(*sys.argv[1:])
