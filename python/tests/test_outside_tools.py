"""grpcurl, promtool, TensorBoard's reader and JSON parsers, on names that are hard to print."""

import json
import subprocess
import unicodedata
import urllib.error
import urllib.request

import pytest
from conftest import ENDLESS, READ, ROOMS, summary_of
from rooms import NAMES
from support import find_tool, wait_for
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

ACTOR = 'a "quoted\\"\nname\x1b[2J'
SHOWN_ACTOR = 'a "quoted\\"\ufffdname\ufffd[2J'


def assert_is_plain(text):
    assert not [c for c in text if c != "\n" and unicodedata.category(c) in ("Cc", "Cf")]


def fetch(url, data=None, **headers):
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with opener.open(urllib.request.Request(url, data, headers)) as response:
        return response.read().decode()


def test_grpcurl_needs_no_files(sandbox):
    def grpcurl(*words, data="{}"):
        command = [find_tool("grpcurl"), "-plaintext", "-d", data, sandbox.address, *words]
        result = subprocess.run(command, capture_output=True, text=True, timeout=60)
        return result.stderr if result.returncode else result.stdout

    learner = sandbox.learner(ENDLESS + "network.hidden = 2")
    sandbox.actor()
    sandbox.wait_for_lines(1)
    assert {"troupe.v1.Query", "troupe.v1.Control", "grpc.health.v1.Health"} <= set(
        grpcurl("list").split()
    )
    assert "One step of the newest policy" in grpcurl("describe", "troupe.v1.Query")
    assert json.loads(grpcurl("grpc.health.v1.Health/Check")) == {"status": "SERVING"}
    assert json.loads(grpcurl("troupe.v1.Query/GetStatus"))["state"] == "STATE_TRAINING"
    step = json.loads(grpcurl("troupe.v1.Control/Pause"))["step"]

    def act(path="observation", state=None, **changes):
        array = {"dtype": "float32", "shape": [1, 4], "values": [0, 0.5, 0.1, 0], **changes}
        request = {"observations": {path: array}, "state": state}
        return grpcurl("troupe.v1.Query/Act", data=json.dumps(request))

    client, state, ours = sandbox.connect(), None, None
    for _ in range(2):
        theirs = json.loads(act(state=state))
        ours = client.act([[0, 0.5, 0.1, 0]], ours and ours.state)
        state = theirs["state"]
        assert theirs["actions"]["action"]["values"] == ours.actions.tolist()
        assert state["values"] == ours.state.ravel().tolist()
    for refusal, message in [
        (act("obs"), "no path `obs`; the nearest is `observation`"),
        (act(values=[1]), "`observation` has 1 values"),
        (act(values=[], data="AAAA"), "`observation` has 3 bytes"),
        (act(data="AAAA"), "both `data` and `values`"),
        (act(shape=[4]), "`observation` is float32 [4], where float32 [1, 4]"),
        (act(shape=[2**63, 2**63]), "`observation` has 4 values"),
        (act(dtype="float64"), "`observation` is float64"),
        (act(dtype="int8"), "`observation` holds 0.5"),
        (act(state={**state, "dtype": "float64"}), "`state` is float64"),
    ]:
        assert "InvalidArgument" in refusal and message in refusal
    assert (
        json.loads(grpcurl("troupe.v1.Control/Stop"))["step"]
        == step
        == str(summary_of(learner)["step"])
    )


def test_prometheus_gets_a_valid_page_with_either_token(sandbox):
    sandbox.learner(ROOMS, "--token-file=full", "--read-token-file=read")
    url = f"http://{sandbox.address}/metrics"
    with pytest.raises(urllib.error.HTTPError, match="401"):
        fetch(url)

    def scrape():
        page = fetch(url, Authorization=f"Bearer {READ}")
        command = [find_tool("promtool"), "check", "metrics"]
        result = subprocess.run(command, input=page, capture_output=True, text=True)
        assert (result.returncode, result.stdout + result.stderr) == (0, "")
        assert_is_plain(page)
        return dict(line.rsplit(" ", 1) for line in page.splitlines() if line[0] != "#")

    assert scrape()['troupe_state{state="waiting"}'] == "1"
    for _ in range(2):
        sandbox.actor(f"--name={ACTOR}", "--token-file=full")
    wait_for(lambda: sum("troupe_actor_time_ratio" in series for series in scrape()) == 8)
    saved = sandbox.connect(token_file=sandbox.folder / "full").pause()
    samples = scrape()
    assert (samples["troupe_steps_total"], samples["troupe_actors"]) == (str(saved.step), "2")
    assert float(samples["troupe_episode_return"]) == sandbox.metrics()[-1]["episode_return"]
    assert samples['troupe_env_measure{name="odd\ufffd\\"name.steps"}'] == "10"
    label = json.dumps(SHOWN_ACTOR, ensure_ascii=False)
    assert samples[f'troupe_actor_envs{{actor={label},lease="2"}}'] == "5"


def test_plain_http_cannot_make_a_call(sandbox):
    sandbox.learner(ENDLESS)
    for kind in ("text/plain", "application/grpc"):
        with pytest.raises(urllib.error.HTTPError, match="404"):
            fetch(
                f"http://{sandbox.address}/troupe.v1.Control/Pause",
                bytes(5),
                **{"Content-Type": kind},
            )
    assert sandbox.connect().status().state == "waiting"


def test_tensorboard_reads_the_metrics_less_what_a_killed_learner_lost(sandbox):
    learner, actor = sandbox.learner(ROOMS), sandbox.actor()
    sandbox.wait_for_lines(8)
    learner.kill()
    actor.kill()
    learner.wait()
    # A second start saves further on, and then the run is put back to its first checkpoint.
    learner, actor = sandbox.learner(ROOMS), sandbox.actor()
    wait_for(lambda: sandbox.connect().status().metrics.step > 5000)
    sandbox.connect().stop()
    summary_of(learner)
    for checkpoint in sorted((sandbox.run_dir / "checkpoints").iterdir())[1:]:
        checkpoint.unlink()
    learner = sandbox.learner(ROOMS, "--set=steps=2000", "--set=output.metrics_seconds=0")
    sandbox.actor()
    summary_of(learner)

    events, lines = EventAccumulator(str(sandbox.run_dir)).Reload(), sandbox.metrics()
    assert len(lines) == 7
    for tag, name in {
        "charts/episodic_return": "episode_return",
        "charts/episodic_length": "episode_length",
        "charts/SPS": "steps_per_second",
        "charts/lag": "lag",
        "losses/policy_loss": "policy_loss",
        "losses/value_loss": "value_loss",
        "losses/approx_kl": "approx_kl",
        "losses/clipfrac": "clip_fraction",
        "losses/entropy": "entropy",
        "losses/explained_variance": "explained_variance",
        "env/success": "success",
        'env/odd\ufffd"name.steps': 'odd\ufffd"name.steps',
    }.items():
        by_step = {line["step"]: (line | line["measures"])[name] for line in lines}
        points = events.Scalars(tag)
        steps = [point.step for point in points]
        assert steps == sorted(set(steps)) and (steps[0], steps[-1]) == (320, 2240)
        assert [point.value for point in points] == pytest.approx([by_step[s] for s in steps])


def test_odd_names_stay_text_in_status_and_in_logs(sandbox):
    for log_format in ("text", "json"):
        learner = sandbox.learner(ROOMS, f"--log-format={log_format}")
        actor = sandbox.actor(f"--name={ACTOR}", f"--log-format={log_format}")
        wait_for(lambda: sandbox.status("run", "--json")["bottleneck"])
        page, report = sandbox.status("run"), sandbox.status("run", "--json")
        assert_is_plain(page + sandbox.start("troupe", "status", "run", "--json").stdout.read())
        assert all(
            shown in page for shown in ('say "hi"', r"two\nlines", r"\u{1b}[31mred", SHOWN_ACTOR)
        )
        assert [scene["name"] for scene in report["scenes"]] == NAMES
        assert report["fleet"][0]["name"] == SHOWN_ACTOR
        sandbox.connect().stop()
        step = summary_of(learner)["step"]
        actor.wait()
        assert_is_plain(learner.log() + actor.log())

    events = [json.loads(line) for line in (learner.log() + actor.log()).splitlines()]
    assert all({"timestamp", "level", "message"} <= event.keys() for event in events)
    assert any(event.get("actor") == SHOWN_ACTOR for event in events)
    assert any(event.get("step") == step and "episode_return" in event for event in events)


def test_a_failed_run_logs_nothing_but_json(sandbox):
    (sandbox.folder / "task.toml").write_text("env.id = 'Nowhere-v0'")
    train = sandbox.start("troupe", "train", "task.toml", "--run-dir=run", "--log-format=json")
    assert train.wait() == 1
    last = [json.loads(line) for line in train.log().splitlines()][-1]
    assert last["level"] == "ERROR" and "Nowhere" in last["message"]
