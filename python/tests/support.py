"""What the tests of the client and of the deployments share."""

import contextlib
import os
import random
import re
import shutil
import socket
import subprocess
import time
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
BINARIES = ROOT / "target/release"
_PORTS = iter(random.sample(range(10_000, 20_000), 10_000))
OWN = ROOT / "examples/own"
MARKET = OWN / "market.toml"
SHORT_TILES = ["env.factory=courses:Tiles", "steps=1024", "ppo.epochs=2", "network.cnn_features=16"]
# Between them they have every layer, dtype and normaliser.
EXPORTED = {
    "vector": [
        "env.factory=courses:Course",
        "network.layers=2",
        "network.normalize_observations=true",
    ],
    "images": [
        "env.factory=courses:Cameras",
        "network.memory=lstm",
        "network.layers=2",
        "network.cnn_features=16",
        "ppo.learning_rate=5e-4",
    ],
    "no memory": ["env.factory=courses:Course", "network.memory=none"],
    "mixed actions": [
        "env.factory=courses:Anything",
        "env.kwargs.kind=mixed",
        "network.previous_action=true",
        "network.previous_reward=true",
        "network.features=[{ path = 'observation.count', function = 'sqrt_one_hot', max = 30 }]",
    ],
    "features and masks": [
        f"env.path={OWN}",
        "env.factory=market:Market",
        "network.features=" + re.search(r"(?s)features = (.*?\n])", MARKET.read_text())[1],
    ],
    "pointnav": [
        "env.id=troupe:PointNav",
        "env.kwargs={ houses = { train = 2, val = 1 }, sensors = ['pointgoal', 'gps'] }",
        "network.features=[{path = 'observation.pointgoal_with_gps_compass', function = 'polar'}]",
    ],
    "impala": [*SHORT_TILES, "network.cnn=impala"],
    "resnet": [*SHORT_TILES, "network.cnn=resnet18"],
    "own encoder": [*SHORT_TILES, f"network.encoder={OWN / 'encoder.pt'}"],
}


def export_and_play(troupe, folder, settings):
    """Gives the command that replays a greedy actor's episodes, but for its Python and runtime."""
    shutil.copy(ROOT / "python/tests/courses.py", folder)
    (folder / "task.toml").write_text(
        "steps = 6000\nfleet = { envs = 8, actors = 1, lockstep = true }\nppo.batch = 8"
    )
    run(
        troupe, "train", "task.toml", "--run-dir=run", *(f"--set={s}" for s in settings), cwd=folder
    )
    run(troupe, "export", "run", cwd=folder)
    run(troupe, "collect", "run", "--greedy", "--episodes=9", "--out=played", cwd=folder)
    return [ROOT / "python/tests/replay.py", folder / "run/export", folder / "played"]


def wait_for(attempt, seconds=120):
    deadline = time.monotonic() + seconds
    while not (result := attempt()):
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.05)
    return result


def find_tool(name):
    path = shutil.which(
        name, path=os.pathsep.join([str(ROOT / ".venv/tools/bin"), *os.get_exec_path()])
    )
    if path is None:
        (pytest.fail if "TROUPE_TEST_ALL_TOOLS" in os.environ else pytest.skip)(
            f"there is no {name}"
        )
    return path


def run(*command, status=0, **options):
    """Gives standard output, or standard error if it is to fail."""
    result = subprocess.run(command, capture_output=True, text=True, timeout=1800, **options)
    assert result.returncode == status, result.stdout[-3000:] + result.stderr[-3000:]
    return result.stderr if status else result.stdout


def free_port():
    """From below the range that the kernel hands out, and never the same twice."""
    for port in _PORTS:
        with contextlib.suppress(OSError), socket.create_server(("127.0.0.1", port)):
            return port


def copy_checkout(folder):
    """What a fresh clone would hold, with any changes that have yet to be committed."""
    names = run("git", "ls-files", "-z", "--cached", "--others", "--exclude-standard", cwd=ROOT)
    for name in filter(lambda name: (ROOT / name).is_file(), names.split("\0")):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(ROOT / name, folder / name)
    return folder
