"""`Act`, and the Python that starts runs and plays their policies."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import grpc
import gymnasium
import numpy as np
import pytest
from conftest import ENDLESS, ROOMS
from support import ROOT, wait_for

import troupe


def batch(rows=2, **changes):
    arm = (np.zeros((rows, 2), np.float32), np.full(rows, 5))
    return {"arm": arm, "a frame": np.ones((rows, 2, 2), np.uint8), **changes}


@pytest.fixture
def paused(sandbox):
    sandbox.learner(ROOMS)
    sandbox.actor()
    sandbox.wait_for_lines(1)
    client = sandbox.connect()
    client.pause()
    return client


def test_an_agent_with_its_memory_balances_the_pole_and_one_without_does_not(sandbox):
    run = troupe.train("cartpole-memory", sandbox.run_dir, cores=2)
    assert run.wait()["finished"] and run.metrics()[-1]["step"] == run.wait()["step"]
    sandbox.serve("run")
    agent, env = sandbox.connect().agent(), gymnasium.make("CartPole-v1")

    def play(seed, remembers):
        (observation, _), steps, is_over = env.reset(seed=seed), 0, False
        agent.reset()
        while not is_over:
            observation, _, terminated, truncated, _ = env.step(agent.act(observation[[0, 2]]))
            steps, is_over = steps + 1, terminated or truncated
            if not remembers:
                agent.reset()
        return steps

    assert sum(play(seed, True) for seed in range(3)) > 600
    assert sum(play(seed, False) for seed in range(3)) < 300


def test_a_request_that_does_not_fit_is_refused_with_its_path(paused):
    floats, state = np.zeros((2, 2), np.float32), np.zeros((2, 1, 64), np.float32)
    for observations, given_state, message in [
        (batch(arm=(floats[:, :1], [5, 5])), None, "`observation.arm[0]` is float32 [2, 1]"),
        (batch(arm=(floats, [5])), None, "`observation.arm[1]` is int64 [1], where int64 [2]"),
        (batch(arm=(floats, [5, 4.5])), None, "`observation.arm[1]` holds 4.5"),
        (batch(arm=(floats, [5, 7])), None, "`observation.arm[1]` holds 7"),
        (batch(arm=(floats + np.nan, [5, 5])), None, "`observation.arm[0]` holds NaN"),
        (batch(arm=(floats, ["a", "b"])), None, "`observation.arm[1]` has the unsupported dtype"),
        (batch(arm=None), None, "`observation.arm[0]` is missing"),
        (batch(**{"a frame": np.full((2, 2, 2), 256)}), None, '`observation["a frame"]` holds 256'),
        ((batch(), {}), None, "give only the observation"),
        (batch(0), None, "has 0 rows"),
        (batch(16_385), None, "may have 1 to 16384"),
        (batch(), state[:1], "`state` is float32 [1, 1, 64], where float32 [2, 1, 64]"),
        (batch(), state + np.inf, "`state` holds inf"),
    ]:
        with pytest.raises(troupe.TroupeError) as refusal:
            paused.act(observations, given_state)
        assert refusal.value.code == grpc.StatusCode.INVALID_ARGUMENT
        assert message in str(refusal.value)
    assert set(paused.act(batch(), state).actions) <= {7, 8}


def test_rows_and_callers_that_share_a_batch_each_get_their_own_answer(paused):
    states = np.random.default_rng(0).uniform(-1, 1, (2500, 1, 64))
    together = paused.act(batch(2500), states)
    starts = range(0, 2500, 10)
    with ThreadPoolExecutor(32) as pool:
        apart = list(pool.map(lambda i: paused.act(batch(10), states[i : i + 10]), starts))
    assert together.values.std() > 1e-3
    for name in ("values", "log_probs", "state"):
        joined = np.concatenate([getattr(step, name) for step in apart])
        np.testing.assert_allclose(joined, getattr(together, name), rtol=1e-4, atol=1e-4)


def test_sampling_follows_the_policy_and_the_seed(paused):
    greedy = paused.act(batch(4000))
    first, again, other = (paused.act(batch(4000), sample=True, seed=seed) for seed in (1, 1, 2))
    assert (first.actions == again.actions).all() and (first.actions != other.actions).any()
    share = (first.actions == greedy.actions).mean()
    assert share == pytest.approx(np.exp(greedy.log_probs[0]), abs=0.04)


def test_a_live_learner_answers_with_ever_newer_weights(sandbox):
    sandbox.learner(ENDLESS + "network.memory = 'none'")
    sandbox.actor()
    sandbox.wait_for_lines(1)
    client = sandbox.connect()
    first = client.act([[0, 0, 0, 0]])
    wait_for(
        lambda: client.act([[0, 0, 0, 0]], first.state).version.update > first.version.update + 5
    )
    assert client.act([[0, 0, 0, 0]]).values != first.values


def test_train_takes_any_text_and_raises_the_cause_of_a_failure(sandbox, monkeypatch):
    monkeypatch.chdir(sandbox.folder)
    for config, message in [
        ({"env": {"id": "CartPole-v1"}, "ppo": {"gama": 0.9}}, "^unknown key `ppo.gama`"),
        ({"env.factory": "rooms:Rooms", "env.scenes": ["nowhere"]}, "lists no scene"),
        ("missing.toml", "no config file"),
    ]:
        for wait in (True, False):
            with pytest.raises(troupe.TroupeError, match=message):
                troupe.train(config, "run", wait=wait)

    with monkeypatch.context() as patch, pytest.raises(troupe.TroupeError, match="^actor local-0"):
        patch.setenv("TROUPE_LOG_FORMAT", "json")
        troupe.train({"env.id": "Nope-v0"}, "run")
    (sandbox.folder / "killer.py").write_text("import os\nos.kill(os.getppid(), 9)")
    with pytest.raises(troupe.TroupeError, match="actor local-0 ended"):
        troupe.train({"env.factory": "killer:make"}, "run", cores=2)

    env = {"factory": "rooms:Rooms", "scenes": ['say "hi"', "two\nlines"], "kwargs": {"delay": 0.0}}
    with troupe.train({"env": env}, "run", overrides={"steps": 1e12}, cores=2, wait=False) as run:
        with run.connect() as client:
            assert [scene.name for scene in client.scenes()] == env["scenes"]
        with pytest.raises(troupe.TroupeError, match="locked by a running learner"):
            troupe.train({"env": env}, "run", wait=False)
        wait_for(run.metrics)
    assert not run.is_running and run.wait()["step"] == run.metrics()[-1]["step"]


@pytest.mark.parametrize("ending", ["pass", "os.kill(os.getpid(), 9)"])
def test_a_script_imports_no_torch_and_its_run_is_saved_when_it_ends(sandbox, ending):
    (sandbox.folder / "torch.py").write_text("raise SystemExit('torch was imported')")
    script = f"""
import os, troupe
run = troupe.train({{"steps": 1e12, "env.id": "troupe:CartPole"}}, "run", cores=2, wait=False)
for line in run.connect().metrics():
    if line.update > 5:
        print(line.step, flush=True)
        break
{ending}
"""
    variables = {**os.environ, "PYTHONPATH": str(ROOT / "python")}
    options = {"cwd": sandbox.folder, "env": variables, "stdout": subprocess.PIPE}
    step = int(subprocess.run([sys.executable, "-c", script], **options).stdout)
    wait_for(lambda: not (sandbox.run_dir / "learner.json").exists())
    assert sandbox.status("run", "--json")["step"] >= step
