"""Every kind of space and network, through training, `Act`, evaluation and collecting."""

import json
import shutil

import courses
import numpy as np
import pytest
from conftest import course
from support import OWN, ROOT

import troupe

NO_LAG = ("fleet.lockstep = true", "fleet.actors = 1", "ppo.max_lag = 0")
FEEDBACK = ("network.previous_action = true", "network.previous_reward = true")


def weights(sandbox, source):
    sandbox.serve(source)
    return sandbox.connect().weights().arrays


def collected(sandbox, *flags):
    sandbox.troupe("collect", "run", "--out=played", *flags)
    files = json.loads((sandbox.folder / "played/manifest.json").read_text())["arrays"]
    return {name: np.load(sandbox.folder / "played" / file) for name, file in files.items()}


def assert_no_gap(sandbox):
    gaps = [line["log_prob_gap"] for line in sandbox.metrics() if "log_prob_gap" in line]
    assert gaps and max(gaps) < 1e-4
    assert "Traceback" not in sandbox.last.log()


@pytest.mark.parametrize("kind", courses.Anything.ACTIONS)
def test_actor_learner_evaluation_and_act_agree_on_every_kind_of_action(sandbox, kind):
    settings = (f"env.kwargs.kind = '{kind}'", *NO_LAG, *FEEDBACK)
    sandbox.train(course("Anything", *settings))
    assert_no_gap(sandbox)
    assert "observation.note" in sandbox.last.log()

    sandbox.troupe("eval", "run", "--greedy", "--episodes=3", "--out=episodes.jsonl", "--json")
    sandbox.serve("run")
    agent, env = sandbox.connect().agent(), courses.Anything(kind)
    for episode in sandbox.lines("episodes.jsonl"):
        agent.reset()
        observation, _ = env.reset(seed=episode["seed"])
        reward, total, is_over = None, 0, False
        while not is_over:
            observation, reward, is_over, *_ = env.step(agent.act(observation, reward))
            total += reward
        assert total == pytest.approx(episode["episode_return"], abs=1e-3)


def test_the_previous_step_is_fed_back_within_an_episode(sandbox):
    sandbox.train(course("Course", *FEEDBACK))
    data = collected(sandbox, "--episodes=8")
    starts = np.append(0, data["trajectory_end_idx"][:-1] + 1)
    assert list(np.flatnonzero(data["is_first"])) == list(starts)
    later = np.flatnonzero(~data["is_first"])
    for name in ("action", "reward"):
        np.testing.assert_array_equal(data[f"previous_{name}"][later], data[name][later - 1])


def test_a_masked_action_is_never_taken(sandbox):
    sandbox.train(
        course("Tempting", "env.action_mask = 'info'", "ppo.random_collect_size = 500", *NO_LAG)
    )
    assert_no_gap(sandbox)
    sandbox.troupe("eval", "run", "--episodes=20")
    assert "Traceback" not in sandbox.last.log()
    data = collected(sandbox, "--steps=500")
    assert data["action_mask"][np.arange(len(data["action"])), data["action"]].all()

    sandbox.serve("run")
    masks = np.eye(5, dtype=bool)
    step = sandbox.connect().act(np.ones((5, 3), np.float32), sample=True, action_mask=masks)
    assert list(step.actions) == [0, 1, 2, 3, 4]
    with pytest.raises(troupe.TroupeError, match="allows nothing"):
        sandbox.connect().act(np.ones((5, 3), np.float32), action_mask=masks & False)


def test_vtrace_without_lag_sees_the_actors_probabilities(sandbox):
    sandbox.train(course("Course", "ppo.estimator = 'vtrace'", *NO_LAG))
    assert_no_gap(sandbox)


def test_a_warm_up_fills_the_normalisers_and_is_not_trained_on(sandbox):
    settings = ("ppo.random_collect_size = 4096", "network.normalize_observations = true")
    summary = sandbox.train(course("Course", *settings, *NO_LAG), "--set=steps=512")
    assert (summary["warm_up_steps"], summary["step"]) == (4096, 512)
    assert_no_gap(sandbox)
    file = (sandbox.run_dir / "checkpoints/step-000000000512.safetensors").read_bytes()
    header = int.from_bytes(file[:8], "little")
    places = json.loads(file[8:][:header])
    for name, expected in (("normalizer.observation.count", 4096 + 512), ("adam.steps", 16)):
        assert (
            np.frombuffer(file, float, 1, 8 + header + places[name]["data_offsets"][0]) == expected
        )


def test_a_kl_limit_shortens_updates(sandbox):
    def distance(name, *settings):
        config = course("Course", "ppo.epochs = 30", *NO_LAG, *settings)
        sandbox.train(config)
        worst = max(line["clip_fraction"] for line in sandbox.metrics())
        sandbox.run_dir.rename(sandbox.folder / name)
        return worst

    assert distance("held", "ppo.kl_limit = 1e-4") < distance("free") / 4


@pytest.mark.parametrize("is_frozen", [False, True])
def test_a_users_encoder_is_trained_or_frozen_and_lives_in_the_run(sandbox, is_frozen):
    shutil.copy(OWN / "encoder.pt", sandbox.folder)
    settings = (
        "network.encoder = 'encoder.pt'",
        f"network.freeze_encoder = {json.dumps(is_frozen)}",
    )
    sandbox.train(course("Tiles", *settings, *NO_LAG))
    assert_no_gap(sandbox)
    (sandbox.folder / "encoder.pt").unlink()
    sandbox.troupe("eval", "run", "--episodes=2")

    first = weights(sandbox, "run/checkpoints/step-000000000512.safetensors")
    last = weights(sandbox, "run")
    moved = [name for name in last if not np.array_equal(first[name], last[name])]
    assert "value_head.weight" in moved
    assert ("encoder.maps.0.weight" in moved) != is_frozen


def test_a_run_starts_from_anothers_weights(sandbox):
    sandbox.train(course("Course"))
    sandbox.run_dir.rename(sandbox.folder / "before")
    sandbox.train(course("Course", "network.start_from = 'before'", "ppo.learning_rate = 1e-12"))
    before, after = weights(sandbox, "before"), weights(sandbox, "run")
    for name in (name for name in before if not name.startswith("normalizer.")):
        np.testing.assert_allclose(after[name], before[name], atol=1e-6, err_msg=name)


def test_an_env_with_the_old_interface_learns_and_its_info_is_measured(sandbox):
    sandbox.troupe("train", OWN / "old-gym.toml", "--run-dir=run")
    assert sandbox.metrics()[-1]["measures"]["success"] > 0.9


def test_a_leaf_can_be_left_out(sandbox):
    kept = courses.Cameras.observation_space.keys() - {"rgb"}
    sandbox.train(
        course("Cameras", "env.leave_out = 'observation.rgb'", "network.cnn_features = 8")
    )
    names = [name for name in collected(sandbox, "--steps=16") if name.startswith("observation")]
    assert all(any(key in name for name in names) for key in kept)
    assert "observation.rgb" not in names


def test_what_a_users_encoder_cannot_do_is_refused(sandbox):
    shutil.copy(ROOT / "python/tests/lookup.pt", sandbox.folder)
    sandbox.train(course("Course", "network.encoder = 'lookup.pt'"))
    sandbox.serve("run")
    client = sandbox.connect()
    with pytest.raises(troupe.TroupeError, match="out of range"):
        client.act(np.full((1, 3), 99, np.float32))
    assert client.act(np.ones((1, 3), np.float32)).actions[0] in (1, 2)
    assert "branches on a tensor" in sandbox.troupe("export", "run", status=1)

    sandbox.run_dir.rename(sandbox.folder / "before")
    frozen = "network = { encoder = 'lookup.pt', freeze_encoder = true, start_from = 'before' }"
    assert "has trained its encoder" in sandbox.train(course("Course", frozen), status=1)
