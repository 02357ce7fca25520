"""pip installs Troupe into a new environment, which then needs nothing of the checkout."""

import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from support import EXPORTED, ROOT, copy_checkout, export_and_play, run, wait_for

# No variable is set but PATH, and that does not lead to the new environment.
BARE = {"PATH": "/usr/bin:/bin"}


@pytest.fixture(scope="module", params=["wheel", "git"])
def venv(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("install")
    venv, checkout = folder / "café env", folder / "checkout"
    run(sys.executable, "-m", "venv", venv)
    if request.param == "wheel":
        [source] = (ROOT / "dist").glob("*.whl")
    else:
        git = ["git", "-C", copy_checkout(checkout), "-c", "user.name=T", "-c", "user.email=t@t"]
        for words in (["init"], ["add", "."], ["commit", "-m", "All"]):
            run(*git, *words)
        source = f"git+file://{checkout}"
    run(venv / "bin/python", "-m", "pip", "install", "--no-compile", source)
    shutil.rmtree(checkout, ignore_errors=True)
    yield venv
    shutil.rmtree(folder)


def test_the_demo_learns(venv, tmp_path):
    command = [venv / "bin/troupe", "train", "pointnav", "--run-dir=run", "--set=steps=3e6"]
    variables = {**BARE, "XDG_CACHE_HOME": str(tmp_path / "cache")}
    summary, scores = run(*command, cwd=tmp_path, env=variables).split("\n", 1)
    assert json.loads(summary)["finished"] and "20 of them held out" in scores
    assert float(re.search(r"\nsuccess +(\S+)", scores)[1]) > 0.7
    assert (tmp_path / "run/episode.gif").read_bytes().startswith(b"GIF89a")


def test_a_users_config_uses_no_file_of_the_checkout(venv, tmp_path):
    (tmp_path / "mine.py").write_text(
        "import gymnasium, sys\nopen('prefix', 'w').write(sys.prefix)\n"
        "def make(): return gymnasium.make('Acrobot-v1')"
    )
    (tmp_path / "mine.toml").write_text("steps = 1e12\n[env]\nfactory = 'mine:make'")
    # The working folder has no say in which torch is loaded.
    (tmp_path / "torch.py").touch()
    command = [venv / "bin/troupe", "train", "mine.toml", "--run-dir=run"]
    with subprocess.Popen(command, cwd=tmp_path, env=BARE, stdout=subprocess.PIPE) as train:
        try:
            wait_for(lambda: list(tmp_path.glob("run/checkpoints/step-*")))
            pid = json.loads((tmp_path / "run/learner.json").read_text())["pid"]
            loaded = Path(f"/proc/{pid}/maps").read_text()
            script = "import troupe; print(troupe.connect('run').stop().step)"
            step = int(run(venv / "bin/python", "-c", script, cwd=tmp_path, env=BARE))
            assert json.loads(train.communicate(timeout=60)[0])["step"] == step
        finally:
            train.kill()
    assert f"{venv}/lib" in loaded and str(ROOT) not in loaded
    assert (tmp_path / "prefix").read_text() == str(venv)


def test_binaries_outside_the_environments_folder_still_use_its_torch(venv, tmp_path):
    """That is where `pip install --user` puts them."""
    for program in venv.glob("bin/troupe*"):
        shutil.copy(program, tmp_path)
    command = [tmp_path / "troupe-actor", "--learner=127.0.0.1:1"]
    with subprocess.Popen(command, env=BARE, stderr=subprocess.PIPE) as actor:
        actor.stderr.readline()
        loaded = Path(f"/proc/{actor.pid}/maps").read_text()
        actor.kill()
    assert f"{venv}/lib" in loaded and str(ROOT) not in loaded


@pytest.fixture(scope="module")
def robot(tmp_path_factory):
    """A Python with only NumPy and onnxruntime."""
    folder = tmp_path_factory.mktemp("robot")
    run(sys.executable, "-m", "venv", folder)
    run(folder / "bin/python", "-m", "pip", "install", "--no-deps", "numpy", "onnxruntime")
    return folder / "bin/python"


@pytest.mark.parametrize("network", EXPORTED)
def test_exports_give_the_actors_greedy_actions_and_values(venv, robot, tmp_path, network):
    replay = export_and_play(venv / "bin/troupe", tmp_path, EXPORTED[network])
    run(venv / "bin/python", *replay, "torchscript", env=BARE)
    run(robot, *replay, "onnx", env=BARE)


def test_python_finds_its_binaries(venv, tmp_path):
    config = {"steps": 1, "env.id": "CartPole-v1"}
    script = f"import troupe; print(troupe.train({config}, 'run').wait()['step'])"
    assert run(venv / "bin/python", "-c", script, cwd=tmp_path, env=BARE) == "2048\n"


@pytest.mark.parametrize(
    ("victim", "replacement", "message"),
    [
        ("torch", None, "has no torch"),
        ("torch/version.py", "__version__ = '2.9.1+cpu'", "is torch 2.9.1+cpu"),
        ("nvidia", None, "which is missing"),
    ],
)
def test_a_torch_that_will_not_do_is_named_with_its_remedy(
    venv, tmp_path, victim, replacement, message
):
    [path] = venv.glob(f"lib/*/site-packages/{victim}")
    moved = path.rename(path.with_name("moved"))
    try:
        if replacement:
            path.write_text(replacement)
        for program, *words in (
            ("troupe", "train", "cartpole", "--run-dir=run"),
            ("troupe-learner", "cartpole", "--run-dir=run"),
            ("troupe-actor", "--learner=127.0.0.1:1"),
        ):
            error = run(venv / "bin" / program, *words, status=1, cwd=tmp_path, env=BARE)
            assert message in error and re.search(
                f"`'{venv}/bin/python3?' -m pip install .*torch==2.11.0`", error
            )
            assert run(venv / "bin" / program, "--version", env=BARE).startswith(f"{program} 0.")
    finally:
        moved.replace(path)


def test_bash_completes_each_command(venv):
    script = """eval "$("$0" completions bash)"
    for line in "troupe sta" "troupe-actor --lea" "troupe-learner --run"; do
        COMP_WORDS=($line) COMP_CWORD=1
        set -- $(complete -p "${COMP_WORDS[0]}" | grep -o -- '-F [^ ]*')
        "$2" "${COMP_WORDS[@]}" "${COMP_WORDS[0]}"
        echo "${COMPREPLY[@]}"
    done"""
    assert run("bash", "-c", script, venv / "bin/troupe").split() == [
        "status",
        "--learner",
        "--run-dir",
    ]
