"""The real Dockerfile and Compose file, on the real engine, from a copy of the checkout."""

import json
import os
import secrets
import shutil
import subprocess
import time
import urllib.request
from pathlib import Path

import pytest
from support import BINARIES, ROOT, copy_checkout, free_port, run, wait_for

import troupe

HERE = Path(__file__).parent
STAND_INS = "troupe-test-base"
SCENES = [f"room-{number}" for number in range(24)]
HALL = """steps = 1e12
env.factory = "hall:Hall"
fleet.envs = 4
ppo.batch = 16
limits.lease_seconds = 6
"""


class Cluster:
    def __init__(self, folder):
        self.deploy = copy_checkout(folder / "checkout") / "deploy"
        self.name, self.port = f"troupe-test-{secrets.token_hex(4)}", free_port()
        self.variables = {
            k: v for k, v in os.environ.items() if not k.startswith(("TROUPE", "COMPOSE"))
        }
        self.variables |= {
            "COMPOSE_PROJECT_NAME": self.name,
            "TROUPE_IMAGE": f"{self.name}:cpu",
            "TROUPE_PORT": str(self.port),
            "TROUPE_TENSORBOARD_PORT": str(free_port()),
            "TROUPE_DATA": str(folder / "data set"),
        }
        if (fetched := ROOT / ".venv/tools/bin/docker-compose").exists():
            (folder / "cli-plugins").mkdir()
            (folder / "cli-plugins/docker-compose").symlink_to(fetched)
            self.variables["DOCKER_CONFIG"] = str(folder)
        if "BASE_IMAGE" not in self.variables:
            if not run("docker", "images", "--quiet", f"{STAND_INS}:rust"):
                run(HERE / "base-images.sh", STAND_INS)
            self.variables |= {
                "BASE_IMAGE": f"{STAND_INS}:debian",
                "RUST_IMAGE": f"{STAND_INS}:rust",
            }
        if os.environ.get("TROUPE_TEST_REUSE_BINARIES"):
            self.reuse_binaries()
        (folder / "data set").mkdir()
        (folder / "data set/scenes.txt").write_text("\n".join(SCENES))
        shutil.copy(HERE / "hall.py", self.deploy / "task")

    def reuse_binaries(self):
        """Puts this checkout's binaries in the place of the image's own compilation."""
        (built := self.deploy.parent / "cli/built/bin").mkdir(parents=True)
        for name in ("troupe", "troupe-actor", "troupe-engine", "troupe-learner"):
            run("strip", "-o", built / name, BINARIES / name)
        file, compilation = (
            self.deploy / "Dockerfile",
            "cargo install --locked --path /source/cli --root",
        )
        text = file.read_text()
        assert compilation in text
        text = text.replace(compilation, "mv /source/cli/built")
        file.write_text(text.replace("EXPOSE", "ENV TROUPE_TORCH=/opt/libtorch/torch\nEXPOSE"))

    def up(self, *words):
        run(self.deploy / "up", *words, env=self.variables)

    def compose(self, *words):
        return run("docker", "compose", *words, cwd=self.deploy, env=self.variables)

    def use(self, name, config):
        (self.deploy / f"task/{name}.toml").write_text(config)
        self.variables |= {"TROUPE_CONFIG": f"{name}.toml", "TROUPE_RUN": name}

    def containers(self, *services):
        ids = self.compose("ps", "--all", "--quiet", *services).split()
        return json.loads(run("docker", "inspect", *ids))

    def kill(self, service):
        """From the host, as `docker kill` would also call off the restart policy."""
        container = self.containers(service)[0]
        pid = container["State"]["Pid"]
        assert container["Id"] in Path(f"/proc/{pid}/cgroup").read_text()
        os.kill(pid, 9)
        wait_for(lambda: self.containers(service)[0]["RestartCount"] > container["RestartCount"])

    def status(self):
        """From the host, through the published port."""
        flags = [f"--learner=127.0.0.1:{self.port}", f"--token-file={self.deploy}/secrets/token"]
        result = subprocess.run(
            [BINARIES / "troupe", "status", "--json", *flags], capture_output=True
        )
        return json.loads(result.stdout) if result.returncode == 0 else {"fleet": [], "step": 0}

    def wait_for_status(self, holds):
        return wait_for(lambda: time.sleep(0.3) or (holds(status := self.status()) and status), 180)

    def wait_until_whole(self, actors):
        """Until that many actors own each scene once, and every scene has been trained on since."""

        def is_whole(status):
            is_ready = [actor["state"] for actor in status["fleet"]] == ["ready"] * actors
            return is_ready and all(len(scene["actors"]) == 1 for scene in status["scenes"])

        before = {
            scene["name"]: scene["steps"] for scene in self.wait_for_status(is_whole)["scenes"]
        }
        assert list(before) == SCENES
        return self.wait_for_status(
            lambda status: (
                is_whole(status)
                and all(s["steps"] > before[s["name"]] + 500 for s in status["scenes"])
            )
        )

    def assert_all_rest(self):
        wait_for(lambda: all(each["State"]["Status"] == "exited" for each in self.containers()))
        ended = [each["State"] for each in self.containers()]
        time.sleep(5)
        assert [each["State"] for each in self.containers()] == ended
        assert {state["ExitCode"] for state in ended} == {0}


@pytest.fixture(scope="module")
def checkout(tmp_path_factory):
    cluster = Cluster(tmp_path_factory.mktemp("compose"))
    yield cluster
    # Their layers stay, as the builder's cache.
    for image in (f"{cluster.name}:cpu", f"{cluster.name}-tensorboard"):
        subprocess.run(["docker", "rmi", "--no-prune", image], capture_output=True)


@pytest.fixture
def cluster(checkout):
    run(checkout.deploy / "make-token")
    variables = dict(checkout.variables)
    yield checkout
    print(checkout.compose("logs", "--tail=60"))
    checkout.compose("--profile=*", "down", "--volumes", "--timeout=1")
    checkout.variables = variables


def test_one_command_makes_a_safe_cluster_that_learns(cluster):
    shutil.rmtree(cluster.deploy / "secrets")
    cluster.variables["COMPOSE_PROFILES"] = "tensorboard"
    cluster.up()
    cluster.wait_for_status(
        lambda s: len(s["fleet"]) == 3 and s.get("measures", {}).get("success", 0) > 0.5
    )
    assert "training on troupe:PointNav" in cluster.compose(
        "exec", "-T", "learner", "troupe", "status"
    )
    wait_for(lambda: cluster.containers("learner")[0]["State"]["Health"]["Status"] == "healthy")

    assert "token is missing" in run(
        BINARIES / "troupe", "status", f"--learner=127.0.0.1:{cluster.port}", status=1
    )
    token = (cluster.deploy / "secrets/token").read_text()
    assert len(token) == 64 and (cluster.deploy / "secrets").stat().st_mode & 0o077 == 0
    for container in cluster.containers():
        bindings = sum((container["HostConfig"]["PortBindings"] or {}).values(), [])
        assert all(binding["HostIp"] == "127.0.0.1" for binding in bindings)
        assert container["Config"]["User"] == "10001" and token not in json.dumps(container)

    url = (
        f"http://127.0.0.1:{cluster.variables['TROUPE_TENSORBOARD_PORT']}/data/plugin/scalars/tags"
    )
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    wait_for(lambda: "charts/episodic_return" in json.load(opener.open(url)).get("run", {}))


def test_a_run_survives_scaling_kills_and_restarts_and_then_everything_rests(cluster):
    cluster.use("hall", HALL)
    cluster.variables["TROUPE_GIVE_UP_AFTER"] = "30"
    cluster.up()
    cluster.wait_for_status(lambda status: status.get("episode_return", 0) > 0.9)
    seen = [cluster.wait_until_whole(3)]
    for actors in (5, 1, 3):
        cluster.compose("up", "--detach", f"--scale=actor={actors}")
        seen.append(cluster.wait_until_whole(actors))

    cluster.kill("actor")
    stray = cluster.containers("actor")[1]
    seen.append(cluster.wait_until_whole(3))
    for verb, actors in (("disconnect", 2), ("connect", 3)):
        run("docker", "network", verb, f"{cluster.name}_default", stray["Id"])
        seen.append(cluster.wait_until_whole(actors))

    cluster.compose("restart", "learner")
    assert cluster.wait_for_status(lambda status: "run" in status)["step"] >= seen[-1]["step"]
    seen.append(cluster.wait_until_whole(3))
    token_file = cluster.deploy / "secrets/token"
    with troupe.connect(f"127.0.0.1:{cluster.port}", token_file=token_file) as client:
        client.save()
    cluster.kill("learner")
    seen.append(cluster.wait_until_whole(3))
    cluster.compose("down")
    cluster.up()
    assert cluster.wait_for_status(lambda status: "run" in status)["step"] >= seen[-1]["step"]
    seen.append(cluster.wait_until_whole(3))
    assert len({status["run"] for status in seen}) == 1 and seen[-1]["episode_return"] > 0.9

    cluster.use("hall", HALL.replace("1e12", str(seen[-1]["step"] + 300_000)))
    cluster.up()
    cluster.assert_all_rest()
    assert "--give-up-after" not in cluster.compose("logs", "actor")
    stored = cluster.compose("run", "--rm", "-T", "learner", "troupe", "status", "/runs/hall")
    assert "finished" in stored

    run("docker", "start", victim_name := cluster.containers("actor")[0]["Name"])
    cluster.assert_all_rest()
    logs = subprocess.run(["docker", "logs", victim_name], capture_output=True, text=True)
    assert "no learner at learner:7460" in logs.stderr


def test_a_mistake_fails_the_command_with_its_cause(cluster):
    cluster.use("typo", HALL + "ppo.bacth = 1")
    assert "the nearest is `ppo.batch`" in run(
        cluster.deploy / "up", status=1, env=cluster.variables
    )
    assert not cluster.compose("ps", "--quiet")
    cluster.variables["TROUPE_DATA"] += " missing"
    assert "set missing" in run(cluster.deploy / "up", status=1, env=cluster.variables)


@pytest.mark.parametrize("cpus", [1, 2])
def test_large_frames_need_no_more_shared_memory_and_threads_follow_the_limit(cluster, cpus):
    # 64 envs with two frames each are 98 MB.
    cluster.use(
        "frames",
        "steps = 1e12\nenv = { factory = 'hall:Hall', kwargs.side = 505 }\n"
        "network.cnn_features = 8\nppo = { rollout = 1, epochs = 1 }",
    )
    cluster.variables |= {"TROUPE_LEARNER_CPUS": str(cpus), "TROUPE_ACTOR_CPUS": str(cpus)}
    cluster.up("--scale=actor=1")
    assert cluster.wait_for_status(lambda status: status["step"] > 64)["env_failures"] == 0
    assert cluster.containers("actor")[0]["HostConfig"]["ShmSize"] == 64 << 20
    logs = cluster.compose("logs")
    assert f"with {cpus} thread(s)" in logs and f"learner:7460, with {cpus} core(s)" in logs


def test_the_gpu_override_gives_the_learner_alone_a_card(cluster):
    files = ["--file=compose.yaml", "--file=compose.gpu.yaml"]
    services = json.loads(cluster.compose(*files, "config", "--format=json"))["services"]
    [device] = services["learner"]["deploy"]["resources"]["reservations"]["devices"]
    assert device["capabilities"] == ["gpu"] and services["learner"]["build"]["target"] == "cuda"
    assert "deploy" not in services["actor"]
