"""What a run says of itself, live and stored."""

import json
import shutil
import signal

import grpc
import numpy as np
import pytest
from conftest import ENDLESS, ROOMS, summary_of
from rooms import NAMES
from support import wait_for

import troupe
from troupe.client.spaces import Box, Discrete

MEASURE = 'odd\ufffd"name.steps'


def assert_results_are_right(scenes):
    assert [scene.name for scene in scenes] == NAMES
    for number, scene in enumerate(scenes):
        assert (scene.episode_return, scene.episode_length) == (10 * number, 10)
        assert scene.measures == {MEASURE: 10, "success": number % 2}
        assert scene.episodes == scene.steps // 10


def test_a_run_answers_before_during_and_after_training(sandbox):
    learner = sandbox.learner(ROOMS)
    client = sandbox.connect()
    assert (client.status().state, client.actors(), client.scenes()) == ("waiting", [], [])
    assert client.config()["ppo"]["batch"] == 10
    with pytest.raises(troupe.TroupeError) as early:
        client.spaces()
    assert early.value.code == grpc.StatusCode.UNAVAILABLE

    lines = client.metrics()
    sandbox.actor("--name=first")
    streamed = [next(lines) for _ in range(3)]
    spaces = client.spaces()
    assert spaces.observation == {
        "a frame": Box(np.dtype("uint8"), (2, 2), 0, 255),
        "arm": (Box(np.dtype("float32"), (2,), -1, 1), Discrete(3, 4)),
    }
    assert (spaces.action, spaces.state_shape) == (Discrete(2, 7), (1, 64))
    [actor] = wait_for(lambda: [actor for actor in client.actors() if actor.env_share])
    assert (actor.name, actor.state, actor.envs, sorted(actor.scenes)) == (
        "first",
        "ready",
        5,
        sorted(NAMES),
    )
    assert actor.steps_per_second > 0 and 0 <= actor.lag <= 1
    shares = (actor.env_share, actor.inference_share, actor.network_share, actor.idle_share)
    assert sum(shares) == pytest.approx(1)
    assert all(scene.actors == ["first"] for scene in client.scenes())
    assert client.status().state == "training"

    saved = client.pause()
    live = client.scenes(), client.weights()
    assert_results_are_right(live[0])
    assert sum(scene.steps for scene in live[0]) == saved.step
    client.stop()
    streamed += lines
    flat = [
        {
            "step": m.step,
            "update": m.update,
            "seconds": m.seconds,
            "measures": m.measures,
            **m.values,
        }
        for m in streamed
    ]
    assert flat == sandbox.metrics()[-len(flat) :] and streamed[-1].measures[MEASURE] == 10
    summary_of(learner)

    (sandbox.folder / "rooms.py").unlink()
    server = sandbox.serve("run")
    stored = sandbox.connect()
    assert (stored.status().state, stored.status().metrics.step) == ("stopped", saved.step)
    assert_results_are_right(stored.scenes())
    assert [line.step for line in stored.metrics()] == [saved.step]
    weights = stored.weights()
    assert weights.version == live[1].version == (1, saved.update)
    np.testing.assert_equal(weights.arrays, live[1].arrays)
    with pytest.raises(troupe.TroupeError, match="stored run"):
        stored.pause()
    server.terminate()
    assert server.wait() == 0


@pytest.mark.parametrize("mode", ["NextStep", "SameStep", "Disabled"])
def test_a_vector_envs_measures_are_those_of_each_episodes_last_step(sandbox, mode):
    sandbox.learner(ROOMS.replace("Rooms", "vector") + f"env.kwargs.mode = '{mode}'")
    sandbox.actor()
    sandbox.wait_for_lines(2)
    client = sandbox.connect()
    client.pause()
    assert_results_are_right(client.scenes())


def test_large_weights_reach_a_default_client_whole(sandbox):
    sandbox.learner(ENDLESS + "network.mlp = [1200, 1200]\nppo.epochs = 1")
    sandbox.actor()
    sandbox.wait_for_lines(1)
    client = sandbox.connect()
    file = (sandbox.run_dir / client.pause().checkpoint).read_bytes()
    matrix = client.weights().arrays["mlp.1.weight"]
    assert matrix.shape == (1200, 1200) and matrix.tobytes() in file
    with grpc.insecure_channel(sandbox.address) as channel:
        chunks = channel.unary_stream("/troupe.v1.Query/GetWeights")(b"")
        assert sum(map(len, chunks)) > matrix.nbytes > 4 << 20


def test_status_follows_a_directory_from_training_to_its_end(sandbox):
    learner = sandbox.learner(ENDLESS)
    assert sandbox.status("run", "--json")["state"] == "waiting"
    sandbox.actor()
    sandbox.wait_for_lines(2)
    watcher = sandbox.start("troupe", "status", "run", "--watch", "--json")
    first, second = (json.loads(watcher.stdout.readline()) for _ in range(2))
    assert first["state"] == "training" and first["step"] < second["step"]
    assert "training on troupe:CartPole" in sandbox.status(f"--learner={sandbox.address}")
    sandbox.connect().pause()
    copy = shutil.copytree(sandbox.run_dir, sandbox.folder / "copy")
    assert sandbox.status("copy", "--json")["state"] == "stopped"
    with pytest.raises(troupe.TroupeError, match="is not training"):
        troupe.connect(copy)
    learner.send_signal(signal.SIGTERM)
    step = summary_of(learner, 143)["step"]
    last = json.loads(watcher.stdout.read().splitlines()[-1])
    assert (watcher.wait(), last["state"], last["step"], last["notices"]) == (
        0,
        "stopped",
        step,
        [],
    )

    learner = sandbox.learner(ENDLESS)
    learner.kill()
    learner.wait()
    status = sandbox.start("troupe", "status", "run", "--json")
    assert (json.loads(status.stdout.read())["state"], status.wait()) == ("unreachable", 1)
    for flag, message in [
        ("nowhere", "not a Troupe run"),
        (f"--learner={sandbox.address}", "no learner answers"),
    ]:
        status = sandbox.start("troupe", "status", flag)
        assert status.wait() == 1 and message in status.log()


def test_a_client_that_stops_reading_holds_up_nobody(sandbox):
    tiny = "ppo = { rollout = 1, batch = 1, minibatches = 1, epochs = 1 }\nfleet.envs = 1\n"
    learner = sandbox.learner(ENDLESS + tiny + "output.metrics_seconds = 0")
    client = sandbox.connect()
    options = [("grpc.http2.bdp_probe", 0), ("grpc.http2.lookahead_bytes", 1024)]
    with grpc.insecure_channel(sandbox.address, options) as channel:
        unread = channel.unary_stream("/troupe.v1.Query/WatchMetrics")(b"")
        sandbox.actor()
        wait_for(lambda: client.status().metrics.update > 3000)
        update = client.pause().update
        # The learner has kept no more for it than its bounds allow, and the newest among them.
        with grpc.insecure_channel(sandbox.address) as other:
            last = next(other.unary_stream("/troupe.v1.Query/WatchMetrics")(b""))
        count = next(count for count, line in enumerate(unread) if line == last)
        assert 255 <= count < update - 1000
    client.stop()
    summary_of(learner)
