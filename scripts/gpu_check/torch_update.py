"""What `update_bench` times, written as a careful PyTorch user would: cuDNN over packed sequences,
fused Adam, frames kept as bytes until they are on the device, and one wait for the device."""

from __future__ import annotations

import itertools
import statistics
import time
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import nn
from torch.nn.utils.rnn import PackedSequence

ACTIONS = 4
RESET_RATE = 1 / 25
WARM_UP = 3
BATCHES = 8
Batch = dict[str, NDArray[np.generic]]


@dataclass(frozen=True)
class Workload:
    shape: tuple[int, ...]
    features: int
    memory: str
    hidden: int
    layers: int
    rollout: int
    batch: int
    minibatches: int
    epochs: int


class Network(nn.Module):
    def __init__(self, work: Workload) -> None:
        super().__init__()
        layers, width = [], work.shape[0]
        if len(work.shape) == 3:
            side = work.shape[1]
            for outputs, kernel, stride in ((32, 8, 4), (64, 4, 2), (64, 3, 1)):
                layers += [nn.Conv2d(width, outputs, kernel, stride), nn.ReLU(inplace=True)]
                width, side = outputs, (side - kernel) // stride + 1
            width *= side * side
        layers += [nn.Flatten(), nn.Linear(width, work.features), nn.ReLU(inplace=True)]
        self.encoder = nn.Sequential(*layers)
        core = nn.LSTM if work.memory == "lstm" else nn.GRU
        self.core = core(work.features, work.hidden, work.layers)
        self.logits, self.value = nn.Linear(work.hidden, ACTIONS), nn.Linear(work.hidden, 1)

    def unroll(
        self, frames: torch.Tensor, state: torch.Tensor, mask: NDArray[np.bool_]
    ) -> torch.Tensor:
        """`frames` are [T * N, ...], `state` [S, N, H] and `mask` [T, N]."""
        steps, envs = mask.shape
        opens = ~mask
        opens[0] = True
        starts = np.flatnonzero(opens.T)
        lengths = np.diff(starts, append=mask.size)
        order = np.argsort(-lengths, kind="stable")
        env, start = np.divmod(starts[order], steps)
        offsets = np.arange(lengths.max())[:, None]
        is_running = offsets < lengths[order]
        rows = upload(((start + offsets) * envs + env)[is_running], frames.device)
        first = state[:, upload(env, frames.device)]
        first = first * upload(mask[start, env], frames.device)[:, None]
        packed = PackedSequence(
            self.encoder(frames / 255)[rows], torch.from_numpy(is_running.sum(1))
        )
        output = self.core(packed, first.chunk(2) if isinstance(self.core, nn.LSTM) else first)[0]
        return torch.empty_like(output.data).index_copy(0, rows, output.data)


def upload(array: NDArray[np.generic], device: torch.device) -> torch.Tensor:
    return torch.from_numpy(array).to(device, non_blocking=True)


def random_batch(work: Workload, random: np.random.Generator) -> Batch:
    size = (work.rollout, work.batch)
    state_rows = work.layers * (2 if work.memory == "lstm" else 1)
    return {
        "frames": random.integers(0, 256, size + work.shape, dtype=np.uint8),
        "state": random.random((state_rows, work.batch, work.hidden), dtype=np.float32),
        "mask": random.random(size) > RESET_RATE,
        "actions": random.integers(0, ACTIONS, size),
        # Log-probabilities, advantages and returns. Troupe's time includes working these out.
        "targets": random.random((*size, 3), dtype=np.float32) - 1,
    }


def update(network: Network, optimizer: torch.optim.Optimizer, work: Workload, batch: Batch) -> None:
    device = network.value.weight.device
    columns = [upload(batch[name], device) for name in ("frames", "actions", "targets")]
    state, diagnostics = upload(batch["state"], device), []
    for _ in range(work.epochs):
        for sequences in np.array_split(np.random.permutation(work.batch), work.minibatches):
            chosen = upload(sequences, device)
            frames, actions, targets = (column[:, chosen].flatten(0, 1) for column in columns)
            old_log_probs, advantages, returns = targets.unbind(1)
            mask = batch["mask"][:, sequences].astype(bool)
            summary = network.unroll(frames, state[:, chosen], mask)
            log_probs = network.logits(summary).log_softmax(1)
            log_ratio = log_probs.gather(1, actions[:, None])[:, 0] - old_log_probs
            ratio = log_ratio.exp()
            policy = -torch.min(ratio * advantages, ratio.clamp(0.8, 1.2) * advantages).mean()
            value = 0.5 * (network.value(summary)[:, 0] - returns).square().mean()
            entropy = -(log_probs.exp() * log_probs).sum(1).mean()
            optimizer.zero_grad()
            (policy + 0.5 * value - 0.01 * entropy).backward()
            norm = nn.utils.clip_grad_norm_(network.parameters(), 0.5)
            optimizer.step()
            with torch.no_grad():
                clipped = ((ratio - 1).abs() > 0.2).float().mean()
                diagnostics += [policy, value, entropy, -log_ratio.mean(), clipped, norm]
    with torch.no_grad():
        torch.stack(diagnostics).cpu()
        nn.utils.parameters_to_vector(network.parameters()).cpu()


def median_ms(work: Workload, device: str, seconds: float) -> float:
    torch.set_num_threads(1)
    torch.backends.cudnn.benchmark = True
    network = Network(work).to(device)
    optimizer = torch.optim.Adam(network.parameters(), 2e-3, eps=1e-5, fused=True)
    random = np.random.default_rng(0)
    batches = itertools.cycle([random_batch(work, random) for _ in range(BATCHES)])
    for batch in itertools.islice(batches, WARM_UP):
        update(network, optimizer, work, batch)
    times: list[float] = []
    while len(times) < WARM_UP or sum(times) < seconds:
        started = time.perf_counter()
        update(network, optimizer, work, next(batches))
        times.append(time.perf_counter() - started)
    return statistics.median(times) * 1e3
