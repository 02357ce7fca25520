#!/usr/bin/env python3
"""Runs Troupe's reference tests and training runs on one device. It needs torch 2.11 and NumPy."""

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


def test_variables(device: str, torch: Path) -> dict[str, str]:
    libraries = filter(None, [str(torch / "lib"), os.environ.get("LD_LIBRARY_PATH")])
    return {
        "LD_LIBRARY_PATH": os.pathsep.join(libraries),
        # The references are float32, and TF32 keeps only ten bits.
        "NVIDIA_TF32_OVERRIDE": "0",
        "TROUPE_REFERENCE_DIR": str(PACK / "reference"),
        "TROUPE_TEST_DEVICE": device,
    }


def run_tests(variables: dict[str, str]) -> None:
    for test in sorted((PACK / "tests").iterdir()):
        # libtorch records one CUDA graph at a time.
        subprocess.run([test, "--test-threads=1"], env=os.environ | variables, check=True)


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
    parser.add_argument("--time", action="store_true", help="time updates beside PyTorch instead")
    args, torch = parser.parse_args(), torch_folder()
    device, variables = args.device, test_variables(args.device, torch)
    if args.time:
        from timing import compare

        return compare(PACK / "bin/update_bench", device, variables)
    try:
        run_tests(variables)
        for memory in ("gru", "lstm"):
            train(device, torch, f"network.memory={memory}", f"fleet.device={device}")
        train(device, torch, "fleet.device=cpu", "ppo.max_lag=0")
    except subprocess.CalledProcessError as error:
        sys.exit(f"{error.cmd[0]} failed on {device}")
    print(f"All checks passed on {device}.")


if __name__ == "__main__":
    main()
