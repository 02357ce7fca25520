"""Times Troupe's update beside PyTorch's, on one device."""

import json
import os
import subprocess
from pathlib import Path

from torch_update import Workload, median_ms

SECONDS = 1.5
WORKLOADS = {
    "The default config": Workload((4,), 64, "gru", 64, 1, 32, 64, 4, 4),
    "V": Workload((2,), 128, "lstm", 128, 1, 32, 64, 2, 1),
    "P": Workload((1, 64, 64), 512, "lstm", 512, 1, 32, 32, 2, 1),
    "Long: 2 × GRU 512, 32 × 128 steps": Workload((64,), 512, "gru", 512, 2, 128, 32, 2, 2),
    "Wide: LSTM 512, 2,048 × 32 steps": Workload((64,), 512, "lstm", 512, 1, 32, 2048, 2, 1),
    "Frames: 4×84×84, 256 × 32 steps": Workload((4, 84, 84), 512, "lstm", 512, 1, 32, 256, 4, 4),
}


def troupe_ms(program: Path, work: Workload, device: str, variables: dict[str, str]) -> float:
    settings = [f"device={device}", f"network.mlp=[{work.features}]"]
    settings += [f"network.cnn_features={work.features}"]
    settings += [f"network.{key}={getattr(work, key)}" for key in ("memory", "hidden", "layers")]
    sizes = ("rollout", "batch", "minibatches", "epochs")
    settings += [f"ppo.{key}={getattr(work, key)}" for key in sizes]
    flags = [f"--shape={','.join(map(str, work.shape))}", f"--seconds={SECONDS}"]
    output = subprocess.check_output([program, *flags, *settings], env=os.environ | variables)
    return float(json.loads(output)["median_ms"])


def compare(program: Path, device: str, variables: dict[str, str]) -> None:
    # PyTorch is loaded but has yet to touch the GPU, so this gives both sides one precision.
    os.environ["NVIDIA_TF32_OVERRIDE"] = variables["NVIDIA_TF32_OVERRIDE"]
    print("| One update, ms | troupe | PyTorch | Troupe's speed ÷ PyTorch's |\n|---|---:|---:|---:|")
    for name, work in WORKLOADS.items():
        ours, theirs = troupe_ms(program, work, device, variables), median_ms(work, device, SECONDS)
        print(f"| {name} | {ours:.2f} | {theirs:.2f} | {theirs / ours:.2f}× |", flush=True)
