"""`troupe collect`."""

import json
import os
import signal

import numpy as np
import pytest
from conftest import course
from support import BINARIES, run, wait_for


def load(folder):
    manifest = json.loads((folder / "manifest.json").read_text())
    files = manifest["arrays"].items()
    return manifest, {name: np.load(folder / file, mmap_mode="r") for name, file in files}


def collect(sandbox, *words):
    return load(sandbox.folder / sandbox.troupe("collect", *words)["folder"])


def check_trajectories(data):
    """`Course` shows its step and its episode's length."""
    ends = data["trajectory_end_idx"]
    assert ends[-1] + 1 == len(data["reward"]) == len(data["observation"])
    trajectories = np.split(data["observation"], ends[:-1] + 1)
    for seen, final, is_whole in zip(
        trajectories, data["final_observation"], data["trajectory_is_whole"]
    ):
        steps = np.append(seen[:, 1], final[1])
        assert (np.diff(steps) == 1).all() and is_whole == (steps[0] == 0 and steps[-1] == final[2])
    assert data["terminated"].sum() == data["terminated"][ends].sum()
    # Each reward is that of the action beside it.
    later = np.setdiff1d(np.arange(len(data["reward"])), np.append(0, ends + 1))
    cues = data["observation"][later - 1, 0]
    assert (data["reward"][later] == (data["action"][later] == cues)).all()


@pytest.mark.parametrize(
    "config", [course("Houses"), course("vector", "env.kwargs.mode = 'NextStep'")]
)
def test_steps_are_exact_and_episodes_whole(sandbox, config):
    sandbox.train(config)
    manifest, data = collect(sandbox, "run", "--steps=1003")
    check_trajectories(data)
    whole = data["trajectory_is_whole"]
    assert len(data["action"]) == 1003 and manifest["episodes"] == whole.sum() < len(whole)
    assert manifest["step"] >= 2000 and set(data["trajectory_env"]) == set(range(16))
    assert set(data["trajectory_scene"]) == (set(range(len(manifest["scenes"]))) or {-1})

    # One for each env, where taking the first to end would give only short ones.
    manifest, data = collect(sandbox, "run", "--episodes=200", "--envs=200")
    check_trajectories(data)
    assert (
        data["trajectory_is_whole"].tolist() == [True] * 200 and 14 < manifest["steps"] / 200 < 19
    )
    assert "is not empty" in sandbox.troupe(
        "collect", "run", "--steps=1", "--out=run/collected-2", status=1
    )


def test_random_actions_need_only_a_config(sandbox):
    (sandbox.folder / "task.toml").write_text(course("Cameras"))
    manifest, data = collect(sandbox, "task.toml", "--random", "--steps=2000")
    assert 900 < (data["action"] == 1).sum() < 1100 and np.allclose(data["log_prob"], -np.log(2))
    assert data["observation.rgb"].shape == (2000, 36, 40, 3) and manifest["step"] is None
    assert data['observation["depth/near"]'].dtype == np.float32
    assert data['observation["depth near"]'].dtype == np.uint8
    assert (data["observation.rest[2]"] == (data["observation.rest[0]"] == 1)).all()


def test_faults_never_pass_a_part_off_as_a_whole(sandbox):
    (sandbox.folder / "task.toml").write_text(course("Course", "env.kwargs.fault = 'once'"))
    for amount in ("--steps=2000", "--episodes=60"):
        (sandbox.folder / "armed").touch()
        manifest, data = collect(sandbox, "task.toml", "--random", amount)
        check_trajectories(data)
        assert "process died" in sandbox.last.log()
    assert manifest["episodes"] == manifest["trajectories"] == 60
    assert manifest["env_failures"] > 0

    (sandbox.folder / "armed").touch()
    words = ["collect", "task.toml", "--random", "--episodes=999", "--max-steps=25"]
    assert "keep failing" in sandbox.troupe(
        *words, "--set=env.kwargs.fault=reward", "--envs=1", status=1
    )
    assert "has not ended in 25 steps" in sandbox.troupe(*words, "--set=env.kwargs={}", status=1)
    manifest, data = load(sandbox.folder / "collected-4")
    assert not manifest["is_complete"] and data["trajectory_is_whole"].all()


def test_scenes_with_short_episodes_are_not_favoured(sandbox):
    (sandbox.folder / "task.toml").write_text(course("Uneven"))
    manifest, _ = collect(sandbox, "task.toml", "--random", "--episodes=200", "--envs=20")
    assert manifest["steps"] == 100 * 3 + 100 * 30


def test_ctrl_c_in_mid_step_keeps_what_there_is(sandbox):
    (sandbox.folder / "task.toml").write_text(course("Stuck"))
    process = sandbox.start("troupe", "collect", "task.toml", "--random", "--steps=1e12", "--out=d")
    wait_for((sandbox.folder / "stuck").exists)
    process.send_signal(signal.SIGINT)
    assert process.wait(30) == 130
    manifest, data = load(sandbox.folder / "d")
    check_trajectories(data)
    assert (manifest["steps"], manifest["is_complete"]) == (7 * 16, False)


def test_a_failure_to_write_leaves_the_arrays_in_line(sandbox):
    (sandbox.folder / "task.toml").write_text(course("EndlessCameras"))
    words = [
        "collect",
        "task.toml",
        "--random",
        "--steps=9999",
        "--out=d",
        "--envs=64",
        "--cores=1",
    ]
    error = run("prlimit", "--nofile=64", BINARIES / "troupe", *words, status=1, cwd=sandbox.folder)
    manifest, data = load(sandbox.folder / "d")
    assert "cannot write in d" in error and 0 < manifest["steps"] == len(data["value"])
    assert (data["observation.rest[2]"] == (data["observation.rest[0]"] == 1)).all()


@pytest.mark.parametrize(
    ("config", "steps"),
    [("env.id = 'troupe:CartPole'", 10_000_000), (course("EndlessCameras"), 30_000)],
)
def test_steps_are_not_held_in_memory(sandbox, config, steps):
    def peak_bytes(count):
        words = ["task.toml", "--random", f"--steps={count}", f"--out={count}", "--envs=64"]
        _, status, usage = os.wait4(sandbox.start("troupe", "collect", *words).pid, 0)
        assert status == 0
        return usage.ru_maxrss * 1024

    (sandbox.folder / "task.toml").write_text(config)
    growth = peak_bytes(steps) - peak_bytes(100)
    _, data = load(sandbox.folder / str(steps))
    assert len(data["action"]) == steps and growth < sum(a.nbytes for a in data.values()) / 4
