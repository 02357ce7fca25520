"""`troupe eval`, and evaluation during training."""

import os
import signal
from collections import Counter

import numpy as np
import pytest
from conftest import course, summary_of
from PIL import Image, ImageSequence
from support import wait_for
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator


def evaluate(sandbox, *flags, source="run"):
    report = sandbox.troupe("eval", source, "--json", "--out=episodes.jsonl", *flags)
    return report, sandbox.lines("episodes.jsonl")


@pytest.mark.parametrize(
    "config",
    [
        course("Course"),
        course("Houses"),
        course("Listed"),
        course("Cameras", "network.cnn_features = 8"),
        course("vector", "env.kwargs.mode = 'NextStep'"),
        course("vector", "env.kwargs.mode = 'SameStep'"),
        course("Pool"),
        course("World"),
        "steps = 2000\nenv.id = 'troupe:CartPole'",
    ],
)
def test_the_number_of_envs_changes_no_episode(sandbox, config):
    sandbox.train(config)
    for actions in ("--greedy", "--sample"):
        report, episodes = evaluate(sandbox, actions, "--episodes=37", "--envs=1")
        assert len({episode["seed"] for episode in episodes}) == report["episodes"] == 37
        assert len({episode["episode_length"] for episode in episodes}) > 1
        for envs in ("--envs=16", "--envs=40"):
            assert evaluate(sandbox, actions, "--episodes=37", envs) == (report, episodes)
            assert "WARN" not in sandbox.last.log()
    assert (
        evaluate(sandbox, "--episodes=37", "--seed=1")[0]["episode_return"]
        != report["episode_return"]
    )


def test_short_episodes_are_not_favoured_and_the_figures_are_the_episodes(sandbox):
    sandbox.train(course("Course"))
    # One for each env, where taking the first to end would give only short ones.
    report, episodes = evaluate(sandbox, "--episodes=400", "--envs=400")
    lengths = np.array([episode["episode_length"] for episode in episodes])
    low, high = report["episode_length"]["interval"]
    assert low < 16.5 < high and report["episode_length"]["mean"] == pytest.approx(lengths.mean())
    assert high - low == pytest.approx(2 * 1.966 * lengths.std(ddof=1) / 20, rel=1e-3)
    assert report["success"]["mean"] == (lengths == 3).mean()
    assert (report["step"], report["env.step"]["mean"]) == (2048, 1)
    assert f"{lengths.mean():.3f}  {low:.3f} to {high:.3f}" in sandbox.troupe(
        "eval", "run", "--episodes=400"
    )


def test_an_episode_that_never_ends_is_cut_and_reported(sandbox):
    sandbox.train(course("Endless"))
    report, episodes = evaluate(sandbox, "--episodes=5", "--envs=2", "--max-steps=70")
    assert report["cut_episodes"] == 5 and "success" not in report
    assert {(episode["is_cut"], episode["episode_length"]) for episode in episodes} == {(True, 70)}
    assert "1 had not ended after 100,000 steps" in sandbox.troupe("eval", "run", "--episodes=1")
    evaluate(sandbox, "--set=env.factory=courses:Course", "--max-steps=29")
    assert "measures leave out the" in sandbox.last.log()
    # An ending on the last step allowed is no cut.
    whole = evaluate(sandbox, "--set=env.factory=courses:Course", "--max-steps=30")[0]
    assert (whole["episodes"], whole["cut_episodes"]) == (100, 0)


def test_every_listed_episode_is_played_once(sandbox):
    sandbox.train(course("Listed", "eval.scenes = ['attic', 'barn', 'cellar']"))
    report, episodes = evaluate(sandbox)
    played = [(episode["scene"], episode["measures"]["listed"]) for episode in episodes]
    assert played == [("attic", n) for n in range(5)] + [("cellar", n) for n in range(11)]
    scenes = [(s["name"], s["episodes"], s["letters"]["mean"]) for s in report["scenes"]]
    assert scenes == [("attic", 5, 5), ("cellar", 11, 6)]

    report, episodes = evaluate(sandbox, "--scenes=*", "--episodes=30")
    assert len({(episode["scene"], episode["scene_episode"]) for episode in episodes}) == 30
    assert [scene["is_held_out"] for scene in report["scenes"]] == [True, True, False]
    assert evaluate(sandbox, "--scenes=dome", "--episodes=99")[0]["episodes"] == 21
    assert "no episodes" in sandbox.troupe("eval", "run", "--scenes=barn", status=1)
    assert 'nearest is "dome"' in sandbox.troupe("eval", "run", "--scenes=dom", status=1)


def test_held_out_scenes_are_never_trained_on(sandbox):
    config = course("Houses", "env.scenes = '*'", "eval.scenes = ['barn', 'dome']")
    assert list(sandbox.train(config)["steps_by_scene"]) == ["attic", "cellar"]
    assert {name for _, made in sandbox.lines("made.jsonl") for name in made} == {"attic", "cellar"}
    assert Counter(episode["scene"] for episode in evaluate(sandbox)[1]) == {"barn": 50, "dome": 50}

    for settings, message in [
        (["env.scenes=['attic', 'barn']"], '"barn" is also in `env.scenes`'),
        (["eval.scenes=attic"], "this run has trained on it"),
        (["eval.scenes=*"], "name the scenes there"),
        (["eval.scenes=bran", "steps=4000"], 'nearest is "barn"'),
    ]:
        assert message in sandbox.train(config, *(f"--set={s}" for s in settings), status=1)


def test_a_crash_changes_no_score_and_a_lasting_fault_is_an_error(sandbox):
    sandbox.train(course("Course", "env.kwargs.fault = 'once'"))
    healthy = evaluate(sandbox)
    (sandbox.folder / "armed").touch()
    assert evaluate(sandbox) == healthy and "playing the unfinished" in sandbox.last.log()
    (sandbox.folder / "armed").touch()
    for setting, message in [
        ("env.kwargs.fault=always", "failed 3 times; env"),
        ("env.kwargs.fault=reward", "gave a reward of NaN"),
        ("env.factory=courses:Cameras", "the env's spaces are not the policy's"),
        ("network.hidden=3", "cannot change the network"),
    ]:
        assert message in sandbox.troupe("eval", "run", f"--set={setting}", status=1)


def test_a_crash_counts_only_against_its_own_episode(sandbox):
    sandbox.train(course("Flaky"))
    healthy = evaluate(sandbox, "--cores=1")
    for episode in healthy[1][5:9]:
        (sandbox.folder / f"trap-{episode['seed']}").touch()
    assert evaluate(sandbox, "--cores=1") == healthy and sandbox.last.log().count("died") == 4


def test_an_env_with_a_list_of_its_own_goes_through_it(sandbox):
    sandbox.train(course("Walker"))
    lengths = [episode["episode_length"] for episode in evaluate(sandbox, "--episodes=20")[1]]
    assert sorted(lengths) == list(range(1, 21)) and "one env plays" in sandbox.last.log()


def test_fewer_episodes_than_scenes_are_not_the_first_by_name(sandbox):
    sandbox.train(course("Uneven"))
    assert 0.1 < evaluate(sandbox, "--episodes=10")[0]["success"]["mean"] < 0.9


def test_a_file_of_episodes_follows_a_link_and_replaces_no_pipe(sandbox):
    sandbox.train(course("Course"))
    (sandbox.folder / "target").touch()
    (sandbox.folder / "episodes.jsonl").symlink_to("target")
    assert evaluate(sandbox)[1] == sandbox.lines("target") != []
    os.mkfifo(sandbox.folder / "pipe")
    assert "not an ordinary file" in sandbox.troupe("eval", "run", "--out=pipe", status=1)


@pytest.mark.parametrize(("is_smooth", "tolerance"), [("false", 0), ("true", 8)])
def test_a_gif_loops_and_decodes_to_the_frames(sandbox, is_smooth, tolerance):
    sandbox.train(course("Painted", f"env.kwargs.is_smooth = {is_smooth}"))
    long = next(e["number"] for e in evaluate(sandbox)[1] if e["episode_length"] == 30)
    sandbox.troupe("eval", "run", "--gif=é.gif", f"--gif-episode={long}")
    with Image.open(sandbox.folder / "é.gif") as gif:
        assert gif.info["loop"] == 0
        shown = [
            (np.array(f.convert("RGB")), f.info["duration"]) for f in ImageSequence.Iterator(gif)
        ]
    assert [duration for _, duration in shown] == [100] * 15 + [50]
    frames = np.load(sandbox.folder / "frames.npy")[::2].astype(int)
    assert np.abs(frames - [frame for frame, _ in shown]).mean((1, 2, 3)).max() <= tolerance


@pytest.mark.parametrize("config", [course("Course"), "steps = 1\nenv.id = 'troupe:CartPole'"])
def test_a_gif_that_cannot_be_made_is_a_clear_error(sandbox, config):
    sandbox.train(config)
    assert "the env cannot render" in sandbox.troupe("eval", "run", "--gif=a.gif", status=1)
    assert not list(sandbox.folder.glob("*a.gif*"))
    assert "cannot write none/a.gif" in sandbox.troupe("eval", "run", "--gif=none/a.gif", status=1)


def test_training_evaluates_fixed_weights_and_keeps_the_best(sandbox):
    config = course("Houses", "eval = { scenes = 'dome', every = 20_000, episodes = 30 }")
    summary = sandbox.train(config, "--set=steps=150_000", "--set=output.keep_checkpoints=99")
    scores = sandbox.lines("run/evaluations.jsonl")
    assert len(scores) > 1 and scores[-1] == summary["evaluation"]
    assert scores[-1]["step"] == summary["step"] and "dome" not in summary["steps_by_scene"]
    for score in scores:
        report, _ = evaluate(
            sandbox, source=f"run/checkpoints/step-{score['step']:012}.safetensors"
        )
        assert report["episode_return"]["mean"] == score["episode_return"]
    best = max(reversed(scores), key=lambda score: score["episode_return"])
    assert summary["best"] == best and evaluate(sandbox, "--best")[0]["step"] == best["step"]
    events = EventAccumulator(str(sandbox.run_dir)).Reload().Scalars("eval/episodic_return")
    assert [event.step for event in events] == [score["step"] for score in scores]
    assert sandbox.status("run", "--json")["eval_step"] == summary["step"]

    # Worse weights do not displace it, even after a restart.
    ruin = ["--set=ppo.entropy_coef=100", "--set=steps=160_000"]
    assert sandbox.train(config, *ruin)["best"] == best
    # Another test starts another ranking.
    summary = sandbox.train(config, "--set=steps=161_000", "--set=eval.measure=success")
    assert summary["best"]["step"] == summary["step"]
    assert (sandbox.run_dir / f"checkpoints/kept-{best['step']:012}.safetensors").exists()


def test_an_evaluation_that_fails_costs_only_itself(sandbox):
    summary = sandbox.train(course("Course", "env.kwargs.fault = 'reward'", "eval.every = 500"))
    (sandbox.folder / "armed").touch()
    config = (sandbox.folder / "task.toml").read_text()
    later = sandbox.train(config, "--set=steps=4000")
    assert later["finished"] and later["best"] == summary["best"]
    assert "could not evaluate step" in sandbox.last.log()


def test_neither_kind_of_evaluation_nor_an_export_changes_a_bit_of_training(sandbox):
    config = course("Houses", "fleet.actors = 1", "fleet.lockstep = true", "eval.scenes = 'dome'")
    alone = sandbox.train(config, "--set=steps=300_000")
    sandbox.run_dir.rename(sandbox.folder / "alone")
    settings = ["steps=300_000", "eval.every=50_000", "output.checkpoint_seconds=0"]
    flags = [f"--set={setting}" for setting in (*settings, "output.keep_checkpoints=1")]
    training = sandbox.start("troupe", "train", "task.toml", "--run-dir=run", *flags)
    wait_for(sandbox.metrics)
    steps = [sandbox.troupe("export", "run")["step"], evaluate(sandbox)[0]["step"]]
    assert summary_of(training)["weights_sha256"] == alone["weights_sha256"]
    assert 0 < steps[0] < steps[1] < 300_000


def test_ctrl_c_ends_an_evaluation_and_leaves_no_file(sandbox):
    sandbox.train(course("Houses"))
    made = len(sandbox.lines("made.jsonl"))
    process = sandbox.start("troupe", "eval", "run", "--episodes=1e6", "--out=episodes.jsonl")
    wait_for(lambda: len(sandbox.lines("made.jsonl")) > made)
    process.send_signal(signal.SIGINT)
    assert process.wait(30) == 130 and not list(sandbox.folder.glob("*episodes*"))
