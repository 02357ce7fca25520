#!/usr/bin/env python3
"""Tests Troupe on one device, and times it beside PyTorch. It needs torch 2.11 and NumPy."""

import argparse
import importlib.util
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

PACK = Path(__file__).resolve().parent
# Guessing gives 0.25, and a perfect memory 1.
PASS_MARK = 0.9
MAX_LOG_PROB_GAP = 1e-4


def torch_folder() -> Path:
    if "TROUPE_TORCH" in os.environ:
        return Path(os.environ["TROUPE_TORCH"])
    spec = importlib.util.find_spec("torch")
    if spec is None or spec.origin is None:
        sys.exit(f"{sys.executable} has no torch: install it, or set TROUPE_TORCH to its folder")
    return Path(spec.origin).parent


def linked_to(torch: Path) -> dict[str, str]:
    libraries = filter(None, [str(torch / "lib"), os.environ.get("LD_LIBRARY_PATH")])
    return os.environ | {
        "LD_LIBRARY_PATH": os.pathsep.join(libraries),
        # The references are float32, and TF32 keeps only ten bits.
        "NVIDIA_TF32_OVERRIDE": "0",
    }


def run_tests(device: str, torch: Path) -> None:
    variables = {"TROUPE_REFERENCE_DIR": str(PACK / "reference"), "TROUPE_TEST_DEVICE": device}
    for test in sorted((PACK / "tests").iterdir()):
        subprocess.run([test], env=linked_to(torch) | variables, check=True)


def time_updates(device: str, torch: Path) -> None:
    def milliseconds(*command: str | Path) -> float:
        output = subprocess.check_output([*command, device, "1"], env=linked_to(torch))
        return float(json.loads(output)["median_ms"])

    for network in ("v", "p", "resnet18"):
        ours = milliseconds(PACK / "bin/update_bench", network)
        line = f"An update of {network}: {ours:.1f} ms"
        # The project's own `.venv` has only libtorch.
        if importlib.util.find_spec("torch"):
            theirs = milliseconds(sys.executable, PACK / "update.py", network)
            line += f"; in PyTorch {theirs:.1f} ms, which is {theirs / ours:.2f}× as long"
        else:
            line += "; this Python has no PyTorch to compare with"
        print(line, flush=True)


def train(device: str, torch: Path, *settings: str) -> None:
    with tempfile.TemporaryDirectory() as run_dir:
        command = [str(PACK / "bin/troupe"), "train", str(PACK / "recall.toml")]
        command += [f"--run-dir={run_dir}", f"--python={sys.executable}"]
        command += [f"--set={setting}" for setting in (f"device={device}", *settings)]
        output = subprocess.check_output(command, env=os.environ | {"TROUPE_TORCH": str(torch)})
    summary = json.loads(output)
    score, gap = summary["episode_return"], summary["log_prob_gap"]
    if score < PASS_MARK:
        sys.exit(f"{settings} reached {score:.2f} on {device}, and should reach {PASS_MARK}")
    if "ppo.max_lag=0" in settings and gap > MAX_LOG_PROB_GAP:
        sys.exit(f"log-probabilities on {device} differ from the actors' by {gap}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("device", nargs="?", default="cuda:0", help="cuda:N, cpu or auto")
    device = parser.parse_args().device
    if device == "auto":
        device = "cuda:0" if Path("/dev/nvidiactl").exists() else "cpu"
    torch = torch_folder()
    try:
        run_tests(device, torch)
        for memory in ("gru", "lstm"):
            train(device, torch, f"network.memory={memory}", f"fleet.device={device}")
        train(device, torch, "fleet.device=cpu", "ppo.max_lag=0")
        time_updates(device, torch)
    except subprocess.CalledProcessError as error:
        sys.exit(f"{error.cmd[0]} failed on {device}")
    print(f"All checks passed on {device}.")


if __name__ == "__main__":
    main()
