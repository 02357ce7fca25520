"""Real learners, actors and clients, all on loopback."""

import json
import shutil
import subprocess
from pathlib import Path

import pytest
from support import BINARIES, wait_for

import troupe

FULL, READ = "full-0123456789abcdef", "read-0123456789abcdef"
ENDLESS = "steps = 1e12\nenv.id = 'troupe:CartPole'\n"
ROOMS = "steps = 1e12\nenv.factory = 'rooms:Rooms'\nfleet.envs = 5\nppo.batch = 10\n"


def course(factory, *settings):
    """A config for a short run."""
    sizes = ["steps = 2000", "fleet.envs = 16", "ppo.batch = 16"]
    return "\n".join([f"env.factory = 'courses:{factory}'", *sizes, *settings])


class Sandbox:
    def __init__(self, folder):
        self.folder, self.run_dir = folder, folder / "run"
        self._processes, self._clients = [], []
        for module in ("rooms.py", "courses.py"):
            shutil.copy(Path(__file__).with_name(module), folder)
        (folder / "full").write_text(f"\ufeff{FULL}\r\n")
        (folder / "read").write_text(READ)

    def start(self, program, *arguments):
        log = self.folder / f"{len(self._processes)}.log"
        with log.open("w") as stderr:
            command = [BINARIES / program, *arguments]
            process = subprocess.Popen(
                command,
                cwd=self.folder,
                env={"XDG_CACHE_HOME": self.folder / "cache"},
                stdout=subprocess.PIPE,
                stderr=stderr,
                text=True,
            )
        process.log = log.read_text
        self._processes.append(process)
        return process

    def learner(self, config, *flags):
        (self.folder / "task.toml").write_text(config)
        flags = ("--run-dir=run", "--cores=1", "--listen=127.0.0.1:0", *flags)
        learner, file = (
            self.start("troupe-learner", "task.toml", *flags),
            self.run_dir / "learner.json",
        )
        wait_for(lambda: file.exists() and json.loads(file.read_text())["pid"] == learner.pid)
        self.address = json.loads(file.read_text())["address"]
        return learner

    def actor(self, *flags):
        return self.start("troupe-actor", f"--learner={self.address}", "--cores=1", *flags)

    def serve(self, source, *flags):
        server = self.start("troupe", "serve", source, "--listen=127.0.0.1:0", *flags)
        self.address = json.loads(server.stdout.readline())["address"]
        return server

    def connect(self, **options):
        self._clients.append(troupe.connect(self.address, **{"timeout": 60, **options}))
        return self._clients[-1]

    def troupe(self, *words, status=0):
        """Gives standard output, parsed if it is JSON, or else the log if it is to fail."""
        self.last = self.start("troupe", *words)
        output = self.last.communicate(timeout=120)[0]
        assert self.last.returncode == status, self.last.log()
        return self.last.log() if status else json.loads(output) if output[:1] == "{" else output

    def train(self, config, *flags, status=0):
        (self.folder / "task.toml").write_text(config)
        return self.troupe("train", "task.toml", "--run-dir=run", *flags, status=status)

    def status(self, *flags):
        return self.troupe("status", *flags)

    def metrics(self):
        return self.lines("run/metrics.jsonl")

    def lines(self, name):
        path = self.folder / name
        lines = path.read_text().split("\n")[:-1] if path.exists() else []
        return [json.loads(line) for line in lines]

    def wait_for_lines(self, count):
        known = len(self.metrics())
        wait_for(lambda: len(self.metrics()) >= known + count)

    def close(self):
        for client in self._clients:
            client.close()
        for process in self._processes:
            process.kill()
            process.wait()
            process.stdout.close()
            print(process.log())


def summary_of(process, status=0):
    output = process.communicate(timeout=120)[0]
    assert process.returncode == status, process.log()
    return json.loads(output)


@pytest.fixture(autouse=True)
def no_ambient_settings(monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    for name in ("TOKEN", "TOKEN_FILE", "READ_TOKEN", "LOG_FORMAT", "LOG_LEVEL"):
        monkeypatch.delenv(f"TROUPE_{name}", raising=False)


@pytest.fixture
def sandbox(tmp_path):
    (tmp_path / "café $run").mkdir()
    sandbox = Sandbox(tmp_path / "café $run")
    yield sandbox
    sandbox.close()
