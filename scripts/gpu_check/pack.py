"""Packs the binaries and the tests that use a device, for a GPU host that has no compiler.

The arguments are passed on to `cargo test`.
"""

import json
import shutil
import subprocess
import sys
from pathlib import Path

HERE = Path(__file__).resolve().parent
ROOT = HERE.parent.parent
PACK = ROOT / "target/gpu-check"
BINARIES = ("troupe", "troupe-actor", "troupe-engine", "troupe-learner")
TESTS = ("policy", "training")
LIMIT_BYTES = 60_000_000


def test_programs(cargo_flags: list[str]) -> dict[str, Path]:
    command = ["cargo", "test", *cargo_flags, "--no-run", "--message-format=json"]
    command += [f"--test={name}" for name in TESTS]
    lines = subprocess.check_output(command, cwd=ROOT, text=True).splitlines()
    built = (artifact for artifact in map(json.loads, lines) if artifact.get("executable"))
    return {
        f"tests/{artifact['target']['name']}": Path(artifact["executable"])
        for artifact in built
        if artifact["target"]["kind"] == ["test"]
    }


def main() -> None:
    programs = test_programs(sys.argv[1:])
    programs |= {f"bin/{name}": ROOT / "target/release" / name for name in BINARIES}
    programs["bin/update_bench"] = ROOT / "target/release/examples/update_bench"
    shutil.rmtree(PACK, ignore_errors=True)
    shutil.copytree(ROOT / "reference", PACK / "reference")
    shutil.copy(HERE / "check.py", PACK / "run")
    for file in (HERE / "recall.py", HERE / "recall.toml", ROOT / "bench/peers/update.py"):
        shutil.copy(file, PACK)
    for name, program in programs.items():
        (PACK / name).parent.mkdir(exist_ok=True)
        subprocess.run(["strip", "-o", PACK / name, program], check=True)

    size = sum(file.stat().st_size for file in PACK.rglob("*"))
    if size > LIMIT_BYTES:
        sys.exit(f"the pack takes {size:,} bytes, and its limit is {LIMIT_BYTES:,}")
    print(f"Packed {size / 1e6:.0f} MB. Copy {PACK} to a GPU host, and start `run` in it.")


if __name__ == "__main__":
    main()
