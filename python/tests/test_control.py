"""Saving, pausing and stopping, and who may."""

import os
import signal
import time
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest
from conftest import ENDLESS, FULL, READ, ROOMS, summary_of
from support import wait_for

import troupe


def test_a_pause_stops_the_steps_and_the_clock_and_loses_no_rollout(sandbox):
    learner = sandbox.learner(ROOMS + "limits.lease_seconds = 2")
    actor, client = sandbox.actor(), sandbox.connect()
    sandbox.wait_for_lines(2)
    for seconds in (3, 0.2, 0.2):
        saved, before = client.pause(), client.status()
        time.sleep(seconds)
        after = client.status()
        assert after.state == "paused" and after.metrics.values["steps_per_second"] == 0
        assert after.metrics.step == saved.step == sandbox.metrics()[-1]["step"]
        assert after.metrics.seconds == before.metrics.seconds
        assert client.pause() == saved and (sandbox.run_dir / saved.checkpoint).exists()
        client.resume()
        sandbox.wait_for_lines(2)
    client.stop()
    summary = summary_of(learner)
    # A lost rollout would leave its episodes' steps uncounted, or count steps of no episode.
    assert (
        summary["dropped_sequences"] == 0 and 0 <= summary["step"] - 10 * summary["episodes"] < 50
    )
    assert actor.wait() == 0 and actor.log().count("joined") == 1


def test_pausing_changes_no_bit_of_a_run_in_lockstep(sandbox, tmp_path):
    config = {
        "steps": 400_000,
        "env.id": "troupe:CartPole",
        "fleet": {"lockstep": True, "actors": 1},
    }
    straight = troupe.train(config, tmp_path / "straight", cores=2).wait()
    with (
        troupe.train(config, tmp_path / "paused", cores=2, wait=False) as run,
        run.connect() as client,
    ):
        for _ in range(3):
            step = client.pause().step
            client.act([[0, 0, 0, 0]])
            client.resume()
            wait_for(lambda step=step: client.status().metrics.step > step)
        assert run.wait()["weights_sha256"] == straight["weights_sha256"]


def test_a_stop_saves_every_step_and_the_same_command_goes_on_from_there(sandbox):
    config = ENDLESS + "ppo.epochs = 20\noutput.keep_checkpoints = 1"
    learner, client = sandbox.learner(config), sandbox.connect()
    with pytest.raises(troupe.TroupeError, match="FAILED_PRECONDITION"):
        client.save()
    actor = sandbox.actor()
    sandbox.wait_for_lines(2)
    kept, pruned = client.save(keep=True), client.save()
    sandbox.wait_for_lines(2)
    seen = client.status().metrics.step
    saved = client.stop()
    summary = summary_of(learner)
    assert seen <= saved.step == summary["step"] == sandbox.metrics()[-1]["step"]
    assert not summary["finished"] and actor.wait() == 0
    exists = [(sandbox.run_dir / each.checkpoint).exists() for each in (kept, pruned, saved)]
    assert exists == [True, False, True]

    # With no actor, the checkpoint answers.
    learner, client = sandbox.learner(config), sandbox.connect()
    assert client.act([[0, 0, 0, 0]]).version.update == saved.update
    assert client.stop() == saved
    assert summary_of(learner)["step"] == saved.step
    sandbox.serve(f"run/{kept.checkpoint}")
    assert sandbox.connect().status().metrics.step == kept.step


def test_the_read_only_token_can_ask_and_cannot_command(sandbox, monkeypatch):
    sandbox.learner(ENDLESS, "--token-file=full", "--read-token-file=read")
    sandbox.actor("--token-file=full")
    sandbox.wait_for_lines(1)
    reader, stranger = sandbox.connect(token=READ), sandbox.connect()
    for name in ("save", "pause", "resume", "stop"):
        for client, code in [(reader, "PERMISSION_DENIED"), (stranger, "UNAUTHENTICATED")]:
            with pytest.raises(troupe.TroupeError) as refusal:
                getattr(client, name)()
            assert refusal.value.code == grpc.StatusCode[code]
    for name in ("status", "config", "spaces", "actors", "scenes", "weights"):
        getattr(reader, name)()
        with pytest.raises(troupe.TroupeError, match="UNAUTHENTICATED"):
            getattr(stranger, name)()
    with pytest.raises(troupe.TroupeError, match="does not know this token"):
        sandbox.connect(token=FULL[::-1])
    assert reader.act([[0, 0, 0, 0]]).actions.shape == (1,)

    sandbox.wait_for_lines(2)
    assert sandbox.status("run", "--json", "--token-file=read")["state"] == "training"
    status = sandbox.start("troupe", "status", "run")
    assert status.wait() == 1 and "token is missing" in status.log()
    sandbox.connect(token_file=sandbox.folder / "full").pause()
    monkeypatch.setenv("TROUPE_READ_TOKEN", READ)
    assert sandbox.connect().status().state == "paused"


def test_a_server_that_takes_the_learners_port_is_not_shown_the_token(sandbox):
    learner = sandbox.learner(ENDLESS, "--token-file=full")
    client, seen = sandbox.connect(token=FULL), []
    client.status()
    learner.kill()
    learner.wait()

    class Listener(grpc.GenericRpcHandler):
        def service(self, details):
            seen.append(details.invocation_metadata)

    server = grpc.server(ThreadPoolExecutor(1), [Listener()])
    server.add_insecure_port(sandbox.address)
    time.sleep(0.3)
    server.start()
    while len(seen) < 3:
        with pytest.raises(troupe.TroupeError):
            client.status()
    server.stop(None)
    assert FULL not in repr(seen)


def test_threads_may_share_a_new_client_and_a_frozen_learner_times_out(sandbox):
    learner = sandbox.learner(ENDLESS)
    with ThreadPoolExecutor(8) as pool:
        for client in (sandbox.connect() for _ in range(10)):
            assert {s.state for s in pool.map(troupe.Client.status, [client] * 8)} == {"waiting"}
    client = sandbox.connect(timeout=2)
    learner.send_signal(signal.SIGSTOP)
    # Its threads go on for a moment after the signal is sent.
    os.waitid(os.P_PID, learner.pid, os.WSTOPPED | os.WNOWAIT)
    for ask in (client.status, lambda: sandbox.connect(timeout=0.5)):
        with pytest.raises(troupe.TroupeError):
            ask()
