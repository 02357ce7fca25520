"""The sbatch script, on a private Slurm whose two nodes are both this host. It needs root."""

import json
import os
import re
import shutil
import socket
import subprocess
import tempfile
from pathlib import Path

import pytest
from support import BINARIES, ROOT, find_tool, free_port, run, wait_for

# The nodes' names are loopback addresses, so that actors can reach the learner by its node's name.
NODES = ("127.0.0.1", "localhost")
CONFIG = """
ClusterName=test
SlurmctldHost={host}(127.0.0.1)
SlurmctldPort={port}
SlurmUser=root
AuthInfo=socket={folder}/munge.socket
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool-%n
SlurmctldPidFile={folder}/controller.pid
SlurmdPidFile={folder}/%n.pid
ProctrackType=proctrack/linuxproc
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU_Memory
GresTypes=gpu
SlurmdParameters=config_overrides
PreemptType=preempt/partition_prio
PreemptMode=REQUEUE
ReturnToService=2
{nodes}
PartitionName=low Nodes=ALL Default=YES PriorityTier=1
PartitionName=graceful Nodes=ALL PriorityTier=1 GraceTime=60
PartitionName=high Nodes=ALL PriorityTier=2
"""


class Slurm:
    def __init__(self, folder):
        self.folder = folder
        path = os.pathsep.join([str(BINARIES), os.environ["PATH"]])
        self.variables = {"PATH": path, "SLURM_CONF": str(folder / "slurm.conf")}

    def __call__(self, *command):
        return run(*command, cwd=self.folder, env=self.variables)

    def submit(self, *arguments, flags=""):
        self.variables["TROUPE_PORT"] = str(free_port())
        words = f"--parsable --nodes=2 --ntasks-per-node=2 --output=log {flags}".split()
        return self("sbatch", *words, ROOT / "deploy/slurm/troupe.sbatch", *arguments).strip()

    def preempt(self):
        flags = "--partition=high --nodes=2 --ntasks=4 --output=/dev/null"
        self("sbatch", *flags.split(), "--wrap=sleep 5")

    def field(self, job, name):
        return re.search(rf"\b{name}=(\S+)", self("scontrol", "show", "job", job))[1]

    def log(self):
        return (self.folder / "log").read_text()

    def lines(self):
        path = self.folder / "my run/metrics.jsonl"
        return (
            [json.loads(line) for line in path.read_text().split("\n")[:-1]]
            if path.exists()
            else []
        )

    def wait_for_training(self):
        known = len(self.lines())
        wait_for(lambda: any(line["actors"] == 3 for line in self.lines()[known + 3 :]))

    def wait_for_restart(self, job, count):
        wait_for(
            lambda: (
                (self.field(job, "Restarts"), self.field(job, "JobState"))
                == (str(count), "PENDING")
            )
        )
        # Slurm would otherwise hold it back for two minutes.
        self("scontrol", "update", f"JobId={job}", "StartTime=now")


@pytest.fixture
def slurm():
    # munge wants a short path, in folders that anyone may enter.
    folder = Path(tempfile.mkdtemp())
    folder.chmod(0o755)
    nodes = "\n".join(
        f"NodeName={name} NodeAddr=127.0.0.1 Port={free_port()} CPUs=2 RealMemory=4000 Gres=gpu:1"
        for name in NODES
    )
    host = socket.gethostname().partition(".")[0]
    (folder / "slurm.conf").write_text(
        CONFIG.format(host=host, port=free_port(), folder=folder, nodes=nodes)
    )
    (folder / "task.toml").write_text(
        "steps = 1e12\ndevice = 'cpu'\nenv.id = 'CartPole-v1'\nfleet.envs = 16"
    )
    (folder / "gres.conf").write_text("Name=gpu File=/dev/null")
    slurm, daemons = Slurm(folder), []
    run(find_tool("mungekey"), f"--keyfile={folder}/key")
    files = [f"--{name}-file={folder}/{name}" for name in ("key", "pid", "seed")]

    def start(name, *flags):
        daemons.append(subprocess.Popen([find_tool(name), *flags], cwd=folder, env=slurm.variables))

    try:
        start("munged", "--foreground", f"--socket={folder}/munge.socket", *files)
        wait_for((folder / "munge.socket").exists)
        start("slurmctld", "-D")
        for name in NODES:
            start("slurmd", "-D", "-N", name)
        wait_for(lambda: slurm("sinfo", "--noheader", "--format=%T").strip() == "idle")
        yield slurm
    finally:
        if (folder / "log").exists():
            print(slurm.log())
            slurm("scancel", "--user=root")
            wait_for(lambda: not slurm("squeue", "--noheader"))
        for daemon in reversed(daemons):
            daemon.terminate()
            daemon.wait()
        shutil.rmtree(folder)


def test_a_job_saves_requeues_and_resumes_and_at_last_completes(slurm):
    job = slurm.submit("task.toml", "my run")
    slurm.wait_for_training()
    # As Slurm does shortly before the time limit.
    slurm("scancel", "--batch", "--signal=USR1", job)
    slurm.wait_for_restart(job, 1)
    slurm.wait_for_training()

    slurm.preempt()
    slurm.wait_for_restart(job, 2)
    slurm.wait_for_training()
    slurm("scancel", job)
    wait_for(lambda: slurm.field(job, "JobState") == "CANCELLED")

    steps = slurm.lines()[-1]["step"] + 50_000
    job = slurm.submit("task.toml", "my run", f"--set=steps={steps}")
    wait_for(lambda: slurm.field(job, "JobState") == "COMPLETED")
    *saved, last = [json.loads(line) for line in slurm.log().splitlines() if line.startswith("{")]
    resumed = [int(step) for step in re.findall(r"resuming at step (\d+)", slurm.log())]
    assert [summary["step"] for summary in saved] == resumed and len(resumed) == 3
    assert last["finished"] and last["actors"] == 3


@pytest.mark.parametrize("flags", ["--mem=1G --gres=gpu:1", "--mem-per-cpu=500M --gpus=2"])
def test_actors_start_beside_memory_and_gpus_and_a_grace_time_ends_in_a_requeue(slurm, flags):
    slurm.variables["TROUPE_LEARNER_STEP"] = "--gpus=1"
    job = slurm.submit("task.toml", "my run", flags=f"--partition=graceful {flags}")
    slurm.wait_for_training()
    slurm.preempt()
    slurm.wait_for_restart(job, 1)
    slurm.wait_for_training()
    assert (
        f"resuming at step {json.loads(re.search('^{.*', slurm.log(), re.M)[0])['step']},"
        in slurm.log()
    )


def test_a_mistake_fails_the_job_with_its_cause(slurm):
    job = slurm.submit("task.toml", "my run", "--set=ppo.gama=1")
    wait_for(lambda: slurm.field(job, "JobState") == "FAILED")
    assert "the nearest is `ppo.gamma`" in slurm.log() and slurm.field(job, "Restarts") == "0"
